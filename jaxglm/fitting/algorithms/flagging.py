"""What takes the fallback's place under `degenerate="flag"`: it only says why a fit failed."""

import jax.numpy as jnp

from jaxglm._status import Cause, Status
from jaxglm.backends.protocol import Backend
from jaxglm.design.rows import Rows
from jaxglm.fitting.algorithms.solution import code
from jaxglm.objectives.block_sums import Block, Point
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.optimize.implicit import Optimum
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.control_flow import rarely


def flagged(backend: Backend, problem: Problem, optimum: Optimum) -> Optimum:
    """Let only an ordinary maximum pass, and tell invalid input from degenerate data."""
    xp, before = namespace(optimum), optimum.diagnostics
    failed = (before.status != Status.CONVERGED) | xp.any(before.aliased)
    invalid = rarely(failed, _is_invalid, (backend, problem, optimum.params), xp.asarray(False))
    status = code(failed, Status.NOT_CONVERGED, Status.CONVERGED)
    cause = code(before.iterations >= problem.max_iter, Cause.ITERATIONS, Cause.FLAGGED)
    cause = code(before.cause > Cause.UNSETTLED, before.cause, cause)
    diagnostics = before._replace(
        status=code(invalid, Status.INVALID_INPUT, status), cause=code(failed, cause, Cause.NONE)
    )
    return optimum._replace(diagnostics=diagnostics)


def _is_invalid(backend: Backend, problem: Problem, params: Array) -> Array:
    xp, point = namespace(params), Point(params, guarded=True)
    unusable, active = backend.sum(_row_counts, problem.model, point, light=True)
    penalty = 0 if problem.penalty is None else xp.sum(problem.penalty.diagonal())
    return (unusable > 0) | (active == 0) | xp.isnan(penalty)


def _row_counts(rows: Rows, model: RowModel, point: Point) -> tuple[Array, Array]:
    block, dtype = Block(rows, model, point), point.params.dtype
    return jnp.sum(block.invalid(), dtype=dtype), jnp.sum(block.active, dtype=dtype)
