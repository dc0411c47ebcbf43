"""A ridge with more columns than rows, against Newton's method on all the coefficients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_same, quietly

import jaxglm as jg

ROWS, WIDTH, STRENGTH = 12, 104, 0.3
RNG = np.random.default_rng(0)
X, CHANGE = RNG.normal(size=(2, ROWS, WIDTH)) + np.array([1, 0])[:, None, None]
X[1] = X[0]
CLASSES, COUNTS = np.arange(ROWS) % 3, RNG.poisson(4 * RNG.gamma(2, size=ROWS))
WEIGHTS = np.r_[np.ones(ROWS - 2), 2, 0]


def test_gaussian_in_closed_form():
    strength, y = RNG.uniform(0.1, 1, WIDTH), np.log1p(COUNTS)
    options = {"intercept": True, "weights": WEIGHTS, "penalty": jg.Ridge(strength)}
    Z = np.c_[np.ones(ROWS), X]
    gram = Z.T * WEIGHTS @ Z
    inverse = np.linalg.inv(gram + np.diag(np.r_[0, WEIGHTS.sum() * strength]))
    unused = np.where(WEIGHTS[:, None] > 0, X, np.nan)
    model = jg.Model.from_arrays(unused, y, "gaussian", **options)
    bare = jg.fit(unused, y, "gaussian", cov=None, **options)
    assert model.plan.row_space
    for fit in (model.fit, bare):
        assert_same(fit.coef, inverse @ Z.T @ (WEIGHTS * y))
        assert_same(fit.df_resid, ROWS - 1 - np.trace(inverse @ gram))
    assert_same(bare.log_evidence, model.fit.log_evidence)
    assert_same(model.fit.cov, model.fit.dispersion * inverse)


@pytest.mark.parametrize(
    ("family", "y", "options"),
    [
        (jg.Multinomial(symmetric=True), CLASSES, {"cov": "HC1"}),
        (jg.Ordinal("probit"), CLASSES, {"cov": None}),
    ],
    ids=["multinomial", "ordinal"],
)
def test_same_as_a_matrix_strength_which_is_solved_whole(family, y, options):
    narrow, whole = (
        jg.fit(X, y, family, intercept=True, penalty=jg.Ridge(strength), **options)
        for strength in (STRENGTH, STRENGTH * np.eye(WIDTH))
    )
    for name in ("coef", "se", "df_resid", "loglik", "log_evidence"):
        assert_same(getattr(narrow, name), getattr(whole, name), 1e-6)
    jax.tree.map(assert_same, narrow.extra, whole.extra)


def by_jaxglm(X, weights, strength):
    options = {"weights": weights, "penalty": jg.Ridge(strength), "cov": None, "degenerate": "flag"}
    fit = jg.fit(X, COUNTS, "poisson", intercept=True, **options)
    return fit.coef, fit.nobs - fit.df_resid


def by_unrolled_newton(X, weights, strength):
    Z = jnp.c_[np.ones(ROWS), X]
    ridge = jnp.diag(strength * weights.sum() * (np.arange(WIDTH + 1) > 0))

    def step(coef, _):
        mean = jnp.exp(Z @ coef)
        gram = Z.T * (weights * mean) @ Z
        inverse = jnp.linalg.inv(gram + ridge)
        score = Z.T @ (weights * (COUNTS - mean)) - ridge @ coef
        return coef + inverse @ score, jnp.trace(inverse @ gram)

    coef, ranks = jax.lax.scan(step, 2.5 * np.eye(WIDTH + 1)[0], length=15)
    return coef, ranks[-1]


def test_two_derivatives_with_a_repeated_row_and_one_of_no_weight(x64):
    def derivatives(solver):
        def along(t):
            return solver(X + t * CHANGE, WEIGHTS + t, STRENGTH + t)

        def loss(t):
            return jnp.sin(along(t)[0]).sum()

        return jax.jit(lambda t: (jax.jvp(along, (t,), (1.0,)), jax.grad(jax.grad(loss))(t)))(0.0)

    ours, theirs = derivatives(by_jaxglm), derivatives(by_unrolled_newton)
    jax.tree.map(lambda a, b: assert_same(a, b, 1e-6, 1e-8), ours, theirs)


def test_members_of_a_batch_fail_alone():
    def fit(X, strength):
        options = {"penalty": jg.Ridge(strength), "cov": None, "degenerate": "flag"}
        return jg.fit(X, CLASSES, jg.Multinomial(classes=3), **options)

    designs = np.stack([X] * 4)
    designs[1, 3, 7] = np.nan
    fits = jax.jit(jax.vmap(fit))(designs, np.array([STRENGTH, STRENGTH, 0, -1]))
    statuses = "CONVERGED", "INVALID_INPUT", "NOT_CONVERGED", "INVALID_INPUT"
    assert fits.status.tolist() == [jg.Status[name] for name in statuses]
    assert_same(fits.coef[0], fit(X, STRENGTH * np.eye(WIDTH)).coef, 0, 1e-5)


def test_an_intercept_at_infinity():
    with quietly():
        fit = jg.fit(X, np.zeros(ROWS), "poisson", intercept=True, penalty=jg.Ridge(STRENGTH))
    assert fit.status == jg.Status.SEPARATED
    assert_same(fit.coef, np.r_[-np.inf, np.zeros(WIDTH)], atol=1e-6)


def test_a_square_matrix_is_never_formed():
    wide = RNG.normal(size=(ROWS, 200_000))
    fit = jg.fit(wide, COUNTS, "gaussian", penalty=jg.Ridge(1e3), cov=None)
    dual = np.linalg.solve(wide @ wide.T + 1e3 * ROWS * np.eye(ROWS), COUNTS)
    assert_same(fit.coef, dual @ wide)
