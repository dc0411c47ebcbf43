"""Fitting by an optax optimiser, which needs no square matrix. It is always one JAX program.

The optimiser sees the mean log-likelihood in standardised columns. Once it is close, Newton steps
by conjugate gradients apply the usual check: the step must be short, and must shrink fast.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
lazy import optax

from jaxglm._status import Cause, Status
from jaxglm.backends.protocol import Backend
from jaxglm.fitting.algorithms.newton import scorer
from jaxglm.fitting.algorithms.solution import Diagnostics, code
from jaxglm.fitting.algorithms.start import Start
from jaxglm.linalg.conjugate_gradients import newton_solve
from jaxglm.linalg.low_rank import LowRank
from jaxglm.objectives.block_sums import Point, gradient_sums, invalid_sum
from jaxglm.objectives.glm import evaluation, stopping_criteria
from jaxglm.objectives.problem import Problem
from jaxglm.optimize.implicit import Optimum
from jaxglm.optimize.newton import SUPERLINEAR, Evaluation, rounding_decrement
from jaxglm.runtime.arrays import Array
from jaxglm.runtime.programs import jit

_CLOSE = 1e-3
"""The squared score, in standard errors, at which the optimiser hands over to the check."""
_MOST_CHECKS = 6
"""From that close, Newton's method needs fewer steps unless the maximum is at infinity."""
_NOISE = 1e-4
"""A decrement under this share of the tolerance's need not fall any further."""
_LOST_POWER, _LOST_MARGIN = 0.35, 10
"""A solve with a definite Hessian errs by less than this multiple of eps to this power."""


def solve_by_optimiser(backend: Backend, problem: Problem, start: Start) -> Optimum:
    first = _evaluate(backend, problem, start.params)
    params, steps, close = _optimise(backend, problem, start.params, first)
    params, converged, definite = _check(backend, problem, params, close)

    cause = code(converged, code(definite, Cause.NONE, Cause.NOT_IDENTIFIED), Cause.OPTIMISER)
    cause = code(jnp.isfinite(first.merit), cause, Cause.NO_START)
    diagnostics = Diagnostics.ordinary(params, cause == Cause.NONE, steps, start.typical)
    invalid = backend.sum(invalid_sum, problem.model, Point(params, guarded=True), light=True) > 0
    status = code(
        invalid | jnp.isnan(first.reference).any(), Status.INVALID_INPUT, diagnostics.status
    )
    return Optimum(params, None, None, diagnostics._replace(status=status, cause=cause))


def diagonal_inverse(backend: Backend, problem: Problem, params: Array) -> LowRank:
    return _inverse_reference(_evaluate(backend, problem, params))


def _inverse_reference(point: Evaluation) -> LowRank:
    return LowRank(1 / jnp.where(point.reference > 0, point.reference, 1))


def _evaluate(backend: Backend, problem: Problem, params: Array) -> Evaluation:
    point = Point(params, guarded=True)
    return evaluation(backend.sum(gradient_sums, problem.model, point, light=True), problem, point)


def _optimise(
    backend: Backend, problem: Problem, params: Array, first: Evaluation
) -> tuple[Array, Array, Array]:
    total = first.dispersion * backend.rows
    scale = jnp.sqrt(total * _inverse_reference(first).base)

    @jit
    def loss_and_slope(at: Array) -> tuple[Array, Array, Array]:
        found = _evaluate(backend, problem, params + scale * at)
        distance = found.score @ (_inverse_reference(found) @ found.score)
        close = distance <= _CLOSE * found.dispersion + rounding_decrement(found)
        return (first.merit - found.merit) / total, -scale * found.score / total, close

    loss = jax.custom_vjp(lambda at: loss_and_slope(at)[0])
    loss.defvjp(lambda at: loss_and_slope(at)[:2], lambda slope, scale: (slope * scale,))
    optimiser = optax.with_extra_args_support(problem.choices.optimiser)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        at, inner, (value, slope, _), steps = state
        move, inner = optimiser.update(slope, inner, at, value=value, grad=slope, value_fn=loss)
        return at + move, inner, loss_and_slope(at + move), steps + 1

    def running(state: tuple[Any, ...]) -> Array:
        _, _, (value, _, close), steps = state
        return ~close & jnp.isfinite(value) & (steps < problem.max_iter)

    at = jnp.zeros_like(params)
    state = at, optimiser.init(at), loss_and_slope(at), jnp.int32(0)
    at, _, (_, _, close), steps = jax.lax.while_loop(running, step, state)
    return params + scale * at, steps, close


class _Check(NamedTuple):
    params: Array
    decrement: Array
    count: Array
    converged: Array
    running: Array


def _check(
    backend: Backend, problem: Problem, params: Array, wanted: Array
) -> tuple[Array, Array, Array]:
    """Return the final parameters, whether they are a maximum, and whether that is a strict one."""
    here, tol = _evaluate(backend, problem, params), stopping_criteria(problem).tol
    near, eps = _inverse_reference(here), jnp.finfo(params.dtype).eps
    rounding = rounding_decrement(here)
    score = jit(scorer(backend, problem, Point(params, guarded=True)))

    def newton(state: _Check) -> _Check:
        slope = score(state.params)
        step = newton_solve(score, state.params, slope, near)
        decrement = jnp.abs(slope @ step)
        falling = decrement <= SUPERLINEAR * state.decrement
        short = decrement <= tol**2 * here.dispersion + rounding
        noise = decrement <= _NOISE * tol**2 * here.dispersion + rounding
        converged = (state.count > 0) & ((short & falling) | noise)
        running = falling & ~converged & (state.count < _MOST_CHECKS)
        moved = jnp.where(falling, state.params + step, state.params)
        return _Check(moved, decrement, state.count + 1, converged, running)

    state = _Check(params, jnp.full_like(tol, jnp.inf), jnp.int32(0), jnp.asarray(False), wanted)
    state = jax.lax.while_loop(lambda state: state.running, newton, state)

    # A singular Hessian loses part of a generic vector, which a solve cannot bring back.
    probe = jnp.cos(jnp.arange(params.size, dtype=params.dtype)) * state.converged
    image = -jax.jvp(score, (state.params,), (probe * jnp.sqrt(near.base),))[1]
    lost = newton_solve(score, state.params, image, near) / jnp.sqrt(near.base) - probe
    return state.params, state.converged, jnp.max(jnp.abs(lost)) < _LOST_MARGIN * eps**_LOST_POWER
