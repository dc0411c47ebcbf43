"""Bounds and the group lasso, against SciPy, closed forms and the optimality conditions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special
from support import assert_same, quietly

import jaxglm as jg

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(90, 6))
X = np.column_stack([np.ones(90), Z + 0.5 * Z[:, :1] + 3])
TRUTH = np.array([-1, 0.6, -0.5, 0.4, 0, 0, 0])
Y = RNG.poisson(np.exp(X @ TRUTH)).astype(float)
GROUPS = np.array([0, 1, 1, 2, 2, 3, 3])
DATA = {"y": Y, "a": X[:, 1], "b": X[:, 2], "c": X[:, 3], "g": RNG.choice(list("pqrs"), 90)}


def mean_score(coef, design=X):
    return design.T @ (Y - np.exp(design @ coef)) / len(Y)


def assert_optimal_within(coef, score, lower, upper, strength=0):
    """No coefficient but the intercept gains by a move that its bounds allow."""
    assert_same(score[0], 0, atol=1e-7)
    coef, score = coef[1:], score[1:]
    assert np.all((coef >= lower) & (coef <= upper))
    assert np.all((score - np.where(coef >= 0, strength, -strength))[coef < upper] < 1e-7)
    assert np.all((score - np.where(coef > 0, strength, -strength))[coef > lower] > -1e-7)


def assert_groups_optimal(coef, score, strength, groups=GROUPS):
    assert_same(score[0], 0, atol=1e-6)
    for label in np.unique(groups[1:]):
        own, slope = coef[groups == label], score[groups == label]
        pull = strength * np.sqrt(own.size)
        if own.any():
            assert_same(slope, pull * own / np.linalg.norm(own), atol=1e-6)
        else:
            assert np.linalg.norm(slope) <= pull * (1 + 1e-6)


@pytest.mark.parametrize(("lower", "upper"), [(0, np.inf), (-0.3, 0.1), (0.7, 0.7)])
def test_bounded_least_squares(lower, upper):
    fit = jg.fit(X, Y, "gaussian", bounds=(lower, upper))
    limits = np.append(-np.inf, [lower] * 6), np.append(np.inf, [upper + 1e-14] * 6)
    expected = optimize.lsq_linear(X, Y, limits, "bvls", tol=1e-14)
    assert_same(fit.coef, expected.x)
    assert np.array_equal(fit.on_bound, expected.active_mask != 0)
    assert np.isin(fit.coef[fit.on_bound], [lower, upper]).all()
    free = X[:, ~fit.on_bound]
    variance = 2 * expected.cost / (90 - free.shape[1])
    assert_same(fit.se[~fit.on_bound], np.sqrt(variance * np.diag(np.linalg.inv(free.T @ free))))
    assert np.isnan(fit.p[fit.on_bound]).all()
    assert np.isnan([fit.contrast(np.ones(7)).p, fit.wald_test(np.eye(7)).p]).all()


@pytest.mark.parametrize(("lower", "upper"), [(0, np.inf), (-0.3, 0.2), (0.05, 1)])
def test_bounds_with_a_lasso(lower, upper):
    coef = jg.fit(X, Y, "poisson", bounds=(lower, upper), penalty=jg.Lasso(0.1)).coef
    assert_optimal_within(coef, mean_score(coef), lower, upper, 0.1)


def test_bounds_by_name_equal_an_offset(tmp_path):
    bounds = {"b": -0.1, "g": -5}, {"Intercept": -3}
    model = jg.glm("y ~ a + b + c + g", DATA, "poisson", bounds=bounds)
    offset = -3 - 0.1 * DATA["b"]
    dummies = DATA["g"][:, None] == np.array(list("qrs"))
    smaller = jg.fit(np.column_stack([X[:, [1, 3]], dummies]), Y, "poisson", offset=offset)
    assert_same(model.coef.drop(["Intercept", "b"]), smaller.coef)
    assert_same(model.se.drop(["Intercept", "b"]), smaller.se)
    assert "other errors: Intercept, b" in model.summary()
    with pytest.raises(ValueError, match="Within `bounds`"):
        model.anova()
    model.save(tmp_path / "model")
    assert jg.load(tmp_path / "model").summary() == model.summary()


def test_the_fallback_keeps_to_the_bounds():
    design = np.column_stack([X[:, :-1], X[:, 0]])
    lower = np.array([-np.inf, *[-0.2] * 5, -np.inf])
    fit = jg.fit(design, Y, "poisson", bounds=(lower, None))
    assert np.isnan(fit.coef[-1])
    assert fit.coef[2] == -0.2
    assert_optimal_within(fit.coef[:-1], mean_score(fit.coef[:-1], X[:, :-1]), -0.2, np.inf)
    assert_same(fit.predict(design), np.exp(X[:, :-1] @ fit.coef[:-1]))

    level = 1.0 * (np.arange(90) < 5)
    design, y = np.column_stack([X[:, :-1], level]), Y * (1 - level)
    assert jg.fit(design, y, "poisson", bounds=(-25, None)).coef[-1] == -25
    with quietly():
        fit = jg.fit(design, y, "poisson", bounds=(None, 0.3))
    assert (fit.status, fit.coef[-1], fit.coef[1]) == (jg.Status.SEPARATED, -np.inf, 0.3)
    with quietly():  # without bounds, some of these coefficients would go to minus infinity
        fit = jg.fit(X, 1.0 * (X[:, 1] > 3), "binomial", bounds=(0, None))
    assert (fit.status, fit.coef[1]) == (jg.Status.SEPARATED, np.inf)
    assert not np.any(fit.coef[1:] < 0)


def differences(function, at):
    steps = 1e-5 * np.eye(len(at))
    return np.stack([(function(at + h) - function(at - h)) / 2e-5 for h in steps], axis=-1)


def bounded(at):
    options = {"bounds": (at[0], None), "offset": at[1] * Z[:, 0] ** 2, "degenerate": "flag"}
    fit = jg.fit(X, Y, "poisson", **options)
    return fit.coef[0], fit.coef[2], fit.se[1], fit.loglik


def grouped(at):
    options = {"offset": at[1] * Z[:, 0] ** 2, "degenerate": "flag"}
    fit = jg.fit(X, Y, "poisson", penalty=jg.GroupLasso(-at[0], GROUPS), **options)
    return fit.coef[1], fit.coef[2], fit.coef[6], fit.df_resid


@pytest.mark.parametrize("results", [bounded, grouped])
def test_derivatives(results):
    at = np.array([-0.2, 0.05])
    both = jax.jit(jax.jacrev(lambda at: (jnp.array(results(at)),) * 2, has_aux=True))
    with jax.enable_x64(True):
        found, expected = both(at)[0], differences(lambda at: np.array(both(at)[1]), at)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_a_batch_of_bounds_reports_the_invalid_ones():
    lower = jg.batched([0.0, -0.2, 2.0])
    fits = jg.fit_many(X, Y, "poisson", bounds=(lower, 1), degenerate="flag")
    assert fits.status.tolist() == [0, 0, jg.Status.INVALID_INPUT]
    assert_optimal_within(fits.coef[1], mean_score(fits.coef[1]), -0.2, 1)


@pytest.mark.parametrize("strength", [1e-6, 0.05, 0.3, 50.0])
def test_group_lasso_is_optimal(strength):
    fit = jg.fit(X, Y, "poisson", penalty=jg.GroupLasso(strength, GROUPS))
    assert_groups_optimal(fit.coef, mean_score(fit.coef), strength)


def test_orthogonal_groups_are_soft_thresholded():
    design = np.linalg.qr(Z).Q * 90**0.5
    y, groups = design @ [1, 2, 0.1, 0.1, 0.1, -1], ["a", "a", "b", "b", "b", "c"]
    fit = jg.fit(design, y, "gaussian", penalty=jg.GroupLasso([0.5, 0.5, 0], groups))
    kept = 1 - 0.5 * (2 / 5) ** 0.5
    assert_same(fit.coef, [kept, 2 * kept, 0, 0, 0, -1], atol=0)
    assert_same(fit.df_resid, 90 - 2 - kept)  # Yuan and Lin's degrees of freedom


def test_a_group_spans_the_classes_of_a_multinomial():
    classes, penalty = np.minimum(Y, 3).astype(int), jg.GroupLasso(0.03, GROUPS)
    coef = jg.fit(X, classes, jg.Multinomial(symmetric=True), penalty=penalty).coef
    score = X.T @ (np.eye(4)[classes] - special.softmax(X @ coef, axis=1)) / 90
    assert_same(score[0], 0, atol=1e-7)
    assert coef[1:].any()
    assert_groups_optimal(coef.ravel()[3:], score.ravel()[3:], 0.03, GROUPS.repeat(4)[3:])


def test_a_path_groups_a_formula_by_its_terms():
    path = jg.path("y ~ a + b + c + g", DATA, "poisson", penalty=jg.GroupLasso(1), tol=1e-7)
    design = np.column_stack([X[:, :4], DATA["g"][:, None] == np.array(list("qrs"))])
    groups, coefs = np.array([0, 1, 2, 3, 4, 4, 4]), path.coef.to_numpy()
    assert path.table()["nonzero"].iloc[[0, 1, -1]].tolist() == [1, 2, 7]
    for strength, coef in zip(path.strengths, coefs, strict=True):
        assert_groups_optimal(coef, mean_score(coef, design), strength, groups)
    assert_same(path.model(path.strengths[40]).coef, coefs[40], atol=1e-5)


def test_group_lasso_beside_a_separating_free_column():
    level = 1.0 * (np.arange(90) < 5)
    design, y = np.column_stack([X[:, :-1], level]), np.minimum(Y, 1) * (1 - level)
    penalty = jg.GroupLasso([0.02, 0.02, 0.02, 0], [0, 0, 0, 1, 1, 2, 3])
    with quietly():
        fit = jg.fit(design, y, "binomial", penalty=penalty)
    assert fit.coef[-1] == -np.inf
    rest, coef = X[5:, :-1], fit.coef[:-1]
    score = rest.T @ (y[5:] - special.expit(rest @ coef)) / 90
    assert_groups_optimal(coef, score, 0.02, GROUPS[:-1])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bounds": 0}, TypeError, "must be a pair"),
        ({"bounds": (1, 0)}, ValueError, "at most its upper"),
        ({"bounds": (np.nan, None)}, ValueError, "neither may be NaN"),
        ({"bounds": ([0, 0], None)}, ValueError, "each of the 7 columns"),
        ({"bounds": ({"a": 0}, None)}, ValueError, "by name"),
        ({"bounds": (0, None), "penalty": jg.Firth()}, ValueError, "cannot be combined"),
        ({"penalty": jg.GroupLasso(1)}, ValueError, "needs `groups`"),
        ({"penalty": jg.GroupLasso(1, [0, 1])}, ValueError, "has 2 labels"),
        ({"penalty": jg.GroupLasso([1, 2], GROUPS)}, ValueError, "each of the 4 groups"),
        ({"penalty": jg.GroupLasso(-1, GROUPS)}, ValueError, "not negative"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        jg.fit(X, Y, "poisson", **options)
