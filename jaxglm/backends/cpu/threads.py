"""The back end for rows in main memory: a thread per core, over windows on NumPy's arrays."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backends.block_sizes import Shape, block_rows, chunks_of, small_capacity
from jaxglm.backends.cpu.vectorised import Vectorised
from jaxglm.backends.placement import Packed, Placement, packing
from jaxglm.backends.protocol import added, scaled
from jaxglm.backends.traced import DeviceBackend, has_blocks, is_light
from jaxglm.design import Compressed, Window
from jaxglm.design.rows import Rows
from jaxglm.runtime.arrays import Array
from jaxglm.runtime.programs import jit


class WindowBackend(DeviceBackend):
    """A `DeviceBackend` over NumPy rows, compiled once for any number of them up to a capacity."""

    _static = (*DeviceBackend._static, "capacity")

    def __init__(
        self, rows: Rows, shape: Shape, span: slice, capacity: int, dtype: np.dtype
    ) -> None:
        self.capacity = capacity
        self.blocks = tuple(block_rows(shape, light) for light in (False, True))
        self.rows = 0  # nothing may depend on their number
        self.filled = np.int32(span.stop - span.start)
        reach = -(-int(self.filled) // self.blocks[0]) * self.blocks[0]

        def window(node: Any) -> Any:
            if isinstance(node, Compressed):
                return node.block(np.int32(span.start), capacity)
            return Window(node, span, reach, capacity, _kept_as(node, shape, dtype))

        self.source = jax.tree.map(window, rows, is_leaf=has_blocks)

    @classmethod
    def of_all(cls, rows: Rows, dtype: np.dtype) -> Self:
        """One window for all rows, which must be few."""
        shape = Shape.of(rows.designs)
        return cls(rows, shape, slice(0, shape.rows), small_capacity(shape) or 0, dtype)

    @property
    def count(self) -> Array:
        return self.filled

    @functools.partial(jit, static_argnums=1)
    def mapped[Sum](self, function: Callable[..., Sum], arguments: Any) -> Sum:
        """The rows' values, followed by filling up to the capacity."""
        block = self.blocks[self.source.is_sparse]
        of_block = jit(lambda start: function(self._take(start, block), *arguments))

        def write(index: Array, found: Sum) -> Sum:
            put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=index * block)
            return jax.tree.map(functools.partial(put, axis=0), found, of_block(index * block))

        shapes = jax.eval_shape(of_block, jnp.int32(0))
        empty = jax.tree.map(lambda s: jnp.zeros((self.capacity, *s.shape[1:]), s.dtype), shapes)
        return jax.lax.fori_loop(jnp.int32(0), -(-self.count // block), write, empty)

    def _take(self, start: Array, block: int) -> Rows:
        rows = jax.tree.map(lambda x: x.block(start, block), self.source, is_leaf=has_blocks)
        return rows._replace(present=jnp.arange(block) < self.filled - start)


class CPUBackend:
    """Chunks of NumPy rows, each added by a `WindowBackend`, on a thread per core."""

    def __init__(self, rows: Rows, placement: Placement, effort: str = "full") -> None:
        self._part = _PARTS[effort]
        self.rows, self.designs, self._placement = rows.y.shape[0], rows.designs, placement
        shape = Shape.of(rows.designs)
        self._blocks = [block_rows(shape, light) for light in (False, True)]
        self._is_sparse, (edges, capacity, kept) = (
            shape.is_sparse,
            chunks_of(rows, shape, placement.dtype),
        )
        self._spans = spans = [slice(*pair) for pair in itertools.pairwise(edges)]

        # It must not refer to `self`: a cycle would keep the rows until a garbage collection.
        def chunk(index: int) -> WindowBackend:
            return WindowBackend(rows, shape, spans[index], capacity, placement.dtype)

        self._chunk = functools.cache(chunk) if kept else chunk

    def sum[Sum](
        self, function: Callable[..., Sum], *arguments: Any, every: int = 1, light: bool = False
    ) -> Sum:
        light = is_light(light, self._is_sparse, arguments)
        block = self._blocks[light]
        firsts = [np.int32((every // 2 - span.start // block) % every) for span in self._spans]

        def add_chunk(index: int) -> Packed:
            chunk, first = self._chunk(index), firsts[index]
            part = self._part(chunk, function, light, arguments, first, np.int32(every))
            return part.replace(vector=np.asarray(part.vector))

        sampled = [i for i, s in enumerate(self._spans) if firsts[i] * block < s.stop - s.start]
        sums, seen = added(self._placement.map(add_chunk, sampled)).on_host()
        return sums if every == 1 else scaled(sums, self.rows / seen)

    def map[Sum](self, function: Callable[..., Sum], *arguments: Any) -> Sum:
        def of_chunk(index: int) -> Any:
            chunk = self._chunk(index)
            found = chunk.mapped(function, arguments)
            return jax.tree.map(lambda values: np.asarray(values)[: chunk.filled], found)

        parts = self._placement.map(of_chunk, range(len(self._spans)))
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)


def _vectorised_part[Sum](backend: DeviceBackend, function: Callable[..., Sum], *rest: Any) -> Any:
    return backend.part(Vectorised(function), *rest)


_PARTS = {
    "least": packing(DeviceBackend.part, (1, 2), "least"),
    "full": packing(_vectorised_part, (1, 2), "full"),
}


def _kept_as(array: np.ndarray, shape: Shape, dtype: np.dtype) -> np.dtype:
    """The integers in a sparse design say where its values are."""
    return array.dtype if shape.is_sparse and array.dtype == np.int32 else dtype
