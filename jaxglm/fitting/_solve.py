"""The whole engine: rows and a problem in, a differentiable optimum out."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxglm._arrays import Array, namespace
from jaxglm.fitting._objective import penalised, penalised_score
from jaxglm.fitting._problem import Problem, Rows
from jaxglm.fitting._quick import sample_stride, solve_quickly
from jaxglm.fitting._solution import Notes, point_of
from jaxglm.fitting._start import start
from jaxglm.fitting._status import Status
from jaxglm.fitting._sums import Point, expected_sums, observed_sums, score_sum, total_sums
from jaxglm.fitting._sweep import DeviceSweep, Sweep, WholeSweep
from jaxglm.fitting._terms import Totals
from jaxglm.fitting._thorough import solve_thoroughly
from jaxglm.solver import Optimum, differentiable, rarely


def solve(sweep: Sweep, problem: Problem) -> Optimum:
    """The optimum, with `Totals` as its values. Parameters and inverses are always finite."""
    first = start(sweep, problem, sample_stride(sweep, problem))
    optimum = solve_quickly(sweep, problem, first)
    if problem.choices.thorough:
        unsettled = optimum.notes.status != Status.CONVERGED
        optimum = rarely(unsettled, solve_thoroughly, (sweep, problem, first, optimum), optimum)
    xp = namespace(first)
    params, inverses = jax.tree.map(lambda x: xp.where(xp.isfinite(x), x, 0), optimum[:2])
    return Optimum(
        params,
        inverses,
        _totals(functools.partial(sweep.add, light=True), problem, Point(params)),
        optimum.notes,
    )


def _totals(add: Callable[..., Totals], problem: Problem, point: Point) -> Totals:
    family, one = problem.model.family, namespace(point).ones((), point.params.dtype)
    if not (family.estimates_dispersion and family.has_loglik):
        return add(total_sums, problem.model, point._replace(dispersion=one))
    totals = add(total_sums, problem.model, point)
    assert totals.deviance is not None
    perfect = totals.deviance == 0
    dispersion = namespace(point).where(perfect, 1, totals.deviance / (totals.nobs + perfect))
    loglik = add(total_sums, problem.model, point._replace(dispersion=dispersion)).loglik
    return totals._replace(loglik=namespace(point).where(perfect, jnp.inf, loglik))


def _score(inputs: tuple[Rows, Problem], params: Array, notes: Notes) -> Array:
    rows, problem = inputs
    sums = score_sum(rows, problem.model, point_of(problem, params, notes))
    return penalised_score(sums, problem, params)


def _measure(inputs: tuple[Rows, Problem], params: Array, notes: Notes) -> tuple[Any, Totals]:
    rows, problem = inputs
    point = point_of(problem, params, notes)
    kinds = (observed_sums, expected_sums) if problem.choices.expected else (observed_sums,)
    sums = [penalised(kind(rows, problem.model, point), problem, point) for kind in kinds]
    totals = _totals(WholeSweep(rows).add, problem, point)
    return tuple(part.information for part in sums), totals


solve_traced = differentiable(
    jax.jit(lambda inputs: solve(DeviceSweep(inputs[0]), inputs[1])), _score, _measure
)
