"""The whole engine: rows and a problem in, a differentiable optimum out."""

from typing import Any

import jax
import numpy as np

from jaxglm._status import Status
from jaxglm.backends.mesh import device_backend, differentiable_backend
from jaxglm.backends.protocol import Backend
from jaxglm.design.rows import Rows
from jaxglm.fitting.algorithms.cholesky_qr import has_axes
from jaxglm.fitting.algorithms.deflation import solve_by_deflation
from jaxglm.fitting.algorithms.fallback import solve_degenerate
from jaxglm.fitting.algorithms.first_order import diagonal_inverse, solve_by_optimiser
from jaxglm.fitting.algorithms.firth import solve_firth
from jaxglm.fitting.algorithms.flagging import flagged
from jaxglm.fitting.algorithms.newton import sample_stride, solve_by_newton
from jaxglm.fitting.algorithms.prior_dispersion import solve_with_dispersion, with_moving_dispersion
from jaxglm.fitting.algorithms.restarts import MOST_ROWS, best_of, best_on_sample, merit_at
from jaxglm.fitting.algorithms.solution import Diagnostics, last_inverse, point_of
from jaxglm.fitting.algorithms.start import Start, starts
from jaxglm.fitting.dispersion import with_loglik
from jaxglm.fitting.lasso.proximal_newton import solve_degenerate_lasso, solve_lasso
from jaxglm.fitting.ridge.newton_cg import class_blocks, solve_by_newton_cg
from jaxglm.fitting.ridge.row_space import inverted, solve_in_row_space
from jaxglm.linalg.dense import identity_like
from jaxglm.linalg.hessian import Hessian, along
from jaxglm.objectives.block_sums import Point, observed_sums, score_sum, total_sums
from jaxglm.objectives.firth import firth_sums
from jaxglm.objectives.glm import penalised, penalised_score
from jaxglm.objectives.information import reported_information, reports_on_edge, with_room_for_edge
from jaxglm.objectives.problem import Problem
from jaxglm.objectives.row_terms import Totals
from jaxglm.optimize.implicit import Optimum, differentiable
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.control_flow import rarely
from jaxglm.runtime.programs import jit


def solve(backend: Backend, problem: Problem) -> Optimum:
    """Return the optimum, with `Totals` as its values. Its parameters and inverse are finite."""
    if problem.weighs_prior:
        return solve_with_dispersion(lambda own: _solve(backend, own), backend, problem)
    return _solve(backend, problem)


def _solve(backend: Backend, problem: Problem) -> Optimum:
    tried = starts(backend, problem, sample_stride(backend, problem))
    if len(tried) > 1 and backend.rows >= MOST_ROWS:
        tried = [best_on_sample(backend, problem, tried)]
    return with_totals(backend, problem, _by_its_algorithm(backend, problem, tried))


def with_totals(backend: Backend, problem: Problem, optimum: Optimum) -> Optimum:
    xp = namespace(optimum)
    if not problem.choices.resolves:
        optimum = flagged(backend, problem, optimum)
    params, inverse = jax.tree.map(lambda x: xp.where(xp.isfinite(x), x, 0), optimum[:2])
    # The totals precede the last step, which moves them only if a penalty gives them a slope.
    current = optimum.values is not None and not xp.any(penalised_score(0, problem, params))
    totals = _totals(backend, problem, Point(params), optimum.values if current else None)
    return optimum._replace(params=params, inverse=inverse, values=totals)


def _by_its_algorithm(backend: Backend, problem: Problem, tried: list[Start]) -> Optimum:
    plan, first = problem.plan, tried[0]
    if plan.algorithm == "firth":
        return solve_firth(backend, problem, first)
    if plan.algorithm == "newton-cg":
        return solve_by_newton_cg(backend, problem, first)
    if plan.algorithm == "optax":
        optimised = solve_by_optimiser(backend, problem, first)
        if plan.hessian == "matrix-free":
            return optimised
        tried = [first._replace(params=optimised.params)]
    newton, degenerate = solve_by_newton, solve_degenerate
    if problem.nonsmooth is not None:
        newton, degenerate = solve_lasso, solve_degenerate_lasso  # type: ignore[assignment]
    elif plan.algorithm == "deflation":
        newton = solve_by_deflation

    def settle(start: Start, optimum: Optimum, wanted: Array = True) -> Optimum:
        if not problem.falls_back:
            return optimum
        optimum = optimum if namespace(optimum) is np else _shaped_as_fallback(optimum, problem)
        unsettled = optimum.diagnostics.status >= Status.NOT_CONVERGED
        return rarely(unsettled & wanted, degenerate, (backend, problem, start, optimum), optimum)

    def attempt(start: Start, bar: Array) -> tuple[Optimum, Array]:
        xp, optimum = namespace(start), newton(backend, problem, start)
        # A later start earns the fallback only by climbing above what was found before it.
        promising = (merit_at(backend, problem, optimum.params) > bar) | (bar == -np.inf)
        optimum = settle(start, optimum, promising)
        # Without the fallback, one that ends highest but unsettled is reported, and then redone.
        usable = (optimum.diagnostics.status < Status.NOT_CONVERGED) | (not problem.falls_back)
        return optimum, xp.where(usable, merit_at(backend, problem, optimum.params), -np.inf)

    if len(tried) > 1:
        return best_of(attempt, tried)
    return settle(tried[0], newton(backend, problem, tried[0]))


