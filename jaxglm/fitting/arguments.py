"""From the user's arguments to the engine's inputs and rows.

`gather` runs once per call, outside any program of ours, and traces the user's functions.
`rows_of` is pure, and in a batch runs once per member.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxglm._plan import Plan
from jaxglm.backends.placement import Placement
from jaxglm.design import Columns, Design
from jaxglm.design.batched import Batched
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood
from jaxglm.fitting.clusters import cluster_codes
from jaxglm.fitting.options import PER_ROW, Options, require_pair
from jaxglm.fitting.plan import ARRAY_TASKS, Task, make_plan, with_fallback
from jaxglm.objectives.bounds import Bounds
from jaxglm.objectives.penalties import ElasticNet, GroupLasso, Penalty, Ridge, is_by_column
from jaxglm.objectives.priors import Prior
from jaxglm.objectives.problem import Choices
from jaxglm.runtime.arrays import Array, namespace

BY_ROW = ("designs", "y", "per_row", "columns", "clusters")
"""The fields of `Inputs` that have an entry for each row."""
_TOL = {np.dtype(np.float64): 1e-7, np.dtype(np.float32): 1e-4}


class Inputs(NamedTuple):
    designs: tuple[Design, ...]
    y: Array
    per_row: dict[str, Array]
    columns: dict[str, Array]
    family: Likelihood
    penalty: Penalty | None
    bounds: Bounds | None
    dispersion: Array | None
    start: dict[str, Array]
    tol: Array
    max_iter: Array
    choices: Choices
    clusters: tuple[Array, ...]
    plan: Plan

    def with_fallback(self) -> Self:
        return self._replace(plan=with_fallback(self.plan))


def as_numbers(value: Any, name: str) -> Any:
    """`value` as an array of real numbers, not copied if it is one already."""
    if isinstance(value, jax.Array | Batched | Columns):
        return value
    if isinstance(value, list | tuple) and namespace(value) is not np:
        return jax.numpy.asarray(value)
    try:
        array = np.asarray(value)
        if isinstance(value, np.ma.MaskedArray):
            array = np.ma.filled(value.astype(float), np.nan)
        if array.dtype.kind == "O":
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"`{name}` must be a dense array of numbers, which this {type(value).__name__} is "
            f"not ({error}). For labels and missing values, use `glm` with a formula."
        ) from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"`{name}` must hold real numbers, not values of type {array.dtype}.")
    return array


def as_designs(X: Any, family: Likelihood, intercept: bool) -> tuple[Design, ...]:
    parts, outside = family.parts, family.holds_intercept is not None
    if isinstance(X, Mapping) and (len(parts) == 1 or set(X) != set(parts)):
        raise ValueError(
            f"X is a dict with keys {list(X)}. That is for a family with several predictors, and "
            f"needs a matrix for each; this one has {list(parts)}."
        )
    named = {f"X[{part!r}]": X[part] for part in parts} if isinstance(X, Mapping) else {"X": X}
    intercept = bool(intercept) and not outside
    return tuple(
        Design([as_numbers(Columns.if_sparse(m), name)], intercept, outside)
        for name, m in named.items()
    )


def gather(
    designs: tuple[Design, ...],
    y: Any,
    family: Likelihood,
    options: Options,
    task: Task = "fit",
) -> tuple[Inputs, Placement]:
    """Convert the arguments, and choose where and how they are fitted."""
    in_numpy = task not in ARRAY_TASKS
    given = {name: getattr(options, name) for name in PER_ROW}
    inputs = Inputs(
        designs=designs,
        y=as_numbers(y, "y"),
        per_row={k: as_numbers(v, k) for k, v in given.items() if v is not None},
        columns={k: as_numbers(v, f"columns[{k!r}]") for k, v in (options.columns or {}).items()},
        family=family.tabulated(),
        penalty=options.penalty,
        bounds=None if options.bounds is None else _as_bounds(options.bounds),
        dispersion=options.dispersion,
        start=_named_starts(options.start, family),
        tol=options.tol,
        max_iter=min(options.max_iter, 2**30)
        if isinstance(options.max_iter, int | float)
        else options.max_iter,
        choices=options.choices(family),
        clusters=cluster_codes(options.cluster),
        plan=None,  # type: ignore[arg-type]  # it depends on where the others are
    )
    # Only tracing shows what the user's functions close over, which may then decide the device.
    placement = Placement.of(None if in_numpy else inputs)
    require_matrices(designs)
    if inputs.columns or not family.built_in or isinstance(inputs.penalty, Prior):
        guess, written = placement, inputs
        inputs = _staged(written, guess)
        placement = Placement.of(None if in_numpy else inputs)
        if placement.dtype != guess.dtype:
            inputs = _staged(written, placement)
        family = written.family
    if in_numpy or (placement.on_host and not placement.numpy):
        inputs = jax.tree.map(np.asarray, inputs)
    if family.one_design and task not in ("refits", "compact refits", "score test"):
        inputs = _with_classes_alike(inputs)
        family = inputs.family
    plan = make_plan(inputs.designs, family, options, inputs.choices, placement, task)
    tol = _TOL[placement.dtype] if inputs.tol is None else inputs.tol
    return inputs._replace(tol=tol, plan=plan), placement._replace(
        owned=in_numpy and task != "stream"
    )


def _with_classes_alike(inputs: Inputs) -> Inputs:
    """Give a multinomial a column for its reference class if, and only if, a lasso must see it."""
    family, penalty, width = inputs.family, inputs.penalty, inputs.designs[0].width
    if len(inputs.designs) > 1:
        if family.symmetric:
            raise ValueError("A symmetric Multinomial takes one X for all classes, not a dict.")
        return inputs
    if (
        family.symmetric
        and isinstance(penalty, Ridge)
        and not is_by_column(penalty.strength, width)
    ):
        raise ValueError(
            "The classes of a symmetric Multinomial share a ridge's strength. Give a number, a "
            "value for each column of X, or a matrix for those columns."
        )
    lasso = isinstance(penalty, ElasticNet) and (
        family.symmetric
        or is_by_column(
            penalty.groups if isinstance(penalty, GroupLasso) else penalty.strength, width
        )
    )
    if not (lasso or family.symmetric):
        return inputs
    if inputs.bounds is not None:
        raise ValueError(
            "`bounds` are on the logits against a reference class, and a lasso or symmetric=True "
            "needs a column for every class. Leave one of them out."
        )
    choices = dataclasses.replace(inputs.choices, symmetric=family.symmetric)
    return inputs._replace(family=family.with_reference_column(lasso), choices=choices)


def _staged(inputs: Inputs, placement: Placement) -> Inputs:
    """Trace the user's functions."""
    family, penalty, dtype = inputs.family, inputs.penalty, placement.dtype
    with placement.scope():
        if isinstance(penalty, Prior):
            penalty = penalty.staged(family, tuple(d.width for d in inputs.designs), dtype)
        if inputs.columns or not family.built_in:
            family = family.staged(inputs.columns, dtype)
    return inputs._replace(family=family, penalty=penalty)


