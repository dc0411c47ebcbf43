"""Predictions from a fit, or from a batch of fits."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._warnings import aliasing_note, listed, warn
from jaxglm.backends.placement import Placement, compiled
from jaxglm.design import Design
from jaxglm.design.offsets import is_offset_column, offsets_by_part, plus_offsets, with_offsets
from jaxglm.families import Likelihood, Link, Values
from jaxglm.fitting.arguments import as_designs, as_numbers, total_offset
from jaxglm.fitting.result.estimates import Estimates
from jaxglm.fitting.result.scores import gradients
from jaxglm.objectives.layout import Layout
from jaxglm.runtime.arrays import Array, is_traced, namespace
from jaxglm.runtime.programs import jit

if TYPE_CHECKING:
    from jaxglm.fitting.result.fit import Fit

_IDLE_BELOW = 1e-8
"""A predictor that moves the mean by under this share of what the first does is saturated."""


def predict(
    fit: Fit, X: Any, scale: str, offset: Any, exposure: Any, columns: Any, trials: Any = None
) -> Array:
    layout = fit.layout
    if scale not in ("response", "link"):
        raise ValueError(f"`scale` must be 'response' or 'link', not {scale!r}.")
    fit.family.check_exposure(exposure)
    given = {"offset": offset, "exposure": exposure}
    given = {name: as_numbers(value, name) for name, value in given.items() if value is not None}
    if len(given) < len(had := [k for k in layout.options if k in ("offset", "exposure")]):
        raise ValueError(
            f"The fit had {' and '.join(had)}, so a prediction needs that too. "
            "To do without, pass exposure=1 or offset=0."
        )
    later = set(filter(is_offset_column, layout.options))
    if lacking := sorted(later.difference(columns or ())):
        raise ValueError(f"The fit had the `columns` {lacking}, so a prediction needs them too.")
    further = set(columns or ()) - later
    if further and (unknown := further.difference(*(f.names for f in fit.family.functions))):
        raise ValueError(
            f"No function of the family or link takes the `columns` {sorted(unknown)}."
        )
    columns = _with_trials(fit.family, scale, columns, trials)
    columns = {name: as_numbers(value, name) for name, value in columns.items()}
    matrices = _matrices(fit, X)
    placement = Placement.of((fit.estimates, matrices, given, columns))
    with placement.scope():
        if placement.on_host or placement.numpy:
            return placement.deliver(_predictions(fit, matrices, given, columns, scale, placement))
        return _in_one_program(
            fit, matrices, given, columns, scale, Placement.tracing(placement.dtype)
        )


def _predictions(
    fit: "Fit",  # noqa: UP037  `jit` reads the signature before `Fit` exists
    matrices: tuple[Array, ...],
    given: Any,
    columns: Any,
    scale: str,
    placement: Placement,
) -> Array:
    layout = fit.layout
    matrices = Design(matrices).with_values(placement.cast).panels
    family = fit.family.with_extra(placement.cast)
    estimates = fit.estimates._replace(cov=None, unreplicated=None)  # type: ignore[arg-type]
    estimates = jax.tree.map(lambda x: x if x.dtype == bool else placement.cast(x), estimates)
    if placement.on_host and not placement.numpy:
        estimates = jax.device_get(estimates)
    xp, count = namespace(matrices), matrices[0].shape[-2]
    if scale == "response" and (len(family.parts) > 1 or family.holds_intercept):
        # Infinities that meet in one mean would give NaN. The finite part lies far enough out.
        estimates = estimates.at_finite_point()
    given, columns = (
        {name: _per_row(placement.cast(value), name, count) for name, value in values.items()}
        for values in (given, columns)
    )
    first = total_offset(given.get("offset"), given.get("exposure"))
    offsets = offsets_by_part(layout.parts, first, columns)

    def stacked(parts: Any) -> Array:
        return xp.stack(xp.broadcast_arrays(*parts), -1) if parts[1:] else parts[0]

    def response(eta: Array) -> Array:
        # An empty slice would fail on an explicit mesh that the caller has not entered.
        free = namespace(estimates).split(estimates.finite, [layout.coef_count], -1)[1]
        return _mean_response(family, eta, free, columns)

    if layout.stacked:
        every, parts = slice(layout.size), len(layout.parts)
        eta, _, known = estimates.of_rows(matrices[0], every, layout.intercept, stacked=parts)
        eta = plus_offsets(eta, offsets)
    else:
        predictors, estimable = _predictors(estimates, layout, matrices)
        eta, known = stacked(with_offsets(predictors, offsets)), stacked(estimable)
    found = eta if scale == "link" or family.quadratic else response(eta)
    if isinstance(known, jax.Array) or not known.all():
        if scale == "response" and layout.parts[1:]:
            # A mean may not depend on a predictor, as on the count behind a certain zero.
            moved = response(eta + ~known)
            known = _for_each_class(known.all(axis=-1), family) | (found == moved)
        elif scale == "response":
            known = _for_each_class(known, family)
        found = namespace(found, known).where(known, found, np.nan)
    return found


_in_one_program = jit(_predictions, static_argnums=(4, 5))


def _for_each_class(by_row: Array, family: Likelihood) -> Array:
    return by_row if family.levels is None else by_row[..., None]


def _predictors(
    estimates: Estimates, layout: Layout, matrices: tuple[Array, ...]
) -> tuple[list[Array], list[Array]]:
    """Each linear predictor without its offset, and the rows for which it is estimable."""
    thresholds = layout.threshold_shares if any(layout.thresholds) else None
    found = [
        estimates.of_rows(matrix, at, layout.intercept, thresholds)
        for matrix, at in zip(layout.per_predictor(matrices), layout.slices, strict=True)
    ]
    return [value for value, _, _ in found], [estimable for _, _, estimable in found]


def estimable_rows(fit: Fit, X: Any) -> np.ndarray:
    """For one fit that is not traced, the rows of X whose predictors the design determines."""
    estimates, matrices = jax.device_get((fit.estimates, _matrices(fit, X)))
    with np.errstate(all="ignore"):
        return np.logical_and.reduce(_predictors(estimates, fit.layout, matrices)[1])


def inestimable_rows(fit: Fit, X: Any, predictions: Any) -> np.ndarray:
    """The positions of the `predictions` that are NaN because they are not estimable."""
    if not np.asarray(fit.estimates.null.vector).any():
        return np.zeros(0, int)
    missing = np.isnan(np.asarray(predictions))
    return np.flatnonzero(missing.any(axis=tuple(range(1, missing.ndim))) & ~estimable_rows(fit, X))


def warn_of_inestimable_rows(fit: Fit, X: Any, predictions: Array) -> None:
    """A batch or a traced fit has only the NaN, as it has only a status for other troubles."""
    if is_traced(predictions) or np.ndim(fit.status) or not np.asarray(fit.estimates.aliased).any():
        return
    if _matrices(fit, X)[0].ndim == 2 and (rows := inestimable_rows(fit, X, predictions)).size:
        aliased = [f"coef[{j}]" for j in np.flatnonzero(np.asarray(fit.estimates.aliased))]
        warn(f"Row {listed(rows)} of X is not estimable, and is NaN. {aliasing_note(aliased)}")


def _with_trials(family: Likelihood, scale: str, columns: Any, trials: Any) -> Mapping[str, Any]:
    if trials is None and family.mean_needs_trials and scale == "response":
        raise ValueError(f"The mean of a {family.name} response depends on `trials`; pass them.")
    if trials is not None and not family.mean_needs_trials:
        raise ValueError(f"`trials` do not change the mean of a {family.name} response.")
    return dict(columns or {}) | ({} if trials is None else {"of trials": trials})


def _matrices(fit: Fit, X: Any) -> tuple[Array, ...]:
    layout = fit.layout
    matrices = tuple(design.panels[0] for design in as_designs(X, fit.family, layout.intercept))
    if (len(matrices) == 1) != layout.one_design:
        raise ValueError("X must be a dict of designs if, and only if, it was one in the fit.")
    for matrix, width in zip(matrices, layout.widths, strict=False):
        if matrix.ndim < 2 or matrix.shape[-1] + layout.intercept != width:
            raise ValueError(
                f"X has shape {matrix.shape}, but must be a matrix with "
                f"{width - layout.intercept} columns, as in the fit."
            )
    return matrices


def _per_row(value: Array, name: str, count: int) -> Array:
    if value.shape == (count, 1):
        return value[:, 0]
    if value.shape[-1:] not in ((), (count,)):
        raise ValueError(f"`{name}` has shape {value.shape}, but X has {count} rows.")
    return value


@compiled
def _mean_response(family: Likelihood, eta: Array, free: Array, columns: Values) -> Array:
    """`free` holds the estimated extras. It and `family` carry the axes of any batch."""
    if free.ndim > 1:
        shape = eta.shape if len(family.parts) == 1 else eta.shape[:-1]
        columns = {name: jnp.broadcast_to(value, shape) for name, value in columns.items()}
        return jax.vmap(_mean_response)(family, eta, free, columns)

    def row(eta: Array, values: Values) -> Array:
        # A limit has no derivative, and must not be allowed to spoil that of the other rows.
        finite = jnp.all(jnp.isfinite(eta))
        limit = family.mean(*jax.lax.stop_gradient((eta, values)))
        values = jax.tree.map(lambda v: jnp.where(finite, v, jax.lax.stop_gradient(v)), values)
        limit = jnp.where(jnp.any(jnp.isnan(eta)), jnp.nan, limit)
        return jnp.where(finite, family.mean(jnp.where(finite, eta, 0.5), values), limit)

    return family.over_rows(row, eta, family.values(free), columns)


def confidence_limits(
    fit: Fit,
    X: Any,
    critical: float,
    scale: str,
    offset: Any,
    exposure: Any,
    columns: Any,
    trials: Any = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Limits for one NumPy fit's predictions, made on the scale of the first linear predictor.

    Whatever else moves the mean, such as a link's estimated shape, is counted as the change in
    that predictor that would move it as much. Where that predictor cannot take the mean over its
    whole range, as in a mixture, the family's `interval_link` gives the scale.
    """
    layout, estimates = fit.layout, fit.estimates
    eta = predict(fit, X, "link", offset, exposure, columns)
    if not (finite := np.isfinite(eta)).all():
        far = dataclasses.replace(fit, estimates=estimates.at_finite_point().without_aliased())
        eta = predict(far, X, "link", offset, exposure, columns)
    finite = finite.reshape(len(eta), len(layout.parts))
    designs = layout.per_predictor(as_designs(X, fit.family, layout.intercept))
    columns = _with_trials(fit.family, scale, columns, trials)
    columns = {k: np.asarray(v, float).reshape(-1) for k, v in columns.items()}
    with Placement.of(None).scope():
        free = estimates.finite[layout.coef_count :]
        slopes = np.eye(1, layout.owner[-1] + 1)
        if scale == "response":
            slopes = _mean_slopes(fit.family, eta, free, columns)
        link = fit.family.interval_link if scale == "response" else None
        if link is None:
            relative = np.where(np.arange(slopes.shape[1]) == 0, 1, slopes / slopes[:, :1])
        else:
            centre, stretch = _linked(link, _mean_response(fit.family, eta, free, columns))
            relative = stretch[:, None] * slopes
        if any(design.is_sparse for design in designs):
            rows = gradients(designs, np.broadcast_to(relative, (len(eta), slopes.shape[1])))
        else:
            extras = np.ones((len(eta), len(layout.bounded)))
            rows = np.hstack([*(design.joined() for design in designs), extras])
            rows *= relative[:, layout.owner]
        # A part at infinity, such as a chance of excess zeros that is nil, adds no variance.
        idle = np.abs(slopes[:, : finite.shape[1]]) <= _IDLE_BELOW * np.abs(slopes[:, :1])
        margin = critical * estimates.se_of(rows, finite[:, 0] & np.all(finite | idle, axis=1))
        if link is not None:
            return _unlinked(link, centre - margin), _unlinked(link, centre + margin)
        margin = np.copysign(margin, slopes[:, 0])
        margin = margin if eta.ndim == 1 else np.outer(margin, np.eye(1, eta.shape[1]))
        if scale == "link":
            return eta - margin, eta + margin
        lower, middle, upper = (
            _mean_response(fit.family, eta + side * margin, free, columns) for side in (-1, 0, 1)
        )
    # A limit that has crossed a pole of the link comes out on the wrong side.
    return np.where(lower > middle, -np.inf, lower), np.where(upper < middle, np.inf, upper)


@compiled
def _linked(link: Link, mean: Array) -> tuple[Array, Array]:
    return jax.jvp(lambda mean: link.forward(mean, {}), [mean], [jnp.ones_like(mean)])


@compiled
def _unlinked(link: Link, eta: Array) -> Array:
    return link.inverse(eta, {})


@compiled
def _mean_slopes(family: Likelihood, eta: Array, free: Array, columns: Values) -> Array:
    """(n, D): the mean's derivatives in the linear predictors and the estimated extras."""
    count = len(family.parts)

    def mean(shift: Array) -> Array:
        moved = eta + (shift[0] if count == 1 else shift[:count])
        return family.over_rows(family.mean, moved, family.values(free + shift[count:]), columns)

    return jax.jacfwd(mean)(jnp.zeros(count + free.size))