def _shaped_as_fallback(optimum: Optimum, problem: Problem) -> Optimum:
    """Under a transform, the result must have one shape whether the fallback runs or not."""
    axes = identity_like(optimum.params) if has_axes(problem) else optimum.diagnostics.axes
    inverse = with_room_for_edge(optimum.inverse) if reports_on_edge(problem) else optimum.inverse
    return optimum._replace(inverse=inverse, diagnostics=optimum.diagnostics._replace(axes=axes))


def _totals(
    backend: Backend, problem: Problem, point: Point, known: Totals | None = None
) -> Totals:
    family = problem.model.family
    totals = known or backend.sum(total_sums, problem.model, point, light=True)
    if family.estimates_dispersion and family.has_loglik:
        return with_loglik(backend, problem, point, totals)
    return totals


def _unpacked(inputs: tuple[Rows, Problem]) -> tuple[Backend, Problem]:
    rows, problem, *_ = inputs
    return differentiable_backend(rows, problem.plan, problem.model.family), problem


def _score(inputs: tuple[Rows, Problem], params: Array, diagnostics: Diagnostics) -> Array:
    backend, problem = _unpacked(inputs)
    point = point_of(problem, problem.within_bounds(params), diagnostics)
    if problem.choices.firth:
        return firth_sums(backend, problem, point, diagnostics.aliased).score
    sums = backend.sum(score_sum, problem.model, point)
    return penalised_score(sums, problem.smooth_near(params), point.params)


def _measure(
    inputs: tuple[Rows, Problem], params: Array, diagnostics: Diagnostics
) -> tuple[Any, Totals]:
    backend, problem = _unpacked(inputs)
    point = point_of(problem, problem.within_bounds(params), diagnostics)
    problem = problem.smooth_near(params)
    totals, choices = _totals(backend, problem, point), problem.choices
    if problem.plan.hessian == "matrix-free":
        return None, totals
    if problem.plan.row_space:
        rows, problem, at = inverted(inputs[0], problem, Optimum(params, None, None, diagnostics))
        backend, point = _unpacked((rows, problem))[0], point._replace(params=at.params)
    reported: Hessian
    if choices.expected or reports_on_edge(problem):
        reported = reported_information(backend, problem, point, diagnostics.on_edge)
    else:
        sums = backend.sum(observed_sums, problem.model, point)
        reported = penalised(sums, problem, point).information
    return reported if diagnostics.axes is None else along(diagnostics.axes, reported), totals


def _preconditioner(inputs: tuple[Rows, Problem], optimum: Optimum) -> Any:
    backend, problem = _unpacked(jax.lax.stop_gradient(inputs))
    optimum = jax.lax.stop_gradient(optimum)
    works: Any = point_of(problem, optimum.params, optimum.diagnostics).differentiable
    if problem.plan.algorithm == "newton-cg":
        return class_blocks(backend, problem, optimum.params) * works
    if problem.plan.hessian == "matrix-free":
        return diagonal_inverse(backend, problem, optimum.params) * works
    return last_inverse(optimum) * works


@jit
def _solve_in_program(inputs: tuple[Rows, Problem]) -> Optimum:
    def on_device(rows: Rows, problem: Problem) -> Optimum:
        return solve(device_backend(rows, problem.plan, problem.model.family), problem)

    return (
        solve_in_row_space(on_device, *inputs) if inputs[1].plan.row_space else on_device(*inputs)
    )


_solve_differentiably = differentiable(_solve_in_program, _score, _measure, _preconditioner)
_with_derivatives = differentiable(lambda inputs: inputs[2], _score, _measure, _preconditioner)
"""For inputs that end with their own optimum."""


def solve_traced(inputs: tuple[Rows, Problem]) -> Optimum:
    """`solve` as one program, with exact derivatives."""
    rows, problem = inputs
    if not problem.weighs_prior:
        return _following_bounds(problem, _solve_differentiably(inputs))
    found = _solve_in_program(jax.lax.stop_gradient(inputs))
    known = found._replace(values=found.values._replace(prior_dispersion=None))

    def optimum_of(own: Problem) -> Optimum:
        return _following_bounds(own, _with_derivatives((rows, own, known)))

    return with_moving_dispersion(optimum_of, problem, found.values.prior_dispersion)


def _following_bounds(problem: Problem, optimum: Optimum) -> Optimum:
    """The implicit derivative holds a parameter on its bound, and that bound may itself move."""
    return optimum._replace(params=problem.within_bounds(optimum.params))
