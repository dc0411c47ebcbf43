"""A design matrix, and the products that a fit needs of it."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy import sparse

from jaxglm.design.columns import Columns
from jaxglm.design.compressed import Compressed
from jaxglm.design.products import times_vector, weighted_product
from jaxglm.design.sparse import SparsePanel, symmetric_blocks
from jaxglm.runtime.arrays import Array, Node, namespace, stop_gradient

_CENTRE_SAMPLE = 64


class Design(Node):
    """Panels of columns side by side, after an optional intercept. They are never joined."""

    _static = ("intercept", "has_constant")

    def __init__(
        self, panels: Sequence[Array], intercept: bool = False, has_constant: bool = False
    ) -> None:
        """`has_constant` says that the model has a constant of its own, outside the design."""
        self.panels, self.intercept, self.has_constant = tuple(panels), intercept, has_constant

    @property
    def width(self) -> int:
        return self.intercept + sum(panel.shape[-1] for panel in self.panels)

    @property
    def is_sparse(self) -> bool:
        return any(isinstance(panel, Columns) for panel in self.panels)

    @property
    def is_compressed(self) -> bool:
        """Whether X came from SciPy, so that its arrays do not have an entry for each row."""
        return any(isinstance(piece, Compressed) for piece in self._own_pieces())

    @property
    def stored(self) -> float:
        """The numbers kept for each row."""
        own = (p.per_row if _is_sparse(p) else p.shape[-1] for p in self._own_pieces())
        return self.intercept + sum(own)

    @property
    def large_factor(self) -> slice | None:
        """The columns of the widest piece with one entry per row, if there are very many."""
        found = [at for p, at in self._own_placed() if _is_sparse(p) and p.is_large_factor]
        return max(found, key=lambda at: at.stop - at.start, default=None)

    @property
    def factor_panel(self) -> SparsePanel:
        """The piece that holds the `large_factor`."""
        return next(piece for piece, at in self._own_placed() if at == self.large_factor)

    def _own_placed(self) -> list[tuple[Any, slice]]:
        return _placed(self._own_pieces(), int(self.intercept))

    def _own_pieces(self) -> list[Any]:
        return [p for panel in self.panels for p in getattr(panel, "pieces", [panel])]

    def _with_pieces(self, pieces: Sequence[Any]) -> Self:
        return self.replace(panels=(Columns(pieces),) if self.is_sparse else tuple(pieces))

    def _all_pieces(self) -> list[Any]:
        own = self._own_pieces()
        lead = [namespace(self).ones((own[0].shape[0], 1), self._dtype)] if self.intercept else []
        return [piece for piece in (*lead, *own) if piece.shape[1]]

    @property
    def _dtype(self) -> np.dtype:
        values = (p.values if _is_sparse(p) else p for p in self._own_pieces())
        return next((v.dtype for v in values if v is not None), np.dtype(np.float64))

    def _placed(self) -> list[tuple[Any, slice]]:
        return _placed(self._all_pieces(), 0)

    def _each(self, function: Callable[[Any], Array]) -> Array:
        found = [function(piece) for piece in self._all_pieces()]
        return namespace(found).concatenate(found, -1)

    def with_values(self, change: Callable[[Array], Array]) -> Self:
        """With `change` applied to the numbers in X, and not to where they are."""
        panels = (
            p.with_values(change) if isinstance(p, Columns) else change(p) for p in self.panels
        )
        return self.replace(panels=tuple(panels))

    def __abs__(self) -> Self:
        return self.replace(panels=tuple(map(abs, self.panels)))

    @property
    def first_column(self) -> Array:
        first = self._all_pieces()[0]
        if _is_sparse(first):
            return first @ namespace(first).eye(1, first.width, dtype=self._dtype)[0]
        return first[:, 0].astype(self._dtype)

    def joined(self) -> Array:
        return self._each(lambda p: p.written_out(self._dtype) if _is_sparse(p) else p)

    def times(self, coef: Array, idle_panels: int = 0) -> Array:
        """`X @ coef`, without the last `idle_panels`."""

        def product(piece: Any, part: Array) -> Array:
            if _is_sparse(piece) or part.ndim > 1:
                return piece @ part
            return piece[:, 0] * part[0] if piece.shape[1] == 1 else times_vector(piece, part)

        placed = self._placed()
        return sum(product(piece, coef[at]) for piece, at in placed[: len(placed) - idle_panels])

    def weighted_sums(self, weights: Array) -> Array:
        """`weights @ X`."""
        return self._each(lambda piece: weights @ piece)

    def weighted_squares(self, weights: Array) -> Array:
        return self._each(lambda p: p.squares(weights) if _is_sparse(p) else weights @ p**2)

    def gram(self, weights: Array, other: Self) -> Array:
        """`X' diag(weights) other`."""
        left = self._all_pieces()
        return _gram(left, weights, left if other is self else other._all_pieces())

    def bordered_gram(self, weights: Array) -> tuple[Array, Array, Array]:
        """The `large_factor`'s diagonal, and the other columns' products with it and themselves."""
        factor = self.factor_panel
        others = [piece for piece in self._all_pieces() if piece is not factor]
        if not others:
            border = jnp.zeros((0, factor.width), weights.dtype)
            return factor.squares(weights), border, border[:, :0]
        border = _gram(others, weights, [factor])
        return factor.squares(weights), border, _gram(others, weights, others)

    def quadratic(self, matrix: Array, other: Self) -> Array:
        """The diagonal of `X matrix other'`."""
        if not (self.is_sparse or other.is_sparse):
            return jnp.sum(self.times(matrix) * other.joined(), axis=1)
        pairs = ((a, matrix[i, j], b) for a, i in self._placed() for b, j in other._placed())
        return sum(_quadratic(*each) for each in pairs)

    def squared_times(self, coef: Array) -> Array:
        """`X**2 @ coef`."""
        return sum(
            piece.squared_times(coef[at]) if _is_sparse(piece) else piece**2 @ coef[at]
            for piece, at in self._placed()
        )

    def grouped_sums(self, weights: Array, codes: Array) -> Array:
        """`weighted_sums` for each group. Under JAX there is room for a group per row."""
        if namespace(self, weights) is jnp:
            return jax.ops.segment_sum(weights[:, None] * self.joined(), codes, len(codes))
        members = _members(weights, codes)
        if self.is_sparse:
            return (members.tocsr() @ self.to_scipy()).toarray()
        return self._each(lambda piece: members @ piece)

    def to_scipy(self) -> Any:
        return Columns(self._all_pieces()).to_scipy()

    def finite(self) -> tuple[Self, Array]:
        """The design with zeros in place of what is not finite, and the rows that had none."""

        def cleaned(piece: Array) -> tuple[Array, Array]:
            mask = jnp.isfinite(piece)
            return jnp.where(mask, piece, 0), mask.all(axis=1)

        found = [p.finite() if _is_sparse(p) else cleaned(p) for p in self._own_pieces()]
        pieces, masks = zip(*found, strict=True)
        return self._with_pieces(pieces), jnp.stack(masks).all(axis=0)

    def centres(
        self, active: Array | None, cast: Callable[[Array], Array], always: bool = False
    ) -> tuple[Array, ...]:
        """For each piece, the multiples of the first column that are worth taking off its columns.

        With an intercept first, that centres them. Any multiples give the same model, so a few
        rows are enough. A column is left alone unless it lies far from zero for its spread, which
        keeps exact zeros, and keeps a stray value from doing harm. Only `active` rows are used.
        With `always`, every column is centred: many small means add up in the span of the rows.
        """
        xp, pieces = namespace(self), self._own_pieces()
        count = pieces[0].shape[0]
        # By index: for a strided slice, the devices of a mesh would exchange many rows.
        chosen = np.arange(0, count, max(1, count // _CENTRE_SAMPLE))
        kept = True if active is None else active[chosen, None]

        def sampled(piece: Array) -> Array:
            sample = stop_gradient(cast(piece[chosen]))
            return xp.where(xp.isfinite(sample) & kept, sample, 0)

        def centre(index: int, piece: Any) -> Array:
            if _is_sparse(piece) or not self._can_centre:
                return cast(xp.zeros(piece.shape[1]))
            sample = sampled(piece)
            ones = xp.ones((len(sample), 1), sample.dtype)
            if self.has_constant:  # all are centred, so that a dependence on it shows as aliasing
                return xp.sum(sample, axis=0) / xp.maximum(xp.sum(ones * kept), 1)
            first = (ones * kept if self._centres_on_ones else sampled(pieces[0]))[:, 0]
            found = first @ sample / (first @ first)
            left = xp.sum((sample - first[:, None] * found) ** 2, axis=0)
            far = (0 if always else 16) * left < xp.sum(sample**2, axis=0)
            if index == 0 and not self.intercept:
                far &= np.arange(found.size) > 0
            return xp.where(far & xp.isfinite(found), found, 0)

        return tuple(centre(index, piece) for index, piece in enumerate(pieces))

    @property
    def _centres_on_ones(self) -> bool:
        first = self._own_pieces()[0]
        return self.intercept or self.has_constant or (_is_sparse(first) and first.leads_with_ones)

    @property
    def _can_centre(self) -> bool:
        return self._centres_on_ones or not _is_sparse(self._own_pieces()[0])

    def centred(self, centres: tuple[Array, ...]) -> Self:
        if not self._can_centre:
            return self
        pieces = self._own_pieces()
        first = 1 if self._centres_on_ones else pieces[0][:, :1]
        pairs = zip(pieces, centres, strict=True)
        return self._with_pieces([p if _is_sparse(p) else p - first * c for p, c in pairs])


def _placed(pieces: list[Any], first: int) -> list[tuple[Any, slice]]:
    """Each piece with the positions of its columns."""
    ends = (first + np.cumsum([piece.shape[-1] for piece in pieces])).tolist()
    return [(p, slice(end - p.shape[-1], end)) for p, end in zip(pieces, ends, strict=True)]


def _is_sparse(piece: Any) -> bool:
    return isinstance(piece, SparsePanel)


def _gram(left: list[Any], weights: Array, right: list[Any]) -> Array:
    def product(a: Any, b: Any) -> Array:
        if not _is_sparse(a):
            if _is_sparse(b):
                return a.T * weights @ b
            return weighted_product(a, weights, None if b is a else b)
        if a.pairs_with(b):
            return a.gram(weights, b)
        if _is_sparse(b) and not b.pairs_with(a):
            b = b.written_out(weights.dtype)
        return product(b, a).T

    if right is left:
        return symmetric_blocks(lambda i, j: product(left[i], left[j]), len(left))
    return jnp.block([[product(a, b) for b in right] for a in left])


def _quadratic(a: Any, matrix: Array, b: Any) -> Array:
    if not _is_sparse(b):
        return jnp.sum((a @ matrix) * b, axis=1)
    if b.pairs_with(a):
        return b.quadratic(matrix.T, a)
    if _is_sparse(a) and not a.pairs_with(b):
        a = a.written_out(matrix.dtype)
    return _quadratic(b, matrix.T, a)


def _members(weights: np.ndarray, codes: np.ndarray) -> Any:
    members = sparse.csc_array((weights, codes, np.arange(len(codes) + 1)), copy=True)
    members.eliminate_zeros()  # a row of weight zero may hold anything
    return members
