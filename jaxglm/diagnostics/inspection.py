"""The quantities that the diagnostics of one fit share. Each is computed on first use."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._status import Status
from jaxglm.diagnostics.deletion import (
    Deletion,
    InformationSums,
    LinkTestTerms,
    hc3_meat,
    information_sums,
    row_covariances,
    row_diagnostics,
)
from jaxglm.families import Likelihood
from jaxglm.fitting.options import Options
from jaxglm.fitting.result.fit import Fit
from jaxglm.inference.fit_with_data import FitWithData
from jaxglm.inference.fitted_rows import Row, observed_means, per_row, repeats_of, values_of
from jaxglm.linalg.hessian import as_operator, inverse_among
from jaxglm.linalg.low_rank import LowRank
from jaxglm.objectives.glm import penalty_hessian
from jaxglm.runtime.arrays import Array

_WELL_CONDITIONED = 1e6
"""Below this condition number, one pass gives the inverse information to about ten digits."""
_SINGULAR = 1e12
"""Beyond this condition number, the least curvature is within rounding of zero."""
_MAX_PARAMETERS = 4000
"""The whole inverse information is formed for at most this many, since its cost is cubic."""


class Moments(NamedTuple):
    """Each row's response and fitted moments at weight 1, or None where the family defines none.

    A family of classes adds a last axis.
    """

    observed: Array
    mean: Array
    slope: Array
    """The derivative of the mean in the first linear predictor."""
    variance: Array | None
    deviance: Array | None


class Inspection:
    """A fit with its rows, and the leverages, moments and information that diagnostics need."""

    def __init__(
        self, fit: Fit, X: Any, y: Array, options: Options, not_sampled: str | None
    ) -> None:
        """`not_sampled` says why the rows are no sample from the family, as in a hazard model."""
        self.not_sampled = not_sampled
        # Diagnostics rest on the model's own information, whatever the fit's covariance was.
        plain = options._replace(cov="model", cluster=None, method="newton", start=None)
        self.with_data = _with_data(fit, X, y, plain)
        self.fit, self.family, self.rows = fit, fit.family, self.with_data.rows

    @functools.cached_property
    def row(self) -> Row:
        return Row.fitted(self.with_data)

    @functools.cached_property
    def repeats(self) -> np.ndarray:
        return repeats_of(self.rows)

    def observations(self, most: int) -> np.ndarray:
        """The position of each row, once per repeat; a sample of them if there are over `most`."""
        repeats = np.ceil(self.repeats).astype(int)
        if (total := repeats.sum()) <= most:
            return np.repeat(np.arange(len(repeats)), repeats)
        drawn = np.sort(np.random.default_rng(0).choice(total, most, replace=False))
        return np.searchsorted(np.cumsum(repeats), drawn, "right")

    @functools.cached_property
    def precision(self) -> np.ndarray:
        """The weight of one repeat."""
        return self.rows._replace(freq_weights=None).weight

    @functools.cached_property
    def is_binary(self) -> bool:
        """Whether each row is a single trial. Weights on 0/1 outcomes do not make it several."""
        rows = self.rows
        single = (rows.y == 0) | (rows.y == 1)
        if rows.trials is not None:
            single &= rows.trials == 1
        return bool(single[rows.active].all())

    @property
    def has_case_weights(self) -> bool:
        """Whether the weights only say how much a row counts, and not how little it varies."""
        family = self.family
        if self.rows.weights is None or family.estimates_dispersion:
            return False
        return not family.weights_are_trials or (family.takes_trials and self.is_binary)

    @functools.cached_property
    def case_weights(self) -> np.ndarray:
        """The case weights, or ones, scaled to add up to Kish's (1965) effective sample size."""
        weights = self.precision if self.has_case_weights else np.ones(len(self.repeats))
        return weights * (self.repeats @ weights) / (self.repeats @ weights**2)

    @property
    def trusts_variance(self) -> bool:
        """Whether the scores are taken to vary as much as the information says."""
        return not (self.fit.robust or self.has_case_weights)

    @property
    def observed_scale(self) -> float:
        """The variance of the scores over their information."""
        return self.sums.score_squares / self.sums.curvature

    @functools.cached_property
    def moments(self) -> Moments:
        return per_row(_moments, self.fit, self.row, observed_means(self.rows))

    @property
    def rank(self) -> float:
        """The number of parameters that shape the mean; with a ridge, the effective number."""
        return self.fit.nobs * self.family.responses_per_row - self.fit.df_resid

    @functools.cached_property
    def sums(self) -> InformationSums:
        if not self._has_large_factor:
            self.require_whole_inverse()
        return self.with_data.sum(information_sums, self.with_data.problem.choices, None)

    @property
    def _has_large_factor(self) -> bool:
        """Whether the information is kept as an `Arrow`, and its inverse as a `LowRank`."""
        wide = self.fit.layout.size > _MAX_PARAMETERS
        return wide and self.rows.is_sparse and self.with_data.problem.plan.hessian == "block arrow"

    def require_whole_inverse(self) -> None:
        self.family.require_reference()
        if (size := self.fit.layout.size) > _MAX_PARAMETERS:
            raise ValueError(
                f"This needs the whole inverse information, which is not formed for more than "
                f"{_MAX_PARAMETERS:,} parameters; this model has {size:,}. Residuals that are "
                "not standardised do without it."
            )

    @functools.cached_property
    def whole_root(self) -> np.ndarray:
        """R, with R R' the inverse information in the solver's parameters, at dispersion 1.

        A parameter that is aliased, on a bound or set to zero by a lasso has a row of zeros.
        """
        self.require_whole_inverse()
        problem, estimates = self.with_data.problem, self.fit.estimates
        dropped, params = problem.held(estimates.finite), self.with_data.params
        root = np.diag(1.0 * ~(estimates.aliased | dropped))
        matrix = root @ self.sums.information @ root
        with self.with_data.placement.scope():
            penalty = penalty_hessian(problem.smooth_near(params), params)
        for attempt in range(3):
            if attempt:  # another pass, in the basis found so far, regains the lost digits
                matrix = self.with_data.sum(information_sums, problem.choices, root).information
            if penalty is not None:
                matrix = matrix + root.T @ penalty @ root
            step, condition = _inverse_root(matrix)
            root = root @ step
            if condition < _WELL_CONDITIONED or self.rows.is_sparse:  # a basis would be dense
                break
        return root

    @functools.cached_property
    def root(self) -> np.ndarray:
        """`whole_root`, with the extras held that only say how the response is spread."""
        root = self.whole_root
        held = root[self._is_spread]
        held = np.linalg.qr(held[held.any(axis=1)].T).Q
        return root - root @ held @ held.T

    @property
    def _is_spread(self) -> np.ndarray:
        return np.array([False] * self.fit.layout.coef_count + self.family.sets_spread)

    @functools.cached_property
    def _inverse(self) -> np.ndarray | LowRank:
        """`root` times its transpose."""
        if not self._has_large_factor:
            return self.root @ self.root.T
        information, penalty = self.sums.information, self.with_data.problem.penalty
        information = information if penalty is None else information + penalty
        idle = self.fit.estimates.aliased | (information.diagonal() == 0)
        return inverse_among(information, idle | self._is_spread)

    def uncentred(self, root: np.ndarray) -> np.ndarray:
        """A root in the user's parameters."""
        return self.with_data.problem.model.uncentred(root)

    @property
    def deletion(self) -> Deletion:
        return self._by_row[0]

    @property
    def link_test_terms(self) -> LinkTestTerms:
        return self._by_row[1]

    @functools.cached_property
    def _by_row(self) -> tuple[Deletion, LinkTestTerms]:
        cross = self.sums.link_cross
        projection = (
            cross @ self._inverse if self.rows.is_sparse else self.root @ (cross @ self.root)
        )
        return self.with_data.map(
            row_diagnostics, self.with_data.problem.choices, self._metric, projection
        )

    @property
    def _metric(self) -> np.ndarray | LowRank:
        """The inverse information, for a sparse design; for a dense one, its root."""
        return self._inverse if self.rows.is_sparse else self.root

    def sandwich_by_row(self) -> np.ndarray:
        """(n, D, D): the covariance of each row's arguments under HC3."""
        meat = self.with_data.sum(hc3_meat, self.with_data.problem.choices, self._metric)
        sandwich = self._inverse @ as_operator(meat) @ self._inverse
        return self.with_data.map(row_covariances, sandwich)


