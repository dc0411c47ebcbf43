"""Ways to add a function of a block of rows over all the rows."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._arrays import Array, Node
from jaxglm.design import MARGIN, Window, is_shareable
from jaxglm.fitting._place import Place
from jaxglm.fitting._problem import Rows

Sum = TypeVar("Sum")

_CACHE_BLOCK = 2**15
_GPU_BLOCK = 2**26
_CHUNK = 2**20
"""Sizes in elements of X: a block that stays in cache, one that fills a GPU, a thread's task."""


class Sweep(Protocol):
    @property
    def rows(self) -> int:
        """How many rows there may be. It sets the strategy, and is known when tracing."""

    def add(self, function: Callable[..., Sum], *arguments: Any, every: int = 1) -> Sum:
        """The sum of `function(block, *arguments)`; estimated from every so-manieth block."""


def block_rows(rows: Rows) -> int:
    width = sum(design.width for design in rows.designs)
    budget = _CACHE_BLOCK if jax.default_backend() == "cpu" else _GPU_BLOCK
    fitting = 2 ** int(math.log2(budget / width + 1))
    return max(min(fitting, budget // 32), 512 if width < 128 else 2048)


class DeviceSweep(Node):
    """A loop over blocks inside one JAX program."""

    _static = ("block", "rows")

    def __init__(self, source: Rows, block: int, rows: int, count: Array = None) -> None:
        """`source` holds `rows` rows as arrays, or else the first `count` of them as windows."""
        self.source, self.count, self.block, self.rows = source, count, block, rows

    @classmethod
    def over(cls, rows: Rows) -> Self:
        count, block = rows.y.shape[0], block_rows(rows)
        # Equal blocks, so that the last overlaps its neighbour by only a few rows.
        return cls(rows, -(-count // max(1, count // block)), count)

    def add(self, function: Callable[..., Sum], *arguments: Any, every: int = 1) -> Sum:
        if self.count is None and self.block == self.rows:
            return function(self.source, *arguments)
        return _scaled(self.part(function, arguments, 0, every), self._length)

    @property
    def _length(self) -> Array:
        return self.rows if self.count is None else self.count

    def part(
        self, function: Callable[..., Sum], arguments: Any, first: Array, every: Array
    ) -> tuple[Sum, Array]:
        """The sum over blocks `first`, `first + every`, ..., and the number of their rows."""

        @jax.jit
        def of_block(index: Array) -> tuple[Sum, Array]:
            rows = self._take((first + index * every) * self.block)
            return function(rows, *arguments), jnp.sum(rows.present, dtype=rows.y.dtype)

        def add_block(index: Array, sums: Any) -> Any:
            return jax.tree.map(operator.add, sums, of_block(index))

        blocks = -(-self._length // self.block)
        start = jnp.int32(0)
        zeros = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), of_block.eval_shape(start))
        return jax.lax.fori_loop(start, jnp.int32(-((first - blocks) // every)), add_block, zeros)

    def _take(self, start: Array) -> Rows:
        if self.count is None:
            begin = jnp.minimum(start, self.rows - self.block)
            rows = jax.tree.map(
                lambda array: jax.lax.dynamic_slice_in_dim(array, begin, self.block), self.source
            )
            return rows._replace(present=jnp.arange(self.block) >= start - begin)
        rows = jax.tree.map(
            lambda window: window.block(start, self.block),
            self.source,
            is_leaf=lambda node: isinstance(node, Window),
        )
        return rows._replace(present=jnp.arange(self.block) < self.count - start)


class HostSweep:
    """Chunks of NumPy rows, each added by a `DeviceSweep`, on a thread per core."""

    def __init__(self, rows: Rows, place: Place) -> None:
        self.rows, self._source, self._place = rows.y.shape[0], rows, place
        self._block = block_rows(rows)
        width = sum(design.width for design in rows.designs)
        self._capacity = self._block * max(4, _CHUNK // (width * self._block))
        self._spans = _spans(self.rows, self._block, self._capacity)
        # What needs converting is converted anew in each sweep, so that no copy of X is held.
        shared = all(is_shareable(array, place.dtype) for array in jax.tree.leaves(rows))
        self._kept = (
            [window(rows, s, self._block, self._capacity, place.dtype) for s in self._spans]
            if shared or len(self._spans) == 1
            else None
        )

    def add(self, function: Callable[..., Sum], *arguments: Any, every: int = 1) -> Sum:
        def add_chunk(index: int) -> Any:
            span = self._spans[index]
            chunk = (
                self._kept[index]
                if self._kept
                else window(self._source, span, self._block, self._capacity, self._place.dtype)
            )
            return jax.device_get(_part(chunk, function, arguments, first(span), np.int32(every)))

        def first(span: slice) -> Array:
            return np.int32((every // 2 - span.start // self._block) % every)

        sampled = [
            i for i, s in enumerate(self._spans) if first(s) * self._block < s.stop - s.start
        ]
        parts = self._place.map(add_chunk, sampled)
        return _scaled(
            functools.reduce(functools.partial(jax.tree.map, operator.add), parts), self.rows
        )


_part = jax.jit(DeviceSweep.part, static_argnums=1)


def window(rows: Rows, span: slice, block: int, capacity: int, dtype: np.dtype) -> DeviceSweep:
    """A sweep over `rows[span]` whose compiled form does not depend on the span."""
    count = span.stop - span.start
    reach = -(-count // block) * block
    source = jax.tree.map(lambda array: Window(array, span, reach, capacity, dtype), rows)
    return DeviceSweep(source, block, capacity, np.int32(count))


def _spans(rows: int, block: int, capacity: int) -> Sequence[slice]:
    """Whole blocks, between two short spans at the ends, where a window cannot be a view."""
    if rows <= capacity:
        return [slice(0, rows)]
    last = MARGIN + (rows - 3 * MARGIN) // block * block
    edges = [0, *range(MARGIN, last, capacity), last, rows]
    return list(map(slice, edges, edges[1:]))


def _scaled(part: tuple[Sum, Array], rows: Array) -> Sum:
    sums, seen = part
    return jax.tree.map(lambda value: value * (rows / seen), sums)
