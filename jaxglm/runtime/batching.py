"""A branch and a loop whose `vmap` makes no member pay for another.

JAX batches a `cond` by running both branches for every member, and a `while_loop` by running
every member until the slowest has finished. These rules gather the members that have work to do.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from jaxglm._plan import plan_sizes
from jaxglm.runtime.arrays import Array
from jaxglm.runtime.devices import tuned_for_cpu
from jaxglm.runtime.programs import jit
from jaxglm.runtime.promotion import custom_vmap

_CPU_LANES = 64
"""So many members stay in cache."""
_GPU_ROUNDS = 4
"""An accelerator's lanes hold one member in so many, and only those wait for a slow member."""
_GPU_GROUP = 1024


def gathering_cond[State](
    needed: Array, function: Callable[..., State], arguments: Any, otherwise: State
) -> State:
    """`function(*arguments)` if `needed`. `function` must not close over JAX values."""
    function = jit(function)  # so that the rule shares the trace

    @custom_vmap
    def branch(needed: Array, arguments: Any, otherwise: State) -> State:
        return jax.lax.cond(needed, lambda: function(*arguments), lambda: otherwise)

    @branch.def_vmap
    def gathered(size: int, batched: Any, needed: Array, arguments: Any, otherwise: State) -> Any:
        needed = jnp.broadcast_to(needed, size)
        everyone = _for_everyone(otherwise, batched[2], size)
        # On a CPU nothing is gained by running members side by side; a GPU would sit idle.
        group = 1
        if not tuned_for_cpu():
            group = min(size, _GPU_GROUP, _side_by_side(function, _take(arguments, batched[1], 0)))
        members = jnp.nonzero(needed, size=size + group, fill_value=jnp.argmax(needed))[0]

        def run_group(index: Array, results: State) -> State:
            if group > 1:
                chosen = jax.lax.dynamic_slice_in_dim(members, index * group, group)
                found = jax.vmap(lambda m: function(*_take(arguments, batched[1], m)))(chosen)
            else:  # the recursion lets an enclosing `vmap` gather too
                chosen = members[index]
                own = _take(arguments, batched[1], chosen)
                found = branch(needed[chosen], own, _take(results, True, chosen))
            return _put(results, chosen, found)

        results = jax.lax.fori_loop(0, -(-jnp.sum(needed) // group), run_group, everyone)
        return results, jax.tree.map(lambda _: True, results)

    return branch(needed, arguments, otherwise)


def refilling_loop[State](
    running: Callable[[State], Array], body: Callable[[State], State], state: State
) -> State:
    """`lax.while_loop`. A large batch streams through lanes, which are refilled as fits end."""
    (running_, running_constants), (body_, body_constants) = (
        _without_closure(function, state) for function in (running, body)
    )

    def plain(constants: Any, state: State) -> State:
        return jax.lax.while_loop(
            lambda state: running_(constants[0], state),
            lambda state: body_(constants[1], state),
            state,
        )

    loop = custom_vmap(plain)

    @loop.def_vmap
    def streamed(size: int, batched: Any, constants: Any, state: State) -> Any:
        everyone = _for_everyone(state, batched[1], size)
        axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, batched[0])
        all_batched = jax.tree.map(lambda _: True, everyone)
        width = _CPU_LANES
        if not tuned_for_cpu():
            own = _take(constants, batched[0], 0), _take(everyone, True, 0)
            width = max(size // _GPU_ROUNDS, _side_by_side(plain, own), plan_sizes().least_lanes)
        if size < 2 * width:
            return jax.vmap(plain, (axes, 0))(constants, everyone), all_batched

        def run_and_refill(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            _, lanes, taken, everyone = carry
            own = _take(constants, batched[0], lanes)
            busy = jax.vmap(lambda state, own: running_(own, state), (0, axes[0]))

            def step(state: State, own: Any) -> State:
                moved, going = body_(own[1], state), running_(own[0], state)
                return jax.tree.map(lambda new, old: jnp.where(going, new, old), moved, state)

            idle_allowed = jnp.where(taken < size, -(-width // 4), width)
            states = jax.lax.while_loop(
                lambda states: jnp.sum(~busy(states, own[0])) < idle_allowed,
                lambda states: jax.vmap(step, (0, axes))(states, own),
                _take(everyone, True, lanes),
            )
            idle = ~busy(states, own[0])
            next_up = taken + jnp.cumsum(idle, dtype=taken.dtype) - 1
            refilled = jnp.where(idle & (next_up < size), next_up, lanes)
            return taken < size, refilled, next_up[-1] + 1, _put(everyone, lanes, states)

        lanes = jnp.arange(width, dtype=jnp.int32)
        carry: tuple[Any, ...] = jnp.asarray(True), lanes, jnp.int32(width), everyone
        return jax.lax.while_loop(lambda carry: carry[0], run_and_refill, carry)[-1], all_batched

    return loop((running_constants, body_constants), state)


def _side_by_side(function: Callable[..., Any], arguments: Any) -> int:
    """Return how many members fill an accelerator, by the largest array that one computes."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    largest, seen, waiting = 1, {jaxpr}, [jaxpr]
    while waiting:
        for equation in waiting.pop().eqns:
            largest = max([largest, *(getattr(v.aval, "size", 0) for v in equation.outvars)])
            inner = set(jaxprs_in_params(equation.params)) - seen
            seen |= inner
            waiting += inner
    return max(1, plan_sizes().side_by_side // largest)


def _without_closure(function: Callable[[Any], Any], example: Any) -> tuple[Any, list[Array]]:
    """`function` with what it closes over as a first argument, since a rule must see all that."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(example)
    jaxpr, structure = closed.jaxpr, jax.tree.structure(shapes)

    def explicit(constants: list[Array], argument: Any) -> Any:
        return jax.tree.unflatten(
            structure, jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(argument))
        )

    return explicit, list(closed.consts)


def _for_everyone[State](tree: State, batched: Any, size: int) -> State:
    return jax.tree.map(
        lambda has_axis, x: x if has_axis else jnp.broadcast_to(x, (size, *jnp.shape(x))),
        batched,
        tree,
    )


def _take[State](tree: State, batched: Any, members: Array) -> State:
    def take(has_axis: bool, part: Any) -> Any:
        return jax.tree.map(lambda x: x[members], part) if has_axis else part

    return jax.tree.map(take, batched, tree)


def _put[State](tree: State, members: Array, found: State) -> State:
    return jax.tree.map(lambda all_, some: all_.at[members].set(some), tree, found)
