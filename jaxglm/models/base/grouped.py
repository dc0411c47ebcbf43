"""What the results of `gee`, `glmm` and `conditional_logit` share."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NoReturn, get_args

import numpy as np
import pandas as pd

from jaxglm._status import FitWarning, Status
from jaxglm._warnings import warn
from jaxglm.fitting.messages import limit_note
from jaxglm.fitting.options import MAX_ITER
from jaxglm.fitting.result.fit import Fit, Test
from jaxglm.fitting.result.tails import wald_p
from jaxglm.inference.nested_tests import NestedTests, TestKind
from jaxglm.inference.refits import Refit, Subspace
from jaxglm.models.base.fitted import Fitted
from jaxglm.models.base.model import Model
from jaxglm.models.data.arguments import added
from jaxglm.models.data.sample import Sample
from jaxglm.models.tables.summary import ALIASED, Summary, compose_summary
from jaxglm.objectives.grouped.groups import Groups

Residual = Literal["response", "working", "pearson", "deviance"]
"""The kinds that are functions of one row alone."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GroupedModel(Fitted):
    """A model of rows that come in groups."""

    _groups: Groups
    _title: list[str]
    _facts: list[str]
    _ending: str | None

    _tests_offered: ClassVar[tuple[TestKind, ...]]
    """The default comes first."""
    _why_not: ClassVar[str]
    _why_aliased: ClassVar[str] = ALIASED

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._sample.formula}, {self._groups}, {self.status.name}>"

    def __getattr__(self, name: str) -> NoReturn:
        message = f"{type(self).__name__!r} object has no attribute {name!r}"
        if not name.startswith("_") and callable(getattr(Model, name, None)):
            message += ": that is for a `glm`, whose rows are independent"
        raise AttributeError(message)

    @property
    def n_groups(self) -> int:
        return len(self._groups)

    def summary(self) -> Summary:
        """The model as text; a notebook shows it as HTML."""
        lines = self._title, self._lines, self._ending, self._why_aliased
        return compose_summary(self.fit, self._sample, self.table(), *lines)

    @property
    def _lines(self) -> list[str]:
        return self._facts

    def _fit_null_deviance(self) -> float:
        return math.nan

    def _residuals(self, kind: Residual, sample: Sample) -> pd.Series | pd.DataFrame:
        if kind not in get_args(Residual):
            raise ValueError(
                f"`kind` must be one of {get_args(Residual)}, not {kind!r}: the other kinds take "
                "the rows as independent."
            )
        return Model(self.fit, sample).residuals(kind)

    def _refitter(self, instead: str) -> NoReturn:
        raise ValueError(f"{self._why_not} Use {instead}.")

    def _tests(self, kind: TestKind | None) -> NestedTests:
        kind = self._tests_offered[0] if kind is None else kind
        if kind not in self._tests_offered:
            offered = " or ".join(f"test={each!r}" for each in self._tests_offered)
            raise ValueError(f"There is no {kind!r} test here. {self._why_not} Use {offered}.")
        if self.status == Status.NOT_CONVERGED:
            raise ValueError("The fit did not converge, so it has no maximum to test against.")
        # Any dispersion is among the likelihood's parameters, and divides nothing.
        fit = dataclasses.replace(self.fit, dispersion=1.0)
        return NestedTests(fit, kind, False, lambda: _GroupedRefitter(self))  # type: ignore[arg-type,return-value]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LikelihoodModel(GroupedModel):
    """A grouped model that has a likelihood, and so criteria and likelihood-ratio tests."""

    _refit: Callable[[Sample], LikelihoodModel]

    _tests_offered = ("lr", "wald")
    _why_not = "Profiles, score tests and F tests are offered only for independent rows."

    def anova(self, type: Any = 2, test: TestKind | None = None) -> pd.DataFrame:
        """`statistic`, `df` and `p` for each term, as for a `glm`. `test` is "lr" or "wald"."""
        return super().anova(type, test)[list(Test._fields)]

    @property
    def _lines(self) -> list[str]:
        return [
            f"Log-likelihood {self.loglik:.2f}; AIC {self.aic:.2f}; BIC {self.bic:.2f}",
            *self._facts,
        ]

    @property
    def _parameter_count(self) -> float:
        return int(np.sum(~self.fit.estimates.aliased))

    def _refitted(self, X: np.ndarray, shift: np.ndarray | None = None) -> Fit:
        """Fit the same rows with another design, and with `shift` added to their offset."""
        options = self._sample.options
        options = options._replace(
            offset=added(options.offset, shift), start=None, max_iter=MAX_ITER, on_failure="error"
        )
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            return self._refit(dataclasses.replace(self._sample, X=X, options=options)).fit

    def _ratio_to(self, smaller: Fitted) -> Test:
        if not isinstance(smaller, type(self)):
            raise ValueError("A likelihood ratio needs two models of the same kind.")
        if not smaller._groups.agrees_with(self._groups):
            raise ValueError("The models are not nested: they group the rows differently.")
        if type(smaller.fit.family) is not type(self.fit.family):
            raise ValueError("The models differ in their family. Compare them by AIC.")
        return self._ratio(smaller)

    def _ratio(self, smaller: Fitted) -> Test:
        if smaller.status == Status.NOT_CONVERGED:
            raise ValueError("The smaller model did not converge, so it is no maximum.")
        statistic = np.maximum(2 * (self.loglik - smaller.loglik), 0)
        df = round(self._parameter_count - smaller._parameter_count)
        return Test(float(statistic), df, float(wald_p(statistic, df, None)))


class _GroupedRefitter:
    """It gives `NestedTests` its maxima, by fitting anew with the held columns at zero."""

    def __init__(self, model: LikelihoodModel) -> None:
        self.model, self.fits = model, dict[bytes, Fit]()

    def rank(self, space: Subspace) -> int:
        return int(np.sum(~self._fit(space).estimates.aliased))

    def maximum(self, space: Subspace) -> Refit:
        fit = self._fit(space)
        return Refit(fit.estimates.finite, fit.loglik, fit.status)

    def _fit(self, space: Subspace) -> Fit:
        if not space.held.any():
            return self.model.fit
        if (key := space.axes.tobytes() + space.origin.tobytes()) not in self.fits:
            X, at = np.asarray(self.model._sample.X), self.model.fit.layout.slices[0]
            shift = X @ space.origin[at] if space.origin.any() else None
            self.fits[key] = self.model._refitted(X @ space.axes[at, at], shift)
        return self.fits[key]


def ending(fit: Fit, sample: Sample, edge: str | None = None) -> str | None:
    """Warn of what is infinite or on an edge, and return the same words for the summary."""
    if fit.status == Status.NOT_CONVERGED:
        return None
    lines = [] if edge is None else [edge]
    if fit.estimates.undetermined.any():
        lines.append(limit_note(fit, sample.known_as(fit.family), takes_penalty=False) or "")
    if lines:
        warn(" ".join(lines))
    return " ".join(lines) or None
