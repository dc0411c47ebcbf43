"""Panels of columns that hold only their entries, such as the codes of a factor.

Under JAX their products are gathers and scatters. On NumPy arrays they are SciPy's.
"""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy import sparse

from jaxglm._plan import plan_sizes
from jaxglm.runtime.arrays import Array, Node, namespace
from jaxglm.runtime.devices import tuned_for_cpu

_COPIED_SUMS = 2**16
"""On a GPU, copies of a scatter's sums may have this many entries in all."""


class Entries(NamedTuple):
    """`rows` is None if there is one entry for each.

    One that does not count has the value zero, or a spare column: skipping it would cost a branch.
    """

    rows: Array | None
    columns: Array
    values: Array

    def from_rows(self, per_row: Array) -> Array:
        return self._scaled(per_row if self.rows is None else _gather(per_row, self.rows))

    def from_columns(self, per_column: Array) -> Array:
        return self._scaled(_gather(per_column, self.columns))

    def _scaled(self, array: Array) -> Array:
        return array * jnp.expand_dims(self.values, range(1, array.ndim))


Fold = Callable[[Array, Entries], Array]


def is_large(levels: int) -> bool:
    """Tell whether a factor is worth eliminating."""
    return levels >= plan_sizes().large_factor


def _gather(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _scatter(array: Array, index: Array | tuple[Array, Array], terms: Array) -> Array:
    return array.at[index].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def _with_spare(array: Array) -> Array:
    return jnp.pad(array, [(0, 1)] + [(0, 0)] * (array.ndim - 1))


class SparsePanel(Node, abc.ABC):
    """Columns that are multiplied without being written out."""

    __array_ufunc__ = None  # so that NumPy leaves `array @ self` to us
    width: int
    values: Any
    """The numbers among its leaves, if it has any. The others say where those stand."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abc.abstractmethod
    def per_row(self) -> float:
        """The mean number of entries."""

    @property
    def leads_with_ones(self) -> bool:
        return False

    @property
    def is_large_factor(self) -> bool:
        """Whether its own `gram` is a diagonal too large to write out."""
        return False

    @abc.abstractmethod
    def to_scipy(self) -> Any: ...

    @abc.abstractmethod
    def written_out(self, dtype: np.dtype) -> Array: ...

    @abc.abstractmethod
    def finite(self) -> tuple[Self, Array]:
        """Return the panel with zeros for what is not finite, and the rows that had none."""

    def with_values(self, change: Callable[[Array], Array]) -> Self:
        return self if self.values is None else self.replace(values=change(self.values))

    def __abs__(self) -> Self:
        return self.with_values(abs)

    @abc.abstractmethod
    def __matmul__(self, coef: Array) -> Array: ...

    @abc.abstractmethod
    def __rmatmul__(self, weights: Array) -> Array: ...

    @abc.abstractmethod
    def squared_times(self, coef: Array) -> Array:
        """`self**2 @ coef`."""

    @abc.abstractmethod
    def squares(self, weights: Array) -> Array:
        """`weights @ self**2`."""

    def pairs_with(self, other: Any) -> bool:
        """Whether `gram` and `quadratic` take `other`."""
        return other is self

    @abc.abstractmethod
    def gram(self, weights: Array, other: Any) -> Array:
        """`self' diag(weights) other`."""

    @abc.abstractmethod
    def quadratic(self, matrix: Array, other: Any) -> Array:
        """The diagonal of `self matrix other'`."""


class Listed(SparsePanel):
    """A panel whose products are sums over its entries, or over pairs of them."""

    @abc.abstractmethod
    def _fold(self, add: Fold, total: Array) -> Array: ...

    @abc.abstractmethod
    def _fold_pairs(self, other: Self, add: Fold, total: Array) -> Array:
        """Fold over the products of two entries in a row, as cells of a flattened table.

        The table has a spare column. With itself, each pair of different entries comes once.
        """

    def __matmul__(self, coef: Array) -> Array:
        if namespace(self, coef) is np:
            return self.to_scipy() @ coef
        coef = _with_spare(jnp.asarray(coef))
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
    """Sum the entries' terms by column, the spare one included."""
    shape = (width + 1, *like.shape[1:])
    # A GPU's threads queue for a sum that they share, so neighbours add to different copies.
    copies = 1 if tuned_for_cpu() else min(len(like), _COPIED_SUMS) // math.prod(shape)
    if copies < 2:
        zeros = jnp.zeros(shape, like.dtype)
        return fold(lambda total, e: _scatter(total, e.columns, terms(e)), zeros)

    def add(total: Array, e: Entries) -> Array:
        return _scatter(
            total, (jax.lax.iota(np.int32, len(e.columns)) % copies, e.columns), terms(e)
        )

    return fold(add, jnp.zeros((copies, *shape), like.dtype)).sum(axis=0)


class Slotted(Listed):
    """A fixed number of entries in each row, each with a column of `values`, or else all 1."""

    @abc.abstractmethod
    def _slot(self, k: int) -> Array:
        """The column of each row's entry `k`, or `width` where it is absent."""

    def to_scipy(self) -> Any:
        count = int(self.per_row)
        codes = np.column_stack([self._slot(k) for k in range(count)])
        kept = codes < self.width
        values = np.ones(np.count_nonzero(kept)) if self.values is None else self.values[kept]
        starts = np.concatenate([[0], np.cumsum(kept)[count - 1 :: count]])
        return sparse.csr_array((values, codes[kept], starts), self.shape, copy=False)

    def finite(self) -> tuple[Self, Array]:
        if self.values is None:
            return self, jnp.ones(self.shape[0], bool)
        mask = jnp.isfinite(self.values)
        return self.replace(values=jnp.where(mask, self.values, 0)), mask.all(axis=1)

    def pairs_with(self, other: Any) -> bool:
        return isinstance(other, Slotted)

    def gram(self, weights: Array, other: Self) -> Array:
        if other is self and self.per_row == 1:
            return jnp.diag(self.squares(weights))
        return super().gram(weights, other)

    def _entries(self) -> list[Entries]:
        count = int(self.per_row)
        values = jnp.ones((self.shape[0], count), jnp.int8) if self.values is None else self.values
        return [Entries(None, self._slot(k), values[:, k]) for k in range(count)]

    def _fold(self, add: Fold, total: Array) -> Array:
        return functools.reduce(add, self._entries(), total)

    def _fold_pairs(self, other: Self, add: Fold, total: Array) -> Array:
        partners = other._entries()
        for k, a in enumerate(self._entries()):
            for b in partners[k + 1 if other is self else 0 :]:
                cells = a.columns * (other.width + 1) + b.columns
                total = add(total, Entries(None, cells, a.values * b.values))
        return total


class Coded(Slotted):
    """One term. A code of `width` marks an entry that is absent."""

    _static = ("width",)

    def __init__(self, codes: Array, values: Array | None, width: int) -> None:
        """`codes` and `values` have shape (n, entries)."""
        self.codes, self.values, self.width = codes, values, width

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[0], self.width

    @property
    def per_row(self) -> int:
        return self.codes.shape[1]

    @property
    def is_large_factor(self) -> bool:
        return self.per_row == 1 and is_large(self.width)

    def _slot(self, k: int) -> Array:
        return self.codes[:, k]


def symmetric_blocks(block: Callable[[int, int], Array], count: int) -> Array:
    """Build the matrix that has `block(i, j)` on and above its diagonal."""
    grid: list[list[Array]] = []
    for i in range(count):
        grid.append([*(row[i].T for row in grid), *(block(i, j) for j in range(i, count))])
    return jnp.block(grid)
