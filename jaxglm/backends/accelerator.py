"""The back end for an accelerator that Python drives: the rows stay there, and sums come back.

The rows are cut into blocks of one size, so that a sum is compiled once for many numbers of rows.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._plan import Plan
from jaxglm.backends import uploads
from jaxglm.backends.block_sizes import Shape, accelerator_block_rows, traced_block_count
from jaxglm.backends.placement import Packed, Placement
from jaxglm.backends.protocol import added, scaled
from jaxglm.backends.traced import DeviceBackend, has_basis
from jaxglm.design import Design
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood
from jaxglm.runtime.arrays import Array
from jaxglm.runtime.programs import jit

_RESIDENT_SHARE = 0.7
"""Of the device's free memory. NumPy data that need more are uploaded anew in each sweep."""
_MOST_COPIED = 2**29
"""In bytes. Of larger arrays on the device, no second copy is kept."""
_PIECES = 8
"""A sum along a basis writes out three copies of its rows, so it cuts a large block further."""
_FEW_ROWS = 64
"""Enough to tell which columns lie far from zero."""


class _Block(NamedTuple):
    values: Rows
    filled: Array
    """How many of its rows count. The others repeat the last of those."""

    def rows(self) -> Rows:
        rows = self.values.in_one_float_type()
        return rows._replace(present=jnp.arange(len(rows.y)) < self.filled)


