"""`Model`: a fit with names, tables and predictions."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from jaxglm.families import Likelihood
from jaxglm.fitting import (
    MAX_ITER,
    Contrast,
    Cov,
    Fit,
    FitWarning,
    Information,
    Method,
    OnFailure,
    Options,
    Ridge,
    Status,
    Test,
    bind,
    fit_named,
)
from jaxglm.frames import parse_constraints
from jaxglm.models._prediction import NewRows, confidence_band
from jaxglm.models._sample import Sample
from jaxglm.models._summary import Summary, summarise
from jaxglm.models._tables import critical_value, wald_table


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted model, from `glm` or `Model.from_arrays`. Its numbers are NumPy or pandas."""

    fit: Fit
    _sample: Sample

    @classmethod
    def of(cls, sample: Sample, family: Likelihood) -> Self:
        names = sample.known_as(family)
        arguments = sample.X, sample.y, family, sample.add_intercept, sample.options
        return cls(fit_named(*arguments, names, in_numpy=True), sample)

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        family: Likelihood | str,
        names: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        *,
        intercept: bool = False,
        weights: Any = None,
        freq_weights: Any = None,
        trials: Any = None,
        offset: Any = None,
        exposure: Any = None,
        columns: Mapping[str, Any] | None = None,
        penalty: Ridge | None = None,
        cov: Cov = "model",
        information: Information = None,
        method: Method = "newton",
        start: Any = None,
        tol: float | None = None,
        max_iter: int = MAX_ITER,
        on_failure: OnFailure = "error",
    ) -> Self:
        """Fit as `fit` does, in float64. `names` are for X's columns: x0, x1, ... by default."""
        options = Options.among(locals())
        family, y = bind(family, y, options)
        return cls.of(Sample.from_arrays(X, y, family, names, intercept, options), family)

    def __repr__(self) -> str:
        source = self._sample.formula or "from arrays"
        return f"<Model {source}, {self.fit.family}, {self.status.name}>"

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
        return NewRows.of_sample(self._sample).predicted(self.fit, "response")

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
        sample, family = self._sample, self.fit.family.held_at(self.fit.extra)
        if not family.has_deviance:
            return math.nan
        # Without an intercept the column is zero, and a ridge settles its idle coefficient.
        constants = [np.full((len(sample.index), 1), float(has)) for has in sample.has_intercept]
        X = constants[0] if len(constants) == 1 else dict(zip(family.parts, constants, strict=True))
        ridge = None if all(sample.has_intercept) else Ridge(1.0)
        options = sample.options._replace(
            penalty=ridge, cov=None, start=None, tol=None, max_iter=MAX_ITER, on_failure="last"
        )
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            null = fit_named(X, sample.y, family, False, options, sample.known_as(family), True)
        return float(null.deviance) if null.status < Status.NOT_CONVERGED else math.nan

    def summary(self) -> Summary:
        """The model as text; a notebook shows it as HTML."""
        statistics = self.null_deviance, self.aic, self.bic
        return summarise(self.fit, self._sample, self.table(), *statistics)

    def table(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """Estimate, se, statistic, p, lower and upper for each coefficient.

        `exponentiate` gives odds or rate ratios: the estimate and its limits are exponentiated,
        `se` follows by the delta method, and the test stays as it is.
        """
        fit = self.fit
        columns = map(fit.layout.flatten, (fit.coef, fit.se, fit.statistic, fit.p))
        return wald_table(fit, Contrast(*columns), self._index, level, exponentiate)

    def confint(self, level: float = 0.95, method: Literal["wald"] = "wald") -> pd.DataFrame:
        if method != "wald":
            raise ValueError(f"`method` must be 'wald', not {method!r}.")
        return self.table(level)[["lower", "upper"]]

    def contrast(
        self, L: str | Any, level: float = 0.95, exponentiate: bool = False
    ) -> pd.DataFrame:
        """The columns of `table` for linear combinations: text such as "a - b, c", or a matrix."""
        matrix, values, labels = self._constraints(L)
        if np.any(values != 0):
            raise ValueError("A contrast has no constant; to test one, use `wald_test`.")
        return wald_table(self.fit, self.fit.contrast(matrix), labels, level, exponentiate)

    def wald_test(self, hypothesis: str | Any, r: Any = 0) -> Test:
        """Test constraints jointly: text such as "a = b, c = 0", or `hypothesis @ coef = r`."""
        matrix, values, _ = self._constraints(hypothesis)
        test = self.fit.wald_test(matrix, values + r if isinstance(hypothesis, str) else r)
        if np.isnan(test.statistic):
            raise ValueError(
                "This hypothesis cannot be tested: it contradicts itself, or it involves a "
                "coefficient that is aliased, infinite or otherwise without a standard error."
            )
        return Test(float(test.statistic), int(test.df), float(test.p))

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
        if interval not in ("confidence", None):
            raise ValueError(f"`interval` must be 'confidence' or None, not {interval!r}.")
        if data is not None:
            rows = self._new_rows(data, scale, offset, exposure, columns)
        elif offset is None and exposure is None and columns is None:
            rows = NewRows.of_sample(self._sample)
        else:
            raise ValueError("`offset`, `exposure` and `columns` go with `data`; pass it too.")
        if interval is None:
            return rows.predicted(self.fit, scale)
        return confidence_band(self.fit, rows, scale, critical_value(self.fit, level))

    def _new_rows(self, data: Any, scale: str, offset: Any, exposure: Any, columns: Any) -> NewRows:
        return NewRows.of_data(
            data, self._sample, self.fit.family, scale, offset, exposure, columns
        )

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
        spread = sum(p.size for name, p in family.estimated.items() if not family.shapes_mean(name))
        rank = self.nobs * family.responses_per_row - self.df_resid
        return rank + spread + family.estimates_dispersion

    def _constraints(self, given: str | Any) -> tuple[np.ndarray, np.ndarray, Any]:
        if isinstance(given, str):
            return parse_constraints(given, self._sample.flat_names(self.fit.family))
        matrix = np.atleast_2d(given)
        return matrix, np.zeros(len(matrix)), None


def _whole_if_possible(value: float) -> float:
    return int(value) if float(value).is_integer() else float(value)
