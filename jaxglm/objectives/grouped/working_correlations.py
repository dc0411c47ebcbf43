"""The working correlations of GEE. Each is fitted to residuals, and can whiten a group's rows.

As in Prentice (1988) and R's geepack, the parameters minimise the sum, over all pairs of rows in a
group, of `w_i w_j (r_i r_j - correlation_ij)^2`. Here `w` are the weights, and `r` are Pearson's
residuals without them, scaled to a weighted mean square of 1. `fit` takes `w * r`.
"""

import abc
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import linalg, sparse

from jaxglm.linalg.dense import inverse_factors
from jaxglm.objectives.grouped.groups import Groups, Labelled
from jaxglm.optimize.newton import Evaluation, StoppingCriteria, maximise
from jaxglm.runtime.arrays import Array, Node, namespace, with_entry
from jaxglm.runtime.memory import require_memory

_MOST_SHOWN = 12
"""A summary prints the correlation matrix of up to this many times."""
_HIGHEST = 0.99
"""The correlation that is held in place of an estimate of 1 or more."""
_WHOLE_GAP = 1e-6
"""A gap this near to a multiple of the least gap is that multiple, as with times like 0.1 k."""
_AR1_CRITERIA = StoppingCriteria(tol=1e-5, iterations=40, evaluations=40, inflation=np.inf)
"""The last step is taken too, so the error that remains is about the square of `tol`."""


class Times(NamedTuple):
    """Row i was observed at `labels[codes[i]]`. The labels are in order."""

    codes: np.ndarray
    labels: pd.Index

    @classmethod
    def of(cls, time: Labelled) -> Self:
        order = time.labels.argsort()
        return cls(np.argsort(order)[time.codes], time.labels[order])

    def as_numbers(self) -> tuple[np.ndarray, str]:
        """Return the labels as numbers, and the name of their unit."""
        labels = self.labels.infer_objects()
        if isinstance(labels, pd.CategoricalIndex) and labels.ordered:
            return np.asarray(labels.codes, float), " level(s)"
        if labels.inferred_type in ("date", "datetime", "datetime64"):
            labels = pd.to_datetime(labels) - pd.to_datetime(labels[0])
        if labels.inferred_type == "timedelta64":
            return np.asarray(labels / pd.Timedelta(days=1)), " day(s)"
        if not pd.api.types.is_numeric_dtype(labels) or not np.isfinite(labels.astype(float)).all():
            raise ValueError(
                "For 'ar1', `time` must hold finite numbers, dates or an ordered categorical, "
                f"but holds {list(labels[:3])}."
            )
        return np.asarray(labels - labels[0], float), ""


class WorkingCorrelation(Node, abc.ABC):
    """`times` and `weights` are for the rows of `groups`. `fit` and `whiten` can be traced."""

    def __init__(self, groups: Groups, times: Times, weights: np.ndarray) -> None:
        self.groups, self.times, self.weights = groups, times, weights

    @abc.abstractmethod
    def fit(self, residuals: Array) -> Any:
        """Estimate the parameters."""

    @abc.abstractmethod
    def whiten(self, parameters: Any, rows: Array) -> Array:
        """Multiply each group by an inverse root of its correlation matrix, or else by NaN."""

    def instead_of(self, improper: Any) -> float | None:
        """Give a safe value to hold in place of an estimate that gives no correlation matrix.

        Just inside a negative bound, the mean of the largest group would get all the weight.
        """
        return _HIGHEST if improper > 0 else 0.0

    def named(self, parameters: Any) -> float | pd.DataFrame:
        return float(parameters)

    def describe(self, parameters: Any) -> list[str]:
        return [f"Working correlation {parameters:.4g}"]

    def _require_distinct_times(self) -> None:
        repeated = (np.diff(self.times.codes, prepend=-1) == 0) & (self.groups.ranks > 0)
        if repeated.any():
            row = np.argmax(repeated)
            raise ValueError(
                f"Group {self.groups.labels[self.groups.codes[row]]} has several rows at time "
                f"{self.times.labels[self.times.codes[row]]}, but this correlation needs a time "
                "of its own for each row of a group."
            )


