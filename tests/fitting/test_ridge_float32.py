"""A weak ridge on separable classes has a maximum, however faint the curvature there."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support import quietly

import jaxglm as jg

ROWS, WIDTH = 25, 40


def features(scale, seed=0):
    rng, classes = np.random.default_rng(seed), np.arange(ROWS) % 3
    X = rng.normal(size=(3, WIDTH))[classes] + 2 * rng.normal(size=(ROWS, WIDTH))
    return (scale * np.maximum(0, 1 + X)).astype(np.float32), classes.astype(np.float32)


def softmax_ridge(X, y, strength):
    """Newton's method in float64, against the first class. The slopes, a column for each other."""
    Z, Y = np.c_[np.ones(ROWS), X], np.eye(int(y.max()) + 1)[y.astype(int), 1:]
    count = Y.shape[1]
    ridge = ROWS * np.tile(np.r_[0, np.broadcast_to(strength, WIDTH)], count)
    ridge = (
        np.diag(ridge) if count == 1 else np.kron(np.eye(2) - 1 / 3, np.diag(ridge[: WIDTH + 1]))
    )
    coef = np.zeros(len(ridge))
    for _ in range(80):
        p = special.softmax(np.c_[np.zeros(ROWS), Z @ coef.reshape(count, -1).T], axis=1)[:, 1:]
        weights = p[:, :, None] * (np.eye(count) - p[:, None])
        hessian = np.einsum("nab,ni,nj->aibj", weights, Z, Z).reshape(coef.size, -1)
        coef += np.linalg.solve(hessian + ridge, ((Y - p).T @ Z).ravel() - ridge @ coef)
    return coef.reshape(count, -1).T[1:].squeeze()


def fit(X, y, family, strength):
    return jg.fit(jnp.asarray(X), y, family, intercept=True, penalty=jg.Ridge(strength), cov=None)


def assert_near(found, expected):
    assert found.status == jg.Status.CONVERGED
    np.testing.assert_allclose(found.coef[1:], expected, atol=0.01 * abs(expected).max())


@pytest.mark.parametrize(("scale", "strength"), [(3, 1e-4), (30, 1e-2), (1, 1e-5)])
def test_multinomial(scale, strength):
    X, y = features(scale)
    assert_near(fit(X, y, jg.Multinomial(classes=3), strength), softmax_ridge(X, y, strength))


@pytest.mark.parametrize("run", [fit, jax.jit(fit)], ids=["eager", "jit"])
@pytest.mark.parametrize(("scale", "strength"), [(1, 1e-6), (3, 1e-6), (30, 1e-4)])
def test_logistic(run, scale, strength):
    X, y = features(scale, seed=1)
    assert_near(run(X, y % 2, jg.Binomial(), strength), softmax_ridge(X, y % 2, strength))


def test_an_unpenalised_column_beside_the_intercept():
    (X, y), strength = features(3), np.r_[0, np.full(WIDTH - 1, 1e-5)]
    assert_near(fit(X, y % 2, jg.Binomial(), strength), softmax_ridge(X, y % 2, strength))


def test_an_unpenalised_column_that_separates_still_diverges():
    (X, y), strength = features(1), np.r_[0, np.full(WIDTH - 1, 1e-2)]
    X[:, 0] = (y == 1) & (np.arange(ROWS) < 12)
    with quietly():
        found = fit(X, y % 2, jg.Binomial(), strength)
    assert found.status == jg.Status.SEPARATED
    assert found.coef[1] == np.inf
