"""`Model`: the result of `glm`, with the methods that take its rows as independent."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import pandas as pd

from jaxglm._status import Status
from jaxglm.diagnostics.checks import run_checks
from jaxglm.diagnostics.influence import inflation, influence_table
from jaxglm.diagnostics.inspection import Inspection
from jaxglm.diagnostics.r_squared import pseudo_r_squared
from jaxglm.diagnostics.residuals import ResidualKind, residuals
from jaxglm.diagnostics.verdicts import ReportNames
from jaxglm.families import Likelihood
from jaxglm.fitting.fit import fit_named
from jaxglm.fitting.options import MAX_ITER, MODEL_COV, Cov, Information, Method, OnFailure, Options
from jaxglm.fitting.response import bind
from jaxglm.fitting.result.fit import Test
from jaxglm.inference.fit_with_data import FitWithData
from jaxglm.inference.nested_tests import NestedTests, TestKind
from jaxglm.inference.ratio_test import lr_test
from jaxglm.inference.refits import Refitter
from jaxglm.inference.simulate import draw_responses, repeated_rows
from jaxglm.models.base.bands import prediction_band
from jaxglm.models.base.bootstrap import Bootstrap, Resampling, bootstrap
from jaxglm.models.base.effects import MarginalModel
from jaxglm.models.base.fitted import Fitted
from jaxglm.models.base.null import null_deviance, null_fit
from jaxglm.models.data.new_rows import response_sizes
from jaxglm.models.data.sample import Sample
from jaxglm.models.data.settled_options import with_settled_options
from jaxglm.models.data.terms import predictor_groups, terms_of
from jaxglm.models.plots import Figure
from jaxglm.models.tables.report import Report
from jaxglm.models.tables.summary import Summary, summarise
from jaxglm.objectives.bounds import Bounds
from jaxglm.objectives.penalties import Firth, Penalty
lazy from jaxglm.models.plots import model as plots


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(MarginalModel):
    """A fitted model, from `glm` or `Model.from_arrays`. Its numbers are NumPy or pandas."""

    _not_sampled: ClassVar[str | None] = None
    """Why the family is not the distribution of the rows, if it is not."""

    @classmethod
    def of(cls, sample: Sample, family: Likelihood) -> Self:
        sample, names = with_settled_options(sample, family), sample.known_as(family)
        arguments = sample.X, sample.y, family, sample.add_intercept, sample.options
        fit, plan = fit_named(*arguments, names)
        return cls(fit, sample, plan=plan)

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
        penalty: Penalty | None = None,
        bounds: Bounds | None = None,
        dispersion: float | None = None,
        cov: Cov = MODEL_COV,
        cluster: Any = None,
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
    def log_evidence(self) -> float | None:
        """Laplace's approximation to the log marginal likelihood, under a `Prior` or a `Ridge`."""
        return None if self.fit.log_evidence is None else float(self.fit.log_evidence)

    def summary(self) -> Summary:
        """The model as text; a notebook shows it as HTML."""
        statistics = self.null_deviance, self.aic, self.bic
        return summarise(self.fit, self._sample, self.table(), *statistics)

    def predict(
        self,
        data: Any = None,
        scale: Literal["response", "link"] = "response",
        *,
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        offset: Any = None,
        exposure: Any = None,
        columns: Mapping[str, Any] | None = None,
        weights: Any = None,
        trials: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """One value for each row of `data`, or of the fitted rows; NaN where an input is missing.

        Per-row values are read from the columns that the fit named, unless they are given here.
        With `interval`, the result has the columns estimate, lower and upper: "confidence" bounds
        the mean, and "prediction" a new response, on the mean's scale. Only the latter takes
        `weights` and `trials`, though the mean of a binomial hurdle needs `trials` too.
        """
        if interval not in ("confidence", "prediction", None):
            raise ValueError(
                f"`interval` must be 'confidence', 'prediction' or None, not {interval!r}."
            )
        if interval != "prediction":
            idle_trials = trials is not None and not self.fit.family.mean_needs_trials
            if weights is not None or idle_trials:
                raise ValueError("`weights` and `trials` matter only for interval='prediction'.")
            rows = self._rows(data, scale, offset, exposure, columns)
            rows = self._with_trials(rows, data, trials) if scale == "response" else rows
            return self._predicted(self.fit, rows, scale, interval, level)
        self._require_distribution(scale)
        rows = self._rows(data, "distribution", offset, exposure, columns)
        rows = self._with_trials(rows, data, trials)
        given = {"weights": weights, "trials": trials}
        sizes = response_sizes(data, self._sample, self.fit.family, given)
        return self._explained(prediction_band(self.fit, rows, sizes, level), rows)

    def simulate(self, seed: int, draws: int | None = None) -> pd.Series | pd.DataFrame:
        """A new response for each fitted row, at the estimates; with `draws`, a column for each.

        A row occurs as often as its `freq_weights` say. Classes come as their labels, and a
        response of several columns has those columns.
        """
        with_data, family = self._sample.with_data(self.fit), self.fit.family
        drawn = draw_responses(with_data, seed, 1 if draws is None else draws)
        index = self._sample.index[repeated_rows(with_data)]
        tables: list[Any]
        if drawn.ndim == 3:
            names = list(family.levels or ("successes", "failures"))
            tables = [pd.DataFrame(y, index, names) for y in drawn]
        else:
            tables = [pd.Series(y, index, name=self._sample.response) for y in drawn]
            if family.levels is not None:
                labels = dict(zip(family.codes, family.levels, strict=True))
                kind = pd.CategoricalDtype(family.levels, ordered=bool(family.holds_intercept))
                tables = [y.map(labels).astype(kind) for y in tables]
        return tables[0] if draws is None else pd.concat(dict(enumerate(tables)), axis=1)

    def bootstrap(
        self, draws: int = 1000, seed: int = 0, method: Resampling | None = None
    ) -> Bootstrap:
        """Refit to `draws` resamples, as one batch. The result has `coef`, `se` and `confint`.

        Args:
            method: "rows" or "clusters" draws those with replacement, and "parametric" draws new
                responses from the fit. The default is "clusters" if the model has them, or "rows".
        """
        return bootstrap(self.fit, self._sample, self._index, draws, seed, method)

    def residuals(self, kind: ResidualKind = "deviance", seed: int = 0) -> pd.Series | pd.DataFrame:
        """The residuals of the fitted rows.

        Args:
            kind: "response", "working", "pearson", "deviance", "standardised" (the deviance
                residual over its standard error), "standardised_pearson" or "quantile".
            seed: for the randomisation in the quantile residuals of a discrete response.
        """
        found = residuals(self._inspect(), kind, seed)
        if found.ndim == 2:
            return pd.DataFrame(found, self._sample.index, list(self.fit.family.levels or ()))
        return pd.Series(found, self._sample.index, name=kind)

    def influence(self) -> pd.DataFrame:
        """Each row's "leverage" and "cooks_distance", and under "dfbetas" a column per coefficient.

        With `freq_weights` they are those of one repeat.
        """
        names = self._sample.flat_names(self.fit.family)
        labels = [("leverage", ""), ("cooks_distance", ""), *(("dfbetas", name) for name in names)]
        table = influence_table(self._inspect())
        return pd.DataFrame(
            table, self._sample.index, pd.MultiIndex.from_tuples(labels), copy=False
        )

    def vif(self) -> pd.Series:
        """The variance inflation factor of each term, generalised for those of several columns.

        To compare a term of df columns with others, take its factor to the power 1 / df.
        """
        self.fit.family.require_reference()
        inspection, terms = self._inspect(), terms_of(self.fit, self._sample)
        found: dict[Any, float] = {}
        for part in dict.fromkeys(term.part for term in terms):
            own = [term for term in terms if term.part == part]
            factors = inflation(inspection, [term.columns for term in own])
            found.update(zip([term.label for term in own], factors, strict=True))
        return pd.Series(found, dtype=float, name="vif")

    def pseudo_r_squared(self) -> pd.Series:
        """How much better than the null model, by the usual measures; NaN for one not defined."""
        sample, family = self._sample, self.fit.family
        null = null_fit(family, sample.has_intercept, sample.options, sample.fit_null)
        found = pseudo_r_squared(self._inspect(), null, self.null_deviance)
        return pd.Series(found, dtype=float, name="pseudo_r_squared")

    def check(self) -> Report:
        """A report on the model's assumptions, each with a figure, a verdict and what to try."""
        sample, inspection = self._sample, self._inspect()
        groups = predictor_groups(self.fit, sample)
        labels = ReportNames(sample.known_as(self.fit.family), sample.index, groups)
        clusters = tuple(pd.factorize(way)[0] for way in sample.options.cluster or ())
        return Report(self._title, run_checks(inspection, labels, clusters))

    def plot(self, seed: int = 0) -> Figure:
        """Four panels: the residuals' pattern, distribution and spread, and the rows' influence."""
        return plots.diagnostic_panels(self._inspect(), self._sample.index, self._title, seed)

    def _inspect(self) -> Inspection:
        sample = self._sample
        return Inspection(self.fit, sample.X, sample.y, sample.options, self._not_sampled)

    @property
    def _title(self) -> str:
        return ": ".join(filter(None, [self.fit.family.description, self._sample.formula]))

    def _fit_null_deviance(self) -> float:
        sample = self._sample
        return null_deviance(self.fit, sample.has_intercept, sample.options, sample.fit_null)

    def _tests(self, kind: TestKind | None, compact: bool = False) -> NestedTests:
        refitter = functools.partial(self._refitter, "test='wald'", compact)
        tests = NestedTests(self.fit, kind, self.fit.robust, refitter)
        if tests.by_wald and not self.fit.estimates.has_cov:
            raise ValueError("A Wald test needs standard errors, and this model has none.")
        if tests.kind == "score" and isinstance(self._sample.options.penalty, Firth):
            raise ValueError("Under Firth's penalty, use test='lr' for the penalised ratio.")
        return tests

    def _anova_table(self, type: Literal[1, 2, 3], tests: NestedTests) -> pd.DataFrame:
        return super()._anova_table(type, self._tests(tests.kind, compact=type != 3))

    def _refitter(self, instead: str, compact: bool = True) -> Refitter:
        """A `compact` one eliminates any large factor, and so can only hold coefficients."""
        self._require_likelihood(instead)
        options = self._sample.options._replace(cov="model", method="newton")
        return Refitter(FitWithData(self.fit, self._sample.X, self._sample.y, options, compact))

    def _ratio_to(self, smaller: Fitted) -> Test:
        self._require_likelihood("test='wald'")
        if not isinstance(smaller, Model):
            raise ValueError(
                f"A {type(smaller).__name__} is no special case of a `glm`. Pass it last."
            )
        smaller._require_maximum()
        return lr_test(smaller.fit, self.fit)

    def _require_maximum(self) -> None:
        if self.fit.penalised or self.status == Status.NOT_CONVERGED:
            raise ValueError(
                "The smaller model is bounded, penalised or unconverged, so it is no maximum."
            )

    def _require_likelihood(self, instead: str) -> None:
        if self.fit.robust:
            raise ValueError(
                "This model has a robust covariance, and a result from the likelihood itself "
                f"would ignore that. Use {instead} or `bootstrap`, or fit with cov='model'."
            )
        if self.fit.on_bound is not None:
            raise ValueError(
                "Within `bounds` a likelihood ratio or score need not have a chi-square "
                f"distribution. Use {instead} or `bootstrap`, or fit without them."
            )
        if not isinstance(penalty := self._sample.options.penalty, Firth | None):
            raise ValueError(
                f"Under the penalty {penalty} a likelihood ratio or score has no chi-square "
                "distribution. Fit without it, or use `bootstrap`."
            )
        if self.status == Status.NOT_CONVERGED:
            raise ValueError("The fit did not converge, so it has no maximum to test against.")

    def _require_distribution(self, scale: str) -> None:
        family = self.fit.family
        if scale != "response":
            raise ValueError("A prediction interval is for a response, so it has no other `scale`.")
        if self._not_sampled:
            raise ValueError(f"This model has no prediction interval: {self._not_sampled}.")
        if family.levels is not None:
            raise ValueError("Classes have no prediction interval; `predict` gives their chances.")
        if not self.fit.estimates.has_cov:
            raise ValueError("A prediction interval needs standard errors, and this fit has none.")
        if not family.has_cdf:
            reason = "defines no `cdf`" if family.has_loglik else "is a quasi-family"
            raise ValueError(
                f"A prediction interval needs a distribution, and {family.name} {reason}."
            )
