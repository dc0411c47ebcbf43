"""Responses that fall in one of several classes, ordered or not."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxglm.families.extra import Estimated
from jaxglm.families.likelihood import Likelihood, Response
from jaxglm.families.links import UNIT_LINKS, Link, as_link
from jaxglm.families.special.distributions import Tails
from jaxglm.families.special.elementary import log1mexp, non_negative, safe_log, times_log
from jaxglm.families.tracing.functions import Values
from jaxglm.runtime.arrays import Array, namespace

FEW_CLASSES = 8
"""Up to so many, an array for each class is quickest. More share one array, and its compilation."""
_MOST_NUMBERS = 50
"""More ordered classes than this, or more that are fractions, mean a numeric response."""
_VANISHING = 750.0
"""A difference of logs beyond which the smaller probability counts for nothing in any float."""


class _Categorical(Likelihood):
    """A family of classes. `levels` are their labels, and `codes` the numbers that `y` holds."""

    _static = (*Likelihood._static, "levels", "codes")
    unit_scale = has_deviance = True
    free_links = UNIT_LINKS | {"identity"}
    support_text = "one of the classes"
    levels: tuple[Any, ...]

    def _declare(self, levels: int | Sequence[Any] | None) -> None:
        levels = range(levels) if isinstance(levels, int) else () if levels is None else levels
        self.levels = tuple(np.asarray(levels, object).tolist())
        numeric = all(isinstance(level, int | float) for level in self.levels)
        self.codes = tuple(map(float, self.levels if numeric else range(len(self.levels))))
        fractions = not all(code.is_integer() for code in self.codes)
        if len(self.levels) > _MOST_NUMBERS and (fractions or not self.one_design):
            raise ValueError(
                f"The response has {len(self.levels):,} classes, and {self.name} takes at most "
                f"{_MOST_NUMBERS}{' that are not whole numbers' * self.one_design}. Merge some, "
                "or use a family for numbers."
            )
        if len(set(self.levels)) < len(self.levels) or len(self.levels) == 1:
            raise ValueError(f"{self.name} needs two or more different classes, not {self.levels}.")

    def _found_in(self, response: Response) -> Sequence[Any]:
        if response.levels is None:
            raise ValueError(
                f"Under a JAX transform the classes cannot be read from `y`. State them, as in "
                f"{self.name}({'levels' if isinstance(self, Ordinal) else 'classes'}=3)."
            )
        return response.levels

    def indicators(self, y: Array, values: Values) -> Array:
        return (y == np.asarray(self.codes, y.dtype)).astype(y.dtype)

    def log_probabilities(self, eta: Array, values: Values) -> Array:
        raise NotImplementedError

    def mean(self, eta: Array, values: Values) -> Array:
        return jnp.exp(self.log_probabilities(eta, values))

    def unit_deviance(self, y: Array, eta: Array, values: Values) -> Array:
        return -2 * self.kernel(y, eta, values)

    def supports(self, y: Array, values: Values) -> Array:
        return jnp.sum(self.indicators(y, values)) > 0

    def interior(self, mean_response: Array, count: Array) -> Array:
        return jnp.full_like(mean_response, self.codes[0])

    def first_level(self, typical: Array, values: Values) -> Array:
        return jnp.zeros_like(typical)

    def draw(
        self, key: Array, eta: Array, values: Values, trials: Array | None, dispersion: Array
    ) -> Array:
        if trials is not None:
            return jax.random.multinomial(key, trials, self.mean(eta, values), dtype=eta.dtype)
        return jnp.asarray(self.codes)[
            jax.random.categorical(key, self.log_probabilities(eta, values))
        ]

    def tails(
        self, y: Array, eta: Array, values: Values, trials: Array | None, dispersion: Array
    ) -> Tails:
        """In the order of `levels`. A number that is no class comes after those below it."""
        codes, probabilities = np.asarray(self.codes, y.dtype), self.mean(eta, values)
        is_class = y == codes
        reached = jnp.where(is_class.any(), np.arange(codes.size) <= is_class.argmax(), codes < y)
        return Tails(jnp.sum(probabilities * reached), jnp.sum(probabilities * ~reached))

    def variance(self, eta: Array, values: Values) -> Array:
        """Each class's probability: the divisor in Pearson's statistic."""
        return self.mean(eta, values)


class Multinomial(_Categorical):
    """Unordered classes: a logit for each against the reference.

    The response is labels, or a matrix of counts with a column per class.

    Args:
        reference: the class without coefficients; by default the first.
        classes: the labels, or their number if they are 0, 1, ... By default they are read from
            the response, which a JAX transform does not allow.
        symmetric: give a column of coefficients for every class, and have no reference. They sum
            to zero over the classes, except where a lasso decides their level.
    """

    _static = (*_Categorical._static, "reference", "counted", "symmetric")
    one_design = True

    def __init__(
        self,
        reference: Any = None,
        classes: int | Sequence[Any] | None = None,
        symmetric: bool = False,
    ) -> None:
        if symmetric and reference is not None:
            raise ValueError("A symmetric Multinomial has no `reference`. Give one or the other.")
        self._name, self.reference, self.counted = "Multinomial", reference, False
        self._declare(classes)
        if self.levels and reference is None:
            self.reference = self.levels[-1 if symmetric else 0]
        if self.levels and self.reference not in self.levels:
            raise ValueError(f"The reference {reference!r} is not among the classes {self.levels}.")
        self.symmetric = bool(symmetric)
        super().__init__(self.name, dict.fromkeys(self._parts(symmetric) or ["mean"], "identity"))

    def _parts(self, symmetric: bool) -> tuple[Any, ...]:
        others = tuple(level for level in self.levels if level != self.reference)
        return (*others, self.reference) if symmetric and others else others

    def with_reference_column(self, wanted: bool) -> Self:
        parts = self._parts(wanted)
        return self.replace(symmetric=wanted, parts=parts, links=self.links[:1] * len(parts))

    @property
    def description(self) -> str:
        if self.symmetric:
            return "Multinomial family, a predictor for each class"
        return f"Multinomial family, logits against {self.reference}"

    @property
    def canonical(self) -> bool:
        return True

    @property
    def has_cdf(self) -> bool:
        return not self.counted

    @property
    def responses_per_row(self) -> int:
        return len(self.levels) - 1 if self.counted else 1

    def for_response(self, response: Response) -> Self:
        classes = self.levels or response.width or self._found_in(response)
        family = type(self)(None if self.symmetric else self.reference, classes, self.symmetric)
        family = family.replace(counted=bool(response.width))
        if response.width and response.width != len(family.levels):
            raise ValueError(f"`y` has {response.width} columns, for the classes {family.levels}.")
        return family

    def unpack(self, y: Array, trials: Array | None) -> tuple[Array, Array | None, dict]:
        if not self.counted:
            return y, None, {}
        xp = namespace(y)
        total = xp.where(xp.min(y, axis=1) < 0, xp.min(y, axis=1), xp.sum(y, axis=1))
        shares = y.T / xp.where(total == 0, 1, total)
        return total, total, {f"share {k}": xp.asarray(s).copy() for k, s in enumerate(shares)}

    def indicators(self, y: Array, values: Values) -> Array:
        if "share 0" in values:
            return jnp.stack([values[f"share {k}"] for k in range(len(self.levels))])
        return super().indicators(y, values)

    def log_probabilities(self, eta: Array, values: Values) -> Array:
        if len(self.levels) <= FEW_CLASSES:
            return jnp.stack(self._log_probabilities(eta))
        count, at = len(self.levels) - 1, self.levels.index(self.reference)
        own = eta[count:] if self.symmetric else jnp.zeros_like(eta[:1])
        return jax.nn.log_softmax(jnp.concatenate([eta[:at], own, eta[at:count]]))

    def _log_probabilities(self, eta: Array) -> list[jax.Array]:
        # Scalars, not a vector, so that the rows stay on the innermost axis of every array.
        logits: list[jax.Array] = list(eta)
        own = logits.pop() if self.symmetric else jnp.zeros_like(eta[0])
        logits.insert(self.levels.index(self.reference), own)
        top = jax.lax.stop_gradient(jnp.maximum(jnp.max(eta), own))
        normaliser = jnp.log(sum(jnp.exp(logit - top) for logit in logits))
        return [logit - top - normaliser for logit in logits]

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        shares = self.indicators(y, values)
        if len(self.levels) > FEW_CLASSES:
            return jnp.sum(shares * self.log_probabilities(eta, values))
        return sum(shares[k] * log for k, log in enumerate(self._log_probabilities(eta)))

    def unit_deviance(self, y: Array, eta: Array, values: Values) -> Array:
        shares = self.indicators(y, values)
        saturated = jnp.sum(times_log(shares, safe_log(shares))) if self.counted else 0
        return 2 * (saturated - self.kernel(y, eta, values))

    def with_constants(self, y: Array, eta: Array, values: Values, trials: Array | None) -> Array:
        if trials is None:
            return self.kernel(y, eta, values)
        ways = gammaln(trials + 1) - jnp.sum(gammaln(trials * self.indicators(y, values) + 1))
        return trials * self.kernel(y, eta, values) + ways


class Ordinal(_Categorical):
    """Ordered classes: `P(y <= k) = inverse link(thresholds[k] - eta)`.

    This is the cumulative link model of McCullagh (1980). The thresholds take the place of the
    intercept, and are in `extra["thresholds"]`.

    Args:
        link: any whose inverse is a distribution function.
        levels: the classes from low to high, or their number if they are 0, 1, ... By default the
            order is that of numbers or of an ordered categorical.
    """

    holds_intercept = "thresholds"

    def __init__(
        self, link: Link | str = "logit", levels: int | Sequence[Any] | None = None
    ) -> None:
        self._name = "Ordinal"
        self._declare(levels)
        if as_link(link).built_in_name not in {None, *UNIT_LINKS}:
            raise ValueError(f"An ordinal link must be a distribution function, and {link} is not.")
        below = np.arange(1, len(self.levels))
        start = np.log(below / (len(self.levels) - below)) / 1.5
        super().__init__(self.name, link, {"thresholds": Estimated(start)})

    def for_response(self, response: Response) -> Self:
        if not self.levels and not response.ordered:
            raise ValueError(
                f"The response holds labels in no stated order: {response.levels}. Pass them from "
                "low to high as Ordinal(levels=[...]), or use an ordered categorical."
            )
        levels = self.levels or self._found_in(response)
        if response.levels is not None and set(response.levels) < set(levels):
            # A class without rows has no threshold of its own.
            levels = [level for level in levels if level in response.levels]
        return self if tuple(levels) == self.levels else type(self)(self.links[0], levels)

    def held_at(self, extra: Values) -> Self:
        return super().held_at({**extra, "thresholds": self.own_extra["thresholds"]})

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        link, cuts, chosen = self.links[0], values["thresholds"], self.indicators(y, values)
        lowest, highest = chosen[0] > 0, chosen[-1] > 0
        below, above = chosen[1:] @ cuts - eta[0], chosen[:-1] @ cuts - eta[0]
        below, above = jnp.where(lowest, above - 1, below), jnp.where(highest, below + 1, above)

        # A difference of probabilities keeps its digits when taken in the nearer tail.
        upper = highest | (~lowest & (below + above > 0))
        larger = jnp.where(
            upper, link.log_complement(below, values), link.log_inverse(above, values)
        )
        smaller = jnp.where(
            upper, link.log_complement(above, values), link.log_inverse(below, values)
        )
        open_ended = lowest | highest | (smaller <= larger - _VANISHING)
        gap = jnp.where(open_ended, 1, larger - smaller)
        in_order = 0 * jnp.sum(non_negative(jnp.diff(cuts)))
        return larger + jnp.where(open_ended, 0, log1mexp(gap)) + in_order

    def log_probabilities(self, eta: Array, values: Values) -> Array:
        return jax.vmap(lambda y: self.kernel(y, eta, values))(jnp.asarray(self.codes, eta.dtype))
