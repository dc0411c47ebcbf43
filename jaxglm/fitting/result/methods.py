"""The decorator under which the methods of a `Fit` run."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxglm.runtime.arrays import as_leaf, expecting_nans, namespace
from jaxglm.runtime.programs import jit
from jaxglm.runtime.promotion import standard_promotion


def computed(method: Callable[..., Any]) -> Callable[..., Any]:
    """Run a method under our own settings, and for a fit in JAX arrays as one program.

    Operation by operation, each new shape would leave dozens of programs that cannot be unloaded.
    """
    program = jit(functools.wraps(method)(lambda fit, given, named: method(fit, *given, **named)))

    @functools.wraps(method)
    def run(fit: Any, *given: Any, **named: Any) -> Any:
        with expecting_nans(), jax.default_matmul_precision("highest"), standard_promotion():
            if namespace(fit.se) is np or not all(map(_is_data, (*given, *named.values()))):
                return method(fit, *given, **named)
            named = {name: _as_array(value) for name, value in named.items()}
            with jax.transfer_guard_host_to_device("allow"):  # as for the small arguments of `fit`
                return program(fit, tuple(map(_as_array, given)), named)

    return run


def _is_data(value: Any) -> bool:
    return not (callable(value) or isinstance(value, str))


def _as_array(value: Any) -> Any:
    return np.asarray(value) if namespace(value) is np else as_leaf(value)
