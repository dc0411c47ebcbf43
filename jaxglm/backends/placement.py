"""The float type and device that a call works in, and the kind of array that it returns."""

import collections
import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import joblib
import numpy as np

from jaxglm.runtime.arrays import Node, expecting_nans, full_precision, is_traced, namespace
from jaxglm.runtime.devices import (
    Device,
    default_device,
    explaining_exhaustion,
    host_device,
    is_accelerator,
)
from jaxglm.runtime.forks import require_unforked
from jaxglm.runtime.programs import jit
from jaxglm.runtime.promotion import standard_promotion

CORES = joblib.cpu_count()  # it heeds affinity and a container's quota
_POOL = ThreadPoolExecutor(CORES, "jaxglm")
_LEAST = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
_WIDE = {"xla_cpu_prefer_vector_width": 512}  # where the processor has such registers
# Each core has a call of its own, so splitting a kernel among threads only makes them wait.
_UNSPLIT = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_COMPILER_OPTIONS: dict[str, Any] = {
    "least": _LEAST,
    "some": {},
    "full": _WIDE | _UNSPLIT,
}


_UPLOAD_BYTES_PER_SECOND = 8e9
"""A usual rate from pageable memory to a GPU."""
_PRODUCTS_PER_CORE_SECOND = 1e10
"""In the units of `Shape.products`."""
_COMPILING_SECONDS = 0.5
"""The share of an accelerator's longer compilation that is charged to one call."""


