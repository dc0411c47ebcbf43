"""Solving with a Hessian that is known only by its products."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.control_flow import loop

_MOST_CONJUGATE_STEPS = 2000
_RESIDUAL_POWER = 0.7
"""An exact solve shrinks the residual by eps to this power, which rounding still allows."""


def conjugate_gradients(
    times: Callable[[Array], Array], right: Array, near: Any, target: Array
) -> tuple[Array, Array]:
    """Solve `H x = right` until the residual r has `r' near r <= target`, and say if it has.

    This is the method of Hestenes and Stiefel (1952), where `near` resembles `H^-1`.
    """
    xp, most = namespace(right), min(10 * right.size, _MOST_CONJUGATE_STEPS)

    def step(state: Any) -> Any:
        solution, residual, direction, left, count = state
        image = times(direction)
        length = left / (direction @ image)
        residual = residual - length * image
        turned = near @ residual
        now = residual @ turned
        onward = turned + now / left * direction
        return solution + length * direction, residual, onward, now, count + 1

    first = near @ right
    state = xp.zeros_like(right), right, first, right @ first, xp.int32(0)
    solution, _, _, left, _ = loop(lambda s: (s[3] > target) & (s[4] < most), step, state)
    return solution, left <= target


def newton_solve(score: Callable[[Array], Array], params: Array, right: Array, near: Any) -> Array:
    """`H^-1 right` by conjugate gradients, where `near` is a matrix that resembles `H^-1`."""
    moving = near.diagonal() > 0

    def times_hessian(vector: Array) -> Array:
        return jnp.where(moving, -jax.jvp(score, (params,), (vector * moving,))[1], 0)

    def solve(times: Callable[[Array], Array], right: Array) -> Array:
        share = jnp.finfo(params.dtype).eps ** _RESIDUAL_POWER
        return conjugate_gradients(times, right, near, share**2 * (right @ (near @ right)))[0]

    # Unlike the loop alone, this can be transposed inside a derivative rule.
    return jax.lax.custom_linear_solve(times_hessian, right * moving, solve, symmetric=True)