class Independence(WorkingCorrelation):
    def fit(self, residuals: Array) -> Array:
        return 0.0

    def whiten(self, parameters: Array, rows: Array) -> Array:
        return rows

    def describe(self, parameters: float) -> list[str]:
        return []


class Exchangeable(WorkingCorrelation):
    def fit(self, residuals: Array) -> Array:
        products, pairs = (
            (self.groups.sums(a) ** 2).sum() - a @ a for a in (residuals, self.weights)
        )
        return products / pairs

    def whiten(self, parameters: Array, rows: Array) -> Array:
        """The eigenvalues are `along` for a group's mean, and `across` for the rest."""
        xp, groups = namespace(rows), self.groups
        along, across = xp.sqrt(1 + (groups.sizes - 1) * parameters), xp.sqrt(1 - parameters)
        share = (across / along - 1) / groups.sizes
        white = groups.repeat(share[:, None] * groups.sums(rows))
        white += rows
        white /= across
        return white


class Autoregressive(WorkingCorrelation):
    """The correlation is the parameter to the power of the time between two rows, in steps.

    A step is the least gap if all others are multiples of it, and else the median gap.
    """

    def __init__(self, groups: Groups, times: Times, weights: np.ndarray) -> None:
        super().__init__(groups, times, weights)
        self._require_distinct_times()
        numbers, unit = times.as_numbers()
        follows = groups.ranks > 0
        gaps = np.diff(numbers[times.codes], prepend=0)[follows]
        whole = np.round(gaps / gaps.min())
        regular = np.allclose(gaps / gaps.min(), whole, rtol=0, atol=_WHOLE_GAP)
        step = gaps.min() if regular else np.median(gaps)
        gaps = whole if regular else gaps / step
        self.step, self.usual_gap = f"{step:.4g}{unit}", np.median(gaps)
        # Powers are dear, so each distinct gap is raised once. Code -1 begins a group.
        self.codes = np.full(len(weights), -1)
        self.codes[follows], self.gaps = pd.factorize(gaps)
        # Only whole gaps allow a negative value, whose sign shows in the rows one step apart.
        self.follows, self.signed = follows[1:], self._by_row(regular & (self.gaps == 1))[1:] > 0

    def fit(self, residuals: Array) -> Array:
        products, pairs = (a[1:] * a[:-1] for a in (residuals, self.weights))
        xp = namespace(residuals)
        total, one = pairs @ self.follows, xp.ones(1)

        def evaluate(parameter: Array) -> Evaluation:
            """Give the part of minus half the sum of squares that depends on the parameter."""
            cross = self._over_pairs(residuals, parameter[0], self.gaps)
            squares = self._over_pairs(self.weights, parameter[0], 2 * self.gaps)
            merit, slope, curvature = (cross - squares / 2) / total
            return Evaluation(merit, slope * one, -curvature * xp.eye(1), one, one[0], one[0])

        start = xp.clip(abs(products @ self.follows) / total, 0.01, 0.99) ** (1 / self.usual_gap)
        start *= xp.where(products @ self.signed < 0, -1, 1)
        # With fractional powers a negative value is NaN, and the search ends against zero.
        return maximise(evaluate, start * one, _AR1_CRITERIA).params[0]

    def _over_pairs(self, a: Array, base: Array, gaps: Array) -> Array:
        """Sum `a_i a_j base^lag` over all pairs, with two derivatives in `base`.

        The earlier rows reach each row as one decaying total, `t_j = a_j + base^gap_j t_(j-1)`.
        That and its derivatives are bidiagonal systems, so the cost is linear in a group's size.
        """
        factors = 1, gaps, gaps * (gaps - 1)
        decay, slope, bend = (self._by_row(f * base ** (gaps - k)) for k, f in enumerate(factors))
        xp, value = namespace(a), _decaying_totals(decay, a)
        first = _decaying_totals(decay, slope * xp.roll(value, 1))
        second = _decaying_totals(decay, bend * xp.roll(value, 1) + 2 * slope * xp.roll(first, 1))
        return xp.array([a @ (value - a), a @ first, a @ second])

    def _by_row(self, by_gap: Array) -> Array:
        return namespace(by_gap).append(by_gap, 0.0)[self.codes]

    def whiten(self, parameters: Array, rows: Array) -> Array:
        """Take each row's innovation: what the row before it does not predict."""
        xp, carried = namespace(rows), self._by_row(parameters**self.gaps)[:, None]
        white = xp.roll(rows, 1, axis=0)
        white *= -carried
        white += rows
        white /= xp.sqrt(1 - carried**2)
        return white

    def describe(self, parameters: float) -> list[str]:
        return [f"Working correlation {parameters:.4g} between rows {self.step} apart in time"]


