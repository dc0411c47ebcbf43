"""Predictions from a fit, or from a batch of fits."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxglm._arrays import Array, namespace
from jaxglm.families import Likelihood, Values
from jaxglm.fitting._estimates import Estimates
from jaxglm.fitting._inputs import as_designs, as_numbers, total_offset
from jaxglm.fitting._place import Place, compiled
from jaxglm.fitting._problem import Layout


def predict(
    family: Likelihood,
    layout: Layout,
    estimates: Estimates,
    extra: Values,
    X: Any,
    offset: Any,
    exposure: Any,
    columns: Mapping[str, Any] | None,
    scale: str,
) -> Array:
    if scale not in ("response", "link"):
        raise ValueError(f"`scale` must be 'response' or 'link', not {scale!r}.")
    if layout.has_offset and offset is None and exposure is None:
        raise ValueError(
            "The fit had an offset or exposure, so a prediction needs one too. "
            "To predict a rate, pass exposure=1 or offset=0."
        )
    family.check_exposure(exposure)
    given = {"offset": offset, "exposure": exposure}
    given = {name: as_numbers(value, name) for name, value in given.items() if value is not None}
    columns = {name: as_numbers(value, name) for name, value in (columns or {}).items()}
    matrices = tuple(design.panels[0] for design in as_designs(X, layout.parts, layout.intercept))
    place = Place.of((estimates.finite, matrices, given, columns))
    with place.scope():
        matrices, given, columns, extra = jax.tree.map(
            place.cast, (matrices, given, columns, extra)
        )
        estimates = jax.tree.map(lambda x: x if x.dtype == bool else place.cast(x), estimates)
        predictors = [
            linear_predictor(matrix, estimates, at, layout.intercept)
            for matrix, at in zip(
                matrices * (len(layout.parts) // len(matrices)), layout.slices, strict=True
            )
        ]
        count = predictors[0].shape[-1]
        for name, value in (given | columns).items():
            if value.shape[-1:] not in ((), (count,)):
                raise ValueError(f"`{name}` has shape {value.shape}, but X has {count} rows.")
        if given:
            predictors[0] += total_offset(given.get("offset"), given.get("exposure"))
        xp = namespace(predictors)
        eta = (
            predictors[0]
            if len(predictors) == 1
            else xp.stack(xp.broadcast_arrays(*predictors), -1)
        )
        if scale == "link":
            return place.deliver(eta)
        return place.deliver(mean_response(family, eta, extra, columns, estimates.failed))


def with_intercept(matrix: Array) -> Array:
    xp = namespace(matrix)
    return xp.concatenate([xp.ones((*matrix.shape[:-1], 1), matrix.dtype), matrix], axis=-1)


def linear_predictor(matrix: Array, estimates: Estimates, at: slice, intercept: bool) -> Array:
    width = at.stop - at.start - intercept
    if matrix.ndim < 2 or matrix.shape[-1] != width:
        raise ValueError(f"X has shape {matrix.shape}, but must be a matrix with {width} columns.")
    return estimates.of_rows(with_intercept(matrix) if intercept else matrix, at)[0]


@compiled
def mean_response(
    family: Likelihood, eta: Array, extra: Values, columns: Values, failed: Array
) -> Array:
    """`failed` has the axes of the batch, which `family` and `extra` also carry."""
    if failed.ndim:
        shape = eta.shape if len(family.parts) == 1 else eta.shape[:-1]
        columns = {name: jnp.broadcast_to(value, shape) for name, value in columns.items()}
        return jax.vmap(mean_response)(family, eta, extra, columns, failed)

    def row(eta: Array, values: Values) -> Array:
        # A limit has no derivative, and must not be allowed to spoil that of the other rows.
        finite = jnp.all(jnp.isfinite(eta))
        limit = family.mean(*jax.lax.stop_gradient((eta, values)))
        values = jax.tree.map(lambda v: jnp.where(finite, v, jax.lax.stop_gradient(v)), values)
        return jnp.where(finite, family.mean(jnp.where(finite, eta, 0.5), values), limit)

    return family.over_rows(row, eta, extra, columns)
