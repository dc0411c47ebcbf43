"""From the sums over rows to what the solver sees: the penalty, and the units."""

from typing import Any

import jax
import numpy as np

from jaxglm.backends.placement import compiled
from jaxglm.linalg.hessian import along
from jaxglm.linalg.rank import generic_weights
from jaxglm.objectives.block_sums import Point, Scales, Sums
from jaxglm.objectives.problem import Problem, RowModel, SmoothTerm
from jaxglm.optimize.newton import Evaluation, StoppingCriteria
from jaxglm.runtime.arrays import Array, namespace

_LOOSEST_TOL = 1e-3
"""A looser tolerance could pass off a diverging fit as converged."""
_MOST_EVALUATIONS = 50
"""Plain Newton that needs more has met something that the fallback handles better."""
_INFLATION_POWER = 0.4
"""A variance may be inflated by 1/eps to this power, since that costs as many of its digits."""
_LEAST_DIVERGING_STEP = 0.1
"""Newton's steps to infinity are longer than this in the reference's units, whatever `tol` is."""
_LAST_DIGITS = 1e-9
"""A column whose spread is under this share of its centre varies only by rounding."""
_SATURATED_BELOW = 1e-2
"""The rows are all saturated if their total curvature is under this share of one row's weight."""
_NEARBY = 0.01
"""A point nearby differs by about this share of each parameter."""


def stopping_criteria(
    problem: Problem, inflation_power: float = _INFLATION_POWER
) -> StoppingCriteria:
    xp = namespace(problem.tol)
    tol = xp.minimum(problem.tol, _LOOSEST_TOL)
    most = np.finfo(tol.dtype).eps ** -inflation_power
    inflation = xp.minimum(most, (_LEAST_DIVERGING_STEP / tol) ** 2)
    concave = problem.model.family.canonical and problem.smooth is None
    hessian = problem.model.hessian
    return StoppingCriteria(
        tol, problem.max_iter, np.int32(_MOST_EVALUATIONS), inflation, concave, hessian=hessian
    )


def penalised(sums: Sums, problem: Problem, point: Point) -> Sums:
    """Add the smooth part of the penalty. A lasso is left to the solver."""
    if (matrix := penalty_hessian(problem, point.params)) is None:
        return sums
    pull = -penalised_score(0, problem, point.params)
    merit = sums.merit - penalty_value(problem, point.params)
    if point.basis is not None:
        pull, matrix = pull @ point.basis, along(point.basis, matrix)
    information = None if sums.information is None else sums.information + matrix
    return sums._replace(merit=merit, score=sums.score - pull, information=information)


def penalty_value(problem: Problem, params: Array) -> Array:
    """Return what the smooth part of the penalty takes off the log-likelihood."""
    value = 0 if problem.penalty is None else params @ (problem.penalty @ params) / 2
    if problem.linear_term is not None:
        value += problem.linear_term @ params
    return value if problem.smooth is None else value - _smooth(problem, params)[0]


def penalised_score(score: Array, problem: Problem, params: Array) -> Array:
    score = score if problem.linear_term is None else score - problem.linear_term
    score = score if problem.smooth is None else score + _smooth(problem, params)[1]
    return score if problem.penalty is None else score - problem.penalty @ params


def penalty_hessian(problem: Problem, params: Array) -> Any:
    """Return what the penalty adds to the information, or None."""
    if problem.smooth is None:
        return problem.penalty
    curvature = -_smooth_hessian(problem.smooth, problem.model, params)
    return curvature if problem.penalty is None else problem.penalty + curvature


def as_ridge(problem: Problem, params: Array) -> Problem:
    """Put a ridge in the place of any smooth term, to tell what it determines and how closely.

    The ridge has the term's absolute curvature, at `params` and at a generic point nearby, since a
    curvature may vanish at one point by chance.
    """
    if problem.smooth is None:
        return problem
    xp, alone = namespace(params), problem._replace(penalty=None)

    def absolute_curvature(at: Array) -> Array:
        matrix = xp.nan_to_num(penalty_hessian(alone, at), posinf=0, neginf=0)
        diagonal = xp.abs(xp.diag(matrix))
        scale = xp.sqrt(xp.where(diagonal > 0, diagonal, 1))
        values, vectors = xp.linalg.eigh(matrix / xp.outer(scale, scale))
        vectors = vectors * (scale * xp.any(matrix != 0, axis=0))[:, None]
        return vectors * xp.abs(values) @ vectors.T

    nearby = params + _NEARBY * generic_weights(params.size, params) * (xp.abs(params) + _NEARBY)
    ridge = (absolute_curvature(params) + absolute_curvature(nearby)) / 2
    ridge = ridge if problem.penalty is None else ridge + problem.penalty
    return problem._replace(penalty=ridge, smooth=None)


