"""Average effects on the mean, with their gradients for the delta method."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxglm._arrays import Array
from jaxglm.analysis._inspection import Inspection
from jaxglm.analysis._rows import Row, per_row, summed_gradient, with_slopes
from jaxglm.families import Likelihood, Values
from jaxglm.fitting import Contrast, Fit, wald_p


class Change(NamedTuple):
    """Of the design and the offset in each row: a difference, or a derivative."""

    positions: Sequence[np.ndarray]
    """For each linear predictor, the coefficients whose columns change."""
    columns: Sequence[np.ndarray]
    offset: Array


class Average(NamedTuple):
    """With an entry for each class, or else one."""

    value: np.ndarray
    gradient: np.ndarray
    involved: np.ndarray
    """The coefficients whose columns change."""
    shift: np.ndarray
    """The mean change of each column."""

    def minus(self, other: "Average") -> "Average":
        value, gradient = self.value - other.value, self.gradient - other.gradient
        return Average(value, gradient, self.involved | other.involved, self.shift - other.shift)


def average(inspection: Inspection, change: Change, is_derivative: bool) -> Average:
    """Over the fitted rows: the mean after `change`, or the mean's derivative along it."""
    fit, rows, row = inspection.fit, inspection.rows, inspection.row
    pairs, active = list(zip(change.positions, change.columns, strict=True)), rows.active
    delta = np.column_stack([columns @ fit.estimates.finite[at] for at, columns in pairs])
    delta[:, 0] += change.offset
    found = per_row(_derivative if is_derivative else _moved, fit, row, delta)
    shares = rows.weight / rows.total_weight
    value, slopes, in_delta = (np.where(active, part.T * shares, 0).T for part in found)

    by_class = slopes.swapaxes(0, 1)
    gradient = np.stack([summed_gradient(inspection.reopened, own) for own in by_class])
    involved, shift = np.zeros(fit.layout.size, bool), np.zeros(fit.layout.size)
    for k, (at, columns) in enumerate(pairs):
        columns = np.where(active[:, None], columns, 0)
        gradient[:, at] += in_delta[:, :, k].T @ columns
        involved[at], shift[at] = columns.any(axis=0), shares @ columns
    value = value.sum(axis=0)
    # A diverging coefficient times a vanishing slope of the mean has no limit that the fit knows.
    lost = is_derivative and np.any(fit.estimates.undetermined[involved])
    return Average(value * (np.nan if lost else 1), gradient, involved, shift)


@np.errstate(all="ignore")
def tested(fit: Fit, effect: Average) -> Contrast:
    """NaN if the effect needs an aliased coefficient; no standard error if an infinite one."""
    estimates = fit.estimates
    estimable = not estimates.aliased[effect.involved].any()
    variance = np.sum(effect.gradient @ estimates.cov * effect.gradient, axis=1)
    # Between two levels that are finite, no row is left in a third one that diverges.
    loose, vacated = estimates.undetermined != 0, effect.involved & (effect.shift == 0)
    finite = not loose[effect.involved].any() or vacated[loose].all()
    se = estimates.se(variance, (estimable and finite) & ~np.isnan(effect.value))
    estimate = np.where(estimable, effect.value, np.nan)
    statistic = estimate / se
    return Contrast(estimate, se, statistic, wald_p(statistic**2, np.float64(1), fit.t_df))


@np.errstate(all="ignore")
def class_limits(fit: Fit, X: np.ndarray, row: Row, critical: float) -> tuple[Array, Array]:
    """Confidence limits for the chance of each class, made on the scale of its logit."""
    layout = fit.layout
    chances, slopes, _ = per_row(_moved, fit, row, np.zeros_like(row.eta))
    X = np.hstack([np.ones((len(X), int(layout.intercept))), X])
    columns = np.hstack([*[X] * len(layout.parts), np.ones((len(X), len(layout.bounded)))])
    gradients = (columns * own[:, layout.owner] for own in slopes.swapaxes(0, 1))
    variance = np.column_stack([np.sum(g @ fit.estimates.cov * g, axis=1) for g in gradients])
    se = fit.estimates.se(variance, np.isfinite(row.eta).all(axis=1, keepdims=True))
    logit, margin = special.logit(chances), critical * se / (chances * (1 - chances))
    return special.expit(logit - margin), special.expit(logit + margin)


def _moved(family: Likelihood, free: Array, row: Row, delta: Array) -> tuple[Array, Array, Array]:
    """The value, its slopes in the row's arguments, and its slopes in `delta`."""
    mean, slopes = with_slopes(
        lambda eta, values: jnp.atleast_1d(family.mean(eta + delta, values)), family, free, row
    )
    return mean, slopes, slopes[:, : len(delta)]


def _derivative(
    family: Likelihood, free: Array, row: Row, delta: Array
) -> tuple[Array, Array, Array]:
    def derivative(eta: Array, values: Values) -> Array:
        return jnp.atleast_1d(jax.jvp(lambda eta: family.mean(eta, values), (eta,), (delta,))[1])

    in_delta = _moved(family, free, row, jnp.zeros_like(delta))[2]
    return *with_slopes(derivative, family, free, row), in_delta
