"""`Fit`: the numbers of a fit, and what can be computed from them alone."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxglm._status import Status
from jaxglm.families import Likelihood
from jaxglm.fitting.result.delta_method import linearised
from jaxglm.fitting.result.estimates import Estimates
from jaxglm.fitting.result.methods import computed
from jaxglm.fitting.result.prediction import predict, warn_of_inestimable_rows
from jaxglm.fitting.result.tails import two_sided_log_p, wald_p
from jaxglm.linalg.low_rank import written_out
from jaxglm.objectives.layout import Layout
from jaxglm.runtime.arrays import Array, ArrayLike, namespace, stop_gradient

_RANK_ULPS = 100
"""An eigenvalue under so many roundings of the largest marks a redundant constraint."""
_CONTRADICTION_POWER = 0.25
"""Constraints contradict each other if over eps to this power of their squares is unexplained."""


class Contrast(NamedTuple):
    estimate: Array
    se: Array
    statistic: Array
    p: Array


class Test(NamedTuple):
    """A chi-square `statistic`. Where the fit has `t_df`, `p` comes from F."""

    statistic: Array
    df: Array
    p: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """The result of `fit`: a pytree that holds no data. A batch adds leading axes to all of it.

    With K linear predictors on one X, `coef` and `se` have shape (p, K). With a design each, they
    are dicts by part name. `cov`, `contrast` and `wald_test` take the predictors one after another.
    """

    coef: Any
    se: Any
    extra: dict[str, Array]
    extra_se: dict[str, Array]
    """Zero for a parameter that was held fixed."""
    loglik: Array
    deviance: Array
    dispersion: Array
    df_resid: Array
    nobs: Array
    iterations: Array
    status: Array
    family: Likelihood = dataclasses.field(repr=False)
    layout: Layout = dataclasses.field(repr=False)
    estimates: Estimates = dataclasses.field(repr=False)
    clusters: Array | None = dataclasses.field(default=None, repr=False)
    """The number of clusters, if there are any; with two ways of clustering, the smaller number."""
    ml_dispersion: Array | None = dataclasses.field(default=None, repr=False)
    """Tweedie's maximum-likelihood dispersion, at which `loglik`, the cdf and draws are taken."""
    log_evidence: Array | None = dataclasses.field(default=None, repr=False)
    """Laplace's approximation to the log marginal likelihood, under a `Prior` or a `Ridge`."""
    on_bound: Any = dataclasses.field(default=None, repr=False)
    """With `bounds`: which coefficients lie on theirs, laid out as `coef` is."""
    penalised: bool = dataclasses.field(default=False, repr=False, metadata={"static": True})
    robust: bool = dataclasses.field(default=False, repr=False, metadata={"static": True})
    """Whether the covariance is a sandwich, which a test from the likelihood would ignore."""
    known_dispersion: bool = dataclasses.field(default=False, repr=False, metadata={"static": True})

    @property
    @computed
    def converged(self) -> Array:
        return (self.status == Status.CONVERGED) | (self.status == Status.BOUNDARY)

    @property
    @computed
    def cov(self) -> Array:
        """The covariance of the coefficients; NaN for those that have no standard error."""
        xp, count = namespace(self.se), self.layout.coef_count
        missing = xp.isnan(self.layout.flatten(self.se))
        cov = written_out(self.estimates.cov)[..., :count, :count]
        return xp.where(missing[..., None] | missing[..., None, :], xp.nan, cov)

    @property
    @computed
    def statistic(self) -> Any:
        """z for each coefficient, or t where the fit has `t_df`."""
        return self.layout.arrange(self._per_coefficient()[0])

    @property
    @computed
    def log_p(self) -> Any:
        """The log of the two-sided p-value, accurate where `p` itself underflows."""
        return self.layout.arrange(self._per_coefficient()[1])

    @property
    @computed
    def p(self) -> Any:
        return jax.tree.map(namespace(self.se).exp, self.log_p)

    def predict(
        self,
        X: ArrayLike,
        *,
        offset: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        columns: Mapping[str, ArrayLike] | None = None,
        trials: ArrayLike | None = None,
        scale: Literal["response", "link"] = "response",
    ) -> Array:
        """The mean, or the linear predictor, for each row of X. X is laid out as in the fit.

        A row that the design cannot estimate, as it lies off the plane of aliased columns, is NaN.
        For a batch of fits, X and the per-row values may be shared or carry the batch's axes.
        `trials` is for a binomial hurdle, whose expected share of successes depends on them.
        """
        found = predict(self, X, scale, offset, exposure, columns, trials)
        warn_of_inestimable_rows(self, X, found)
        return found

    @computed
    def contrast(self, L: ArrayLike | str | Callable[..., Any]) -> Contrast:
        """Estimate and test `L @ coef`, for a vector or for each row of a matrix.

        If `L` is a JAX function of one fit's `coef`, it is `L(coef)`, by the delta method. Its
        further arguments are filled by name from `extra`. `L` may also be the name of an estimated
        `extra`, or a matrix with further columns for those, in the order of their names.
        """
        estimate, rows, defined, single = self._combined(L, "L")
        se = self._se_of(rows, defined)
        statistic, log_p = self._wald(estimate, se)
        found = Contrast(estimate, se, statistic, namespace(estimate).exp(log_p))
        return jax.tree.map(lambda column: column[..., 0][()], found) if single else found

    @computed
    def wald_test(self, R: ArrayLike | str | Callable[..., Any], r: ArrayLike = 0) -> Test:
        """Test `R @ coef = r` jointly. Redundant rows count once; contradictory ones give NaN.

        `R` may also be a function or a name, as in `contrast`.
        G clusters can carry G - 1 restrictions, and more give NaN.
        """
        estimate, rows, defined, _ = self._combined(R, "R")
        xp = namespace(estimate, r)
        if np.shape(r)[-1:] not in ((), estimate.shape[-1:]):
            raise ValueError(
                f"`r` has shape {np.shape(r)}, for {estimate.shape[-1]} constraint(s)."
            )
        se, at = self._se_of(rows, defined), slice(rows.shape[-1])
        cov = rows @ self.estimates.cov[..., at, at] @ xp.swapaxes(rows, -1, -2)
        usable = xp.all(se >= 0, axis=-1)
        scale = xp.where(se > 0, se, 1)
        z = xp.where(usable[..., None], estimate - xp.asarray(r, se.dtype), 0) / scale
        correlation = cov / (scale[..., None] * scale[..., None, :])
        eps = xp.finfo(se.dtype).eps
        inverse = xp.linalg.pinv(correlation, rtol=_RANK_ULPS * eps, hermitian=True)
        df = xp.round(xp.sum(inverse * correlation, axis=(-2, -1)))
        solved = xp.sum(inverse * z[..., None, :], axis=-1)
        left = z - xp.sum(correlation * solved[..., None, :], axis=-1)
        usable &= xp.sum(left**2, axis=-1) <= eps**_CONTRADICTION_POWER * xp.sum(z**2, axis=-1)
        # A two-way clustered covariance need not be definite.
        least = xp.linalg.eigvalsh(xp.where(usable[..., None, None], correlation, 0))[..., 0]
        usable &= least > -(eps**0.5)
        if self.clusters is not None:
            # The covariance has a rank of G - 1 at most, and would hide the other restrictions.
            df = xp.maximum(df, self._rank(rows))
            usable &= df < self.clusters
        statistic = xp.where(usable, xp.sum(z * solved, axis=-1), xp.nan)[()]
        return Test(statistic, df, wald_p(statistic, df, self.t_df)[()])

    @property
    def t_df(self) -> Array | None:
        """The degrees of freedom of the t and F distributions; None for z and chi-square tests."""
        if self.clusters is not None:  # as in Cameron and Miller (2015), section VI
            return self.clusters - 1
        return self.df_resid if self.estimates_dispersion else None

    @property
    def estimates_dispersion(self) -> bool:
        """Whether the family has a dispersion, and it was not given."""
        return self.family.estimates_dispersion and not self.known_dispersion

    def _se_of(self, rows: Array, defined: Array) -> Array:
        """What involves a coefficient on its bound is not normally distributed, so it has none."""
        if self.on_bound is not None:
            marks = self.layout.flatten(self.on_bound)[..., None, :]
            defined = defined & ~(marks & (rows[..., : self.layout.coef_count] != 0)).any(axis=-1)
        return self.estimates.se_of(rows, defined)

    def _per_coefficient(self) -> tuple[Array, Array]:
        return self._wald(self.layout.flatten(self.coef), self.layout.flatten(self.se))

    def _wald(self, estimate: Array, se: Array) -> tuple[Array, Array]:
        xp, df = namespace(estimate), self.t_df
        missing = xp.isnan(se)
        statistic = xp.where(missing, 1, estimate) / xp.where(missing, 1, se)
        log_p = two_sided_log_p(statistic, None if df is None else df[..., None])
        return xp.where(missing, xp.nan, statistic), xp.where(missing, xp.nan, log_p)

    def _rank(self, rows: Array) -> Array:
        """The number of independent functions among `rows`, whatever the coefficients' units."""
        xp, se = (
            namespace(rows, self.se),
            self._with_extra(self.se, self.extra_se)[..., : rows.shape[-1]],
        )
        rows = stop_gradient(rows * xp.where(se > 0, se, 1)[..., None, :])
        lengths = xp.linalg.norm(rows, axis=-1, keepdims=True)
        rows = xp.nan_to_num(rows / xp.where(lengths > 0, lengths, 1))
        eps = xp.finfo(se.dtype).eps
        values = xp.linalg.eigvalsh(rows @ xp.swapaxes(rows, -1, -2))
        return xp.sum(values > _RANK_ULPS * eps * values[..., -1:], axis=-1, dtype=se.dtype)

    def _with_extra(self, coef: Any, extra: Mapping[str, Array]) -> Array:
        """Join values for the coefficients and for the estimated extras along the last axis."""
        flat = self.layout.flatten(coef)
        further = [extra[name].reshape(*flat.shape[:-1], -1) for name in self.family.estimated]
        return namespace(flat).concatenate([flat, *further], axis=-1)

    def _is_linearised(self, given: Any) -> bool:
        if callable(given) or isinstance(given, str):
            return True
        return bool(self.family.estimated) and np.shape(given)[-1:] == (self.layout.size,)

    def _combined(self, given: Any, name: str) -> tuple[Array, Array, Array, bool]:
        """Do as `_linear`, also for a function, and say whether the result is a single number."""
        if not self._is_linearised(given):
            return *self._linear(given, name), np.ndim(given) == 1
        value, slopes = linearised(given, self.estimates, self.layout, self.family)
        if single := value.ndim == np.ndim(self.status):
            value, slopes = value[..., None], slopes[..., None, :]
        xp, aliased = namespace(value), self.estimates.aliased
        # An extra has no standard error if it lies at an end of its range.
        usable = xp.isfinite(self._with_extra(self.coef, self.extra_se)) | aliased
        smooth = xp.isfinite(slopes)
        defined = xp.all(smooth & ((slopes == 0) | usable[..., None, :]), axis=-1)
        # Far out along a separating direction a slope may round to zero.
        defined &= xp.isfinite(value) & (
            xp.any(slopes != 0, axis=-1) | xp.all(usable & ~aliased, axis=-1)[..., None]
        )
        slopes = xp.where(smooth, slopes, 0)
        defined &= self.estimates.estimable(slopes)
        return xp.where(defined, value, xp.nan), slopes, defined, single

    def _linear(self, matrix: Array, name: str) -> tuple[Array, Array, Array]:
        """The estimates of `matrix @ coef`, that matrix, and which are estimable and finite."""
        xp, estimates = namespace(self.se, matrix), self.estimates
        at = slice(self.layout.coef_count)
        matrix = xp.atleast_2d(xp.asarray(matrix, xp.result_type(estimates.finite)))
        if matrix.shape[-1] != at.stop:
            raise ValueError(
                f"`{name}` has {matrix.shape[-1]} columns, for {at.stop} coefficients."
            )
        estimate, finite, _ = estimates.of_rows(matrix, at)
        estimable = estimates.estimable(matrix)
        unsigned = ~finite & xp.any((matrix != 0) & estimates.unsigned[..., None, at], axis=-1)
        return xp.where(estimable & ~unsigned, estimate, xp.nan), matrix, finite & estimable
