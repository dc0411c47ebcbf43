"""`Fitted`: the values, tables, tests and predictions that every model has."""

import abc
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd

from jaxglm._plan import Plan
from jaxglm._status import Status
from jaxglm._warnings import listed, warn
from jaxglm.fitting.result.delta_method import linearised
from jaxglm.fitting.result.fit import Contrast, Fit, Test
from jaxglm.fitting.result.prediction import inestimable_rows
from jaxglm.formula.constraints import parse_constraints
from jaxglm.inference.nested_tests import NestedTests, TestKind
from jaxglm.inference.profile import profile_limits, unconstrained
from jaxglm.inference.refits import Refitter
from jaxglm.models.base.bands import confidence_band
from jaxglm.models.base.coefficients import Coefficients
from jaxglm.models.base.estimability import warn_inestimable, why_inestimable
from jaxglm.models.base.parameter_names import constrained, extra_labels, positions_of
from jaxglm.models.data.new_rows import NewRows, response_sizes
from jaxglm.models.data.sample import Rowless, Sample
from jaxglm.models.data.terms import terms_of
from jaxglm.models.plots import Axes, Figure
from jaxglm.models.tables.anova import anova_table
from jaxglm.models.tables.summary import Summary
from jaxglm.models.tables.wald import critical_value, wald_table
lazy from jaxglm.models.plots import model as plots