class AcceleratorBackend:
    """It takes rows in NumPy arrays, which it uploads, or in arrays on the placement's device."""

    def __init__(self, rows: Rows, placement: Placement, plan: Plan, family: Likelihood) -> None:
        self.rows, self.source, self._placement = len(rows.y), rows, placement
        shape = Shape.of(rows.designs)
        self._size = accelerator_block_rows(shape, plan, family)
        self._is_large = traced_block_count(shape._replace(rows=2 * self._size), plan, family) > 1
        self._starts = range(0, self.rows, self._size)
        self._filled = functools.cache(lambda count: placement.put(np.int32(count)))
        self._kept: dict[tuple[int, int], _Block] = {}
        self._keeps_all, self._of_X = _has_room(rows, placement.device), {}
        if placement.owned and _share(rows, placement.device) <= uploads.MOST_SHARE:
            self._of_X = uploads.blocks_of(rows.designs, self._size, placement.device)
        self._in_place = None
        if not (self._keeps_all or isinstance(rows.y, np.ndarray)):
            with placement.scope():
                self._in_place = DeviceBackend(rows, plan, family)

    @functools.cached_property
    def designs(self) -> tuple[Design, ...]:
        return jax.device_get(self.source.designs)

    def sum[Sum](
        self, function: Callable[..., Sum], *arguments: Any, every: int = 1, light: bool = False
    ) -> Sum:
        stride = self._stride(every)
        with self._placement.scope():
            given = self._placement.put(arguments)
            if self._in_place is not None and light and stride == 1:
                return jax.device_get(_summed_in_place(self._in_place, function, given)).on_host()
            summed = _summed_in_pieces if self._is_large and has_basis(arguments) else _summed
            parts = (summed(block, function, given) for block in self._blocks(stride))
            sums = jax.device_get(added(parts)).on_host()
        return sums if stride == 1 else scaled(sums, self.rows / -(-self.rows // stride))

    def map[Sum](self, function: Callable[..., Sum], *arguments: Any) -> Sum:
        with self._placement.scope():
            given = self._placement.put(arguments)
            parts = jax.device_get([_mapped(block, function, given) for block in self._blocks(1)])
        return jax.tree.map(lambda *pieces: np.concatenate(pieces)[: self.rows], *parts)

    def at_once[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Take `function(rows, *arguments)` in one program, for work that is no sum over blocks."""
        with self._placement.scope():
            whole = _Block(self.source, self._filled(self.rows))
            return jax.device_get(
                _summed(whole, function, self._placement.put(arguments))
            ).on_host()

    def few_rows(self) -> Rows:
        """Some rows from all over the data, in NumPy."""
        stride = self._stride(self.rows)
        with self._placement.scope():
            return jax.device_get(_thinned(self._block(0, stride)))

    def _stride(self, every: int) -> int:
        """The gap between rows at which about one in `every` fills whole blocks."""
        blocks = max(1, round(len(self._starts) / every))
        return -(-self.rows // (blocks * self._size))

    def _blocks(self, stride: int) -> Iterator[_Block]:
        for start in self._starts[::stride]:
            block = self._block(start, stride)
            yield block
            if not self._keeps_all:  # lest the copies pile up ahead of the sums
                jax.block_until_ready(block)

    def _block(self, start: int, stride: int) -> _Block:
        if block := self._kept.get((start, stride)):
            return block
        chosen = range(start, self.rows, stride)[: self._size]
        if isinstance(self.source.y, np.ndarray):
            cut = functools.partial(jax.tree.map, lambda array: _padded(array, chosen, self._size))
            designs = self._of_X.get((start, stride)) or cut(self.source.designs)
            others = cut(self.source._replace(designs=()))
            values = self._placement.put(others._replace(designs=designs))
            if self._keeps_all:
                self._of_X[start, stride] = values.designs
        else:
            values = _gathered(self.source, np.int32(start), np.int32(stride), self._size)
        block = _Block(values, self._filled(len(chosen)))
        if self._keeps_all or stride > 1:
            self._kept[start, stride] = block
        return block


def _has_room(rows: Rows, device: Any) -> bool:
    """Whether copies of all blocks may stay on the device."""
    if not isinstance(rows.y, np.ndarray):  # the device holds the data once already
        return _size(rows) <= _MOST_COPIED
    if not (memory := device.memory_stats()):
        return True
    free = 1 - memory["bytes_in_use"] / memory["bytes_limit"]
    if (share := _share(rows, device)) < _RESIDENT_SHARE * free:
        return True
    return share < _RESIDENT_SHARE and uploads.release() and _has_room(rows, device)


def _share(rows: Rows, device: Any) -> float:
    """Return the rows' share of the device's memory, or 0 if that has no known limit."""
    memory = device.memory_stats()
    return _size(rows) / memory["bytes_limit"] if memory else 0


def _size(rows: Rows) -> int:
    return sum(array.nbytes for array in jax.tree.leaves(rows))


def _padded(array: np.ndarray, chosen: range, size: int) -> np.ndarray:
    part = array[chosen.start : chosen.stop : chosen.step]
    widths = [(0, size - len(part))] + [(0, 0)] * (part.ndim - 1)
    return part if len(part) == size else np.pad(part, widths, "edge")


@functools.partial(jit, static_argnums=3)
def _gathered(rows: Rows, start: Array, stride: Array, size: int) -> Rows:
    chosen = start + stride * jnp.arange(size, dtype=start.dtype)
    return jax.tree.map(lambda array: array.at[chosen].get(mode="clip"), rows)


@jit
def _thinned(block: _Block) -> Rows:
    chosen = jnp.arange(_FEW_ROWS) * (block.filled // _FEW_ROWS + 1) % block.filled
    return jax.tree.map(lambda array: array[chosen], block.rows()._replace(present=None))


@functools.partial(jit, static_argnums=1)
def _summed[Sum](block: _Block, function: Callable[..., Sum], arguments: Iterable[Any]) -> Packed:
    return Packed(function(block.rows(), *arguments))


@functools.partial(jit, static_argnums=1)
def _summed_in_pieces[Sum](
    block: _Block, function: Callable[..., Sum], arguments: Iterable[Any]
) -> Packed:
    rows, size = block.rows(), len(block.values.y) // _PIECES

    @jit
    def of_piece(index: Array) -> Sum:
        piece = jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, index * size, size), rows)
        return function(piece, *arguments)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_piece, 0))
    return Packed(jax.lax.fori_loop(0, _PIECES, lambda k, sums: added([sums, of_piece(k)]), zeros))


@functools.partial(jit, static_argnums=1)
def _summed_in_place[Sum](
    backend: DeviceBackend, function: Callable[..., Sum], arguments: Iterable[Any]
) -> Packed:
    """Copying the blocks would double the time of a light sum, which also compiles quickly."""
    return Packed(backend.sum(lambda rows: function(rows.in_one_float_type(), *arguments)))


@functools.partial(jit, static_argnums=1)
def _mapped[Sum](block: _Block, function: Callable[..., Sum], arguments: Iterable[Any]) -> Sum:
    return function(block.rows(), *arguments)
