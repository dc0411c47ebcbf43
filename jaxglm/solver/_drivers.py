"""Control flow in two forms: Python's for NumPy values, and `lax`'s for JAX values.

The solver is written once on top of these. On the host it compiles nothing, takes only the
branches that it needs, and can be interrupted; under a transform it is one device program.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._arrays import Array, namespace
from jaxglm.solver._batching import gathering_cond, refilling_loop

State = TypeVar("State")


def select(condition: Array, if_true: State, if_false: State) -> State:
    if not isinstance(condition, jax.Array):
        return if_true if condition else if_false
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def loop(running: Callable[[State], Array], body: Callable[[State], State], state: State) -> State:
    if namespace(state) is not np:
        return jax.lax.while_loop(running, body, state)
    while running(state):
        state = body(state)
    return state


def uneven_loop(
    running: Callable[[State], Array], body: Callable[[State], State], state: State
) -> State:
    """A `loop` with a costly body, and a length that differs among the members of a batch."""
    return (loop if namespace(state) is np else refilling_loop)(running, body, state)


def rarely(
    needed: Array, function: Callable[..., State], arguments: Any, otherwise: State
) -> State:
    """`function(*arguments)` if `needed`. `function` must not close over JAX values."""
    if isinstance(needed, jax.Array):
        return gathering_cond(needed, function, arguments, otherwise)
    return function(*arguments) if needed else otherwise
