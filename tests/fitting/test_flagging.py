"""`degenerate="flag"` gives the usual fit of ordinary data, and no number for any other."""

import functools

import jax
import numpy as np
import pytest
from scipy import sparse
from support import assert_matches, assert_same, irls, simulate

import jaxglm as jg
from jaxglm._plan import planning

flagging = functools.partial(jg.fit, degenerate="flag")


@pytest.fixture
def cases():
    """Members that are ordinary, far from zero, padded, separated, aliased and invalid."""
    X, y = simulate("logit")
    Xs, ys, weights = np.stack([X] * 6), np.stack([y] * 6), np.ones((6, len(y)))
    Xs[1, :, 1] += 1e6
    Xs[2, 0], weights[2, 0] = np.nan, 0
    ys[3] = X[:, 1] > 0
    Xs[4, :, 3] = X[:, 1] - X[:, 2]
    ys[5, 7] = 2
    return Xs, ys, weights


def under_vmap(X, y, weights):
    return jax.vmap(lambda X, y, w: flagging(X, y, "binomial", weights=w))(X, y, weights)


def in_a_batch(X, y, weights):
    return jg.fit_many(X, y, "binomial", weights=weights, degenerate="flag")


@pytest.mark.parametrize("fit_all", [under_vmap, in_a_batch])
def test_only_ordinary_members_get_numbers(x64, cases, fit_all):
    (X, y, _), fits = cases, jax.device_get(fit_all(*cases))
    expected = ["CONVERGED"] * 3 + ["NOT_CONVERGED"] * 2 + ["INVALID_INPUT"]
    assert [jg.Status(status).name for status in fits.status] == expected
    coef, se = irls("logit", X[0], y[0])
    assert_same([fits.coef[0], fits.se[0]], [coef, se])
    assert_same([fits.coef[1, 1:], fits.se[1, 1:]], [coef[1:], se[1:]])
    assert_same([fits.coef[2], fits.se[2]], irls("logit", X[0, 1:], y[0, 1:]))
    assert np.isnan([fits.coef[3:], fits.se[3:]]).all()


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_an_eager_fit_says_what_is_wrong(cases, stored):
    X, y, _ = cases
    with planning(large_factor=1):
        assert_matches(flagging(stored(X[0]), y[0], "binomial"), irls("logit", X[0], y[0]))
        for member in (3, 4):
            with pytest.raises(jg.ConvergenceError, match="Leave out degenerate='flag'"):
                flagging(stored(X[member]), y[member], "binomial")
        with pytest.raises(ValueError, match="is 2 in row 7"):
            flagging(stored(X[5]), y[5], "binomial")


def test_firth_flags_an_aliased_column(cases):
    X, y, _ = cases
    with pytest.raises(jg.ConvergenceError, match="aliased"):
        flagging(X[4], y[4], "binomial", penalty=jg.Firth())


def test_a_maximum_on_an_edge_is_flagged():
    x = np.arange(12.0)
    with pytest.raises(jg.ConvergenceError, match="range of the means"):
        flagging(x[:, None], np.maximum(x - 4, 0), jg.Poisson("identity"), intercept=True)


def test_derivatives_are_those_of_a_fit_that_resolves(x64):
    X, y = simulate("poisson")

    def loss(weights, degenerate):
        fit = jg.fit(X, y, jg.Poisson("sqrt"), weights=weights, degenerate=degenerate)
        return fit.coef @ fit.se

    step, along = 1e-5, np.cos(np.arange(len(y)))
    up, down = (loss(1 + side * step * along, "resolve") for side in (1, -1))
    slopes = jax.grad(loss)(np.ones(len(y)), "flag")
    assert_same(slopes @ along, (up - down) / (2 * step), rtol=1e-5)


@pytest.mark.parametrize(("degenerate", "most"), [("flag", 2300), ("resolve", 7000)])
def test_the_traced_program_stays_small(x64, degenerate, most):
    """Compile time follows the size, so a second copy of a sweep or of the solver should show."""
    X, y = simulate("logit", n=1000, p=10)
    coef = jax.jit(lambda X, y: jg.fit(X, y, "binomial", degenerate=degenerate).coef)
    assert coef.lower(X, y).as_text().count("\n") < most
