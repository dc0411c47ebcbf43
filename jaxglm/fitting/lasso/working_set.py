"""Solves a wide lasso among a working set of its columns (Johnson and Guestrin, 2015).

The others are checked by the Karush-Kuhn-Tucker condition, `|score| <= strength`.
"""

import jax
import numpy as np

from jaxglm.backends.block_sizes import Shape
from jaxglm.backends.factory import resident_backend
from jaxglm.backends.placement import Placement
from jaxglm.design import Design
from jaxglm.design.rows import Rows
from jaxglm.fitting.plan import gains_by_screening
from jaxglm.linalg.low_rank import LowRank
from jaxglm.objectives import row_terms
from jaxglm.objectives.block_sums import Block, Point
from jaxglm.objectives.layout import Layout
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.optimize.group_norms import GroupNorms
from jaxglm.optimize.implicit import Optimum
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.memory import require_memory
from jaxglm.runtime.programs import jit

_NARROWEST, _GROWTH = 128, 3
"""A set has one of a few widths, since each is compiled."""
_ROOM = 1.2
"""A set is this much wider than the columns that it must hold, so that others can enter."""


def _is_plain(design: Design) -> bool:
    return len(design.panels) == 1 and not design.is_sparse


class WorkingSet:
    """Some columns of the rows, as the `backend` and `model` of a narrower problem.

    It holds all columns unless they are many, dense and not grouped.
    The `whole` problem has a diagonal penalty.
    """

    def __init__(self, rows: Rows, whole: Problem, placement: Placement) -> None:
        assert whole.lasso is not None
        assert whole.penalty is not None
        with placement.scope():
            self.rows, self.whole, self._placement = _with_finite_idle_rows(rows), whole, placement
        self.lasso, self._ridge = whole.lasso, whole.penalty.diagonal()
        self.penalised = self.lasso + self._ridge > 0
        screened = gains_by_screening(Shape.of(rows.designs)) and whole.groups is None
        self._width = _NARROWEST if screened else rows.width
        self.choose(np.where(self.lasso == 0, np.inf, 0))

    @property
    def complete(self) -> bool:
        return self.positions.size == self.whole.model.layout.size

    def choose(self, priorities: Array, grow: bool = False) -> None:
        """Take the columns of the highest priorities, and all whose priority is infinite."""
        model, layout = self.whole.model, self.whole.model.layout
        by_part = [priorities[at][layout.intercept :] for at in layout.slices]
        by_design = [np.max(by_part, axis=0)] if layout.one_design else by_part
        needed = max(np.sum(own == np.inf) for own in by_design)
        while grow or self._width < _ROOM * needed:
            self._width, grow = self._width * _GROWTH, False

        rows, self.positions = self.rows, np.arange(layout.size)
        if 2 * self._width < rows.width:
            columns = [_highest(own, self._width) for own in by_design]
            with self._placement.scope():
                rows, model = _narrowed(rows, model, columns)
            kept = np.ones(layout.size, bool)
            for at, own in zip(layout.slices, layout.per_predictor(tuple(columns)), strict=True):
                kept[at][layout.intercept :] = own
            self.positions = np.flatnonzero(kept)
        what = f"The matrices for {self.positions.size:,} coefficients"
        require_memory(240 * self.positions.size**2, what, "Raise the strength or `l1_ratio`.")
        self.model = model
        # Only the whole X outlives a fit, so only its blocks are worth keeping.
        placement = self._placement._replace(owned=self._placement.owned and self.complete)
        self.backend = resident_backend(self.whole.plan, rows, placement, model.family)

    def problem(self, strength: float) -> Problem:
        """Return the narrower problem, with the penalty multiplied by `strength`."""
        ridge, lasso = (float(strength) * own[self.positions] for own in (self._ridge, self.lasso))
        return self.whole._replace(model=self.model, penalty=np.diag(ridge), lasso=lasso)

    def leaves_out(self, wanted: Array) -> bool:
        return bool(np.sum(wanted) > np.sum(wanted[self.positions]))

    def widened(self, optimum: Optimum) -> Optimum:
        """Add zeros for the other columns. Of the inverse information, only the diagonal stays."""

        def scattered(values: Array) -> Array:
            if np.ndim(values) == 0:
                return values
            whole = np.zeros(self.lasso.size, values.dtype)
            whole[self.positions] = values
            return whole

        inverse = None if optimum.inverse is None else LowRank(scattered(np.diag(optimum.inverse)))
        diagnostics = jax.tree.map(scattered, optimum.diagnostics)
        return Optimum(scattered(optimum.params), inverse, optimum.values, diagnostics)

    def thresholds(self, optimum: Optimum) -> Array:
        """For each parameter, the multiple of the lasso that holds it at zero, given the others.

        It is infinite for one that is in the model, and for a column that is not finite.
        """
        model, layout = self.whole.model, self.whole.model.layout
        point = Point(optimum.params[self.positions], barrier=optimum.diagnostics.barrier)
        slopes = self.backend.map(_row_scores, self.model, point).T
        designs, shifts = layout.per_predictor(self.rows.designs), model.shifts(slopes.dtype)
        score = np.zeros_like(optimum.params)
        with self._placement.scope():
            for design, at, own in zip(designs, layout.slices, slopes, strict=True):
                score[at] = _weighted_sums(design, own) - shifts[at] * own.sum()
        if isinstance(term := self.whole.nonsmooth, GroupNorms):
            score = term.norms(score) @ term.members
        ratios = np.abs(score) / self.lasso
        return np.where((optimum.params != 0) | np.isnan(ratios), np.inf, ratios)


def _weighted_sums(design: Design, weights: np.ndarray) -> np.ndarray:
    """Take the product where X is. In a program, X is not copied to change its type."""
    if namespace(design) is np:
        return design.weighted_sums(np.ascontiguousarray(weights))
    return jax.device_get(_weighted_sums_on_device(design, weights))


_weighted_sums_on_device = jit(Design.weighted_sums)


def _row_scores(rows: Rows, model: RowModel, point: Point) -> Array:
    return Block(rows, model, point).terms(row_terms.first_order).eta.T


def _highest(priorities: Array, count: int) -> Array:
    """Mark `count` columns: the first, on which the others are centred, and the highest."""
    order = np.argsort(-priorities[1:], kind="stable")
    return np.isin(np.arange(priorities.size), [0, *(1 + order[: count - 1])])


def _narrowed(rows: Rows, model: RowModel, columns: list[Array]) -> tuple[Rows, RowModel]:
    def picked(per_design: tuple) -> tuple:
        return tuple(
            jax.tree.map(lambda values, mask=mask: values.take(np.flatnonzero(mask), axis=-1), own)
            for own, mask in zip(per_design, columns, strict=True)
        )

    designs, layout = picked(rows.designs), model.layout
    layout = Layout.of(
        model.family, tuple(design.width for design in designs), layout.intercept, layout.options
    )
    centres = None if model.centres is None else picked(model.centres)
    return rows._replace(designs=designs), RowModel(model.family, layout, centres)


def _with_finite_idle_rows(rows: Rows) -> Rows:
    """A row of weight zero may hold anything, which would spoil every product with X."""
    if not rows.factors:
        return rows
    xp, active = namespace(rows), jax.device_get(rows.active)

    def mended(design: Design) -> Design:
        X = design.panels[0]
        if not _is_plain(design) or xp.isfinite(X.take(np.flatnonzero(~active), axis=0)).all():
            return design
        return design.replace(panels=(xp.where(active[:, None], X, 0),))

    return rows._replace(designs=tuple(map(mended, rows.designs)))