class Placement(NamedTuple):
    dtype: np.dtype
    numpy: bool
    """Whether the inputs were all NumPy, so that the results are."""
    traced: bool
    devices: frozenset[Device]
    accelerator: Device | None = None
    """The one that holds the data, or to which NumPy data may be uploaded if that pays."""
    pinned: bool = False
    """Whether `jax.default_device` names the device, so that even small work is done there."""
    owned: bool = False
    """Whether the data are a model's own copies, so that what is uploaded may be used again."""

    @classmethod
    def of(cls, tree: Any) -> Self:
        """JAX arrays anywhere in `tree` decide. Without any, it is float64 on the host."""
        arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
        default, pinned = default_device(), jax.default_device.value is not None
        if not arrays:
            has_float64 = default.platform in ("cpu", "gpu")
            offered = default if has_float64 and is_accelerator(default) else None
            return cls(
                np.dtype(np.float64), True, False, frozenset([host_device()]), offered, pinned
            )
        floats = [array for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
        dtype = np.dtype(jnp.promote_types(jnp.result_type(*floats, float), jnp.float32))
        if is_traced(arrays):
            return cls.tracing(dtype)
        # As in JAX itself, an array that is not committed to its device follows the others.
        deciding = [array for array in arrays if array.committed] or ([] if pinned else arrays)
        devices = frozenset().union(*(a.devices() for a in deciding)) or frozenset([default])
        device, *others = devices
        holder = device if is_accelerator(device) and not others else None
        return cls(dtype, False, False, devices, holder, pinned and device == default)

    @classmethod
    def tracing(cls, dtype: np.dtype) -> Self:
        return cls(dtype, False, True, frozenset())

    @property
    def device(self) -> Device:
        """The one device that holds the data. None under a transform, and on a mesh."""
        return next(iter(self.devices)) if len(self.devices) == 1 else None

    @property
    def on_host(self) -> bool:
        """Whether the data are concrete and in NumPy's memory."""
        return self.device == host_device() and (self.numpy or self.accelerator is None)

    @property
    def host(self) -> Self:
        """For the same float type in NumPy arrays."""
        return type(self)(self.dtype, True, False, frozenset([host_device()]))

    @property
    def accelerated(self) -> Self:
        return self._replace(devices=frozenset([self.accelerator]))

    def repays_upload(self, products: float, size: float) -> bool:
        """Whether NumPy data of `size` bytes, which take so many multiplications, should move."""
        if self.accelerator is None:
            return False
        on_cpu = products / (_PRODUCTS_PER_CORE_SECOND * CORES)
        moved = size / _UPLOAD_BYTES_PER_SECOND + _COMPILING_SECONDS
        return self.pinned or self.device == self.accelerator or on_cpu > moved

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Settings for this thread alone. JAX's global ones are never touched."""
        require_unforked()
        with full_precision(self.dtype), standard_promotion(), expecting_nans():
            if self.traced:
                yield
                return
            with (
                jax.enable_x64(self.dtype == np.float64),
                jax.core.eval_context(),  # concrete results, even inside a caller's `jit`
                jax.default_device(self.device or jax.default_device.value),
                jax.transfer_guard_host_to_device("allow"),  # the solver's small arrays are NumPy's
                explaining_exhaustion(),
            ):
                yield

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """`function` of each item, in order, on all cores, with few results waiting at a time."""
        if len(items) == 1:
            yield function(items[0])
            return

        def scoped(item: Item) -> Result:
            with self.scope():  # a thread does not inherit it
                return function(item)

        def started(item: Item) -> Future[Result]:
            return _POOL.submit(contextvars.copy_context().run, scoped, item)

        if 0 < len(items) <= CORES:  # this thread takes one, which spares it the wait for another
            others = list(map(started, items[1:]))
            yield scoped(items[0])
            yield from map(Future.result, others)
            return
        waiting: collections.deque[Future[Result]] = collections.deque()
        for item in items:
            waiting.append(started(item))
            if len(waiting) > 4 * CORES:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    def cast(self, value: Any) -> Any:
        """Convert `value` to this float type, in NumPy unless it belongs on a device."""
        if self.traced or (isinstance(value, jax.Array) and not self.on_host):
            return jnp.asarray(value, self.dtype)
        # A fresh view, since JAX may remember how it converted the same object in another mode.
        return np.asarray(value, self.dtype).view()

    def put(self, tree: Any) -> Any:
        """`tree` on the device. An array that is there already is not copied."""
        return jax.device_put(tree, self.device)

    def deliver(self, tree: Any) -> Any:
        """Results as the kind of array that the caller works with."""
        if self.numpy:
            return tree if self.on_host else jax.device_get(tree)
        if self.device is None:
            return tree
        return jax.device_put(tree) if self.device == jax.local_devices()[0] else self.put(tree)


class Packed(Node):
    """A pytree in one vector, since fetching each array costs as much as a small fit's sums."""

    _static = ("structure", "specs")

    def __init__(self, tree: Any) -> None:
        leaves, self.structure = jax.tree.flatten(tree)
        self.specs = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        self.vector = jnp.concatenate([leaf.ravel() for leaf in leaves])

    def on_host(self) -> Any:
        vector, leaves, at = np.array(self.vector), [], 0
        for shape, dtype in self.specs:
            size = math.prod(shape)
            leaf = vector[at : at + size].reshape(shape) if shape else vector[at]
            leaves.append(leaf.astype(dtype, copy=False))
            at += size
        return jax.tree.unflatten(self.structure, leaves)


def packing(
    function: Callable[..., Any], static: tuple[int, ...] = (), effort: str = "some"
) -> Callable[..., Packed]:
    """`jax.jit`, with the results packed. They must be floats or small integers.

    `effort` is the compiler's: "least", "some" or "full", by how long the program will run.
    """
    packed = functools.wraps(function)(lambda *arguments: Packed(function(*arguments)))
    return jit(packed, static, _COMPILER_OPTIONS[effort])


def compiled[Result](
    function: Callable[..., Result], static: tuple[int, ...] = (), effort: str = "some"
) -> Callable[..., Result]:
    """`jax.jit`, but NumPy arguments give NumPy results, by way of `packing`."""
    plain, packed = jit(function, static), packing(function, static, effort)

    @functools.wraps(function)
    def call(*arguments: Any) -> Result:
        return packed(*arguments).on_host() if namespace(arguments) is np else plain(*arguments)

    return call
