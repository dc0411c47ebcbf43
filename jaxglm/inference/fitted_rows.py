"""The fitted distribution of each row, and functions that are mapped over the rows."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backends.placement import Placement
from jaxglm.design import Design
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood, Values
from jaxglm.fitting.dispersion import maximise_dispersion
from jaxglm.fitting.result.fit import Fit
from jaxglm.inference.fit_with_data import FitWithData
from jaxglm.objectives.block_sums import Block, Point
from jaxglm.objectives.problem import RowModel
from jaxglm.runtime.arrays import Array
from jaxglm.runtime.programs import jit

_SMALL_BLOCK, _LARGE_BLOCK = 2**8, 2**14
_COUNT_ROUNDING = 0.02
"""A count may be this far from a whole number, if it comes from a rate with few digits."""
_DIVERGING = 1e-6
"""A row that moves less than this share of the most along a separating direction is finite."""


class Row(NamedTuple):
    """One row, as the methods of a family take it; or many, on the first axis."""

    eta: Array
    columns: dict[str, Array]
    trials: Array | None
    """How many counts the response is the mean of."""
    dispersion: Array

    @classmethod
    def of(
        cls,
        fit: Fit,
        eta: np.ndarray,
        columns: Mapping[str, np.ndarray],
        weights: np.ndarray | None,
        trials: np.ndarray | None,
    ) -> Self:
        """Build the rows, with `weights` as trials or as divisors of the dispersion.

        In a family that has neither, weights only say how much a row counts in the fit.
        """
        estimate = fit.dispersion if fit.ml_dispersion is None else fit.ml_dispersion
        family, dispersion = fit.family, np.full(len(eta), estimate, float)
        trials = columns.get("of trials", trials)
        if weights is not None and family.weights_are_trials:
            trials = weights if trials is None else weights * trials
        elif weights is not None and family.estimates_dispersion:
            dispersion /= np.where(weights > 0, weights, np.nan)
        return cls(eta.reshape(-1, len(family.parts)), dict(columns), trials, dispersion)

    @classmethod
    def fitted(cls, with_data: FitWithData, without: Array = False) -> Self:
        """Build the fitted rows. `without` marks parameters that are taken as zero."""
        fit, rows = with_data.fit, with_data.rows
        eta = _linear_predictors(with_data, np.where(without, 0, fit.estimates.finite))
        return cls.of(fit, eta, rows.columns, rows.weights, rows.trials)

    def take(self, chosen: Any) -> Self:
        return jax.tree.map(lambda values: values[chosen], self)


def at_ml_dispersion(row: Row, with_data: FitWithData) -> Row:
    """Give the fitted rows the maximum-likelihood dispersion, if Pearson's is unreliable."""
    fit = with_data.fit
    if not (fit.family.prefers_ml_dispersion and fit.estimates_dispersion and fit.dispersion > 0):
        return row
    with with_data.placement.scope():
        found, _ = maximise_dispersion(
            with_data.backend, with_data.problem, Point(with_data.params), fit.deviance, fit.nobs
        )
    return row._replace(dispersion=row.dispersion / fit.dispersion * found)


def _linear_predictors(with_data: FitWithData, params: np.ndarray) -> np.ndarray:
    """Compute the linear predictors from uncentred parameters, to match an ordinal's thresholds.

    This leaves `with_data.problem` alone, which may need square matrices.
    """
    fit, placement = with_data.fit, with_data.placement
    model = RowModel(fit.family.with_extra(placement.cast), fit.layout)
    with placement.scope():
        return with_data.backend.map(_eta, model, Point(params))


def _eta(rows: Rows, model: RowModel, point: Point) -> Array:
    return jnp.stack(Block(rows, model, point).each.eta, axis=1)


def diverging_rows(with_data: FitWithData) -> np.ndarray:
    """Mark the rows whose first linear predictor is infinite under separation."""
    estimates = with_data.fit.estimates
    if not estimates.direction.any():
        return np.zeros(len(with_data.rows.active), bool)
    points = estimates.finite, estimates.finite + estimates.direction
    near, far = (_linear_predictors(with_data, point)[:, 0] for point in points)
    along = np.where(with_data.rows.active, np.abs(far - near), 0)
    return along > _DIVERGING * along.max()


