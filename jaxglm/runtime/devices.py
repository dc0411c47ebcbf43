"""Which device is the host's processor, and which one a program is being traced for."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax

type Device = Any
"""A `jax.Device`, which JAX does not export as a type."""


@functools.cache
def host_device() -> Device:
    """The device that shares NumPy's memory, unless `JAX_PLATFORMS` leaves the CPU out."""
    allowed = jax.config.jax_platforms or "cpu"
    return jax.local_devices(backend="cpu" if "cpu" in allowed else None)[0]


def is_accelerator(device: Device) -> bool:
    """Any device but the first CPU counts as one, so that a second CPU can stand in for a GPU."""
    return device.platform != "cpu" or device != host_device()


def default_device() -> Device:
    """The device that `jax.default_device` names, or else JAX's own choice."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def tuned_for_cpu() -> bool:
    """Whether the program that is being traced should suit a CPU. Its results do not depend on it.

    A tracer has no device. Our own calls make that of their data the default while they trace.
    """
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"


@contextlib.contextmanager
def explaining_exhaustion() -> Iterator[None]:
    """Turn a device's failure to allocate into a `MemoryError` that says what to do."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise
        raise MemoryError(
            f"{str(error).splitlines()[0]} Free other arrays and models on the device, or pass "
            "the data as NumPy arrays, which need not fit on it all at once. To stay off the "
            "device, pass NumPy arrays within `jax.default_device(jax.devices('cpu')[0])`."
        ) from error