def _as_bounds(bounds: Any) -> Bounds:
    def converted(side: Any) -> Any:
        if isinstance(side, Mapping):
            return {name: converted(own) for name, own in side.items()}
        return None if side is None else as_numbers(side, "bounds")

    lower, upper = require_pair(bounds)
    return converted(lower), converted(upper)


def _named_starts(start: Any, family: Likelihood) -> dict[str, Array]:
    named = {} if start is None else start if isinstance(start, Mapping) else {"coef": start}
    known = ["coef", *(family.parts if len(family.parts) > 1 else ()), *family.estimated]
    if unknown := [name for name in named if name not in known]:
        raise ValueError(f"`start` names {unknown}, but takes only {known}.")
    for name in set(named) & set(family.estimated):
        family.estimated[name].check_start(named[name])
    return {name: as_numbers(value, "start") for name, value in named.items()}


def require_matrices(designs: tuple[Design, ...]) -> None:
    shapes = [panel.shape for design in designs for panel in design.panels]
    for shape in shapes:
        if len(shape) != 2:
            raise ValueError(
                f"X must be a matrix with a row per observation, but has shape {shape}. "
                "For a single column, pass x[:, None]; for a batch, use `fit_many`."
            )
    count = shapes[0][0]
    if count == 0:
        raise ValueError("X has no rows.")
    if any(shape[0] != count for shape in shapes):
        raise ValueError(f"The parts of X differ in their numbers of rows: {shapes}.")
    if any(design.width == 0 for design in designs):
        raise ValueError(
            "The design has no columns, not even an intercept: there is nothing to fit."
        )


def rows_of(inputs: Inputs, placement: Placement) -> Rows:
    """Check the shapes, and give everything the placement's float type.

    A concrete X is left to the back end, which converts it a block at a time. So is a scan's
    varying column, which may be an eighth of the size until then.
    """

    def converted(design: Design) -> Design:
        own = design.replace(panels=design.panels[:1]).with_values(placement.cast)
        return design.replace(panels=(*own.panels, *design.panels[1:]))

    count = inputs.designs[0].panels[0].shape[0]
    given = {k: per_row(placement.cast(v), k, count) for k, v in inputs.per_row.items()}
    columns = {
        k: per_row(placement.cast(v), f"columns[{k!r}]", count) for k, v in inputs.columns.items()
    }
    y, trials = placement.cast(inputs.y), given.get("trials")
    if y.ndim == 0:
        raise ValueError(f"`y` is a single number, but X has {count} rows.")
    if len(y) == count:
        y, trials, further = inputs.family.unpack(y, trials)
        columns |= further
    rows = Rows(
        designs=tuple(map(converted, inputs.designs)) if placement.traced else inputs.designs,
        y=per_row(y, "y", count),
        offset=total_offset(given.get("offset"), given.get("exposure")),
        weights=given.get("weights"),
        freq_weights=given.get("freq_weights"),
        trials=trials,
        columns=columns,
    )
    return _refusing_proportions(rows, trials) if "trials" in given and trials is not None else rows


def _refusing_proportions(rows: Rows, trials: Array) -> Rows:
    """Make `trials` invalid if `y` holds proportions, which would be fitted as tiny counts."""
    xp, y, active = namespace(rows), rows.y, rows.active
    fractions = xp.any(active & (y > 0) & (y < 1)) & ~xp.any(active & (y > 1))
    mistaken = fractions & xp.any(active & (trials > 1))
    return rows._replace(trials=xp.where(mistaken, xp.nan, trials))


def per_row(values: Array, name: str, count: int) -> Array:
    xp = namespace(values)
    if values.ndim == 0:
        return xp.full(count, values)
    if values.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"`{name}` has shape {values.shape}, but needs one value for each of the {count} "
            "rows of X."
        )
    return values.reshape(count) if xp is not np else np.ascontiguousarray(values).reshape(count)


def total_offset(offset: Array | None, exposure: Array | None) -> Array | None:
    if exposure is None:
        return offset
    xp = namespace(exposure)
    # Two `where`s keep the gradient finite at an unusable exposure in a row of weight zero.
    log = xp.where(exposure > 0, xp.log(xp.where(exposure > 0, exposure, 1)), xp.nan)
    return log if offset is None else offset + log
