"""The dispersion that weighs the data against a prior, in a family that estimates one.

The posterior mode depends on the dispersion, and Pearson's estimate of that depends on the mode. So
the fit is repeated until `dispersion = Pearson's statistic / (n - effective parameters)`. In a
normal linear model this dispersion maximises the evidence (MacKay, 1992). The equation is solved
by the secant method, in the log.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._status import Cause, Status
from jaxglm.backends.protocol import Backend
from jaxglm.fitting.algorithms.solution import code, effective_rank
from jaxglm.fitting.algorithms.start import start
from jaxglm.objectives.block_sums import Point, total_sums
from jaxglm.objectives.glm import stopping_criteria
from jaxglm.objectives.problem import Problem
from jaxglm.optimize.implicit import Optimum
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.control_flow import loop
from jaxglm.runtime.programs import jit

_MOST_FITS = 30
"""About five are usual. A dispersion that is still moving after so many is on its way to zero."""
_LEAST_SLOPE = 0.05
"""A secant that is flatter than this, or that rises, would send the next trial far astray."""


class _Secant(NamedTuple):
    optimum: Any
    at: Array
    """The log of the dispersion for which `optimum` was found."""
    gap: Array
    move: Array
    fits: Array


def solve_with_dispersion(
    solve: Callable[[Problem], Optimum], backend: Backend, problem: Problem
) -> Optimum:
    """Return the optimum, with the dispersion that it was found for among its `values`."""
    first = start(backend, problem, 1).params
    xp, tol = namespace(first), stopping_criteria(problem).tol
    totals = backend.sum(total_sums, problem.model, Point(first), light=True)
    at = xp.nan_to_num(xp.log(totals.pearson / totals.nobs), posinf=0, neginf=0)
    fit_at: Callable[[Array], tuple[Optimum, Array]] = functools.partial(_with_gap, solve, problem)

    def step(state: _Secant) -> _Secant:
        at = state.at + state.move
        optimum, gap = fit_at(at)
        slope = xp.where(state.fits == 0, 1, (state.gap - gap) / state.move)
        reach = xp.maximum(xp.abs(gap), 1)
        move = xp.clip(gap / xp.maximum(slope, _LEAST_SLOPE), -reach, reach)
        return _Secant(optimum, at, gap, move, state.fits + 1)

    def running(state: _Secant) -> Array:
        return (xp.abs(state.move) > tol) & (state.fits < _MOST_FITS) | (state.fits == 0)

    empty = None
    if xp is not np:
        fit_at = jit(fit_at)  # so that its shape and the loop share one trace
        empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(fit_at, at)[0])
    found = loop(running, step, _Secant(empty, at, 0 * at, 0 * at, xp.int32(0)))
    before, (has_df, _) = found.optimum.diagnostics, _pearson(found.optimum, problem, found.at)
    lost = (before.status < Status.NOT_CONVERGED) & ~(has_df & (found.move**2 < tol))
    diagnostics = before._replace(
        status=code(lost, Status.NOT_CONVERGED, before.status),
        cause=code(lost, Cause.DISPERSION, before.cause),
    )
    return found.optimum._replace(diagnostics=diagnostics)


def with_moving_dispersion(
    optimum_of: Callable[[Problem], Optimum], problem: Problem, dispersion: Array
) -> Optimum:
    """Differentiate through the `dispersion` too. `optimum_of` does so with that held fixed."""
    at = jax.lax.custom_root(
        lambda at: _with_gap(optimum_of, problem, at)[1],
        jnp.log(dispersion),
        solve=lambda _, at: at,
        tangent_solve=lambda slope, change: change / slope(jnp.ones_like(change)),
    )
    return _with_gap(optimum_of, problem, at)[0]


def _with_gap(
    solve: Callable[[Problem], Optimum], problem: Problem, at: Array
) -> tuple[Optimum, Array]:
    """Fit at a log dispersion, and give the log of Pearson's estimate less that."""
    xp = namespace(at)
    optimum = solve(problem.at_dispersion(xp.exp(at)))
    optimum = optimum._replace(values=optimum.values._replace(prior_dispersion=xp.exp(at)))
    exists, estimate = _pearson(optimum, problem, at)
    # A fit that has failed ends the search, and gives the derivative a slope to divide by.
    held = at if xp is np else jax.lax.stop_gradient(at)
    return optimum, xp.where(exists, xp.log(estimate), held) - at


def _pearson(optimum: Optimum, problem: Problem, at: Array) -> tuple[Array, Array]:
    """Tell whether the estimate exists, and give it, or 1."""
    xp, totals = namespace(at), optimum.values
    df = totals.nobs - effective_rank(optimum, problem.at_dispersion(xp.exp(at)))
    exists = (optimum.diagnostics.status < Status.NOT_CONVERGED) & (df > 0) & (totals.pearson > 0)
    return exists, xp.where(exists, totals.pearson, 1) / xp.where(exists, df, 1)
