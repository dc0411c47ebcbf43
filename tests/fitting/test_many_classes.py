"""Multinomials whose classes share one array: with a matrix, and by conjugate gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from support import assert_same

import jaxglm as jg

RNG = np.random.default_rng(0)
ROWS, CLASSES, STRENGTH = 600, 60, 0.01
Y = np.arange(ROWS) % CLASSES
X = (RNG.normal(size=(CLASSES, 4))[Y] + RNG.normal(size=(ROWS, 4))).cumsum(axis=1) + np.r_[
    0, 0, 30, 0
]
WEIGHTS = RNG.integers(0, 4, ROWS).astype(float)
RIDGE = {"penalty": jg.Ridge(STRENGTH), "cov": None}


def by_scikit_learn(X, weights=WEIGHTS, strength=STRENGTH, intercept=True):
    options = {"solver": "newton-cholesky", "tol": 1e-12, "fit_intercept": intercept}
    return LogisticRegression(alpha=strength * weights.sum(), **options).fit(X, Y, weights)


@pytest.mark.parametrize(("form", "intercept"), [(np.asarray, True), (sparse.csr_array, False)])
def test_agrees_with_scikit_learn(form, intercept):
    unused = np.where(WEIGHTS[:, None] > 0, X, np.nan)
    family, theirs = jg.Multinomial(symmetric=True), by_scikit_learn(X, intercept=intercept)
    fit = jg.fit(form(unused), Y, family, intercept=intercept, weights=WEIGHTS, **RIDGE)
    assert_same(fit.coef[intercept:], theirs.coef_.T, atol=1e-7)
    assert_same(fit.predict(form(X)), theirs.predict_proba(X), atol=1e-7)


def test_gradient_under_a_transform(x64):
    change = RNG.normal(size=X.shape)

    def loss(t):
        family, ridge = jg.Multinomial(7, CLASSES), jg.Ridge(STRENGTH * (1 + t))
        options = {"intercept": True, "weights": WEIGHTS, "penalty": ridge, "cov": None}
        fit = jg.fit(X + t * change, Y, family, **options)
        return jnp.log(fit.predict(X)[np.arange(ROWS), Y]).sum()

    def theirs(t):
        found = by_scikit_learn(X + t * change, strength=STRENGTH * (1 + t))
        return found.predict_log_proba(X)[np.arange(ROWS), Y].sum()

    value, slope = jax.jit(jax.value_and_grad(loss))(0.0)
    assert_same(value, theirs(0))
    assert_same(slope, (theirs(1e-4) - theirs(-1e-4)) / 2e-4, 1e-5)


def test_failures_name_their_cause():
    options = {"intercept": True, "weights": WEIGHTS, **RIDGE}
    with pytest.raises(jg.ConvergenceError, match="some class has no rows"):
        jg.fit(X, Y, jg.Multinomial(classes=CLASSES), **options | {"weights": WEIGHTS * (Y > 0)})
    with pytest.raises(ValueError, match="finite"):
        jg.fit(np.where(X > 35, np.inf, X), Y, jg.Multinomial(), **options)
    with pytest.raises(ValueError, match="cov=None and a Ridge"):
        jg.fit(X, np.arange(ROWS) // 2, jg.Multinomial())


def test_neither_the_program_nor_its_arrays_grow_with_pairs_of_classes():
    def traced(classes):
        def loss(X):
            fit = jg.fit(X, Y, jg.Multinomial(classes=classes), intercept=True, **RIDGE)
            return fit.predict(X)[0, 0]

        return jax.jit(jax.grad(loss)).lower(X).as_text()

    few, many = traced(CLASSES), traced(1001)
    assert len(many.splitlines()) < 1.05 * len(few.splitlines())
    assert not any(f"{a}x{b}x" in many for a in (1000, 1001, 5000) for b in (1000, 1001, 5000))


def test_ten_classes_with_an_offset_have_their_covariance():
    y, offset, Z = Y % 10, np.cos(np.arange(ROWS)), np.c_[np.ones(ROWS), X]
    fit = jg.fit(X, y, jg.Multinomial(), intercept=True, offset=offset, cov="HC0")
    p = special.softmax(np.c_[0 * y, Z @ fit.coef + np.outer(offset, np.eye(9)[0])], axis=1)
    assert_same(fit.predict(X, offset=offset), p)
    scores = np.einsum("na,ni->nai", (np.eye(10)[y] - p)[:, 1:], Z).reshape(ROWS, -1)
    assert_same(scores.sum(axis=0), 0, atol=1e-6)
    weights = p[:, 1:, None] * (np.eye(9) - p[:, None, 1:])
    inverse = np.linalg.inv(np.einsum("nab,ni,nj->aibj", weights, Z, Z).reshape(45, 45))
    assert_same(fit.cov, inverse @ scores.T @ scores @ inverse, 1e-6, 1e-8)
