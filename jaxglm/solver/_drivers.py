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


def rarely(
    needed: Array, function: Callable[..., State], arguments: Any, otherwise: State
) -> State:
    """`function(*arguments)` if `needed`. `function` must not close over JAX values.

    Under `vmap` a `cond` runs both branches for every member. This gathers the members that need
    the branch and runs it on those alone, a group at a time.
    """
    if not isinstance(needed, jax.Array):
        return function(*arguments) if needed else otherwise

    @jax.custom_batching.custom_vmap
    def branch(needed: Array, arguments: Any, otherwise: State) -> State:
        return jax.lax.cond(needed, lambda: function(*arguments), lambda: otherwise)

    @branch.def_vmap
    def gathered(size: int, batched: Any, needed: Array, arguments: Any, otherwise: State) -> Any:
        needed = jnp.broadcast_to(needed, size)
        everyone = jax.tree.map(
            lambda has_axis, x: x if has_axis else jnp.broadcast_to(x, (size, *jnp.shape(x))),
            batched[2],
            otherwise,
        )

        def run(member: Array) -> State:
            inputs, axes = (needed, arguments, everyone), (True, batched[1], True)
            own = jax.tree.map(
                lambda has_axis, tree: (
                    jax.tree.map(lambda x: x[member], tree) if has_axis else tree
                ),
                axes,
                inputs,
            )
            # The recursion lets an enclosing `vmap` gather too.
            return branch(*own) if group == 1 else function(*own[1])

        # On a CPU nothing is gained by running members side by side; a GPU would sit idle.
        group = 1 if jax.default_backend() == "cpu" else min(size, 1024)
        count = jnp.sum(needed)
        members = jnp.nonzero(needed, size=size + group, fill_value=jnp.argmax(needed))[0]

        def run_group(index: Array, results: State) -> State:
            chosen = jax.lax.dynamic_slice_in_dim(members, index * group, group)
            chosen = chosen[0] if group == 1 else chosen
            found = run(chosen) if group == 1 else jax.vmap(run)(chosen)
            return jax.tree.map(lambda all_, some: all_.at[chosen].set(some), results, found)

        results = jax.lax.fori_loop(0, -(-count // group), run_group, everyone)
        return results, jax.tree.map(lambda _: True, results)

    function = jax.jit(function)  # so that the two forms share one trace
    return branch(needed, arguments, otherwise)
