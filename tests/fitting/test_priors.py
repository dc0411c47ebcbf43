"""Priors and the evidence, against SciPy's optimiser, closed forms and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from scipy import optimize, sparse, special, stats
from support import assert_same

import jaxglm as jg

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(80), RNG.normal(size=(80, 3)) + np.array([0, 0, 20])])
ETA = X @ [0.5, 0.6, -0.4, 0]
COUNTS = RNG.negative_binomial(3, 3 / (3 + np.exp(ETA))).astype(float)
HEIGHTS = 10 * (ETA + RNG.normal(size=80))
DATA = {"y": COUNTS, "h": HEIGHTS, "a": X[:, 1], "b": X[:, 2], "c": X[:, 3]}


def normal(sd):
    sd = sd if isinstance(sd, jax.Array) else np.full(4, sd, float)
    return jg.Prior(lambda coef: norm.logpdf(coef, 0, sd).sum())


def laplace(log_posterior, start):
    """The mode, its covariance and the evidence, from the function's values alone."""
    mode = optimize.minimize(lambda b: -log_posterior(b), start, jac="3-point", tol=1e-10).x
    steps = 1e-4 * np.eye(len(mode))

    def second(u, v):
        return sum(i * j * log_posterior(mode + i * u + j * v) for i in (1, -1) for j in (1, -1))

    cov = np.linalg.inv([[-second(u, v) / 4e-8 for u in steps] for v in steps])
    return mode, cov, log_posterior(mode) + np.linalg.slogdet(2 * np.pi * cov)[1] / 2


def poisson_loglik(coef):
    return stats.poisson.logpmf(COUNTS, np.exp(X @ coef)).sum()


def test_heavy_tailed_prior_on_the_uncentred_coefficients():
    prior = jg.Prior(lambda coef: jax.scipy.stats.cauchy.logpdf(coef, 0, 0.1).sum())
    mode, cov, evidence = laplace(
        lambda b: poisson_loglik(b) + stats.cauchy.logpdf(b, 0, 0.1).sum(), np.zeros(4)
    )
    information = X.T * np.exp(X @ mode) @ X
    # A sparse X is driven from Python.
    for design in (X, sparse.csr_array(X)):
        fit = jg.fit(design, COUNTS, "poisson", penalty=prior)
        np.testing.assert_allclose(fit.coef, mode, atol=1e-6)
        np.testing.assert_allclose(fit.se, np.sqrt(np.diag(cov)), rtol=1e-4)
        np.testing.assert_allclose(fit.log_evidence, evidence, atol=1e-4)
        np.testing.assert_allclose(fit.df_resid, 80 - np.trace(cov @ information), atol=1e-3)


def test_prior_on_extra_is_a_density_on_its_own_scale():
    def log_posterior(at):
        mean, theta = np.exp(X @ at[:4]), at[4]
        loglik = stats.nbinom.logpmf(COUNTS, theta, theta / (theta + mean)).sum()
        return loglik + stats.norm.logpdf(at[:4]).sum() + stats.norm.logpdf(theta, 2, 0.5)

    prior = jg.Prior(lambda coef, theta: norm.logpdf(coef).sum() + norm.logpdf(theta, 2, 0.5))
    fit = jg.fit(X, COUNTS, jg.NegativeBinomial(), penalty=prior)
    mode, _, evidence = laplace(log_posterior, [0, 0, 0, 0, 2])
    np.testing.assert_allclose([*fit.coef, fit.extra["theta"]], mode, atol=1e-5)
    np.testing.assert_allclose(fit.log_evidence, evidence, atol=1e-3)


def test_a_symmetric_multinomial_shows_the_prior_every_class():
    classes, prior = np.minimum(COUNTS, 2).astype(int), jg.Prior(lambda b: -jnp.sum(b**2))
    coef = jg.fit(X, classes, jg.Multinomial(symmetric=True), penalty=prior).coef
    assert_same(X.T @ (np.eye(3)[classes] - special.softmax(X @ coef, axis=1)), 2 * coef, atol=1e-7)


def normal_evidence(dispersion, sd=2.0):
    return stats.multivariate_normal.logpdf(HEIGHTS, cov=dispersion * np.eye(80) + sd**2 * X @ X.T)


def best_normal_fit(sd):
    """The dispersion is the root of the evidence's derivative."""

    def slope(dispersion):
        inverse = np.linalg.inv(dispersion * np.eye(80) + sd**2 * X @ X.T)
        return np.sum((inverse @ HEIGHTS) ** 2) - np.trace(inverse)

    dispersion = optimize.brentq(slope, 1, 1e4, xtol=1e-12)
    cov = np.linalg.inv(X.T @ X / dispersion + np.eye(4) / sd**2)
    return cov @ X.T @ HEIGHTS / dispersion, cov, dispersion


