"""The back ends that run inside one JAX program, on an accelerator or under a transform."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxglm._plan import Plan
from jaxglm.backends.block_sizes import Shape, block_rows, traced_block_count
from jaxglm.backends.protocol import added, scaled
from jaxglm.design import Compressed, Design, Window
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood
from jaxglm.runtime.arrays import Array, Node
from jaxglm.runtime.devices import tuned_for_cpu
from jaxglm.runtime.programs import jit


def is_light(light: bool, is_sparse: bool, arguments: Any) -> bool:
    """A basis makes a sparse block dense, and then that must be short too."""
    return light or (is_sparse and has_basis(arguments))


def has_basis(arguments: Any) -> bool:
    return any(getattr(argument, "basis", None) is not None for argument in arguments)


def has_blocks(node: Any) -> bool:
    return isinstance(node, Window | Compressed)


def _block_of(node: Any, start: Array, rows: int) -> Any:
    if has_blocks(node):
        return node.block(start, rows)
    return jax.lax.dynamic_slice_in_dim(node, start, rows)


class SingleBlockBackend:
    """All rows as one block."""

    def __init__(self, rows: Rows) -> None:
        self.source, self.rows, self.designs = rows, rows.y.shape[0], rows.designs

    def sum[Sum](
        self, function: Callable[..., Sum], *arguments: Any, every: int = 1, light: bool = False
    ) -> Sum:
        return function(self.source, *arguments)

    map = sum


class DeviceBackend(Node):
    """A loop over blocks inside one JAX program."""

    _static: ClassVar[tuple[str, ...]] = ("rows", "blocks")

    def __init__(self, rows: Rows, plan: Plan, family: Likelihood) -> None:
        self.source, self.rows = rows, rows.y.shape[0]
        shape = Shape.of(rows.designs)
        if tuned_for_cpu():
            counts = [max(1, self.rows // block_rows(shape, light)) for light in (False, True)]
        else:
            counts = [traced_block_count(shape, plan, family)] * 2
        # Equal blocks, so that the last overlaps its neighbour by only a few rows.
        self.blocks = tuple(-(-self.rows // count) for count in counts)

    @property
    def count(self) -> Array:
        return self.rows

    def sum[Sum](
        self, function: Callable[..., Sum], *arguments: Any, every: int = 1, light: bool = False
    ) -> Sum:
        light = is_light(light, self.source.is_sparse, arguments)
        if self.blocks[light] == self.rows:
            return function(self.source, *arguments)
        # A sample avoids the first block, unless there are too few blocks for that.
        first = min(every, self.rows // self.blocks[light]) // 2
        sums, seen = self.part(function, light, arguments, first, every)
        return sums if every == 1 else scaled(sums, self.count / seen)

    def part[Sum](
        self, function: Callable[..., Sum], light: bool, arguments: Any, first: Array, every: Array
    ) -> tuple[Sum, Array]:
        """The sum over blocks `first`, `first + every`, ..., and the number of their rows."""
        block = self.blocks[light]

        @jit
        def of_block(index: Array) -> tuple[Sum, Array]:
            start = (first + index * every) * block
            rows = self._take(start, block)
            return function(rows, *arguments), jnp.minimum(self.count - start, block).astype(
                rows.y.dtype
            )

        start, blocks = jnp.int32(0), -(-self.count // block)
        shapes = jax.eval_shape(of_block, start)
        zeros, unravel = ravel_pytree(jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes))
        # One vector holds all sums, which makes one operation per block out of a dozen.
        return unravel(
            jax.lax.fori_loop(
                start,
                jnp.int32(-((first - blocks) // every)),
                lambda index, sums: sums + ravel_pytree(of_block(index))[0],
                zeros,
            )
        )

    def _take(self, start: Array, block: int) -> Rows:
        begin = jnp.minimum(start, self.rows - block)
        rows = jax.tree.map(lambda x: _block_of(x, begin, block), self.source, is_leaf=has_blocks)
        return rows._replace(present=jnp.arange(block) >= start - begin)


class RecomputingBackend(DeviceBackend):
    """A `DeviceBackend` for derivatives. In reverse mode it computes each block again.

    So a derivative keeps nothing of one block while it takes the next (Griewank and Walther, 2008).
    """

    @property
    def designs(self) -> tuple[Design, ...]:
        return self.source.designs

    def sum[Sum](
        self, function: Callable[..., Sum], *arguments: Any, every: int = 1, light: bool = False
    ) -> Sum:
        block = self.blocks[0]

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def of_block(start: Array) -> Sum:
            return function(self._take(start, block), *arguments)

        def add(sums: Sum, start: Array) -> tuple[Sum, None]:
            return added([sums, of_block(start)]), None

        starts = np.arange(0, self.rows, block, dtype=np.int32)
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_block, starts[0]))
        return jax.lax.scan(add, zeros, starts)[0]

    def map[Sum](self, function: Callable[..., Sum], *arguments: Any) -> Sum:
        return function(self.source, *arguments)
