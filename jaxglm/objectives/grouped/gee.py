"""The generalized estimating equations of Liang and Zeger (1986).

They set the sum over groups of `D' V^-1 (y - mean)` to zero, where D holds the slopes of the means
and V is the working covariance. With each group multiplied by an inverse root of V, they are the
normal equations of a least-squares problem.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backends.placement import Placement
from jaxglm.backends.whole_groups import GroupBackend, compiled_for_devices
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood, Values
from jaxglm.objectives.grouped.rows import GroupedRows, mean_terms
from jaxglm.objectives.grouped.working_correlations import Independence, WorkingCorrelation
from jaxglm.objectives.protocol import Objective
from jaxglm.optimize.newton import Evaluation
from jaxglm.runtime.arrays import Array, namespace


class Whitened(NamedTuple):
    """The least-squares problem at `params`. Its rows are uncorrelated if V is right."""

    params: Array
    score: Array
    information: Array
    correlation: Any
    dispersion: Array
    quasi_likelihood: Array
    rows: Any
    """The design and the residuals. Unlike the sums, they stay on the device."""


class Whitener:
    """It holds all rows as one block, since each group's correlation comes from all residuals."""

    def __init__(
        self, data: GroupedRows, working: WorkingCorrelation, placement: Placement
    ) -> None:
        self.backend = GroupBackend([(data, working)], placement)
        self.independent = self._at(_uncorrelated, np.zeros(data.design.shape[1]))
        """The problem of the GLM, whose information sets the scales."""
        self.size = np.mean(np.diag(self.independent.information)) * (data.offset @ data.offset)

    def at(self, params: Array, held: Any = None) -> Whitened:
        """Fit the working correlation to the residuals, unless it is `held`, and take it out."""
        return self._at(_whitened, params, held)

    def _at(self, *call: Any) -> Whitened:
        (found,) = self.backend.map(*call)
        return jax.device_get(found._replace(rows=None))._replace(rows=found.rows)


@compiled_for_devices
def _whitened(block: tuple[GroupedRows, WorkingCorrelation], params: Array, held: Any) -> Whitened:
    data, working = block
    residuals, slopes, kernels = data.map(_pearson_terms, params)
    xp, squares = namespace(residuals), residuals @ residuals
    scaled = residuals * xp.sqrt(working.weights * working.weights.sum() / squares)
    correlation = working.fit(scaled) if held is None else held
    design = working.whiten(correlation, data.design * slopes[:, None])
    white = working.whiten(correlation, residuals[:, None])[:, 0]
    sums = white @ design, design.T @ design, correlation, squares / len(white), kernels.sum()
    return Whitened(params, *sums, (design, white))


def _uncorrelated(block: tuple[GroupedRows, WorkingCorrelation], params: Array) -> Whitened:
    data, working = block
    independence = Independence(working.groups, working.times, working.weights)
    return _whitened((data, independence), params, None)._replace(rows=None)


class EstimatingEquations(Objective):
    """The equations as a score, so that Newton's method on them is Fisher scoring.

    They are the gradient of nothing. The merit that the line search sees is their integral along
    the way from the best point so far, by the trapezium rule. An instance thus serves one search.
    """

    def __init__(self, whitener: Whitener, held: Any = None) -> None:
        self._whitener, self._held = whitener, held
        self._reference = np.diag(whitener.independent.information)
        self._highest: float = 0.0
        self._best: Whitened | None = None
        self.improper: Any = None
        """The last correlation met that no correlation matrix can have, if any."""

    def evaluate(self, params: Array) -> Evaluation:
        here = self._whitener.at(params, self._held)
        if np.isfinite(here.dispersion) and not np.isfinite(here.score).all():
            self.improper = here.correlation
        best = self._best or here
        merit = self._highest + (best.score + here.score) @ (params - best.params) / 2
        if merit >= self._highest:
            self._highest, self._best = merit, here
        scales = self._reference, here.dispersion, self._whitener.size
        return Evaluation(merit, here.score, here.information, *scales, carried=here)


def _pearson_terms(family: Likelihood, row: Rows, eta: Array, values: Values) -> tuple[Array, ...]:
    """Return Pearson's residual, the mean's slope on the same scale, and the quasi-likelihood."""
    mean, slope, variance = mean_terms(family, row, eta, values)
    residual = row.response - mean
    # Far in a tail the variance underflows, but so do the residual and the slope.
    scale = jnp.where((variance == 0) & (residual == 0), 0, jnp.sqrt(row.weight / variance))
    kernel = row.weight * family.kernel(row.response, eta, values)
    return residual * scale + 0 * kernel, slope * scale, kernel