def test_normal_linear_model_has_its_exact_posterior_and_evidence(tmp_path):
    sd = np.full(4, 2.0)
    prior = jg.Prior(lambda coef: norm.logpdf(coef, 0, sd).sum())
    model = jg.glm("h ~ a + b + c", DATA, "gaussian", penalty=prior)
    sd[:] = 100  # the model has its own copy
    coef, cov, dispersion = best_normal_fit(2.0)
    assert_same(model.coef, coef)
    assert_same(model.fit.cov, cov)
    assert_same(model.dispersion, dispersion)
    assert_same(model.log_evidence, normal_evidence(dispersion))
    assert_same(model.influence()["leverage"], np.diag(X @ cov @ X.T) / dispersion)
    assert f"Log evidence {model.log_evidence:.2f}" in model.summary()
    with pytest.raises(ValueError, match="no chi-square"):
        model.confint(method="profile")
    model.save(tmp_path / "model")
    assert jg.load(tmp_path / "model").summary() == model.summary()


def test_derivatives_go_through_the_dispersion():
    def results(sd):
        fit = jg.fit(X, HEIGHTS, "gaussian", penalty=normal(sd), degenerate="flag")
        return jnp.array([fit.log_evidence, fit.coef[1], fit.se[1]])

    def expected(sd):
        coef, cov, dispersion = best_normal_fit(sd)
        return np.array([normal_evidence(dispersion, sd), coef[1], cov[1, 1] ** 0.5])

    with jax.enable_x64(True):
        found = jax.jit(jax.jacrev(results))(2.0)
    np.testing.assert_allclose(found, (expected(2.001) - expected(1.999)) / 0.002, rtol=1e-4)


def test_evidence_has_exact_derivatives_in_a_batch():
    def evidence(sd, Y):
        fits = jg.fit_many(X, Y, "poisson", penalty=normal(sd), degenerate="flag")
        return jnp.nansum(fits.log_evidence)

    def expected(sd):
        return jg.fit(X, COUNTS, "poisson", penalty=normal(sd)).log_evidence

    with jax.enable_x64(True):  # the second member is invalid, and must not spoil the gradient
        value, slope = jax.jit(jax.value_and_grad(evidence))(0.3, np.stack([COUNTS, -1 - COUNTS]))
    assert_same(value, expected(0.3))
    np.testing.assert_allclose(slope, (expected(0.3001) - expected(0.2999)) / 2e-4, rtol=1e-5)


def test_other_values_in_a_closure_compile_nothing(caplog):
    jg.fit(X, COUNTS, "poisson", penalty=normal(0.3))
    with jax.log_compiles(True):
        fit = jg.fit(X, COUNTS, "poisson", penalty=normal(0.05))
    assert "Compiling" not in caplog.text
    assert_same(X.T @ (COUNTS - np.exp(X @ fit.coef)), fit.coef / 0.05**2)


@pytest.mark.parametrize("matrix", [np.eye(3), np.diff(np.eye(3), axis=0)])
def test_evidence_under_a_ridge_takes_a_flat_prior_where_that_is_free(matrix):
    precision = 8 * matrix.T @ matrix
    values = np.linalg.eigvalsh(precision)[-len(matrix) :]
    constant = np.sum(np.log(values / (2 * np.pi))) / 2
    expected = laplace(
        lambda b: poisson_loglik(b) + constant - b[1:] @ precision @ b[1:] / 2, np.zeros(4)
    )[2]
    strength = 0.1 if len(matrix) == 3 else np.pad(precision / 80, (1, 0))
    fit = jg.fit(X, COUNTS, "poisson", penalty=jg.Ridge(strength))
    np.testing.assert_allclose(fit.log_evidence, expected, atol=1e-4)


def test_evidence_under_a_gaussian_ridge():
    fit = jg.fit(X[:, 1:], HEIGHTS, "gaussian", penalty=jg.Ridge(0.1))
    cov = fit.dispersion * (np.eye(80) + X[:, 1:] @ X[:, 1:].T / 8)
    assert_same(fit.log_evidence, stats.multivariate_normal.logpdf(HEIGHTS, cov=cov))


def test_fallback_aliases_only_what_the_prior_leaves_undetermined():
    separated = 1.0 * (X[:, 1] > 0)
    design = X[:, [0, 1, 1, 0]]
    prior = jg.Prior(lambda coef: norm.logpdf(coef[1:3], 0, 1000).sum())
    fit = jg.fit(design, separated, "binomial", penalty=prior)
    assert fit.status == jg.Status.CONVERGED
    assert np.isnan(fit.coef).tolist() == [False, False, False, True]
    residuals = separated - special.expit(design[:, :3] @ fit.coef[:3])
    np.testing.assert_allclose(residuals @ design[:, 1:3], fit.coef[1:3] / 1e6, rtol=1e-5)


@pytest.mark.parametrize(
    ("logpdf", "error", "message"),
    [
        (lambda coef: -(coef**2), ValueError, "one number, the sum"),
        (lambda coef, theta: -theta, ValueError, "estimates no `extra`"),
        (lambda coef: coef @ np.ones(7), TypeError, "laid out as"),
        (lambda coef: jnp.log(coef).sum(), ValueError, "not finite at the start"),
    ],
)
def test_bad_priors(logpdf, error, message):
    with pytest.raises(error, match=message):
        jg.fit(X, COUNTS, "poisson", penalty=jg.Prior(logpdf))
