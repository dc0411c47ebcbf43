"""A multinomial's classes are treated alike: against glmnet, scikit-learn and NumPy."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from support import assert_same

import jaxglm as jg

GLMNET = json.loads((Path(__file__).parents[1] / "reference" / "classes.json").read_text())
X, Y, STRENGTHS = (np.array(GLMNET[name]) for name in ("X", "y", "strengths"))
DESIGN = np.column_stack([np.ones(len(X)), X])
SYMMETRIC = jg.Multinomial(classes=4, symmetric=True)
PENALTIES = {
    "ridge": jg.Ridge,
    "net": jg.ElasticNet,
    "lasso": jg.Lasso,
    "first_free": lambda strength: jg.ElasticNet(strength * np.arange(3)),
}


def fit(family, penalty=None, **options):
    return jg.fit(X, Y, family, intercept=True, penalty=penalty, **options)


@pytest.mark.parametrize("name", PENALTIES)
def test_penalties_are_glmnets(name):
    for strength, expected in zip(STRENGTHS, np.array(GLMNET[name]), strict=True):
        penalty = PENALTIES[name](strength)
        symmetric, against = (fit(own, penalty) for own in (SYMMETRIC, jg.Multinomial(2)))
        assert_same(against.coef, (expected - expected[:, [2]])[:, [0, 1, 3]], atol=1e-6)
        assert_same(symmetric.predict(X), special.softmax(DESIGN @ expected, axis=1), atol=1e-6)
        rows = [0, 2, 3] if name == "first_free" else slice(None)  # glmnet gives that one no level
        assert_same(symmetric.coef[rows], expected[rows], atol=1e-6)
        assert np.array_equal(symmetric.coef[rows] == 0, expected[rows] == 0)


@pytest.mark.parametrize("strength", [0.03, 0.03 * np.eye(3)], ids=["number", "matrix"])
def test_ridge_is_scikit_learns(strength):
    theirs = LogisticRegression(alpha=0.03 * len(X), solver="newton-cg", tol=1e-12).fit(X, Y)
    assert_same(fit(SYMMETRIC, jg.Ridge(strength)).coef[1:], theirs.coef_.T, atol=1e-7)


@pytest.mark.parametrize(("name", "ratio"), [("ridge", 0), ("lasso", 1)])
def test_path_is_glmnets(name, ratio):
    options = {"l1_ratio": ratio, "intercept": True, "tol": 1e-7}
    path = jg.path(X, Y, jg.Multinomial(), strengths=STRENGTHS, **options)
    expected = np.array(GLMNET[name]).swapaxes(1, 2)
    assert_same(path.coef, (expected[:, 1:] - expected[:, :1]).reshape(3, -1), atol=1e-6)
    assert_same(path.model(STRENGTHS[1]).coef, path.coef.iloc[1], atol=1e-6)
    if ratio:
        assert_same(
            jg.path(X, Y, SYMMETRIC, strengths=2, **options).strengths[0], GLMNET["largest"]
        )


def test_a_strength_for_every_coefficient_penalises_the_logits_as_they_stand():
    found = fit(jg.Multinomial(), jg.Ridge(np.full(12, 0.1)))
    score = DESIGN.T @ (np.eye(4)[Y] - found.predict(X))[:, 1:] / len(X)
    assert_same(score[1:], 0.1 * found.coef[1:])


def test_symmetric_coefficients_are_centred_contrasts():
    symmetric, against = fit(SYMMETRIC), fit(jg.Multinomial(3))
    centred = against.contrast(np.kron(np.eye(4, 3) - 1 / 4, np.eye(4)))
    assert_same(symmetric.coef.T.ravel(), centred.estimate)
    assert_same(symmetric.se.T.ravel(), centred.se)
    assert symmetric.df_resid == against.df_resid
    assert fit(SYMMETRIC, start=symmetric.coef).iterations <= 1


def test_blocks_give_the_same_fit():
    blocks, penalty = [(X[k::2], Y[k::2]) for k in range(2)], jg.ElasticNet(STRENGTHS[1])
    found = jg.fit(blocks, None, jg.Multinomial(classes=4), intercept=True, penalty=penalty)
    expected = np.array(GLMNET["net"][1])
    assert_same(found.coef, expected[:, 1:] - expected[:, :1], atol=1e-6)


def test_derivative_of_a_lasso(x64):
    def coef(strength):
        return fit(jg.Multinomial(classes=4), jg.Lasso(strength), degenerate="flag").coef

    slope = jax.jit(jax.jacfwd(coef))(0.03)
    high, low = (fit(jg.Multinomial(2), jg.Lasso(0.03 + h)).coef for h in (1e-6, -1e-6))
    expected = np.insert((high - low) / 2e-6, 2, 0, axis=1)
    assert_same(slope, expected[:, 1:] - expected[:, :1], 1e-5, 1e-5)


def test_a_symmetric_model_is_saved_and_refuses_what_needs_a_reference(tmp_path):
    data = {"y": Y, "a": X[:, 0], "b": X[:, 1], "c": X[:, 2]}
    model = jg.glm("y ~ a + b + c", data, SYMMETRIC)
    model.save(tmp_path / "model")
    loaded = jg.load(tmp_path / "model")
    assert loaded.coef.equals(model.coef)
    assert_same(loaded.predict(data), model.predict())
    for method in (
        model.anova,
        model.vif,
        model.influence,
        lambda: model.confint(method="profile"),
    ):
        with pytest.raises(ValueError, match="without symmetric=True"):
            method()
    with pytest.raises(ValueError, match="no `reference`"):
        jg.Multinomial(1, symmetric=True)
