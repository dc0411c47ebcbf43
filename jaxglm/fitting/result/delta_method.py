"""The delta method: a function of the parameters is linearised at their estimates."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxglm.backends.placement import Placement
from jaxglm.families import Likelihood, Values
from jaxglm.families.tracing.functions import further_arguments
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
        names = _extras_taken(given, family)
        return lambda coef, extra: given(coef, **{name: extra[name] for name in names})

    def linear(coef: Any, extra: Values) -> Array:
        numbers = [layout.flatten(coef), *(jnp.ravel(extra[name]) for name in family.estimated)]
        return jnp.asarray(given, numbers[0].dtype) @ jnp.concatenate(numbers)

    return linear


def _extras_taken(function: Callable[..., Any], family: Likelihood) -> tuple[str, ...]:
    names: tuple[str, ...] = ()
    required = names
    with contextlib.suppress(ValueError):  # a built-in function may have no signature
        names, required = further_arguments(function, 1)
    if unknown := [name for name in required if name not in family.extra]:
        raise ValueError(f"The function takes {unknown}, but `extra` has {list(family.extra)}.")
    if unclear := [name for name in names if name in family.estimated and name not in required]:
        raise ValueError(
            f"The function has a default for {unclear}, which the fit estimates. Drop the default "
            "to use the estimate with its error, or rename the argument to hold it at that value."
        )
    return required
