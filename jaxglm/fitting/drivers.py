"""Carrying out a plan: Python or a compiled program drives the engine over a back end."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxglm._plan import Plan
from jaxglm._status import Cause
from jaxglm.backends.accelerator import AcceleratorBackend
from jaxglm.backends.cpu.repeats import without_repeats
from jaxglm.backends.cpu.threads import WindowBackend
from jaxglm.backends.factory import resident_backend
from jaxglm.backends.mesh import differentiable_backend, without_sharding_types
from jaxglm.backends.placement import Placement, packing
from jaxglm.backends.protocol import Backend
from jaxglm.design.rows import Rows
from jaxglm.fitting.arguments import BY_ROW, Inputs, rows_of
from jaxglm.fitting.column_padding import Padding
from jaxglm.fitting.engine import solve, solve_traced
from jaxglm.fitting.lasso.continuation import solve_screened
from jaxglm.fitting.plan import placement_of_program
from jaxglm.fitting.problems import PenaltySums, problem_of
from jaxglm.fitting.result.assemble import assemble
from jaxglm.fitting.result.fit import Fit
from jaxglm.fitting.ridge.row_space import inverted, solve_in_row_space
from jaxglm.objectives.problem import Problem
from jaxglm.optimize.implicit import Optimum
from jaxglm.runtime.arrays import Array
from jaxglm.runtime.programs import jit


class Outcome(NamedTuple):
    fit: Fit
    cause: Array
    """The `Cause` of any failure."""
    plan: Plan
    """The one that gave the fit."""


def fit_inputs(inputs: Inputs, placement: Placement) -> Outcome:
    """Carry out the inputs' plan, and again with the fallback if it had none and needs it."""
    fit, cause = _by_plan(inputs, placement)
    if inputs.plan.fallback or cause != Cause.UNSETTLED:
        return Outcome(fit, cause, inputs.plan)
    return fit_inputs(inputs.with_fallback(), placement)


def _by_plan(inputs: Inputs, placement: Placement) -> tuple[Fit, Array]:
    plan = inputs.plan
    if plan.backend in ("device", "mesh"):
        if not placement.on_host:
            return fit_on_device(inputs, placement.dtype)
        views = jax.tree.map(lambda leaf: np.asarray(leaf).view(), inputs)  # see `Placement.cast`
        with placement_of_program(inputs.designs, inputs.family, placement, views).scope():
            found = jax.device_get(fit_on_device(views, placement.dtype))
        return jax.tree.map(lambda leaf: np.asarray(leaf)[()], found)
    if not placement.on_host:
        return _fit_device_arrays(inputs, placement)
    rows = rows_of(inputs, placement)
    if plan.algorithm == "deflation" and not inputs.clusters:
        rows = without_repeats(rows)
    problem = problem_of(inputs, rows, placement)
    if plan.algorithm == "working set":
        return _fit_screened(rows, problem, placement)
    if plan.row_space:
        return _fit_in_row_space(rows, problem, placement)
    if plan.driver == "lax":
        fit, cause = _fit_window(WindowBackend.of_all(rows, placement.dtype), problem).on_host()
        return dataclasses.replace(fit, family=problem.reported_family.untabulated()), cause
    if not plan.fallback:
        padding = Padding.of(rows, problem.model.layout, placement)
        fit, cause = fit_from_host(padding.backend, padding.problem(problem))
        return padding.trimmed_fit(fit), cause
    return fit_from_host(resident_backend(plan, rows, placement, inputs.family), problem)


def _fit_device_arrays(inputs: Inputs, placement: Placement) -> tuple[Fit, Array]:
    """Only the rows stay on the accelerator. The solver's own small arrays are NumPy's."""
    host = placement.host
    if inputs.plan.backend == "cpu":
        with host.scope():
            return _by_plan(jax.device_get(inputs), host)
    rows = placement.put(rows_of(inputs, placement))
    backend = AcceleratorBackend(rows, placement, inputs.plan, inputs.family)
    small = {name: getattr(inputs, name) for name in Inputs._fields if name not in BY_ROW}
    inputs = inputs._replace(**jax.device_get(small))
    plain = inputs.penalty is None and inputs.bounds is None
    of_all = None if plain else backend.sum(PenaltySums.of, light=True)
    with host.scope():
        problem = problem_of(inputs, backend.few_rows(), host, of_all)
        if inputs.plan.algorithm == "working set":
            return _fit_screened(rows, problem, placement)
        return fit_from_host(backend, problem)


def _fit_screened(rows: Rows, problem: Problem, placement: Placement) -> tuple[Fit, Array]:
    found = assemble(*solve_screened(rows, problem, placement), problem)
    return jax.tree.map(lambda leaf: leaf[()], found)


def _fit_in_row_space(rows: Rows, problem: Problem, placement: Placement) -> tuple[Fit, Array]:
    def backend_of(rows: Rows) -> Backend:
        return resident_backend(problem.plan, rows, placement, problem.model.family)

    optimum = solve_in_row_space(lambda rows, own: solve(backend_of(rows), own), rows, problem)
    return jax.tree.map(lambda leaf: leaf[()], _assembled(backend_of, rows, optimum, problem))


def _assembled(
    backend_of: Callable[[Rows], Backend], rows: Rows, optimum: Optimum, problem: Problem
) -> tuple[Fit, Array]:
    if not problem.plan.row_space:
        return assemble(backend_of(rows), optimum, problem)
    own, *dense = inverted(rows, problem, optimum)
    return assemble(backend_of(rows), optimum, problem, (backend_of(own), *dense))  # type: ignore[arg-type]


def fit_from_host(backend: Backend, problem: Problem) -> tuple[Fit, Array]:
    found = assemble(backend, solve(backend, problem), problem)
    return jax.tree.map(lambda leaf: leaf[()], found)  # scalars, not arrays without axes


@packing
def _fit_window(window: WindowBackend, problem: Problem) -> tuple[Fit, Array]:
    result, cause = assemble(window, solve(window, problem), problem)
    return dataclasses.replace(result, family=None), cause  # type: ignore[arg-type]


@functools.partial(jit, static_argnums=1)
def fit_on_device(inputs: Inputs, dtype: np.dtype) -> tuple[Fit, Array]:
    def fit_traced(inputs: Inputs) -> tuple[Fit, Array]:
        placement = Placement.tracing(dtype)
        rows = rows_of(inputs, placement)
        problem = problem_of(inputs, rows, placement)
        backend_of = functools.partial(
            differentiable_backend, plan=inputs.plan, family=inputs.family
        )
        return _assembled(backend_of, rows, solve_traced((rows, problem)), problem)

    return without_sharding_types(fit_traced, inputs)
