"""From the checked arguments to the engine's `Problem`. In a batch this runs once per member."""

from typing import NamedTuple, Self

import jax
import numpy as np

from jaxglm.backends.placement import Placement
from jaxglm.design.offsets import is_offset_column
from jaxglm.design.rows import Rows
from jaxglm.fitting.arguments import Inputs, per_row
from jaxglm.linalg.arrow import BlockArrow
from jaxglm.linalg.centred import Centred
from jaxglm.linalg.low_rank import LowRank, written_out
from jaxglm.objectives.bounds import BOUNDS_RULE, box_of
from jaxglm.objectives.layout import Layout
from jaxglm.objectives.penalties import GroupLasso, Penalty
from jaxglm.objectives.priors import LogPrior, Prior
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.memory import require_memory

_MOST_CLASSES = 256
"""With more, the second derivatives of one block of rows would take gigabytes."""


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
    plan, family = inputs.plan, inputs.family.with_extra(placement.cast)
    widths = tuple(design.width for design in rows.designs)
    options = [*inputs.per_row, *filter(is_offset_column, rows.columns)]
    model = RowModel(family, Layout.of(family, widths, rows.designs[0].intercept, options))
    _require_room(inputs, model.layout, len(rows.y), placement.dtype)
    if plan.hessian == "block arrow" and (factor := rows.designs[0].large_factor):
        model = model._replace(hessian=BlockArrow(factor.start, factor.stop))
    start, tol, dispersion = jax.tree.map(
        placement.cast, (inputs.start, inputs.tol, inputs.dispersion)
    )
    problem = Problem(
        model=model,
        choices=inputs.choices,
        plan=plan,
        penalty=None,
        dispersion=dispersion,
        start=_flat_start(start, model, inputs.choices.symmetric),
        tol=tol,
        max_iter=namespace(tol, inputs.max_iter).asarray(inputs.max_iter, np.int32),
        clusters=tuple(per_row(codes, "cluster", len(inputs.y)) for codes in inputs.clusters),
    )
    # Centring changes the first coefficient, which is harmless only if nothing restrains it.
    may_centre: list[Array] = [True] * len(rows.designs)
    if inputs.penalty is not None or inputs.bounds is not None:
        problem, may_centre = _restrained(
            problem, inputs, placement, of_all or PenaltySums.of(rows)
        )
    if plan.fallback or plan.row_space:  # a first try does without, and hands over if it must
        centres = _centres(rows, may_centre, placement, plan.row_space)
        problem = problem._replace(model=model._replace(centres=centres))
    return problem


def _require_room(inputs: Inputs, layout: Layout, rows: int, dtype: np.dtype) -> None:
    plan, size = inputs.plan, layout.size
    if plan.row_space and inputs.choices.cov is None:
        size = len(layout.parts) * rows
    if layout.classes > _MOST_CLASSES and plan.algorithm != "newton-cg":
        raise ValueError(
            f"With {layout.classes:,} classes, this would need a matrix for all their pairs. Over "
            f"{_MOST_CLASSES} can only be fitted with cov=None and a Ridge on every column."
        )
    if size > 1000 and plan.hessian == "dense":  # a fit holds about ten square matrices
        what = f"The matrices for {size:,} coefficients"
        advice = "Use fewer columns, a Ridge with cov=None, or method=optax.lbfgs()."
        require_memory(10 * dtype.itemsize * size**2, what, advice)


def _restrained(
    problem: Problem, inputs: Inputs, placement: Placement, sums: PenaltySums
) -> tuple[Problem, list[Array]]:
    """Add the penalty and the bounds, and tell for each design if they leave a constant free."""
    layout, xp, penalty = problem.model.layout, namespace(sums, problem.tol), inputs.penalty
    has_ones = [count == 0 for count in sums.not_ones]
    has_constant = [own | any(layout.thresholds) for own in has_ones]
    on_ones = xp.asarray(has_ones)[np.minimum(layout.owner, len(has_ones) - 1)]
    penalised = layout.is_coef & ~(layout.is_first & on_ones)
    if inputs.bounds is not None:
        bounds = jax.tree.map(placement.cast, inputs.bounds)
        box = box_of(bounds, layout, penalised, placement.dtype)
        if not placement.traced and not box.valid:
            raise ValueError(BOUNDS_RULE)
        absorbs = any(layout.thresholds) | ~xp.any(box.confines & layout.is_first)
        problem, has_constant = problem._replace(box=box), [own & absorbs for own in has_constant]
    if isinstance(penalty, Prior):  # it sees the uncentred coefficients, and may hold integers
        scale = placement.cast(1) if problem.dispersion is None else problem.dispersion
        smooth = LogPrior(penalty.logpdf, scale, bool(inputs.choices.symmetric))
        problem = problem._replace(smooth=smooth)
    elif penalty is not None:
        penalty = jax.tree.map(placement.cast, penalty)
        problem = _with_terms(problem, penalty, penalised, sums.total_weight)
    return problem, has_constant


def _with_terms(problem: Problem, penalty: Penalty, penalised: Array, weight: Array) -> Problem:
    plan, layout = problem.plan, problem.model.layout
    if plan.algorithm == "working set" and not penalty.valid:
        raise ValueError(penalty.rule)
    groups = penalty.members(layout, penalised)[0] if isinstance(penalty, GroupLasso) else None
    quadratic, lasso = penalty.terms(layout, penalised, weight)
    if plan.hessian == "dense" and not plan.row_space:
        quadratic = written_out(quadratic)
    elif not isinstance(quadratic, LowRank | Centred):
        raise ValueError("For so wide a design, a ridge's strength cannot be a matrix.")
    return problem._replace(penalty=quadratic, lasso=lasso, groups=groups)


def _centres(
    rows: Rows, may_centre: list[Array], placement: Placement, always: bool
) -> tuple[tuple[Array, ...], ...] | None:
    # Weights may differ within a batch, and centres that did too would make a shared X batched.
    active = None if placement.traced and not always else rows.active
    centres = tuple(
        tuple(centre * allowed for centre in design.centres(active, placement.cast, always))
        for design, allowed in zip(rows.designs, may_centre, strict=True)
    )
    # Subtracting zeros would cost a light sweep as much as its own work.
    needed = always or not placement.on_host or any(map(np.any, jax.tree.leaves(centres)))
    return centres if needed else None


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
