"""Fits a lasso, a group lasso or bounded coefficients by the proximal Newton method.

Each step maximises the log-likelihood's quadratic expansion, less the penalty and within the bounds
(Lee, Sun and Saunders, 2014).
"""

from collections.abc import Callable

import numpy as np

from jaxglm._status import Cause, Status
from jaxglm.backends.protocol import Backend
from jaxglm.fitting.algorithms.cholesky_qr import design_basis
from jaxglm.fitting.algorithms.fallback import best_constant_start, solve_degenerate
from jaxglm.fitting.algorithms.newton import evaluator, fit_sample, sample_stride, scorer
from jaxglm.fitting.algorithms.solution import Diagnostics, code, for_derivatives
from jaxglm.fitting.algorithms.start import Start
from jaxglm.linalg.dense import identity_like, solve_among
from jaxglm.linalg.hessian import inverse_among
from jaxglm.objectives.block_sums import Point, expected_sums, observed_sums, score_sum
from jaxglm.objectives.glm import (
    as_ridge,
    evaluation,
    penalised_score,
    penalty_hessian,
    stopping_criteria,
)
from jaxglm.objectives.problem import Problem
from jaxglm.optimize.bfgs import bfgs_steps
from jaxglm.optimize.implicit import Optimum
from jaxglm.optimize.newton import Evaluation, State, StoppingCriteria, maximise
from jaxglm.optimize.proximal import Box, damped
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.control_flow import loop, select

_BARRIERS, _FIRST_BARRIER, _SHRINK = 6, 0.1, 0.03
"""The barrier's strength falls in these stages to 2e-9, where it no longer decides any sign."""
_KKT_SLACK = 1e-4
"""A zero coefficient's score may exceed its strength by this share, since the fit is inexact.

On a bound, the share is of the score's standard deviation.
"""
_FAR_EVALUATIONS = 300
"""Under separation each step adds about 1 to the logits, until a bound or rounding stops them."""


def solve_lasso(backend: Backend, problem: Problem, start: Start) -> Optimum:
    if sample_stride(backend, problem) > 1:
        start = start._replace(params=_warm_started(backend, problem, start.params))
    found = solve_lasso_by(evaluator(backend, problem), problem, start)
    if not problem.choices.expected:
        return found
    expected = evaluator(backend, problem, expected_sums)(found.params).information
    return found._replace(inverse=inverse_among(expected, problem.held(found.params)))


def _warm_started(backend: Backend, problem: Problem, params: Array) -> Array:
    """Find a close start by Newton's method on a sample, and then by BFGS on all rows."""
    sample = fit_sample(backend, problem, params, sample_stride(backend, problem))
    score = scorer(backend, problem, Point(params))
    near, target = sample.point, 10 * stopping_criteria(problem).tol ** 2 * sample.point.dispersion
    warm, helped = bfgs_steps(
        score, sample.params, near.information, target, sample.converged, problem.nonsmooth
    )
    return select(helped, problem.within_bounds(warm), params)


def solve_lasso_by(
    evaluate: Callable[[Array], Evaluation], problem: Problem, start: Start
) -> Optimum:
    xp, bounds = namespace(start), stopping_criteria(problem)._replace(nonsmooth=problem.nonsmooth)
    found = _maximise(evaluate, problem, start.params, bounds)
    information, active = xp.asarray(found.point.information), ~problem.held(found.params)
    if problem.groups is not None:
        norms = problem.smooth_near(found.params)._replace(penalty=None)
        information = information + penalty_hessian(norms, found.params)
    information = information if problem.lasso is None else damped(information)
    inverse = solve_among(information, identity_like(information), active)
    inflation = xp.where(_unpenalised(problem), xp.diag(inverse) * found.point.reference, 1)
    settled = found.converged & xp.all(inflation < bounds.inflation)
    diagnostics = Diagnostics.ordinary(found.params, settled, found.iterations, start.typical)
    observed = for_derivatives(problem, information, ~active)
    return Optimum(found.params, inverse, None, diagnostics, observed)


def _maximise(
    evaluate: Callable[[Array], Evaluation],
    problem: Problem,
    start: Array,
    limits: StoppingCriteria,
) -> State:
    """Run the method, and put exactly on its bound whatever has reached it."""
    found = maximise(evaluate, start, limits)
    if problem.box is None:
        return found
    last = select(found.converged, found.direction, 0 * start)
    return found._replace(params=problem.box.clip(found.params, last))


def _unpenalised(problem: Problem) -> Array:
    return problem.lasso is None or problem.lasso == 0


