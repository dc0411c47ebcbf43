"""The best of several starts, for a likelihood that may have more than one maximum."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backends.protocol import Backend
from jaxglm.design.rows import Rows
from jaxglm.fitting.algorithms.newton import evaluator, exact_sums, sample_rows
from jaxglm.fitting.algorithms.start import Start
from jaxglm.objectives.block_sums import Block, Point
from jaxglm.objectives.glm import penalty_value, stopping_criteria
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.objectives.row_terms import kernels
from jaxglm.optimize.newton import maximise
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.control_flow import select
from jaxglm.runtime.programs import jit

type Attempt[Result] = Callable[[Start, Array], tuple[Result, Array]]
"""An attempt takes a start and the merit to beat, and returns a result and its merit."""

MOST_ROWS = 2**15
"""With this many rows the starts are compared on a sample, and only the best is fitted to all."""
_MIN_GAIN = 1e-4
"""A later start that gains less log-likelihood than this has found the same maximum."""
_SAMPLE_STEPS = 25


def best_of[Result](
    attempt: Attempt[Result], starts: list[Start], gain: float = _MIN_GAIN
) -> Result:
    """Return the first start's result, unless another beats it by `gain`. It compiles once."""
    xp = namespace(starts)
    lowest = xp.full_like(starts[0].typical, -xp.inf)

    def improve(state: tuple[Result, Array], start: Start, first: Array) -> tuple[Result, Array]:
        found, merit = attempt(start, state[1])
        rounding = 100 * xp.finfo(merit.dtype).eps * xp.abs(merit)
        bar = xp.where(xp.isfinite(merit), merit + gain + rounding, lowest)
        return select(first | (merit > state[1]), (found, bar), state)

    if xp is np:
        state: Any = None, lowest
        for start in starts:
            state = improve(state, start, start is starts[0])
        return state[0]
    attempt = jit(attempt)  # so that its shape and the loop share one trace
    empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, starts[0], lowest)[0])
    each = jax.tree.map(lambda *leaves: jnp.stack(leaves), *starts), np.arange(len(starts)) == 0
    return jax.lax.scan(lambda state, x: (improve(state, *x), None), (empty, lowest), each)[0][0]


def best_on_sample(backend: Backend, problem: Problem, starts: list[Start]) -> Start:
    """Return the start that reaches the highest maximum on a sample, moved to that maximum."""
    xp, every = namespace(starts), backend.rows // sample_rows(problem)
    if every < 2 or not problem.plan.may_subsample or problem.plan.algorithm == "optax":
        return starts[0]
    evaluate = evaluator(backend, problem, exact_sums(xp), every)
    # The sample's own noise in the merit, below which no gain counts and no step is needed.
    noise, bounds = every * problem.model.layout.size, stopping_criteria(problem)
    tol, steps = xp.full_like(bounds.tol, noise**0.5 / 10), xp.int32(_SAMPLE_STEPS)
    bounds = bounds._replace(tol=tol, iterations=steps, nonsmooth=problem.nonsmooth)

    def attempt(start: Start, bar: Array) -> tuple[Start, Array]:
        found = maximise(evaluate, start.params, bounds)
        params = select(found.converged, found.params, start.params)
        return start._replace(params=params), found.point.merit

    return best_of(attempt, starts, noise)


def merit_at(backend: Backend, problem: Problem, params: Array) -> Array:
    """Return the penalised log-likelihood, less its constants."""
    merit = backend.sum(_kernel_sum, problem.model, Point(params), light=True)
    merit -= penalty_value(problem, params)
    return merit if (term := problem.nonsmooth) is None else merit - term.value(params)


def _kernel_sum(rows: Rows, model: RowModel, point: Point) -> Array:
    block = Block(rows, model, point)
    return block.weight @ block.terms(kernels)
