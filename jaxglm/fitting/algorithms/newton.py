"""Newton's method for a well-behaved GLM. It reports any other as unsettled, for the fallback.

On tall data the information costs several times as much as the score. So Newton's method first runs
on a sample, and BFGS steps on the full score then start from the sample's information, as in the
subsampled Newton methods of Byrd, Chin, Neveitt and Nocedal (2011). One exact step ends the fit.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from jaxglm.backends.protocol import Backend
from jaxglm.fitting.algorithms.solution import Diagnostics, for_derivatives
from jaxglm.fitting.algorithms.start import Start
from jaxglm.linalg.hessian import factorise, plus_diagonal
from jaxglm.objectives.block_sums import (
    Point,
    Sums,
    concluding,
    expected_sums,
    gradient_sums,
    null_sums,
    observed_sums,
    score_sum,
)
from jaxglm.objectives.glm import evaluation, penalised_score, stopping_criteria
from jaxglm.objectives.problem import Problem
from jaxglm.optimize.bfgs import bfgs_steps
from jaxglm.optimize.implicit import Optimum
from jaxglm.optimize.newton import Evaluation, State, maximise
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.control_flow import select

_SAMPLE_ROWS, _SAMPLE_ROWS_EACH = 8192, 20
"""In all, and for each parameter. With fewer, the sample's information misleads BFGS."""
_LEAST_STRIDE, _MOST_STRIDE = 4, 16
"""A larger sample saves nothing, and a smaller one takes more steps on all rows."""
_SAMPLE_STEPS = 12
_PRIOR_EVALUATIONS, _PRIOR_REACH = 6, 10
"""Under a prior, a sample's last and unchecked step should cut the decrement by the latter."""
_WIDER, _WIDEST = 30, 1e-3
"""After a warm start, the last step may be this multiple of `tol`, up to this length."""
_SCAN_MARGIN = 100
"""A scan aims this far beyond its target, since one member short of it costs all a sweep."""


def sample_rows(problem: Problem) -> int:
    """Return the fewest rows that make a useful sample."""
    return max(_SAMPLE_ROWS, _SAMPLE_ROWS_EACH * problem.model.layout.size)


def exact_sums(xp: ModuleType) -> Callable[..., Sums]:
    return concluding(observed_sums) if xp is np else observed_sums  # `jit` drops unused totals


