"""Control flow in two forms: Python's for NumPy values, and `lax`'s for JAX values.

The solver is written once on top of these. On the host it compiles nothing, takes only the
branches that it needs, and can be interrupted; under a transform it is one device program.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.batching import gathering_cond, refilling_loop


def select[State](condition: Array, if_true: State, if_false: State) -> State:
    if not isinstance(condition, jax.Array):
        return if_true if condition else if_false
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def loop[State](
    running: Callable[[State], Array], body: Callable[[State], State], state: State
) -> State:
    if namespace(state) is not np:
        return jax.lax.while_loop(running, body, state)
    while running(state):
        state = body(state)
    return state


def uneven_loop[State](
    running: Callable[[State], Array], body: Callable[[State], State], state: State
) -> State:
    """A `loop` with a costly body, and a length that differs among the members of a batch."""
    if namespace(state) is np:
        return loop(running, body, state)
    # XLA compiles, and a batch gathers, each array of the state apart: so make it one.
    flat, unravel = ravel_pytree(state)
    return unravel(
        refilling_loop(
            lambda flat: running(unravel(flat)),
            lambda flat: ravel_pytree(body(unravel(flat)))[0],
            flat,
        )
    )


def scan[State](
    body: Callable[[State, Any], tuple[State, Any]], state: State, items: Any, reverse: bool = False
) -> tuple[State, Any]:
    """`lax.scan` over a tuple of sequences. With NumPy values, `body` may vary its shapes.

    It returns a tuple from each step, and those are gathered into a tuple of sequences.
    """
    if namespace(state) is not np:
        return jax.lax.scan(body, state, items, reverse=reverse)
    order, outputs = slice(None, None, -1 if reverse else 1), []
    for item in list(zip(*items, strict=True))[order]:
        state, output = body(state, item)
        outputs.append(output)
    return state, tuple(zip(*outputs[order], strict=True))


def rarely[State](
    needed: Array, function: Callable[..., State], arguments: Any, otherwise: State
) -> State:
    """`function(*arguments)` if `needed`. `function` must not close over JAX values."""
    if isinstance(needed, jax.Array):
        return gathering_cond(needed, function, arguments, otherwise)
    return function(*arguments) if needed else otherwise