def _with_data(fit: Fit, X: Any, y: Array, options: Options) -> FitWithData:
    """Attach the rows. On an edge they take the observed information, as the covariance does.

    The expected information is infinite there, which would show as collinearity and influence.
    It is kept only if the observed one is singular, so that some means must stay on the edge.
    """
    compact = fit.layout.size > _MAX_PARAMETERS
    if fit.status == Status.BOUNDARY and fit.family.has_bounded_domain and not compact:
        observed = FitWithData(fit, X, y, options._replace(information="observed"))
        matrix = observed.sum(information_sums, observed.problem.choices, None).information
        kept = np.flatnonzero(~fit.estimates.aliased[: fit.layout.coef_count])
        matrix = matrix[np.ix_(kept, kept)]
        if np.all(np.diag(matrix) > 0) and _inverse_root(matrix)[1] < _SINGULAR:
            return observed
    return FitWithData(fit, X, y, options, compact=compact)


def _moments(family: Likelihood, free: Array, row: Row, y: Array) -> Moments:
    values, first = values_of(family, free, row), jnp.eye(len(row.eta))[0]
    mean, slope = jax.jvp(lambda eta: family.mean(eta, values), (row.eta,), (first,))
    return Moments(
        observed=family.indicators(y, values),
        mean=mean,
        slope=slope,
        variance=family.variance(row.eta, values) if family.knows_variance else None,
        deviance=family.unit_deviance(y, row.eta, values) if family.has_deviance else None,
    )


def _inverse_root(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a root of the inverse, and the scaled matrix's condition. Empty rows stay empty."""
    diagonal, root = np.abs(np.diag(matrix)), np.zeros_like(matrix)
    used = diagonal > 0
    if not used.any():
        return root, 1.0
    scale = diagonal[used] ** -0.5
    values, vectors = np.linalg.eigh(matrix[np.ix_(used, used)] * scale * scale[:, None])
    values = np.maximum(np.abs(values), np.finfo(float).eps)
    root[np.ix_(used, used)] = scale[:, None] * vectors / np.sqrt(values)
    return root, values.max() / values.min()
