"""Panels of columns that hold only their entries: the codes of a factor, or compressed rows.

Under JAX their products are gathers and scatters. On NumPy arrays they are SciPy's.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._arrays import Array, Node, namespace
from jaxglm.design._windows import aligned_copy

_TILE = 4096


class Entries(NamedTuple):
    """`rows` is None if there is one entry for each.

    One that does not count has the value zero, or a spare column: skipping it would cost a branch.
    """

    rows: Array
    columns: Array
    values: Array

    def from_rows(self, per_row: Array) -> Array:
        return self._scaled(per_row if self.rows is None else _gather(per_row, self.rows))

    def from_columns(self, per_column: Array) -> Array:
        return self._scaled(_gather(per_column, self.columns))

    def _scaled(self, array: Array) -> Array:
        return array * jnp.expand_dims(self.values, range(1, array.ndim))


Fold = Callable[[Array, Entries], Array]


def _gather(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _scatter(array: Array, index: Array, terms: Array) -> Array:
    return array.at[index].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def _with_spare(array: Array) -> Array:
    return jnp.pad(array, [(0, 1)] + [(0, 0)] * (array.ndim - 1))


class SparsePanel(Node, abc.ABC):
    __array_ufunc__ = None  # so that NumPy leaves `array @ self` to us
    width: int
    values: Array

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abc.abstractmethod
    def per_row(self) -> float:
        """The mean number of entries."""

    @abc.abstractmethod
    def to_scipy(self) -> Any: ...

    @abc.abstractmethod
    def finite(self) -> tuple[Self, Array]:
        """With zeros in place of what is not finite, and the rows that had none."""

    @abc.abstractmethod
    def _fold(self, add: Fold, total: Array) -> Array: ...

    @abc.abstractmethod
    def _fold_pairs(self, other: Self, add: Fold, total: Array) -> Array:
        """Over products of two entries in a row, in column `own * (other.width + 1) + other's`.

        With itself, each pair of different entries comes once.
        """

    def pairs_with(self, other: Any) -> bool:
        return other is self

    def __matmul__(self, coef: Array) -> Array:
        if namespace(self, coef) is np:
            return self.to_scipy() @ coef
        coef = jnp.asarray(coef)
        coef = _with_spare(coef)
        return self._by_row(self._fold, lambda e: e.from_columns(coef), coef)

    def __rmatmul__(self, weights: Array) -> Array:
        if namespace(self, weights) is np:
            return weights @ self.to_scipy()
        by_row = jnp.asarray(weights).T
        return _by_column(self._fold, lambda e: e.from_rows(by_row), by_row, self.width)[:-1].T

    def squares(self, weights: Array) -> Array:
        if namespace(self, weights) is np:
            return weights @ self.to_scipy().power(2)
        squared = _by_column(
            self._fold, lambda e: e.from_rows(weights) * e.values, weights, self.width
        )
        return squared[:-1]

    def written_out(self, dtype: np.dtype) -> Array:
        if namespace(self) is np:
            return self.to_scipy().toarray()

        def add(total: Array, e: Entries) -> Array:
            rows = jnp.arange(self.shape[0]) if e.rows is None else e.rows
            return _scatter(total, (rows, e.columns), e.values)

        return self._fold(add, jnp.zeros((self.shape[0], self.width + 1), dtype))[:, :-1]

    def gram(self, weights: Array, other: Self) -> Array:
        shape, pairs = (self.width + 1, other.width + 1), functools.partial(self._fold_pairs, other)
        cells = _by_column(pairs, lambda e: e.from_rows(weights), weights, shape[0] * shape[1] - 1)
        table = cells.reshape(shape)[:-1, :-1]
        return table + table.T + jnp.diag(self.squares(weights)) if other is self else table

    def quadratic(self, matrix: Array, other: Self) -> Array:
        """The diagonal of `self matrix other'`."""
        flat = jnp.pad(matrix + matrix.T if other is self else matrix, (0, 1)).ravel()
        pairs = functools.partial(self._fold_pairs, other)
        found = self._by_row(pairs, lambda e: e.from_columns(flat), flat)
        return found + self.squared_times(jnp.diag(matrix)) if other is self else found

    def squared_times(self, coef: Array) -> Array:
        coef = _with_spare(coef)
        return self._by_row(self._fold, lambda e: e.from_columns(coef) * e.values, coef)

    def _by_row(self, fold: Any, terms: Callable[[Entries], Array], like: Array) -> Array:
        def add(total: Array, e: Entries) -> Array:
            return total + terms(e) if e.rows is None else _scatter(total, e.rows, terms(e))

        return fold(add, jnp.zeros((self.shape[0], *like.shape[1:]), like.dtype))


def _by_column(fold: Any, terms: Callable[[Entries], Array], like: Array, width: int) -> Array:
    """With the spare column."""
    zeros = jnp.zeros((width + 1, *like.shape[1:]), like.dtype)
    return fold(lambda total, e: _scatter(total, e.columns, terms(e)), zeros)


class Coded(SparsePanel):
    """A fixed number of entries in each row. A code of `width` marks one that is absent."""

    _static = ("width",)

    def __init__(self, codes: Array, values: Array | None, width: int) -> None:
        """`codes` and `values` have shape (n, entries). Without values, they are all 1."""
        self.codes, self.values, self.width = codes, values, width

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[0], self.width

    @property
    def per_row(self) -> int:
        return self.codes.shape[1]

    def to_scipy(self) -> Any:
        from scipy import sparse  # slow to import

        kept = self.codes < self.width
        values = np.ones(np.count_nonzero(kept)) if self.values is None else self.values[kept]
        starts = np.concatenate([[0], np.cumsum(kept)[self.per_row - 1 :: self.per_row]])
        return sparse.csr_array((values, self.codes[kept], starts), self.shape, copy=False)

    def finite(self) -> tuple[Self, Array]:
        if self.values is None:
            return self, jnp.ones(self.shape[0], bool)
        mask = jnp.isfinite(self.values)
        return self.replace(values=jnp.where(mask, self.values, 0)), mask.all(axis=1)

    def pairs_with(self, other: Any) -> bool:
        return isinstance(other, Coded)

    def _slots(self) -> list[Entries]:
        ones = jnp.ones(self.codes.shape, jnp.int8)
        values = ones if self.values is None else self.values
        return [Entries(None, self.codes[:, k], values[:, k]) for k in range(self.per_row)]

    def _fold(self, add: Fold, total: Array) -> Array:
        for entries in self._slots():
            total = add(total, entries)
        return total

    def _fold_pairs(self, other: Self, add: Fold, total: Array) -> Array:
        for k, a in enumerate(self._slots()):
            for b in other._slots()[k + 1 if other is self else 0 :]:
                cells = a.columns * (other.width + 1) + b.columns
                total = add(total, Entries(None, cells, a.values * b.values))
        return total


class Compressed(SparsePanel):
    """Rows `first` to `first + height` of a matrix in compressed sparse rows.

    The entries are taken in tiles, so the work follows their number however uneven the rows are.
    """

    _static = ("width", "height", "longest", "guarded", "density")

    def __init__(self, matrix: Any) -> None:
        from scipy import sparse  # slow to import

        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or matrix.nnz >= 2**30:
            raise ValueError(
                "A sparse X must be a matrix of real numbers with fewer than 2**30 entries, "
                f"but is {matrix!r}."
            )
        matrix = sparse.csr_array(matrix, dtype=np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        counts = np.diff(matrix.indptr)
        self.height, self.width = matrix.shape
        self.longest: int | None = int(counts.max(initial=0))
        self.guarded, self.first = False, np.int32(0)
        self.density = _rounded_up(matrix.nnz / max(self.height, 1))
        # Room for the last tile and its partners. Few sizes, so that few programs are compiled.
        room = _rounded_up(matrix.nnz + _TILE + counts.max(initial=0))
        self.values = aligned_copy(matrix.data, room, np.float64)
        self.columns = aligned_copy(matrix.indices, room, np.int32)
        owners = np.repeat(np.arange(self.height, dtype=np.int32), counts)
        self.owners = aligned_copy(owners, room, np.int32)
        self.starts = aligned_copy(matrix.indptr, _rounded_up(self.height + 1), np.int32)
        self.starts[self.height :] = matrix.nnz

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def per_row(self) -> float:
        return self.density

    def block(self, start: Array, rows: int) -> Self:
        return self.replace(first=np.int32(1) * (self.first + start), height=rows, longest=None)

    def to_scipy(self) -> Any:
        from scipy import sparse  # slow to import

        starts = self.starts[: self.height + 1]
        parts = self.values[: starts[-1]], self.columns[: starts[-1]], starts
        return sparse.csr_array(parts, self.shape, copy=False)

    def finite(self) -> tuple[Self, Array]:
        spoilt = self._by_row(
            self._fold, lambda e: jax.lax.stop_gradient(0 * e.values), self.values
        )
        return self.replace(guarded=True), spoilt == 0

    def _tile(self, at: Array, end: Array) -> Entries:
        owners, columns, values = (
            jax.lax.dynamic_slice_in_dim(array, at, _TILE)
            for array in (self.owners, self.columns, self.values)
        )
        live = at + jnp.arange(_TILE, dtype=at.dtype) < end
        counted = live & jnp.isfinite(values) if self.guarded else live
        rows = jnp.where(live, owners - self.first, 0)
        return Entries(rows, columns, jnp.where(counted, values, 0))

    def _over_tiles(self, add: Callable[[Array, Array, Array], Array], total: Array) -> Array:
        starts = jnp.asarray(self.starts)
        begin, end = (starts.at[self.first + k].get(mode="clip") for k in (0, self.height))
        # The whole matrix gets loops of known length, which reverse mode needs.
        count = -((begin - end) // _TILE) if self.longest is None else len(self.values) // _TILE
        return jax.lax.fori_loop(
            0, count, lambda k, total: add(total, jnp.int32(begin + k * _TILE), end), total
        )

    def _fold(self, add: Fold, total: Array) -> Array:
        return self._over_tiles(lambda total, at, end: add(total, self._tile(at, end)), total)

    def _fold_pairs(self, other: Self, add: Fold, total: Array) -> Array:
        def add_tile(total: Array, at: Array, end: Array) -> Array:
            a, places = self._tile(at, end), jnp.arange(_TILE, dtype=at.dtype)
            row_ends = jnp.asarray(self.starts).at[a.rows + self.first + 1].get(mode="clip")
            reach = jnp.where(at + places < end, row_ends - (at + places), 0)

            def add_shifted(shift: Array, total: Array) -> Array:
                b, paired = self._tile(jnp.int32(at + shift), end), shift < reach
                # The rest add zero to cells that stay in cache, which is quicker than a branch.
                cells = jnp.where(
                    paired, a.columns * (self.width + 1) + b.columns, places % self.width
                )
                return add(total, Entries(a.rows, cells, jnp.where(paired, a.values * b.values, 0)))

            longest = jnp.max(reach) if self.longest is None else self.longest
            return jax.lax.fori_loop(1, longest, add_shifted, total)

        return self._over_tiles(add_tile, total)


def _rounded_up(size: float) -> int:
    """To a number with three significant bits."""
    step = 2 ** max(0, int(size).bit_length() - 3)
    return int(-(-size // step) * step)