def _decaying_totals(decay: Array, news: Array) -> Array:
    """Solve `t_j = news_j + decay_j t_(j-1)`: by a parallel scan on a device, else by LAPACK."""
    if isinstance(news, jax.Array):
        return jax.lax.associative_scan(
            lambda early, late: (early[0] * late[0], early[1] * late[0] + late[1]), (decay, news)
        )[1]
    band = np.empty((2, len(news)), order="F")
    band[1, :-1] = -decay[1:]
    return linalg.lapack.dtbtrs(band, news, uplo="L", diag="U")[0]


class Unstructured(WorkingCorrelation):
    """A correlation for each pair of times; NaN for a pair that no group has."""

    def __init__(self, groups: Groups, times: Times, weights: np.ndarray) -> None:
        used, codes = np.unique(times.codes, return_inverse=True)
        super().__init__(groups, Times(codes, times.labels[used]), weights)
        self._require_distinct_times()
        if len(used) > len(groups):
            raise ValueError(
                f"'unstructured' has a correlation for each pair of {len(used):,} times, which "
                f"{len(groups):,} groups cannot determine. Use 'ar1' or 'exchangeable'."
            )
        what = f"The correlations of {len(used):,} times"
        require_memory(32 * (len(used) ** 2 + int(groups.sizes @ groups.sizes)), what, "Use 'ar1'.")
        # Groups of one size are stacked, and those with the same times share a factorisation.
        self.stacks = []
        for size in np.unique(groups.sizes):
            members = groups.of_size(size)
            which = pd.DataFrame(codes[members]).groupby(list(range(size))).ngroup().to_numpy()
            patterns = codes[members[np.unique(which, return_index=True)[1]]]
            self.stacks.append((members, patterns, which))
        self.pairs = self._products(weights)

    def _products(self, values: Array) -> Array:
        """For each pair of times, sum the products of the `values` within groups."""
        if isinstance(values, jax.Array):
            total = jnp.zeros_like(self.pairs)
            for members, _, _ in self.stacks:
                times, own = self.times.codes[members], values[members]
                total = total.at[times[..., None], times[:, None]].add(
                    own[..., None] * own[:, None]
                )
            return total
        table = sparse.csr_array(
            (values, self.times.codes, np.append(self.groups.starts, len(values)))
        )
        return (table.T @ table).toarray()

    def fit(self, residuals: Array) -> Array:
        return with_entry(
            self._products(residuals) / self.pairs, np.diag_indices(len(self.pairs)), 1
        )

    def whiten(self, parameters: Array, rows: Array) -> Array:
        white = namespace(rows).empty_like(rows)
        for members, patterns, which in self.stacks:
            roots = inverse_factors(parameters[patterns[:, :, None], patterns[:, None]])
            white = with_entry(white, members, roots[which] @ rows.take(members, axis=0))
        return white

    def instead_of(self, improper: np.ndarray) -> None:
        return None

    def named(self, parameters: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(parameters, self.times.labels, self.times.labels)

    def describe(self, parameters: np.ndarray) -> list[str]:
        if len(parameters) > _MOST_SHOWN:
            pairs = parameters[np.triu_indices_from(parameters, 1)]
            return [f"Working correlations from {np.nanmin(pairs):.3f} to {np.nanmax(pairs):.3f}"]
        table = self.named(parameters).to_string(float_format="{:.3f}".format)
        return ["Working correlation by time:", *table.splitlines()]


STRUCTURES: dict[str, type[WorkingCorrelation]] = {
    "independence": Independence,
    "exchangeable": Exchangeable,
    "ar1": Autoregressive,
    "unstructured": Unstructured,
}
