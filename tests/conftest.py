import contextlib
import os

import jax
import pytest
from support import ROUTES, accelerator

from jaxglm._plan import planning

# Nearly all of the tests' time goes to compiling programs that then run for a millisecond.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_num_cpu_devices", 2)  # the second stands in for an accelerator
_FLAGS = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
os.environ["XLA_FLAGS"] = " ".join([*_FLAGS, os.environ.get("XLA_FLAGS", "")])


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def plan_by():
    """`plan_by(large_factor=10)` holds those `PlanSizes` for the rest of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda **sizes: stack.enter_context(planning(**sizes))


@pytest.fixture(params=ROUTES, ids=lambda route: route.__name__.removeprefix("fit_"))
def route(request):
    """Each way to reach the engine, as `route(X, y, family, **per_row)` giving a NumPy fit."""
    return request.param


@pytest.fixture
def compilations():
    """A list that grows by one with each program that XLA compiles."""
    events = []

    def listener(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield events
    jax.monitoring.unregister_event_duration_listener(listener)


@pytest.fixture
def fetches(monkeypatch):
    """The size of each array that the host reads from the accelerator.

    `jax.transfer_guard` does not see these reads when a CPU stands in for it.
    """
    sizes, array_type = [], type(jax.device_put(0))

    def watched(read):
        def call(array, *arguments):
            if accelerator() in array.devices() and array._npy_value is None:
                sizes.append(array.size)
            return read(array, *arguments)

        return call

    monkeypatch.setattr(array_type, "_value", property(watched(array_type._value.fget)))
    monkeypatch.setattr(array_type, "__buffer__", watched(array_type.__buffer__))
    return sizes
