"""The base class of all families, which gives the distribution of one row's response."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxglm.families.links import Link
from jaxglm.families.parameterised import Parameterised
from jaxglm.families.special.distributions import Tails
from jaxglm.families.tracing.functions import Values
from jaxglm.runtime.arrays import Array, ArrayLike
from jaxglm.runtime.promotion import standard_promotion


class Response(NamedTuple):
    """The classes of a categorical response, as far as they are known before a fit."""

    levels: tuple[Any, ...] | None
    """The classes that occur; None if the response is traced, or a matrix."""
    ordered: bool
    width: int = 0
    """The number of columns, if it is a matrix of counts."""


class Guess(NamedTuple):
    """Starting values, given as one distribution that all rows share."""

    mean: Array
    """The inverse link of the first linear predictor."""
    extra: dict[str, Array]
    later_means: tuple[Array, ...] = ()
    """Likewise for the later linear predictors, which otherwise start at zero."""


class Likelihood(Parameterised, abc.ABC):
    """The distribution of one row's response, given K linear predictors and named values.

    `loglik`, `sample` and `cdf` take arrays. The rest take one row, with `eta` of shape (K,).
    """

    estimates_dispersion: ClassVar[bool] = False
    unit_scale: ClassVar[bool] = False
    """Whether `kernel` is known to be a log-likelihood as it stands, and not a multiple of one."""
    has_loglik = True
    reports_ml_dispersion = False
    """Whether a fit takes its likelihood, cdf and draws at the maximum-likelihood dispersion."""
    prefers_ml_dispersion = False
    """Whether `simulate` and `check` find that dispersion, though the fit does without it."""
    takes_trials = False
    weights_are_trials = False
    """Whether a row of weight w is the mean of w counts. `draw` and `tails` take w as `trials`."""
    may_count = False
    """Whether the response may be a count, so that the family can serve in a two-part model."""
    free_links: frozenset[str] = frozenset()
    """Links under which every linear predictor gives an allowed mean."""
    levels: tuple[Any, ...] | None = None
    """The classes of a categorical family; empty until they are known."""
    codes: tuple[float, ...] = ()
    one_design = False
    """Whether one formula serves all linear predictors, which are then the logits of classes."""
    symmetric = False
    """Whether the reference class has a predictor too, so that only their differences matter."""
    holds_intercept: str | None = None
    """An extra that enters as `extra - eta`, and so takes the intercept's place."""
    default_information: ClassVar[str] = "observed"
    support_text = "in the family's support"
    has_variance = has_deviance = False

    def loglik(
        self,
        y: ArrayLike,
        eta: ArrayLike,
        *,
        dispersion: ArrayLike = 1.0,
        trials: ArrayLike | None = None,
        extra: Values | None = None,
        columns: Values | None = None,
    ) -> Array:
        """The log-likelihood of each `y` at its linear predictor, with every constant.

        The arguments broadcast. With several predictors they lie along the last axis of `eta`.
        `extra` gives the values of the estimated parameters, as in `Fit.extra`.
        """
        if not self.has_loglik:
            raise ValueError(f"{self.name} is a quasi-family: it has no log-likelihood.")

        def row(eta: Array, values: Values, y: Array, dispersion: Array, trials: Array) -> Array:
            y = y if trials is None else y / jnp.where(trials == 0, 1, trials)
            return self.log_density(y, eta, values, None, trials, dispersion)

        self._check_ready(trials)
        return self.over_rows(row, eta, extra, columns, y, dispersion, trials)

    def sample(
        self,
        key: Array,
        eta: ArrayLike,
        *,
        dispersion: ArrayLike = 1.0,
        trials: ArrayLike | None = None,
        extra: Values | None = None,
        columns: Values | None = None,
    ) -> Array:
        """Draw a response for each linear predictor. The arguments are those of `loglik`."""

        def row(eta: Array, values: Values, dispersion: Array, trials: Array) -> Array:
            own = jax.random.fold_in(key, jax.lax.axis_index("row"))
            return jnp.asarray(self.draw(own, eta, values, trials, dispersion), eta.dtype)

        self._check_ready(trials)
        return self.over_rows(row, eta, extra, columns, dispersion, trials)

    def cdf(
        self,
        y: ArrayLike,
        eta: ArrayLike,
        *,
        dispersion: ArrayLike = 1.0,
        trials: ArrayLike | None = None,
        extra: Values | None = None,
        columns: Values | None = None,
    ) -> Array:
        """The probability of a response of `y` or less. The arguments are those of `loglik`."""

        def row(eta: Array, values: Values, y: Array, dispersion: Array, trials: Array) -> Array:
            return self.tails(y, eta, values, trials, dispersion).lower

        self._check_ready(trials)
        return self.over_rows(row, eta, extra, columns, y, dispersion, trials)

    @standard_promotion()
    def over_rows(
        self,
        function: Callable[..., Array],
        eta: Array,
        extra: Values | None,
        columns: Values | None,
        *further: Array | None,
    ) -> Array:
        """Broadcast `function(eta, values, *further)` of one row over arrays."""
        shared = {**self.fixed, **(extra or {})}
        if missing := [name for name in self.estimated if name not in shared]:
            raise ValueError(f"{missing} are estimated: give their values, as in extra=fit.extra.")
        eta = jnp.asarray(eta, jnp.result_type(jnp.asarray(eta), float))
        eta = eta[..., None] if len(self.parts) == 1 else eta
        given, structure = jax.tree.flatten((dict(columns or {}), further))
        first, *leaves = jnp.broadcast_arrays(
            eta[..., 0], *(jnp.asarray(leaf, eta.dtype) for leaf in given)
        )
        eta = jnp.broadcast_to(eta, first.shape + eta.shape[-1:]).reshape(-1, eta.shape[-1])

        def row(eta: Array, *leaves: Array) -> Array:
            columns, further = jax.tree.unflatten(structure, leaves)
            return function(eta, shared | columns, *further)

        results = jax.vmap(row, axis_name="row")(eta, *map(jnp.ravel, leaves))
        return results.reshape(first.shape + results.shape[1:])

    def _check_ready(self, trials: Array | None) -> None:
        self.check_trials(trials)
        if self.levels == ():
            raise ValueError(f"State the classes of {self.name}, or use the `family` of a fit.")

    def require_reference(self) -> None:
        if self.symmetric:
            raise ValueError(
                "This needs coefficients that vary freely, and those of a symmetric Multinomial "
                "sum to zero. Fit without symmetric=True, which gives the same probabilities."
            )

    def check_trials(self, trials: Array | None) -> None:
        if trials is not None and not self.takes_trials:
            raise ValueError(
                f"`trials` is for the binomial families, not for {self.name}. "
                "A custom family takes such values through `columns`."
            )

    def check_exposure(self, exposure: Array | None) -> None:
        link = self.links[0]
        if exposure is not None and link.built_in_name not in ("log", "cloglog"):
            raise ValueError(
                "`exposure` needs a log or cloglog link: its log is added to the linear "
                f"predictor, which under the {link.name} link does not scale a rate. "
                "Use `offset` if that is what you mean."
            )

    @abc.abstractmethod
    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        """The log-likelihood at dispersion 1, less any constant. NaN outside the domain."""

    def log_density(
        self,
        y: Array,
        eta: Array,
        values: Values,
        weight: Array | None,
        trials: Array | None,
        dispersion: Array,
    ) -> Array:
        """The whole log-likelihood. With `trials`, `y` is the proportion of successes."""
        return self.with_constants(y, eta, values, trials) * (1 if weight is None else weight)

    def with_constants(self, y: Array, eta: Array, values: Values, trials: Array | None) -> Array:
        """`log_density` at a weight and a dispersion of 1."""
        return self.kernel(y, eta, values)

    def is_nan_at(self, y: Array, eta: Array, values: Values) -> Array:
        """Whether the log-likelihood, or a derivative in `eta` or an estimated extra, is NaN."""
        estimated = {name: values[name] for name in self.estimated}

        def loglik(eta: Array, estimated: Values) -> Array:
            return self._as_written(y, eta, {**values, **estimated})

        found = loglik(eta, estimated), jax.jacfwd(loglik, (0, 1))(eta, estimated)
        return jnp.isnan(ravel_pytree(found)[0]).any()

    def _as_written(self, y: Array, eta: Array, values: Values) -> Array:
        return self.kernel(y, eta, values)

    def barrier(self, typical: Array, eta: Array, values: Values) -> Array:
        """A log barrier: it is like `kernel` at a `typical` response, and -inf on the boundary."""
        return self.kernel(typical, eta, values)

    def mean(self, eta: Array, values: Values) -> Array:
        return self.links[0].inverse(eta[0], values)

    def indicators(self, y: Array, values: Values) -> Array:
        """Return the response on the scale of `mean`: `y` itself, or a 0 or 1 for each class."""
        return y

    def variance(self, eta: Array, values: Values) -> Array:
        raise NotImplementedError

    def unit_deviance(self, y: Array, eta: Array, values: Values) -> Array:
        raise NotImplementedError

    def draw(
        self, key: Array, eta: Array, values: Values, trials: Array | None, dispersion: Array
    ) -> Array:
        raise ValueError(f"{self.name} cannot be sampled: it defines no `sample`.")

    def tails(
        self, y: Array, eta: Array, values: Values, trials: Array | None, dispersion: Array
    ) -> Tails:
        """Return `P(Y <= y)` and `P(Y > y)`. With `trials`, `y` is a count, as a draw is."""
        raise ValueError(f"{self.name} has no distribution function: it defines no `cdf`.")

    def supports(self, y: Array, values: Values) -> Array:
        return jnp.isfinite(y)

    def informs(self, y: Array, values: Values) -> Array:
        """For each linear predictor, whether the row's log-likelihood depends on it."""
        return jnp.ones(len(self.parts), bool)

    def interior(self, mean_response: Array, count: Array) -> Array:
        """The mean of `count` responses, moved off the edge of the range of means."""
        return mean_response

    def first_level(self, typical: Array, values: Values) -> Array:
        """A constant at which to start the first linear predictor; NaN if there is no guess."""
        return self.links[0].forward(typical, values)

    def guess_extra(self, mean: Array, variance: Array) -> dict[str, Array]:
        """Starts for extras that have the units of the response, given its moments."""
        return {}

    def other_guesses(self, usual: Guess) -> list[Guess]:
        """Return further starts, for a likelihood that often has several maxima."""
        return []

    def tabulated(self) -> Self:
        """The family with any table that its density reads, for a program that runs many times."""
        return self

    def untabulated(self) -> Self:
        """The family without that table, which a batch of fits would repeat for each member."""
        return self

    def for_response(self, response: Response) -> Self:
        """A categorical family with its classes known."""
        return self

    def with_reference_column(self, wanted: bool) -> Self:
        """A multinomial with a last linear predictor for its reference class, or without one."""
        return self

    def unpack(self, y: Array, trials: Array | None) -> tuple[Array, Array | None, dict]:
        """All rows' response as a vector, the trials that multiply it, and any further columns."""
        return y, trials, {}

    @property
    def has_bounded_domain(self) -> bool:
        """Whether a linear predictor might leave the domain. If not, no barrier is compiled."""
        return any(link.built_in_name not in self.free_links for link in self.links)

    @property
    def has_cdf(self) -> bool:
        return self.has_loglik

    @property
    def knows_variance(self) -> bool:
        """Whether `variance` is defined. `has_variance` adds that it gives the information."""
        return True

    @property
    def responses_per_row(self) -> int:
        return 1

    @property
    def quadratic(self) -> bool:
        """Whether the mean is the linear predictor, and the information does not depend on it."""
        return False

    @property
    def canonical(self) -> bool:
        """Whether observed and expected information are known to be the same."""
        return False

    def shapes_mean(self, name: str) -> bool:
        """Whether an extra costs a residual degree of freedom, as a coefficient does."""
        return name == self.holds_intercept or name not in self.own_extra

    @property
    def sets_spread(self) -> list[bool]:
        """For each estimated number, whether it leaves the mean alone, as theta does."""
        return [not self.shapes_mean(name) for name in self.estimated_names]

    @property
    def mean_arguments(self) -> set[str]:
        """The named values that a prediction needs."""
        return self.arguments_of("inverse", "mean")

    @property
    def interval_link(self) -> Link | None:
        """The scale of a mean's confidence limits, if not that of the first linear predictor."""
        return None

    @property
    def mean_needs_trials(self) -> bool:
        """Whether the expected share of successes depends on the number of trials."""
        return False

    @property
    def cdf_arguments(self) -> set[str]:
        """The named values that a prediction interval needs."""
        return self.mean_arguments | self.arguments_of("cdf")
