"""Fits a lasso or an elastic net by the proximal Newton method (Lee, Sun and Saunders, 2014).

Each step maximises the log-likelihood's quadratic expansion less `sum(strength * |b|)`.
"""

from collections.abc import Callable

from jaxglm._status import Cause, Status
from jaxglm.backends.protocol import Backend
from jaxglm.fitting.algorithms.cholesky_qr import design_basis
from jaxglm.fitting.algorithms.fallback import best_constant_start, solve_degenerate
from jaxglm.fitting.algorithms.newton import evaluator, fit_sample, sample_stride, scorer
from jaxglm.fitting.algorithms.solution import Diagnostics, at_zero, code, for_derivatives
from jaxglm.fitting.algorithms.start import Start
from jaxglm.linalg.dense import identity_like, solve_among
from jaxglm.objectives.block_sums import Point, observed_sums, score_sum
from jaxglm.objectives.glm import evaluation, penalised_score, stopping_criteria
from jaxglm.objectives.problem import Problem
from jaxglm.optimize.bfgs import bfgs_steps
from jaxglm.optimize.implicit import Optimum
from jaxglm.optimize.newton import Evaluation, maximise
from jaxglm.optimize.proximal import damped
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.control_flow import loop, select

_BARRIERS, _FIRST_BARRIER, _SHRINK = 6, 0.1, 0.03
"""The barrier's strength falls in these stages to 2e-9, where it no longer decides any sign."""
_KKT_SLACK = 1e-4
"""A zero coefficient's score may exceed its strength by this share, since the fit is inexact."""


def solve_lasso(backend: Backend, problem: Problem, start: Start) -> Optimum:
    if sample_stride(backend, problem) > 1:
        start = start._replace(params=_warm_started(backend, problem, start.params))
    return solve_lasso_by(evaluator(backend, problem), problem, start)


def _warm_started(backend: Backend, problem: Problem, params: Array) -> Array:
    """Find a close start by Newton's method on a sample, and then by BFGS on all rows."""
    sample = fit_sample(backend, problem, params, sample_stride(backend, problem))
    score = scorer(backend, problem, Point(params))
    near, target = sample.point, 10 * stopping_criteria(problem).tol ** 2 * sample.point.dispersion
    warm, helped = bfgs_steps(
        score, sample.params, near.information, target, sample.converged, problem.lasso
    )
    return select(helped, warm, params)


def solve_lasso_by(
    evaluate: Callable[[Array], Evaluation], problem: Problem, start: Start
) -> Optimum:
    xp, bounds = namespace(start), stopping_criteria(problem)._replace(lasso=problem.lasso)
    found = maximise(evaluate, start.params, bounds)
    information, active = xp.asarray(found.point.information), ~at_zero(problem, found.params)
    inverse = solve_among(damped(information), identity_like(information), active)
    inflation = xp.where(problem.lasso == 0, xp.diag(inverse) * found.point.reference, 1)
    settled = found.converged & xp.all(inflation < bounds.inflation)
    diagnostics = Diagnostics.ordinary(found.params, settled, found.iterations, start.typical)
    observed = for_derivatives(problem, damped(information), ~active)
    return Optimum(found.params, inverse, None, diagnostics, observed)


def solve_degenerate_lasso(
    backend: Backend, problem: Problem, start: Start, newton: Optimum
) -> Optimum:
    """Fit a lasso whose maximum is at infinity or on an edge, or whose free columns are aliased.

    A shrinking log barrier finds the coefficients' signs. Given those the penalty is linear, and
    the smooth problem is solved. The Karush-Kuhn-Tucker conditions then check the signs.
    """
    xp, model, barrier = namespace(start), problem.model, newton.diagnostics.barrier
    assert problem.lasso is not None
    qr = design_basis(backend, problem, Point(start.params, barrier=barrier), problem.lasso > 0)
    bounds = stopping_criteria(problem)._replace(lasso=problem.lasso)

    def under_barrier(state: tuple[Array, Array]) -> tuple[Array, Array]:
        stage, params = state
        own = barrier._replace(strength=xp.asarray(_FIRST_BARRIER * _SHRINK**stage, params.dtype))

        def evaluate(params: Array) -> Evaluation:
            point = Point(params, barrier=own, guarded=True)
            found = evaluation(backend.sum(observed_sums, model, point), problem, point)
            # Free columns that repeat one another are held here, and aliased afterwards.
            return found.holding(qr.aliased & (problem.lasso == 0))

        return stage + 1, maximise(evaluate, params, bounds).params

    anchor = qr.basis @ best_constant_start(backend, problem, start, qr).coordinates
    first = xp.where(qr.bounded_domain, 0, _BARRIERS - 1).astype(xp.int32)
    near = loop(lambda state: state[0] < _BARRIERS, under_barrier, (first, anchor))[1]

    held, smooth = at_zero(problem, near), problem.with_signs_of(near)
    found = solve_degenerate(backend, smooth, start, newton._replace(params=near), held)
    params, diagnostics = xp.where(held, 0, found.params), found.diagnostics
    score = backend.sum(score_sum, model, Point(params, barrier=diagnostics.barrier, guarded=True))
    too_steep = xp.abs(penalised_score(score, problem, params)) > problem.lasso * (1 + _KKT_SLACK)
    wrong = xp.any(xp.where(held, too_steep, params * smooth.linear_term < 0))
    wrong &= diagnostics.status < Status.NOT_CONVERGED
    diagnostics = diagnostics._replace(
        status=code(wrong, Status.NOT_CONVERGED, diagnostics.status),
        cause=code(wrong, Cause.STALLED, diagnostics.cause),
        aliased=diagnostics.aliased & (problem.lasso == 0),
    )
    return found._replace(params=params, diagnostics=diagnostics)
