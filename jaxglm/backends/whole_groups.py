"""The back end for objectives whose terms belong to groups of rows, which no block may split.

The objective cuts its own blocks. On the CPU they are shared among a thread per core. On an
accelerator they are uploaded once, and only their sums come back.
"""

import functools
from collections.abc import Callable, Iterable
from numbers import Number
from typing import Any

import jax
import numpy as np

from jaxglm.backends.placement import Placement
from jaxglm.backends.protocol import added
from jaxglm.runtime.arrays import namespace
from jaxglm.runtime.programs import jit


class GroupBackend:
    """Its functions get NumPy blocks on the CPU and JAX blocks elsewhere, and must take both."""

    def __init__(self, blocks: Iterable[Any], placement: Placement) -> None:
        self._placement = placement
        with placement.scope():
            self._blocks = list(blocks if placement.on_host else map(self._uploaded, blocks))

    def sum[Sum](self, function: Callable[..., Sum], *arguments: Any) -> Sum:
        """Add `function(block, *arguments)` over the blocks, and return the sum in NumPy."""
        with self._placement.scope():
            return jax.device_get(added(self.map(function, *arguments)))

    def map[Result](self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        """Call `function(block, *arguments)` for each block. The results stay on the device."""
        each = self._placement.map if self._placement.on_host else map
        with self._placement.scope():
            return list(each(lambda block: function(block, *arguments), self._blocks))

    def _uploaded(self, block: Any) -> Any:
        """Labels are of no use on the device, and become None."""
        numeric = np.ndarray | np.generic | jax.Array | Number
        return self._placement.put(
            jax.tree.map(lambda leaf: leaf if isinstance(leaf, numeric) else None, block)
        )


def compiled_for_devices[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Run `function` as one program on JAX arrays. On NumPy arrays it runs as it stands."""
    program = jit(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Result:
        return (function if namespace(arguments) is np else program)(*arguments)

    return call
