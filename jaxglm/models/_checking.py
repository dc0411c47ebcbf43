"""The predictions and diagnostics of a model."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd

from jaxglm import analysis
from jaxglm.models._anova import terms_of
from jaxglm.models._effects import curve_rows, effects_table
from jaxglm.models._null import null_fit
from jaxglm.models._predicting import Predicting
from jaxglm.models._prediction import confidence_band, prediction_band, response_sizes
from jaxglm.models._report import Report
from jaxglm.models._tables import critical_value
from jaxglm.models._variables import Variables, predictor_groups

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Checking(Predicting):
    _not_sampled: ClassVar[str | None] = None
    """Why the family is not the distribution of the rows, if it is not."""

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
        return prediction_band(self.fit, rows, sizes, critical_value(self.fit, level))

    def simulate(self, seed: int, draws: int | None = None) -> pd.Series | pd.DataFrame:
        """A new response for each fitted row, at the estimates; with `draws`, a column for each.

        A row occurs as often as its `freq_weights` say. Classes come as their labels, and a
        response of several columns has those columns.
        """
        if self._not_sampled:
            raise ValueError(f"This model cannot be simulated: {self._not_sampled}.")
        reopened, family = self._inspect().reopened, self.fit.family
        drawn = analysis.draw_responses(reopened, seed, 1 if draws is None else draws)
        index = self._sample.index[analysis.repeated_rows(reopened)]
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

    def residuals(
        self, kind: analysis.Kind = "deviance", seed: int = 0
    ) -> pd.Series | pd.DataFrame:
        """The residuals of the fitted rows.

        Args:
            kind: "response", "working", "pearson", "deviance", "standardised" (the deviance
                residual over its standard error), "standardised_pearson" or "quantile".
            seed: for the randomisation in the quantile residuals of a discrete response.
        """
        found = analysis.residuals(self._inspect(), kind, seed)
        if found.ndim == 2:
            return pd.DataFrame(found, self._sample.index, list(self.fit.family.levels or ()))
        return pd.Series(found, self._sample.index, name=kind)

    def influence(self) -> pd.DataFrame:
        """Each row's "leverage" and "cooks_distance", and under "dfbetas" a column per coefficient.

        With `freq_weights` they are those of one repeat.
        """
        names = self._sample.flat_names(self.fit.family)
        labels = [("leverage", ""), ("cooks_distance", ""), *(("dfbetas", name) for name in names)]
        table = analysis.influence_table(self._inspect())
        return pd.DataFrame(
            table, self._sample.index, pd.MultiIndex.from_tuples(labels), copy=False
        )

    def vif(self) -> pd.Series:
        """The variance inflation factor of each term, generalised for those of several columns.

        To compare a term of df columns with others, take its factor to the power 1 / df.
        """
        inspection, terms = self._inspect(), terms_of(self.fit, self._sample)
        found: dict[Any, float] = {}
        for part in dict.fromkeys(term.part for term in terms):
            own = [term for term in terms if term.part == part]
            factors = analysis.inflation(inspection, [term.columns for term in own])
            names = [term.name if part is None else (part, term.name) for term in own]
            found.update(zip(names, factors, strict=True))
        return pd.Series(found, dtype=float, name="vif")

    def pseudo_r_squared(self) -> pd.Series:
        """How much better than the null model, by the usual measures; NaN for one not defined."""
        sample, family = self._sample, self.fit.family
        null = null_fit(family, sample.has_intercept, sample.options, sample.fit_null)
        found = analysis.pseudo_r_squared(self._inspect(), null, self.null_deviance)
        return pd.Series(found, dtype=float, name="pseudo_r_squared")

    def marginal_effects(
        self, variables: str | Sequence[str] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The effect of each variable on the mean, averaged over the fitted rows by their weights.

        A number has its slope, through every term that it enters. A factor has a row for each
        level: the change when all rows move there from the reference. The columns are `table`'s.
        """
        return effects_table(Variables.of(self._inspect(), self._sample), variables, level)

    def check(self) -> Report:
        """A report on the model's assumptions, each with a figure, a verdict and what to try."""
        sample, inspection = self._sample, self._inspect()
        groups = predictor_groups(self.fit, sample)
        labels = analysis.Labels(sample.known_as(self.fit.family), sample.index, groups)
        clusters = tuple(pd.factorize(way)[0] for way in sample.options.cluster or ())
        return Report(self._title, analysis.run_checks(inspection, labels, clusters))

    def plot(self, seed: int = 0) -> "Figure":
        """Four panels: the residuals' pattern, distribution and spread, and the rows' influence."""
        from jaxglm.models import _plots

        return _plots.diagnostic_panels(self._inspect(), self._sample.index, self._title, seed)

    def plot_coefficients(
        self, level: float = 0.95, exponentiate: bool = False, ax: "Axes | None" = None
    ) -> "Figure":
        """The estimates with their intervals, without the intercept."""
        from jaxglm.models import _plots

        names = np.array(self._sample.flat_names(self.fit.family))
        shown = sorted(j for term in terms_of(self.fit, self._sample) for j in term.columns)
        shown = shown or list(range(len(names)))
        table = self.table(level, exponentiate).iloc[shown]
        return _plots.coefficient_plot(table, names[shown].tolist(), level, exponentiate, ax)

    def plot_effect(
        self,
        variable: str,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """The mean along one variable, with its confidence band.

        The other variables are at their medians or commonest levels, unless `at` gives values.
        """
        from jaxglm.models import _plots

        variables, family = Variables.of(self._inspect(), self._sample), self.fit.family
        rows, has_levels = curve_rows(variables, variable, at or {})
        band = confidence_band(self.fit, rows, "response", critical_value(self.fit, level))
        observed = None if has_levels else variables.values(variable)
        what = "chance" if family.levels or family.takes_trials else "mean"
        title = f"With {100 * level:g}% confidence limits, other variables held"
        labels = variable, f"{what} of {self._sample.response}", title
        return _plots.effect_plot(band, observed, labels, ax)

    def _inspect(self) -> analysis.Inspection:
        sample = self._sample
        return analysis.Inspection(self.fit, sample.X, sample.y, sample.options, self._not_sampled)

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

    @property
    def _title(self) -> str:
        return ": ".join(filter(None, [self.fit.family.description, self._sample.formula]))