def observed_means(rows: Rows) -> np.ndarray:
    """The responses on the scale of the mean, also for a mixture that keeps its own trials."""
    trials = rows.columns.get("of trials")
    return rows.response if trials is None else rows.y / np.maximum(trials, 1)


def repeats_of(rows: Rows) -> np.ndarray:
    """How many observations each row stands for; none if its weight is zero."""
    return rows.active * (1.0 if rows.freq_weights is None else rows.freq_weights)


def is_whole(counts: np.ndarray) -> np.ndarray:
    """Mark the values that are whole numbers, up to `_COUNT_ROUNDING`."""
    nearest = np.round(counts)
    return np.abs(counts - nearest) <= np.where(nearest == 0, 0, _COUNT_ROUNDING)


def per_row(function: Callable[..., Any], fit: Fit, row: Row, *further: np.ndarray) -> Any:
    """`function(family, free, row, *further)` for each row; `free` holds the estimated extras.

    The blocks have one of two sizes, so that other numbers of rows compile nothing.
    """
    count, placement = len(row.eta), Placement.of(None)
    size = _SMALL_BLOCK if count < _LARGE_BLOCK else _LARGE_BLOCK
    family = fit.family.with_extra(placement.cast)
    free = placement.cast(fit.estimates.finite[fit.layout.coef_count :])

    def of_block(start: int) -> Any:
        at = slice(start, start + size)
        block = jax.tree.map(lambda x: _filled(x[at], size), (row, *further))
        found = _vectorised(function, family, free, block)
        return jax.tree.map(lambda values: np.asarray(values)[: count - start], found)

    with placement.scope():
        blocks = list(placement.map(of_block, range(0, max(count, 1), size)))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *blocks)


def designs_of(with_data: FitWithData) -> tuple[Design, ...]:
    """Return the design of each linear predictor."""
    return with_data.fit.layout.per_predictor(with_data.rows.designs)


def row_reader(design: Design) -> Callable[[Any], np.ndarray]:
    """A function that writes out the chosen rows of a design."""
    if design.is_sparse:
        matrix = design.to_scipy()
        return lambda chosen: matrix[chosen].toarray()
    return lambda chosen: jax.tree.map(lambda panel: panel[chosen], design).joined()


def column_of(design: Design, position: int) -> np.ndarray:
    """One column of a design, other than an intercept that it adds itself."""
    (panel,), position = design.panels, position - design.intercept
    if design.is_sparse:
        return panel @ np.eye(1, panel.shape[1], position)[0]
    return panel[:, position]


def summed_gradient(with_data: FitWithData, slopes: np.ndarray) -> np.ndarray:
    """The gradient of a sum over rows in the user's parameters.

    `slopes` are each row's derivatives in its linear predictors and in the estimated extras.
    """
    active, designs = with_data.rows.active, designs_of(with_data)
    if active.all():
        sums = [design.weighted_sums(slopes[:, k]) for k, design in enumerate(designs)]
    else:  # a row of weight zero may hold any x, and grouped sums skip it
        slopes, one_group = np.where(active[:, None], slopes, 0), np.zeros(len(slopes), np.int32)
        sums = [design.grouped_sums(slopes[:, k], one_group)[0] for k, design in enumerate(designs)]
    return np.concatenate([*sums, slopes[:, len(designs) :].sum(axis=0)])


def value_and_gradient(
    function: Callable[[Array, Values], Array], family: Likelihood, free: Array, row: Row
) -> tuple[Array, Array]:
    """`function(eta, values)`, and on a last axis its slopes in `eta` and the estimated extras."""

    def twice(arguments: Array) -> tuple[Array, Array]:
        eta, free = jnp.split(arguments, [len(row.eta)])
        value = function(eta, values_of(family, free, row))
        return value, value

    slopes, value = jax.jacfwd(twice, has_aux=True)(jnp.concatenate([row.eta, free]))
    return value, slopes


def values_of(family: Likelihood, free: Array, row: Row) -> Values:
    return family.values(free) | row.columns


def _filled(values: np.ndarray, size: int) -> np.ndarray:
    return values if len(values) == size else np.resize(values, (size, *values.shape[1:]))


@functools.partial(jit, static_argnums=0)
def _vectorised(function: Callable[..., Any], family: Likelihood, free: Array, block: Any) -> Any:
    return jax.vmap(functools.partial(function, family, free))(*block)
