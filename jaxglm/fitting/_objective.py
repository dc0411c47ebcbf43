"""From the sums over rows to what the solver sees: the penalty, and the units."""

import numpy as np

from jaxglm._arrays import Array, namespace
from jaxglm.fitting._problem import Problem
from jaxglm.fitting._sums import Point, Sums, Yardsticks
from jaxglm.solver import Evaluation, Limits


def limits(problem: Problem) -> Limits:
    """An inflation costs as many digits of the covariance, so beyond this a basis is needed."""
    inflation = np.finfo(problem.tol.dtype).eps ** 0.4
    # With no second route in this program, it is better to hand over early than to hold up a batch.
    evaluations = np.int32(50 if problem.choices.thorough else 12)
    return Limits(
        problem.tol, problem.max_iter, evaluations, 1 / inflation, problem.model.family.canonical
    )


def penalised(sums: Sums, problem: Problem, point: Point) -> Sums:
    if (matrix := problem.penalty) is None:
        return sums
    pull = matrix @ point.params
    merit = sums.merit - point.params @ pull / 2
    if point.basis is not None:
        pull, matrix = pull @ point.basis, point.basis.T @ matrix @ point.basis
    return sums._replace(
        merit=merit, score=sums.score - pull, information=sums.information + matrix
    )


def penalised_score(score: Array, problem: Problem, params: Array) -> Array:
    return score if problem.penalty is None else score - problem.penalty @ params


def dispersion(yardsticks: Yardsticks, problem: Problem) -> Array:
    """The ratio of the scores' variance to the curvature, which is free of the units of y."""
    xp, model = namespace(yardsticks), problem.model
    curvature = xp.sum(yardsticks.curvature[: len(model.layout.parts)])
    ratio = yardsticks.score_squares / xp.where(curvature > 0, curvature, yardsticks.weight)
    return ratio if model.family.estimates_dispersion else xp.minimum(ratio, 1)


def levels(yardsticks: Yardsticks, problem: Problem) -> Array:
    """For each parameter, the information per unit of weight that it can be expected to have."""
    xp, layout = namespace(yardsticks), problem.model.layout
    count, curvature = len(layout.parts), yardsticks.curvature
    # A bounded extra has no units on its free scale: a curvature below 1 is small.
    least = dispersion(yardsticks, problem) * np.array((False,) * count + layout.bounded)
    level = xp.maximum(curvature, least) / yardsticks.weight
    # Once every row is saturated, their mean curvature is no measure of what is usual.
    total = xp.sum(curvature[:count]) + yardsticks.size
    saturated = total < 1e-3 * yardsticks.weight / yardsticks.count
    return xp.where(saturated | (level == 0), 1, level)[layout.owner]


def evaluation(sums: Sums, problem: Problem, point: Point) -> Evaluation:
    """With a basis, the caller must set the `reference`."""
    xp, yardsticks = namespace(sums), sums.yardsticks
    level = levels(yardsticks, problem)
    reference, size = level, yardsticks.size
    if sums.squares is not None:
        # A column that varies only in its last digits must not look well spread once centred.
        rounding = (1e-9 * problem.model.shifts(level.dtype)) ** 2 * yardsticks.weight
        reference = level * (sums.squares + rounding)
        size += reference @ point.params**2
        if problem.penalty is not None:
            reference += xp.diag(problem.penalty)
    sums = penalised(sums, problem, point)
    return Evaluation(
        sums.merit, sums.score, sums.information, reference, dispersion(yardsticks, problem), size
    )