def solve_degenerate_lasso(
    backend: Backend, problem: Problem, start: Start, newton: Optimum
) -> Optimum:
    """Take over where the maximum is at infinity or on an edge, or free columns are aliased.

    A shrinking log barrier finds the coefficients' signs, and which of them lie on a bound. Given
    those the problem is smooth, and is solved. The Karush-Kuhn-Tucker conditions then check it.
    """
    xp, model, barrier = namespace(start), problem.model, newton.diagnostics.barrier
    term, box = problem.nonsmooth, problem.box
    assert term is not None
    at = Point(start.params, barrier=barrier)
    qr = design_basis(backend, as_ridge(problem, newton.params), at, ~term.free)
    bounds = stopping_criteria(problem)._replace(nonsmooth=term)
    if box is not None:
        bounds = bounds._replace(evaluations=np.int32(_FAR_EVALUATIONS), inflation=np.inf)

    def under_barrier(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        stage, params, _ = state
        own = barrier._replace(strength=xp.asarray(_FIRST_BARRIER * _SHRINK**stage, params.dtype))

        def evaluate(params: Array) -> Evaluation:
            point = Point(params, barrier=own, guarded=True)
            found = evaluation(backend.sum(observed_sums, model, point), problem, point)
            # Free columns that repeat one another, or are zero, are held here, and aliased later.
            empty = _unpenalised(problem) & (found.reference == 0)
            return found.holding(qr.aliased & term.free | empty)

        found = _maximise(evaluate, problem, params, bounds)
        return stage + 1, found.params, xp.sqrt(found.point.reference * found.point.dispersion)

    fixed = problem.within_bounds(xp.zeros_like(start.params))
    anchor = fixed + qr.basis @ best_constant_start(backend, problem, start, qr, fixed).coordinates
    if box is not None:  # a bounded intercept has no part in the constant
        anchor = select(xp.any(box.confines & model.layout.is_first), start.params, anchor)
    first = xp.where(qr.bounded_domain, 0, _BARRIERS - 1).astype(xp.int32)
    _, near, spreads = loop(lambda s: s[0] < _BARRIERS, under_barrier, (first, anchor, fixed))

    def solve_near(near: Array) -> Optimum:
        at = newton._replace(params=near)
        return solve_degenerate(backend, problem.smooth_near(near), start, at, problem.held(near))

    near, found = (
        (near, solve_near(near)) if box is None else _kept_in(box, solve_near, near, newton)
    )
    held, slopes = problem.held(near), problem.smooth_near(near).linear_term
    params, diagnostics = xp.where(held, near, found.params), found.diagnostics
    score = backend.sum(score_sum, model, Point(params, barrier=diagnostics.barrier, guarded=True))
    excess = term.excess(params, penalised_score(score, problem, params))
    scale = xp.where(_unpenalised(problem), spreads, 0 if problem.lasso is None else problem.lasso)
    astray = False if slopes is None else params * slopes < 0
    wrong = xp.any(xp.where(held, excess > _KKT_SLACK * scale, astray))
    wrong &= diagnostics.status < Status.NOT_CONVERGED
    diagnostics = diagnostics._replace(
        status=code(wrong, Status.NOT_CONVERGED, diagnostics.status),
        cause=code(wrong, Cause.STALLED, diagnostics.cause),
        aliased=diagnostics.aliased & ~held & _unpenalised(problem),
    )
    return found._replace(params=params, diagnostics=diagnostics)


def _kept_in(
    box: Box, solve_near: Callable[[Array], Optimum], near: Array, like: Optimum
) -> tuple[Array, Optimum]:
    """Solve until the limit stays in the box, each time holding on its bound whatever has left it.

    Where separation leaves several limits equally good, the smooth problem may choose one outside.
    """
    xp = namespace(near)

    def attempt(state: tuple[Array, Optimum, Array]) -> tuple[Array, Optimum, Array]:
        found = solve_near(near := state[0])
        params, diagnostics = found.params, found.diagnostics
        movable = ~box.touches(near) & (diagnostics.status < Status.NOT_CONVERGED)
        heading = xp.where(diagnostics.undetermined != 0, diagnostics.direction, 0)
        below = movable & ((params < box.lower) | (heading < 0) & (box.lower > -np.inf))
        above = movable & ((params > box.upper) | (heading > 0) & (box.upper < np.inf))
        near = xp.where(below, box.lower, xp.where(above, box.upper, near))
        return near, found, xp.any(below | above)

    return loop(lambda state: state[2], attempt, (near, like, xp.asarray(True)))[:2]
