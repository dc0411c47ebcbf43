"""From the user's arguments to the engine's rows and problem.

`gather` runs once per call, outside any program of ours, and traces the user's functions.
`rows_of` and `problem_of` are pure, and in a batch run once per member.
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
from jaxglm.design.offsets import is_offset_column
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood
from jaxglm.fitting.clusters import cluster_codes
from jaxglm.fitting.options import PER_ROW, Options, require_pair
from jaxglm.fitting.plan import ARRAY_TASKS, Task, make_plan, with_fallback
from jaxglm.linalg.arrow import BlockArrow
from jaxglm.linalg.centred import Centred
from jaxglm.linalg.low_rank import LowRank, written_out
from jaxglm.objectives.bounds import BOUNDS_RULE, Bounds, box_of
from jaxglm.objectives.layout import Layout
from jaxglm.objectives.penalties import ElasticNet, GroupLasso, Penalty, Ridge, is_by_column
from jaxglm.objectives.priors import LogPrior, Prior
from jaxglm.objectives.problem import Choices, Problem, RowModel
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.memory import require_memory

BY_ROW = ("designs", "y", "per_row", "columns", "clusters")
"""The fields of `Inputs` that have an entry for each row."""
_MOST_CLASSES = 256
"""With more, the second derivatives of one block of rows would take gigabytes."""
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


class PenaltySums(NamedTuple):
    """What a penalty must know of all rows."""

    total_weight: Array
    not_ones: list[Array]
    """For each design, how many rows keep its first column from being an intercept."""

    @classmethod
    def of(cls, rows: Rows) -> Self:
        others = [rows.active & (design.first_column != 1) for design in rows.designs]
        return cls(rows.total_weight, [marks.sum() for marks in others])


def problem_of(
    inputs: Inputs, rows: Rows, placement: Placement, of_all: PenaltySums | None = None
) -> Problem:
    """If `rows` are only some of all, a penalty needs the sums `of_all`."""
    family = inputs.family.with_extra(placement.cast)
    widths = tuple(design.width for design in rows.designs)
    options = [*inputs.per_row, *filter(is_offset_column, rows.columns)]
    layout = Layout.of(family, widths, rows.designs[0].intercept, options)
    row_space, size = inputs.plan.row_space, layout.size
    compact = inputs.plan.hessian != "dense" or row_space
    if row_space and inputs.choices.cov is None:
        size = len(layout.parts) * len(rows.y)
    if layout.classes > _MOST_CLASSES and inputs.plan.algorithm != "newton-cg":
        raise ValueError(
            f"With {layout.classes:,} classes, this would need a matrix for all their pairs. Over "
            f"{_MOST_CLASSES} can only be fitted with cov=None and a Ridge on every column."
        )
    if size > 1000 and inputs.plan.hessian == "dense":  # a fit holds about ten square matrices
        what = f"The matrices for {size:,} coefficients"
        advice = "Use fewer columns, a Ridge with cov=None, or method=optax.lbfgs()."
        require_memory(10 * placement.dtype.itemsize * size**2, what, advice)
    penalty, smooth = inputs.penalty, None
    dispersion = None if inputs.dispersion is None else placement.cast(inputs.dispersion)
    if isinstance(penalty, Prior):  # it sees the uncentred coefficients, and may hold integers
        scale = placement.cast(1) if dispersion is None else dispersion
        smooth = LogPrior(penalty.logpdf, scale, bool(inputs.choices.symmetric))
        penalty = None
    penalty, start, tol = jax.tree.map(placement.cast, (penalty, inputs.start, inputs.tol))
    xp, model = namespace(rows, tol), RowModel(family, layout)
    if inputs.plan.hessian == "block arrow" and (factor := rows.designs[0].large_factor):
        model = model._replace(hessian=BlockArrow(factor.start, factor.stop))
    quadratic: Any = None
    lasso = groups = box = None
    has_constant = [True] * len(rows.designs)
    if inputs.penalty is not None or inputs.bounds is not None:
        if penalty and inputs.plan.algorithm == "working set" and not penalty.valid:
            raise ValueError(penalty.rule)
        weight, not_ones = of_all or PenaltySums.of(rows)
        has_ones = [count == 0 for count in not_ones]
        has_constant = [own | any(layout.thresholds) for own in has_ones]
        on_ones = xp.asarray(has_ones)[np.minimum(layout.owner, len(has_ones) - 1)]
        penalised = layout.is_coef & ~(layout.is_first & on_ones)
    if inputs.bounds is not None:
        bounds = jax.tree.map(placement.cast, inputs.bounds)
        box = box_of(bounds, layout, penalised, placement.dtype)
        if not placement.traced and not box.valid:
            raise ValueError(BOUNDS_RULE)
        absorbs = any(layout.thresholds) | ~xp.any(box.confines & layout.is_first)
        has_constant = [own & absorbs for own in has_constant]
    if isinstance(penalty, GroupLasso):
        groups = penalty.members(layout, penalised)[0]
    if penalty is not None:
        quadratic, lasso = penalty.terms(layout, penalised, weight)
        if compact and not isinstance(quadratic, LowRank | Centred):
            raise ValueError("For so wide a design, a ridge's strength cannot be a matrix.")
    if inputs.plan.fallback or row_space:  # a first try does without, and hands over if it must
        # Weights may differ within a batch, and centres that did too would make a shared X batched.
        active = None if placement.traced and not row_space else rows.active
        # Centring changes the first coefficient, which is harmless only if nothing restrains it.
        centres = tuple(
            tuple(centre * allowed for centre in design.centres(active, placement.cast, row_space))
            for design, allowed in zip(rows.designs, has_constant, strict=True)
        )
        # Subtracting zeros would cost a light sweep as much as its own work.
        if row_space or not placement.on_host or any(map(np.any, jax.tree.leaves(centres))):
            model = model._replace(centres=centres)
    return Problem(
        model=model,
        choices=inputs.choices,
        plan=inputs.plan,
        penalty=quadratic if compact else written_out(quadratic),
        lasso=lasso,
        groups=groups,
        box=box,
        smooth=smooth,
        dispersion=dispersion,
        start=_flat_start(start, model, inputs.choices.symmetric),
        tol=tol,
        max_iter=namespace(tol, inputs.max_iter).asarray(inputs.max_iter, np.int32),
        clusters=tuple(per_row(codes, "cluster", len(inputs.y)) for codes in inputs.clusters),
    )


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


def _flat_start(
    start: dict[str, Array], model: RowModel, symmetric: bool | None = None
) -> dict[str, Array]:
    """A multinomial's start is in the user's form, which may differ from the solver's."""
    layout = model.layout
    if start and symmetric not in (None, model.family.symmetric):
        family, width = model.family.with_reference_column(bool(symmetric)), layout.widths[0]
        given = Layout.of(family, (width,), layout.intercept, layout.options)
        coef = _flat_start(start, RowModel(family, given))["coef"].reshape(-1, width)
        coef = coef[:-1] - coef[-1] if symmetric else namespace(coef).pad(coef, ((0, 1), (0, 0)))
        return {"coef": coef.ravel()}
    shapes = {name: np.shape(p.start) for name, p in model.family.estimated.items()}
    if len(layout.parts) == 1:
        shapes["coef"] = layout.widths
    else:
        shapes |= {part: (width,) for part, width in zip(layout.parts, layout.widths, strict=True)}
        shapes["coef"] = (
            (layout.widths[0], len(layout.parts)) if layout.one_design else (layout.coef_count,)
        )
    for name, value in start.items():
        if value.shape != shapes[name]:
            raise ValueError(f"`start` for {name} has shape {value.shape}, not {shapes[name]}.")
    flat = {name: value for name, value in start.items() if name in model.family.estimated}
    if "coef" in start:
        flat["coef"] = start["coef"].T.ravel()
    elif parts := [start[part] for part in layout.parts if part in start and part not in flat]:
        if len(parts) < len(layout.parts):
            raise ValueError(f"`start` must give all of the parts {layout.parts}, or none.")
        flat["coef"] = namespace(parts).concatenate(parts)
    return flat
