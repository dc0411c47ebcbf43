"""The delta method: a function of the parameters is linearised at their estimates."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxglm.backends.placement import Placement
from jaxglm.families import Likelihood, Values
from jaxglm.fitting.result.estimates import Estimates
from jaxglm.objectives.layout import Layout
from jaxglm.runtime.arrays import Array
from jaxglm.runtime.programs import jit


def linearised(given: Any, estimates: Estimates, layout: Layout, family: Likelihood) -> Any:
    """Return a function's value, and its Jacobian in all parameters. Any batch axes come first.

    `given` is a function of `coef` and of any `extra` that it names, the name of an estimated
    extra, or a matrix with a column for each coefficient and then for each estimated number.
    """
    function, count = _of_coef_and_extra(given, layout, family), layout.coef_count

    def value(params: Array, family: Likelihood) -> tuple[Array, Array]:
        try:
            found = function(layout.arrange(params[:count]), family.values(params[count:]))
            found = jnp.asarray(found, params.dtype)
        except (jax.errors.JAXTypeError, jax.errors.TracerArrayConversionError) as error:
            raise TypeError(
                "A function of the coefficients is differentiated, so write it with jax.numpy, "
                f"and with `jnp.where` in place of `if`. The error was: {error}"
            ) from error
        if found.ndim > 1:
            raise ValueError(f"The function must give a number or a vector, not {found.shape}.")
        return found, found

    both, placement = jax.jacrev(value, has_aux=True), Placement.of(estimates)
    for _ in estimates.finite.shape[:-1]:
        both = jax.vmap(both)
    with placement.scope():
        found = jit(both)(placement.cast(estimates.finite), family.with_extra(placement.cast))
        return (jax.device_get(found) if placement.numpy else found)[::-1]


def _of_coef_and_extra(
    given: Any, layout: Layout, family: Likelihood
) -> Callable[[Any, Values], Array]:
    if isinstance(given, str):
        if given not in family.estimated:
            raise ValueError(f"{given!r} is not an estimated `extra`: {list(family.estimated)}.")
        return lambda _, extra: extra[given]
    if callable(given):
        if unknown := [name for name in _further_arguments(given) if name not in family.extra]:
            raise ValueError(f"The function takes {unknown}, but `extra` has {list(family.extra)}.")
        return lambda coef, extra: given(coef, **{k: extra[k] for k in _further_arguments(given)})

    def linear(coef: Any, extra: Values) -> Array:
        numbers = [layout.flatten(coef), *(jnp.ravel(extra[name]) for name in family.estimated)]
        return jnp.asarray(given, numbers[0].dtype) @ jnp.concatenate(numbers)

    return linear


def _further_arguments(function: Callable[..., Any]) -> list[str]:
    """Name those that follow the first, and have no default."""
    with contextlib.suppress(ValueError):  # a built-in function may have no signature
        further = list(inspect.signature(function).parameters.values())[1:]
        named = (p for p in further if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        return [p.name for p in named if p.default is p.empty]
    return []