class Absent:
    """Takes an inherited method out of a model for which it has no meaning, and says why."""

    def __init__(self, why: str) -> None:
        self._why = why

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(f"A {owner.__name__} has no {self._name!r}. {self._why}")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fitted(abc.ABC):
    """The base of every model. A method stands in the class whose assumptions it needs.

    - `Fitted` needs only estimates and their covariance.
    - `MarginalModel` needs coefficients that describe the population's mean: `glm` and `gee`.
    - `Model` needs independent rows as well: `glm` alone.
    """

    fit: Fit
    _sample: Sample
    plan: Plan | None = dataclasses.field(default=None, kw_only=True)
    """How it was fitted: the algorithm, Hessian type, driver and back end. It is not saved."""

    def __dir__(self) -> list[str]:
        """Leave out what is `Absent`."""
        return list({name for name in dir(type(self)) if hasattr(type(self), name)} | {*vars(self)})

    @property
    def coef(self) -> pd.Series:
        return pd.Series(self.fit.layout.flatten(self.fit.coef), self._index, copy=True)

    @property
    def se(self) -> pd.Series:
        return pd.Series(self.fit.layout.flatten(self.fit.se), self._index, copy=True)

    @property
    def cov(self) -> pd.DataFrame:
        return pd.DataFrame(self.fit.cov, self._index, self._index)

    @property
    def extra(self) -> dict[str, Any]:
        return {name: np.array(value)[()] for name, value in self.fit.extra.items()}

    @property
    def extra_se(self) -> dict[str, Any]:
        return {name: np.array(value)[()] for name, value in self.fit.extra_se.items()}

    @property
    def fitted(self) -> pd.Series:
        """The fitted means, labelled as the rows that were kept."""
        rows = self._with_trials(NewRows.of_sample(self._sample), None, None)
        return rows.predicted(self.fit, "response")

    @property
    def loglik(self) -> float:
        return float(self.fit.loglik)

    @property
    def deviance(self) -> float:
        return float(self.fit.deviance)

    @property
    def dispersion(self) -> float:
        return float(self.fit.dispersion)

    @property
    def nobs(self) -> float:
        return _whole_if_possible(self.fit.nobs)

    @property
    def df_resid(self) -> float:
        return _whole_if_possible(self.fit.df_resid)

    @property
    def status(self) -> Status:
        return self.fit.status

    @property
    def converged(self) -> bool:
        return bool(self.fit.converged)

    @property
    def aic(self) -> float:
        return 2 * self._parameter_count - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self._parameter_count - 2 * self.loglik

    @functools.cached_property
    def null_deviance(self) -> float:
        """Of the model with only the intercept, if there is one, the offset and the weights."""
        sample = self._sample
        return sample.null_deviance if isinstance(sample, Rowless) else self._fit_null_deviance()

    @abc.abstractmethod
    def summary(self) -> Summary:
        """The model as text; a notebook shows it as HTML."""

    def table(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """Estimate, se, statistic, p, lower and upper for each coefficient.

        `exponentiate` gives odds or rate ratios: the estimate and its limits are exponentiated,
        `se` follows by the delta method, and the test stays as it is.
        """
        fit = self.fit
        columns = map(fit.layout.flatten, (fit.coef, fit.se, fit.statistic, fit.p))
        return wald_table(fit, Contrast(*columns), self._index, level, exponentiate)

    def contrast(
        self, L: str | Any, level: float = 0.95, exponentiate: bool = False
    ) -> pd.DataFrame:
        """The columns of `table` for text such as "a - b, c", a matrix, or a JAX function.

        Text may name estimated `extra`, and a function may take them as further arguments.
        """
        matrix, values, labels = self._constraints(L)
        if np.any(values != 0):
            raise ValueError("A contrast has no constant; to test one, use `wald_test`.")
        found = self._contrast(matrix)
        table = wald_table(self.fit, found, labels, level, exponentiate)
        if (lost := self._inestimable(matrix, found)).any():
            warn_inestimable(self.fit, self._sample, f"Contrast {listed(table.index[lost])}")
        return table

    def confint(
        self,
        level: float = 0.95,
        method: Literal["wald", "profile"] = "wald",
        *,
        names: str | Sequence[Any] | None = None,
    ) -> pd.DataFrame:
        """Lower and upper limits for each coefficient, or for those in `names`.

        "profile" gives the values that a likelihood-ratio test would just reject. Such an interval
        need not be symmetric, and is one-sided for a coefficient that is infinite.

        `names` may also hold estimated `extra`. Their limits stay within their range.
        """
        if method not in ("wald", "profile"):
            raise ValueError(f"`method` must be 'wald' or 'profile', not {method!r}.")
        positions = positions_of(names, self._index, self.fit.family)
        critical, limits = critical_value(self.fit, level), np.zeros((2, self.fit.layout.size))
        if method == "wald":
            estimate, se = unconstrained(self.fit)
            limits = estimate + np.outer([-critical, critical], se)
        else:
            refitter = self._refitter("method='wald'")
            limits.T[positions] = [profile_limits(refitter, index, critical) for index in positions]
            if (
                lost := (np.isnan(limits).any(axis=0) & ~self.fit.estimates.aliased)[positions]
            ).any():
                warn(
                    f"The profile of {list(positions.index[lost])} could not be followed to its "
                    "end, so a limit is NaN. The likelihood may be flat there, or the dispersion "
                    "unknown."
                )
        if positions.max() >= (count := self.fit.layout.coef_count):
            limits[:, count:] = constrained(self.fit.family, limits[:, count:])
        return pd.DataFrame(limits.T[positions], positions.index, ["lower", "upper"])

    def wald_test(self, hypothesis: str | Callable[..., Any] | Any, r: Any = 0) -> Test:
        """Test constraints jointly: text such as "a = b, c = 0", or `hypothesis @ coef = r`.

        `hypothesis` may also be a JAX function, such as `lambda b: b["a"] / b["b"]`. Whether its
        value is `r` is then tested by the delta method.
        """
        matrix, values, _ = self._constraints(hypothesis)
        test = self.fit.wald_test(matrix, values + r if isinstance(hypothesis, str) else r)
        if np.isnan(test.statistic):
            require_clusters(self.fit, int(test.df))
            if self._inestimable(matrix, self._contrast(matrix)).any():
                raise ValueError(
                    "This hypothesis cannot be tested, as it is not estimable. "
                    f"{why_inestimable(self.fit, self._sample)} To test a whole term, use `anova`."
                )
            further = " Or the clusters are too few for it." if self.fit.clusters else ""
            raise ValueError(
                "This hypothesis cannot be tested: it contradicts itself, or it involves a "
                "coefficient that is infinite or otherwise without a standard "
                f"error.{further}"
            )
        return Test(float(test.statistic), int(test.df), float(test.p))

    def anova(self, type: Literal[1, 2, 3] = 2, test: TestKind | None = None) -> pd.DataFrame:
        """`statistic`, `df` and `p` for each term; for a Gaussian model also its sum of squares.

        Args:
            type: 1 tests each term after those before it, 2 after all that do not contain it,
                and 3 after all others, as if the factors had sum-to-zero contrasts.
            test: "lr", "wald", "score" or "F". The default is "lr", or "wald" if the covariance
                is robust.
        """
        self.fit.family.require_reference()
        table = self._anova_table(type, self._tests(test))
        if (clusters := self.fit.clusters) is not None and (wide := table["df"] >= clusters).any():
            warn(f"There is no test of {listed(table.index[wide])}: {_too_few(clusters)}.")
        return table

    def predict(
        self,
        data: Any = None,
        scale: Literal["response", "link"] = "response",
        *,
        interval: Literal["confidence"] | None = None,
        level: float = 0.95,
        offset: Any = None,
        exposure: Any = None,
        columns: Mapping[str, Any] | None = None,
    ) -> pd.Series | pd.DataFrame:
        """One value for each row of `data`, or of the fitted rows; NaN where an input is missing.

        Per-row values are read from the columns that the fit named, unless they are given here.
        With `interval`, the result has the columns estimate, lower and upper.
        """
        rows = self._rows(data, scale, offset, exposure, columns)
        return self._predicted(self.fit, rows, scale, interval, level)

    def plot_coefficients(
        self, level: float = 0.95, exponentiate: bool = False, ax: Axes | None = None
    ) -> Figure:
        """The estimates with their intervals, without the intercept."""
        names = np.array(self._sample.flat_names(self.fit.family))
        shown = sorted(j for term in terms_of(self.fit, self._sample) for j in term.columns)
        shown = shown or list(range(len(names)))
        table = self.table(level, exponentiate).iloc[shown]
        return plots.coefficient_plot(table, names[shown].tolist(), level, exponentiate, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without its rows, to one file that `load` reads. It is done atomically.

        Raises:
            ValueError: if the formula holds code that `load` would refuse to run.
        """
        from jaxglm.storage.files import save  # it must know every subclass of this one

        save(self, path)

    @abc.abstractmethod
    def _fit_null_deviance(self) -> float: ...

    @abc.abstractmethod
    def _tests(self, kind: TestKind | None) -> NestedTests:
        """Return the tests of this kind, or raise an error that says why there are none."""

    @abc.abstractmethod
    def _refitter(self, instead: str) -> Refitter:
        """Return what a profile needs, or raise an error that advises the option `instead`."""

    def _ratio_to(self, smaller: Fitted) -> Test:
        """Test by the likelihood ratio. It is reached only if `_tests` offers that test."""
        raise NotImplementedError

    def _anova_table(self, type: Literal[1, 2, 3], tests: NestedTests) -> pd.DataFrame:
        return anova_table(self.fit, self._sample, type, tests)

    def _rows(self, data: Any, scale: str, offset: Any, exposure: Any, columns: Any) -> NewRows:
        if data is not None:
            return self._new_rows(data, scale, offset, exposure, columns)
        if not (offset is None and exposure is None and columns is None):
            raise ValueError("`offset`, `exposure` and `columns` go with `data`; pass it too.")
        return NewRows.of_sample(self._sample)

    def _new_rows(self, data: Any, scale: str, offset: Any, exposure: Any, columns: Any) -> NewRows:
        return NewRows.of_data(
            data, self._sample, self.fit.family, scale, offset, exposure, columns
        )

    def _with_trials(self, rows: NewRows, data: Any, trials: Any) -> NewRows:
        if not self.fit.family.mean_needs_trials:
            return rows
        given = {"weights": None, "trials": trials}
        return rows.among(response_sizes(data, self._sample, self.fit.family, given)["trials"])

    def _predicted(
        self, fit: Fit, rows: NewRows, scale: str, interval: str | None, level: float
    ) -> pd.Series | pd.DataFrame:
        if interval is None:
            return self._explained(rows.predicted(fit, scale), rows)
        if interval != "confidence":
            raise ValueError(f"`interval` must be 'confidence' or None, not {interval!r}.")
        return self._explained(confidence_band(fit, rows, scale, critical_value(fit, level)), rows)

    def _explained(self, predictions: Any, rows: NewRows) -> Any:
        """The `predictions`, after a warning if some are NaN because they are not estimable."""
        if (lost := inestimable_rows(self.fit, rows.in_numpy().X, predictions)).size:
            warn_inestimable(self.fit, self._sample, f"The prediction for row {listed(lost)}")
        return predictions

    @property
    def _index(self) -> pd.Index:
        parts, names = self.fit.family.parts, self._sample.names
        if len(parts) == 1:
            return pd.Index(names[0])
        pairs = [(part, name) for part, own in zip(parts, names, strict=True) for name in own]
        return pd.MultiIndex.from_tuples(pairs)

    @property
    def _parameter_count(self) -> float:
        family = self.fit.family
        rank = self.nobs * family.responses_per_row - self.df_resid
        return rank + sum(family.sets_spread) + self.fit.estimates_dispersion

    def _contrast(self, functions: Any) -> Contrast:
        return Contrast(*np.atleast_1d(*self.fit.contrast(functions)))

    def _inestimable(self, functions: Any, found: Contrast) -> np.ndarray:
        """Which of the contrasts that were `found` are NaN because of aliased columns."""
        lost, estimates = np.isnan(found.estimate), self.fit.estimates
        if not (lost.any() and estimates.aliased.any()):
            return np.zeros_like(lost)
        if self.fit._is_linearised(functions):
            functions = linearised(functions, estimates, self.fit.layout, self.fit.family)[1]
        return lost & ~estimates.estimable(np.atleast_2d(functions))

    def _constraints(self, given: str | Any) -> tuple[Any, np.ndarray, Any]:
        if callable(given):
            flatten, index = self.fit.layout.flatten, self._index

            @functools.wraps(given)  # its signature names the extras that it takes
            def by_name(coef: Any, **extra: Any) -> Any:
                return given(Coefficients(flatten(coef), index), **extra)

            return by_name, np.zeros(1), None
        if isinstance(given, str):
            names = self._sample.flat_names(self.fit.family)
            found = parse_constraints(given, names + extra_labels(self.fit.family))
            of_coef, of_extra = np.hsplit(found.matrix, [len(names)])
            return found if of_extra.any() else found._replace(matrix=of_coef)
        matrix = np.atleast_2d(given)
        return matrix, np.zeros(len(matrix)), None


def require_clusters(fit: Fit, restrictions: int) -> None:
    if fit.clusters is not None and restrictions >= fit.clusters:
        raise ValueError(
            f"This test has {restrictions} restrictions, and {_too_few(fit.clusters)}. "
            "Test fewer at a time."
        )


def _too_few(clusters: float) -> str:
    return f"{clusters:.0f} clusters are too few for more than {clusters - 1:.0f} in a joint test"


def _whole_if_possible(value: float) -> float:
    return int(value) if float(value).is_integer() else float(value)