def stride_for_sample(backend: Backend, rows: int) -> int:
    """Return k if one row in k makes a sample of so many `rows`, or 1 if there are too few."""
    stride = min(backend.rows // rows, _MOST_STRIDE)
    return stride if stride >= _LEAST_STRIDE else 1


def sample_stride(backend: Backend, problem: Problem) -> int:
    """Return the stride of a useful sample, or 1 if the plan or the number of rows forbids one."""
    return stride_for_sample(backend, sample_rows(problem)) if problem.plan.may_subsample else 1


def fit_sample(
    backend: Backend,
    problem: Problem,
    params: Array,
    stride: int,
    sums: Callable[..., Sums] = observed_sums,
    precision: float = 0,
) -> State:
    """Maximise over one row in `stride`, only as closely as the sample itself can tell.

    With a `precision`, each coefficient has a normal prior around its value in `params`.
    """
    xp, bounds = namespace(params), stopping_criteria(problem)
    evaluate = evaluator(backend, problem, sums, stride)
    # A sample's own error is sqrt(stride) standard errors in each parameter.
    rough = xp.full_like(bounds.tol, (stride * params.size) ** 0.5)
    steps = xp.int32(_SAMPLE_STEPS)
    bounds = bounds._replace(tol=rough, iterations=steps, nonsmooth=problem.nonsmooth)
    if not precision:
        return maximise(evaluate, params, bounds)
    ridge = xp.asarray(precision * stride * problem.model.layout.is_coef, params.dtype)

    def with_prior(at: Array) -> Evaluation:
        point, move = evaluate(at), at - params
        return point._replace(
            merit=point.merit - ridge @ move**2 / 2,
            score=point.score - ridge * move,
            information=plus_diagonal(point.information, ridge),
        )

    tol, most = rough * _PRIOR_REACH**0.5, xp.int32(_PRIOR_EVALUATIONS)
    return maximise(with_prior, params, bounds._replace(tol=tol, evaluations=most, bounded=True))


def solve_by_newton(backend: Backend, problem: Problem, start: Start) -> Optimum:
    xp, bounds = namespace(start), stopping_criteria(problem)
    params, tol, iterations = start.params, bounds.tol, xp.int32(0)
    exact = exact_sums(xp)
    evaluate, stride = evaluator(backend, problem, exact), sample_stride(backend, problem)
    if problem.plan.algorithm == "fisher":
        scored = maximise(evaluator(backend, problem, expected_sums), params, bounds)
        params, iterations = scored.params, scored.iterations
    elif problem.plan.algorithm == "scan":
        null = evaluator(backend, problem, null_sums)(params)
        params, tol = bfgs_warm_start(
            backend, problem, Point(params), null, xp.isfinite(null.merit), params
        )
        iterations = xp.int32(1)
    elif stride > 1 and xp is np and problem.model.family.quadratic:
        evaluate = _quadratic_evaluator(backend, problem)
    elif stride > 1:
        sample = fit_sample(backend, problem, params, stride, exact)
        evaluated = point_at(problem, sample.params - sample.direction)
        params, tol = bfgs_warm_start(
            backend, problem, evaluated, sample.point, sample.converged, params
        )
        iterations = xp.where(sample.converged, sample.iterations, 0).astype(xp.int32)

    remaining = bounds._replace(tol=tol, iterations=bounds.iterations - iterations)
    found = maximise(evaluate, params, remaining)
    inverse = factorise(found.point.information).inverse()
    # A maximum at infinity also ends with a tiny step, but then some variance is enormous.
    inflation = inverse.diagonal() * found.point.reference
    settled = found.converged & xp.all(inflation < bounds.inflation)
    if problem.choices.expected:
        expected = evaluator(backend, problem, expected_sums)(found.params)
        inverse = factorise(expected.information).inverse()
    diagnostics = Diagnostics.ordinary(
        found.params, settled, iterations + found.iterations, start.typical
    )
    observed = for_derivatives(problem, found.point.information, np.zeros(params.shape, bool))
    return Optimum(found.params, inverse, found.point.carried, diagnostics, observed)


def point_at(problem: Problem, params: Array) -> Point:
    """Guard against an unusable x in a row of weight zero, unless the fallback is left to."""
    weighted = problem.model.layout.is_weighted
    guarded = problem.plan.algorithm == "deflation" or (weighted and not problem.choices.resolves)
    return Point(params, guarded=guarded or None)


def evaluator(
    backend: Backend, problem: Problem, sums: Callable[..., Sums] = observed_sums, every: int = 1
) -> Callable[[Array], Evaluation]:
    def evaluate(params: Array) -> Evaluation:
        point = point_at(problem, params)
        return evaluation(backend.sum(sums, problem.model, point, every=every), problem, point)

    return evaluate


def scorer(backend: Backend, problem: Problem, like: Point) -> Callable[[Array], Array]:
    """Return the penalised score as a function of the parameters, at points `like` this one."""

    def score(params: Array) -> Array:
        found = backend.sum(score_sum, problem.model, like._replace(params=params), light=True)
        return penalised_score(found, problem, params)

    return score


def _quadratic_evaluator(backend: Backend, problem: Problem) -> Callable[[Array], Evaluation]:
    """One product serves all points. Later sweeps only check, or mend the rounding in a step."""
    information = None

    def evaluate(params: Array) -> Evaluation:
        nonlocal information
        point = point_at(problem, params)
        if information is None:
            sums = backend.sum(observed_sums, problem.model, point)
            information = sums.information
        else:
            sums = backend.sum(concluding(gradient_sums), problem.model, point, light=True)
        return evaluation(sums._replace(information=information), problem, point)

    return evaluate


def bfgs_warm_start(
    backend: Backend,
    problem: Problem,
    at: Point,
    near: Evaluation,
    wanted: Array,
    otherwise: Array,
    inverse: Any = None,
    aim: float | None = None,
) -> tuple[Array, Array]:
    """Approach the maximum by the score alone, given a cheap evaluation `at` a point nearby.

    Newton's method usually lands far inside its tolerance, and BFGS only just. The one exact
    step that follows still takes the estimate all the way, so that step may be longer. The
    steps `aim` at a decrement from which that one is enough, unless another is given.
    """
    score = scorer(backend, problem, at)
    tol = stopping_criteria(problem).tol
    wider = namespace(tol).minimum(_WIDER * tol, _WIDEST)
    inverse = factorise(near.information).inverse() if inverse is None else inverse
    target = (wider**2 if aim is None else aim) * near.dispersion
    if problem.plan.algorithm == "scan":
        target /= _SCAN_MARGIN
    warm, helped = bfgs_steps(score, at.params + inverse @ near.score, inverse, target, wanted)
    return select(helped, (warm, wider), (otherwise, tol))
