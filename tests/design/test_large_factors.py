"""A large factor among the columns of a SciPy matrix: found, and eliminated under transforms."""

import jax
import jax.extend.core
import numpy as np
from scipy import sparse
from support import assert_matches, assert_same, irls

import jaxglm as jg
from jaxglm.design import Coded, Columns, Compressed


def indicators(codes, values=1.0):
    """Under treatment coding."""
    entries = np.broadcast_to(values, codes.shape), (np.arange(codes.size), codes)
    return sparse.csr_array(entries)[:, 1:]


def panel(levels, each):
    """Two numbers and a factor, with counts of which no level has only zeros."""
    rng = np.random.default_rng(0)
    numbers, codes = rng.normal(size=(levels * each, 2)), np.arange(levels * each) % levels
    y = 1.0 + rng.poisson(np.exp(numbers @ [0.3, -0.2] + rng.normal(0, 0.3, levels)[codes]))
    return sparse.hstack([numbers, indicators(codes)], "csr"), y


def kinds(matrix):
    return [(type(piece), piece.shape[1]) for piece in Columns.if_sparse(matrix).pieces]


def test_runs_of_exclusive_columns_become_codes():
    rng = np.random.default_rng(0)
    large, small, x = np.arange(6000) % 1200, rng.integers(0, 5, 6000), rng.normal(size=(6000, 2))
    X = sparse.hstack([x, indicators(large, x[:, 0]), indicators(small), x[:, :1]], "csr")
    assert kinds(X) == [(np.ndarray, 2), (Coded, 1199), (Coded, 4), (np.ndarray, 1)]
    assert (Columns.if_sparse(X.tocoo()).to_scipy() != X).nnz == 0


def test_other_matrices_stay_compressed():
    scattered = sparse.random_array((6000, 1200), density=0.01, rng=np.random.default_rng(0))
    assert kinds(scattered) == [(Compressed, 1200)]
    nearly = indicators(np.arange(6000) % 1200).tolil()
    nearly[5999, 600:602] = 1
    assert kinds(nearly) == [(Compressed, 1199)]


def test_the_factor_is_eliminated_with_the_same_numbers(plan_by):
    plan_by(large_factor=10)
    X, y = panel(12, 5)
    model = jg.Model.from_arrays(X, y, "poisson", intercept=True)
    assert model.plan.hessian == "block arrow"
    dense = np.column_stack([np.ones(len(y)), X.toarray()])
    expected = irls("poisson", dense, y)
    assert_matches(model.fit, expected)
    assert_same(model.fit.predict(X), np.exp(dense @ expected[0]))


def largest_array(jaxpr):
    sizes = [variable.aval.size for equation in jaxpr.eqns for variable in equation.outvars]
    return max([0, *sizes, *map(largest_array, jax.extend.core.subjaxprs(jaxpr))])


def test_ten_thousand_levels_under_jit_and_grad(x64):
    X, y = panel(10_000, 3)
    rng = np.random.default_rng(1)
    weights, change = rng.uniform(0.5, 2, len(y)), rng.normal(size=len(y))

    def summary(weights):
        fit = jg.fit(X, y, "poisson", intercept=True, weights=weights)
        return fit.coef[1] + fit.coef[-1] + fit.se[2] + fit.se[-1]

    traced = jax.jit(jax.value_and_grad(summary)).trace(weights)
    assert len(y) <= largest_array(traced.jaxpr) < 200 * X.shape[1]  # and not its square
    value, gradient = traced.lower().compile()(weights)
    above, below = (summary(weights + step * change) for step in (1e-4, -1e-4))
    assert_same(value, summary(weights))
    assert_same(gradient @ change, (above - below) / 2e-4, 1e-5)
