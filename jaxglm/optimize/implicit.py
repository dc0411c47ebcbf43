"""The derivative of an optimum, from its optimality condition and not from the iterations.

At a maximum, `score(params, inputs) = 0`. Differentiating that,

    d params = H^-1 (d score / d inputs) d inputs,    H = -d score / d params,

with the observed Hessian, whichever matrix the solver used (Blondel and others, 2022). The rule
solves that system with a factorisation, or by conjugate gradients where H is never formed. JAX
differentiates the solve through the products with H, and the rule calls the very function that it
differentiates, so it serves to any order.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxglm.linalg.conjugate_gradients import newton_solve
from jaxglm.linalg.hessian import Solvable, inverse_change
from jaxglm.runtime.arrays import Array, full_precision
from jaxglm.runtime.promotion import custom_jvp


class Optimum(NamedTuple):
    params: Array
    inverse: Any
    """The inverse information behind the covariance, or None. It is zero along held directions."""
    values: Any
    """Anything else that is computed at the optimum."""
    diagnostics: Any
    """What has no derivative, such as a status."""
    observed: Solvable | None = None
    """The observed information, if the solver has it. Only derivatives need it."""


def differentiable(
    solve: Callable[[Any], Optimum],
    score: Callable[..., Array],
    measure: Callable[[Any, Array, Any], tuple[Any, Any]],
    preconditioner: Callable[[Any, Optimum], Any],
) -> Callable[[Any], Optimum]:
    """Return `solve` with exact derivatives of all orders.

    `score` and `measure` take the inputs, the parameters and the diagnostics. `measure` gives the
    matrix of which `solve` returns the inverse, and the `values`. For an optimum that lacks the
    `observed` information, `preconditioner` gives a matrix near its inverse, with zeros along held
    directions.
    """
    wrapped = custom_jvp(solve)

    def rule(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Optimum, Optimum]:
        optimum = wrapped(*primals)
        leaves, structure = jax.tree.flatten(primals[0])
        # Inputs that stand still are left out: their partial derivatives need not even be finite.
        changes = {
            index: tangent
            for index, tangent in enumerate(jax.tree.leaves(tangents[0]))
            if not isinstance(tangent, SymbolicZero)
        }
        moving = {index: leaves[index] for index in changes}

        def inputs(moving: dict[int, Array]) -> Any:
            return jax.tree.unflatten(
                structure, [moving.get(i, leaf) for i, leaf in enumerate(leaves)]
            )

        with full_precision(optimum.params.dtype):
            _, d_score = jax.jvp(
                lambda moving: score(inputs(moving), optimum.params, optimum.diagnostics),
                (moving,),
                (changes,),
            )
            own_score = functools.partial(score, primals[0], diagnostics=optimum.diagnostics)
            if optimum.observed is None:
                near = preconditioner(primals[0], optimum)
                d_params = newton_solve(own_score, optimum.params, d_score, near)
            else:
                solver = jax.lax.stop_gradient(optimum.observed).solver()
                d_params = jax.lax.custom_linear_solve(
                    lambda move: -jax.jvp(own_score, (optimum.params,), (move,))[1],
                    d_score,
                    lambda _, right: solver(right),
                    symmetric=True,
                )
            _, (d_information, d_values) = jax.jvp(
                lambda moving, params: measure(inputs(moving), params, optimum.diagnostics),
                (moving, optimum.params),
                (changes, d_params),
            )
            inverse = optimum.inverse
            d_inverse = None if inverse is None else inverse_change(inverse, d_information)
        constant = jax.tree.map(_zero, (optimum.diagnostics, optimum.observed))
        return optimum, Optimum(d_params, d_inverse, d_values, *constant)

    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped


def _zero(value: Array) -> Array:
    if jnp.issubdtype(value.dtype, jnp.floating):
        return jnp.zeros_like(value)
    return np.zeros(value.shape, jax.dtypes.float0)