def _smooth(problem: Problem, params: Array) -> tuple[Array, Array]:
    assert problem.smooth is not None
    return _smooth_value_and_score(problem.smooth, problem.model, params)


@compiled
def _smooth_value_and_score(
    term: SmoothTerm, model: RowModel, params: Array
) -> tuple[Array, Array]:
    return jax.value_and_grad(lambda at: term(model, at))(params)


@compiled
def _smooth_hessian(term: SmoothTerm, model: RowModel, params: Array) -> Array:
    return jax.hessian(lambda at: term(model, at))(params)


def mean_curvature(scales: Scales, problem: Problem) -> Array:
    """Return, for each parameter, the curvature of its argument per unit of weight."""
    return (scales.curvature / scales.weight)[problem.model.layout.owner]


def size(scales: Scales, problem: Problem, squares: Array, params: Array) -> Array:
    """Sum the squared terms of the linear predictors, weighted by the mean curvature."""
    curvature = mean_curvature(scales, problem)
    total = (curvature * squares * problem.model.layout.is_coef) @ params**2
    offset = scales.offset_squares
    return total if offset is None else total + curvature[0] * offset


def dispersion(scales: Scales, problem: Problem, size: Array) -> Array:
    """Return the scores' variance over the curvature, which is free of the units of y."""
    xp, model = namespace(scales), problem.model
    curvature = xp.sum(scales.curvature[: len(model.layout.parts)])
    if scales.score_squares is None:  # it is 1, unless the data hold less than that in all
        return xp.minimum(xp.where(curvature > 0, curvature + size, 1), 1)
    ratio = scales.score_squares / xp.where(curvature > 0, curvature, scales.weight)
    return ratio if model.family.estimates_dispersion else xp.minimum(ratio, 1)


def evaluation(
    sums: Sums, problem: Problem, point: Point, squares: Array | None = None
) -> Evaluation:
    """Add the penalty and the solver's scales to the `sums`.

    With a basis, pass the columns' `squares`; the reference is then per unit of them.
    """
    xp, scales, layout = namespace(sums), sums.scales, problem.model.layout
    magnitude = size(scales, problem, sums.squares if squares is None else squares, point.params)
    unit = dispersion(scales, problem, magnitude)

    # A threshold, or a bounded extra on its free scale, has no units: a curvature below 1 is small.
    least = unit / scales.weight * (layout.is_bounded | (layout.threshold_shares > 0))
    reference = xp.maximum(mean_curvature(scales, problem), least)
    # Once every row is saturated, their mean curvature is no measure of what is usual.
    count, family = len(layout.parts), problem.model.family
    totals = xp.sum(scales.curvature[:count]) + magnitude
    if count > 1:  # a predictor that has no units of its own can be saturated by itself
        unitless = [family.unit_scale or link.name != "identity" for link in family.links]
        alone = np.array([*unitless, *[False] * len(layout.bounded)])
        totals = xp.where(alone, scales.curvature, totals)[layout.owner]
    saturated = totals < _SATURATED_BELOW * scales.weight / scales.count
    reference = xp.where(saturated | (reference == 0), 1, reference)
    if squares is None:
        # A column that varies only in its last digits must not look well spread once centred.
        rounding = (_LAST_DIGITS * problem.model.shifts(reference.dtype)) ** 2 * scales.weight
        reference *= sums.squares + rounding
        if (matrix := penalty_hessian(problem, point.params)) is not None:
            reference += xp.abs(matrix.diagonal())
    sums = penalised(sums, problem, point)
    return Evaluation(
        sums.merit, sums.score, sums.information, reference, unit, magnitude, sums.totals
    )
