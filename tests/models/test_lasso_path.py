"""Paths against glmnet, and against their optimality conditions in NumPy."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import sparse, special, stats
from support import assert_same, simulate

import jaxglm as jg

TESTS = Path(__file__).parents[1]
X, Y = simulate("logit")


def assert_optimal(coef, mean_score, strength, ratio=1.0, atol=1e-5):
    """`strength` has an entry for each coefficient."""
    slope = mean_score - (1 - ratio) * strength * coef
    allowed = np.clip(slope, -ratio * strength, ratio * strength)
    assert_same(slope, np.where(coef == 0, allowed, ratio * strength * np.sign(coef)), 0, atol)


def test_cross_validated_path_is_glmnets():
    expected = json.loads((TESTS / "reference/path.json").read_text())
    data = pd.read_csv(TESTS / "data/cowles.csv").rename(columns={"sex": "_$sex$"})
    row = np.arange(len(data))
    data = data.assign(w=1 + row % 3, o=np.cos(row) / 5, fold=[f"f{k}" for k in row % 7 % 4])
    data = pd.concat([data[:1].assign(extraversion=np.nan, fold=None), data], ignore_index=True)
    arguments = "volunteer ~ `_$sex$` + extraversion + neuroticism", data, "binomial"
    options = {"l1_ratio": 0.5, "weights": "w", "offset": "o"}
    path = jg.path(*arguments, **options, strengths=expected["strengths"][::-1], folds="fold")

    table = path.table()
    assert_same(path.coef, expected["coef"], 0, 1e-5)
    assert np.array_equal(path.coef == 0, np.array(expected["coef"]) == 0)
    assert_same(table["loss"] * data["w"][1:].sum(), expected["deviance"], 1e-6)
    assert_same(table["cv_loss"], expected["cv_loss"], 1e-6)
    assert_same(table["cv_se"], expected["cv_se"], 1e-4)
    assert (path.best, path.one_se) == (expected["best"], expected["one_se"])

    coef = np.array(expected["coef"][expected["strengths"].index(path.best)])
    new = {"_$sex$": ["male"], "extraversion": [3], "neuroticism": [5], "o": [0.5]}
    assert_same(path.predict(new), special.expit(coef @ [1, 1, 3, 5] + 0.5))
    summary = path.model("one_se").summary()
    assert "ElasticNet" in summary
    assert "95%" not in summary

    default = jg.path(*arguments, **options, strengths=5)
    assert_same(default.strengths, expected["largest"] * np.geomspace(1, 1e-4, 5), 1e-6)
    assert default.table()["nonzero"].tolist()[::4] == [1, 4]

    figure = path.plot()
    figure.canvas.draw()
    names = {text.get_text() for text in figure.axes[0].get_legend().get_texts()}
    assert names == set(path.coef.columns[1:])
    assert_same(figure.axes[1].lines[0].get_ydata(), table["cv_loss"])
    pyplot.close(figure)


def test_wide_design_is_checked_on_all_columns():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(30, 20_000))
    y = wide[:, [5, 7000]] @ [2, -2] + rng.normal(size=30)
    wide[:, 0], wide[:, 5], wide[0], y[0] = 1, wide[:, 5] + 1e4, np.nan, np.nan
    wide[:, 6], wide[:, 8] = wide[:, 7000], 0
    repeats, factors = np.arange(30) % 3 + (np.arange(30) > 0), np.ones(20_000)
    factors[[0, 19_999]] = 0
    options = {"freq_weights": repeats}

    def mean_score(coef):
        residual = repeats[1:] * (y[1:] - wide[1:] @ coef)
        return residual @ wide[1:] / repeats.sum()

    fit = jg.fit(wide, y, "gaussian", penalty=jg.Lasso(0.05 * factors), **options)
    assert_optimal(fit.coef, mean_score(fit.coef), 0.05 * factors, atol=1e-6)
    assert_same(fit.df_resid, repeats.sum() - np.count_nonzero(fit.coef))
    assert_same(fit.deviance, repeats[1:] @ (y - fit.predict(wide))[1:] ** 2)

    odd, arguments = np.arange(30) % 2, (wide, y, "gaussian")
    path = jg.path(*arguments, strengths=10, penalty_factors=factors, folds=odd, **options)
    assert_same(path.strengths[-1], 0.01 * path.strengths[0])
    for strength, coef in zip(path.strengths, path.coef.to_numpy(), strict=True):
        assert_optimal(coef, mean_score(coef), strength * factors)
    # Equal columns may share their coefficient in any way, but the fitted values are unique.
    assert_same(path.predict(wide[1:], 0.05), fit.predict(wide[1:]))

    squares, penalty = 0, jg.Lasso(path.strengths[5] * factors)
    for out in (odd, 1 - odd):
        part = jg.fit(*arguments, penalty=penalty, freq_weights=repeats * (1 - out))
        squares += (repeats * out)[1:] @ (y - part.predict(wide))[1:] ** 2
    assert_same(path.table()["cv_loss"].iloc[5], squares / repeats.sum(), 1e-5)

    wide[7, 4321] = np.inf
    with pytest.raises(ValueError, match="row 7, column 4321"):
        jg.fit(wide, y, "gaussian", penalty=jg.Lasso(0.05 * factors), **options)


def test_tall_fit_reaches_the_exact_optimum():
    tall, y = simulate("logit", 40_000)
    fit = jg.fit(tall, y, "binomial", weights=1, offset=0, penalty=jg.Lasso(0.02))
    score = (y - special.expit(tall @ fit.coef)) @ tall / len(y)
    assert_optimal(fit.coef, score, 0.02 * (np.arange(4) > 0), atol=1e-12)
    assert np.count_nonzero(fit.coef) < 4
    assert fit.iterations <= 1


def test_several_predictors_on_sparse_columns():
    dense = np.where(np.abs(X[:, 1:]) > 0.6, X[:, 1:], 0)
    y = np.argmax(2 * dense + np.random.default_rng(1).gumbel(size=dense.shape), axis=1)
    family = jg.Multinomial(symmetric=True)
    path = jg.path(sparse.csr_array(dense), y, family, intercept=True, strengths=9)
    design = np.column_stack([X[:, 0], dense])
    for strength, flat in zip(path.strengths, path.coef.to_numpy(), strict=True):
        coef = flat.reshape(3, 4)
        chances = special.softmax(coef @ design.T, axis=0)
        score = (np.eye(3)[y].T - chances) @ design / len(y)
        assert_optimal(coef, score, strength * (np.arange(4) > 0))
    assert path.table()["nonzero"].tolist()[::8] == [3, 9]


def test_estimated_extra_is_scored_by_its_likelihood():
    y = np.random.default_rng(2).negative_binomial(1, 1 / (1 + np.exp(1 + X[:, 1] / 2)))
    folds, strengths = np.arange(len(y)) % 2, [0.3, 0.05]
    family = jg.NegativeBinomial()
    path = jg.path(X, y, family, strengths=strengths, folds=folds, penalty_factors={"x3": 0})
    loss = np.zeros(2)
    for out in (folds == 0, folds == 1):
        part = jg.path(X[~out], y[~out], family, strengths=strengths, penalty_factors=[0, 1, 1, 0])
        theta, mean = part.extra["theta"][:, None], np.exp(part.coef.to_numpy() @ X.T)
        loss -= stats.nbinom.logpmf(y, theta, theta / (theta + mean))[:, out].mean(axis=1)
        score = ((y - mean) * theta / (theta + mean))[:, ~out] @ X[~out] / 30
        assert_optimal(part.coef.to_numpy(), score, np.outer(strengths, [0, 1, 1, 0]), atol=1e-4)
    assert path.measure == "-2 log-likelihood"
    assert_same(path.table()["cv_loss"], loss, 1e-4)

    even = np.round(np.exp(1 + X[:, 1] / 2))
    with pytest.warns(jg.FitWarning, match="edge of the allowed range, for theta"):
        limit = jg.path(X, even, family, strengths=[0.5, 0.2, 0.01])
    assert list(limit.table()["status"]) == ["BOUNDARY"] * 3
    coef = limit.coef.to_numpy()
    score = (even - np.exp(coef @ X.T)) @ X / len(X)
    assert_optimal(coef, score, np.outer(limit.strengths, [0, 1, 1, 1]))


def test_dot_leaves_out_the_folds_and_a_short_grid_warns():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 3)), columns=["cents", "a", "b"])
    data = data.assign(y=rng.random(300) < special.expit(data.sum(axis=1)), k=np.arange(300) % 3)
    data["cents"] *= 1e6
    options = {"weights": 1, "offset": 0, "strengths": 3, "folds": "k"}
    with pytest.warns(jg.FitWarning, match="still falling.* 2 of the coefficients"):
        path = jg.path("y ~ .", data, "binomial", **options)
    assert list(path.coef) == ["Intercept", "cents", "a", "b"]
    assert jg.path("y ~ scale(cents) + a + b", data, "binomial", **options).coef.iloc[-1].all()


def test_random_folds_follow_the_seed():
    options = {"weights": 1, "offset": 0, "strengths": 3, "folds": 3}
    a, b, c = (jg.path(X, Y, "binomial", seed=s, **options).table()["cv_loss"] for s in (1, 1, 2))
    assert a.equals(b)
    assert not a.equals(c)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strengths": [0.1, 0]}, "positive, finite"),
        ({"min_ratio": 2}, "between 0 and 1"),
        ({"l1_ratio": 2}, "between 0 and 1"),
        ({"l1_ratio": 0}, "no default grid"),
        ({"folds": 61}, "from 2 to the 60 rows"),
        ({"folds": [1, 2]}, "a label for each"),
        ({"folds": np.ones(60)}, "two or more"),
        ({"penalty_factors": {"age": 0}}, "not among"),
        ({}, "needs cross-validation"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        jg.path(X, Y, "binomial", weights=1, offset=0, **{"strengths": 2} | options).model()
