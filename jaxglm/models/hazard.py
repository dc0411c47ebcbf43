"""Fits the piecewise exponential model, as a Poisson regression on episodes of follow-up.

With hazard h[k] exp(x'b) in interval k, the likelihood is proportional to that of Poisson counts of
events whose exposure is the time at risk in each interval (Holford, 1980; Laird and Olivier, 1981).
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Coded, Columns, without_leading
from jaxglm.families import Poisson
from jaxglm.fitting.options import MAX_ITER, MODEL_COV, Cov, OnFailure, Options
from jaxglm.fitting.result.prediction import predict
from jaxglm.formula.dataset import build
from jaxglm.formula.variable import ClassLabels
from jaxglm.models.base.bootstrap import Bootstrap, Resampling
from jaxglm.models.base.estimability import warn_inestimable
from jaxglm.models.base.fitted import Absent
from jaxglm.models.base.model import Model
from jaxglm.models.data.arguments import added, cluster_sources
from jaxglm.models.data.new_rows import NewRows
from jaxglm.models.data.sample import Sample
from jaxglm.models.glm import callers_names

_NO_AVERAGES = "An average over episodes would mean nothing. Use `hazard_ratios` or `survival`."


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class HazardModel(Model):
    """The result of `hazard`. Its first coefficients are the intervals' log baseline hazards.

    `predict` gives the hazard relative to the baseline. `nobs`, `fitted`, `residuals` and
    `influence` are of episodes, each labelled as its subject.
    """

    edges: np.ndarray
    _not_sampled = "episodes share the Poisson likelihood, but are not Poisson counts"

    from_arrays = Absent("Use `hazard`.")
    simulate = Absent(f"Its {_not_sampled}.")
    plot = Absent(
        "The residuals of episodes are neither centred nor normal under the model, so the panels "
        "would mislead. Plot residuals('response').groupby(level=0).sum(), the subjects' "
        "martingale residuals, against a predictor."
    )
    pseudo_r_squared = Absent(
        "It would change with the mere splitting of follow-up into episodes. Use `anova`, or "
        "`compare` with a formula that has no predictors."
    )
    marginal_effects = Absent(_NO_AVERAGES)
    plot_effect = Absent(_NO_AVERAGES)

    def hazard_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """Return the exponentiated coefficients of the formula's terms, with limits and tests."""
        return self.table(level, exponentiate=True).iloc[len(self.edges) - 1 :]

    def baseline_hazard(self, level: float = 0.95) -> pd.DataFrame:
        """Return the events per unit of time in each interval, where all predictors are zero."""
        table = self.table(level, exponentiate=True).iloc[: len(self.edges) - 1]
        intervals = pd.IntervalIndex.from_breaks(self.edges)
        return table.drop(columns=["statistic", "p"]).set_axis(intervals)

    def survival(self, data: Any, times: Sequence[float], *, offset: Any = None) -> pd.DataFrame:
        """Return the chance to outlive each of `times`: a row per subject, a column per time."""
        at = np.atleast_1d(np.asarray(times, float))
        if at.ndim > 1 or not np.all(at >= 0):
            raise ValueError(f"`times` must be a list of numbers, zero or more, not {times}.")
        rows = super()._new_rows(data, "response", offset, 1, None)
        spans = _overlaps(np.zeros_like(at), at, self.edges)
        cumulative = np.zeros((len(rows.X), at.size))
        for k, span in enumerate(spans.T):
            # Nobody was at risk in an aliased interval, so its hazard is unknown.
            unknown = np.nan if self.fit.estimates.aliased[k] else 0
            rate = predict(self.fit, self._after_baseline(rows.X, k), "response", **rows.per_row)
            cumulative[:, span > 0] += np.outer(rate + unknown, span[span > 0])
        complete = np.isfinite(rows.X @ np.zeros(rows.X.shape[1]))
        if self.fit.estimates.aliased.any() and np.isnan(cumulative[complete]).any():
            warn_inestimable(self.fit, self._sample, "Survival for some rows and times")
        return pd.DataFrame(np.exp(-cumulative), rows.labels, at)

    def bootstrap(
        self, draws: int = 1000, seed: int = 0, method: Resampling | None = None
    ) -> Bootstrap:
        """Refit to resamples, as `Model.bootstrap` does. The method "rows" draws whole subjects."""
        if method == "parametric":
            raise ValueError(f"This model cannot be simulated: {self._not_sampled}.")
        return super().bootstrap(draws, seed, method)

    def _rows(self, data: Any, scale: str, offset: Any, exposure: Any, columns: Any) -> NewRows:
        rows = super()._rows(data, scale, offset, exposure, columns)
        if data is not None:
            return rows
        first = np.unique(np.asarray(self._sample.positions), return_index=True)[1]
        X, own = without_leading(rows.X, len(self.edges) - 1), rows.per_row["offset"]
        X = Columns.if_sparse(X.to_scipy()[first]) if isinstance(X, Columns) else X[first]
        per_row = {"offset": None if own is None else own[first], "exposure": 1, "columns": None}
        return NewRows(self._after_baseline(X), per_row, self._sample.index[first])

    def _new_rows(self, data: Any, scale: str, offset: Any, exposure: Any, columns: Any) -> NewRows:
        rows = super()._new_rows(data, scale, offset, 1 if exposure is None else exposure, columns)
        return rows._replace(X=self._after_baseline(rows.X))

    def _after_baseline(self, X: Any, interval: int | None = None) -> Any:
        """Put the intervals' columns before `X`. They are zero but for that of `interval`."""
        count = len(self.edges) - 1
        codes = np.full((len(X), 1), count if interval is None else interval, np.int32)
        if isinstance(X, Columns):
            return Columns([Coded(codes, None, count), *X.pieces])
        return np.hstack([codes == np.arange(count), X])


def hazard(
    formula: str,
    data: Any,
    *,
    time: Any,
    breaks: Sequence[float],
    entry: Any = None,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    cov: Cov = MODEL_COV,
    cluster: Any = None,
    start: Any = None,
    tol: float | None = None,
    max_iter: int = MAX_ITER,
    on_failure: OnFailure = "error",
) -> HazardModel:
    """Fit proportional hazards with a baseline that is constant within intervals.

    Args:
        formula: such as "died ~ age + treatment". The response is 1 for an event at `time`, and 0
            for a subject who is censored then.
        data: a row per subject, as for `glm`.
        time: the end of follow-up.
        breaks: the times at which the baseline may change. An interval includes its right end.
        entry: the start of follow-up, if it is after time 0.
        cov: "HC0" or "HC1" gives robust errors, with each row of `data` as a cluster.
        cluster: for rows that are not independent, such as several spells of one subject.

    The other arguments are those of `glm`.
    """
    solver = Options(start=start, tol=tol, max_iter=max_iter, on_failure=on_failure)
    given = {"weights": weights, "freq_weights": freq_weights, "offset": offset}
    ways = cluster_sources(cluster)
    sources = given | ways | {"time": time, "entry": entry}
    found = build(formula, data, sources, callers_names(), absorbs_constant=True)
    event, stop = found.response, found.per_row["time"]
    begin = found.per_row.get("entry", np.zeros_like(stop))
    if isinstance(event, ClassLabels) or event.ndim > 1 or not np.isin(event, (0, 1)).all():
        name = found.response_name
        raise ValueError(
            f"`{name}` must be 1 for an event and 0 if censored. Write I({name} == ...)."
        )
    if len(found.designs) > 1:
        raise ValueError("A hazard formula has one part: remove the `|`.")
    _require_follow_up(begin, stop, event, found.rows)
    edges = np.unique([0, *np.ravel(breaks), np.inf]).astype(float)
    if not np.all(edges >= 0):
        raise ValueError(f"`breaks` must be positive times, not {breaks}.")

    at_risk = _overlaps(begin, stop, edges)
    subject, interval = np.nonzero(at_risk)
    exposure = at_risk[subject, interval]
    events = event[subject] * (stop[subject] <= edges[interval + 1])
    part = found.encoding.parts[0]
    per_row: dict[str, Any] = {name: found.per_row.get(name) for name in given}
    per_row["offset"] = added(per_row["offset"], found.offset)
    per_row = {name: values[subject] for name, values in per_row.items() if values is not None}
    clusters = tuple(found.per_row[way][subject] for way in ways)
    if cov not in ("model", None) and not clusters:
        episodes, clusters = _as_clusters(subject, per_row.pop("freq_weights", None), cov)
        subject, interval, exposure, events = (
            values[episodes] for values in (subject, interval, exposure, events)
        )
        per_row = {name: values[episodes] for name, values in per_row.items()}
    labels = [f"time({low:g}, {high:g}]" for low, high in itertools.pairwise(edges)]
    copies = found.per_row.get("freq_weights", 1) * (found.per_row.get("weights", stop) != 0) * 1.0
    sample = Sample(
        X=found.stratified(subject, interval, labels),
        y=events,
        options=solver._replace(exposure=exposure, cov=cov, cluster=clusters or None, **per_row),
        add_intercept=False,
        names=((*labels, *part.names[part.has_intercept :]),),
        has_intercept=(True,),
        index=found.index[subject],
        response=found.response_name,
        formula=formula,
        encoding=found.encoding,
        drops_intercept=part.has_intercept,
        remark=f"Piecewise exponential hazards, on the episodes of {copies.sum():,.0f} subjects "
        f"with {copies @ event:,.0f} events",
        positions=found.rows[subject],
        dropped=found.dropped,
    )
    poisson = Model.of(sample, Poisson())
    fit = poisson.fit
    # The survival likelihood lacks the Poisson one's constant.
    repeats = per_row.get("weights", 1) * per_row.get("freq_weights", 1)
    loglik = fit.loglik - np.sum(repeats * events * np.log(exposure))
    return HazardModel(dataclasses.replace(fit, loglik=loglik), sample, edges, plan=poisson.plan)


def _require_follow_up(
    begin: np.ndarray, stop: np.ndarray, event: np.ndarray, rows: np.ndarray
) -> None:
    """Check the times. Censoring on entry is valid, and adds nothing to the likelihood."""
    if (bad := ~((begin >= 0) & (begin <= stop) & np.isfinite(stop))).any():
        row = np.argmax(bad)
        raise ValueError(
            f"Follow-up must start at 0 or later and cannot end before its start, but row "
            f"{rows[row]} runs from {begin[row]:g} to {stop[row]:g}."
        )
    if (bad := (begin == stop) & (event == 1)).any():
        row = np.argmax(bad)
        raise ValueError(
            f"An event needs some time at risk, but row {rows[row]} runs from {begin[row]:g} to "
            f"{stop[row]:g}. If times are rounded, give such rows half a unit of time."
        )
    if np.all(begin == stop):
        raise ValueError("No subject has any time at risk, so there is nothing to fit.")


def _as_clusters(
    subject: np.ndarray, repeats: np.ndarray | None, cov: Cov
) -> tuple[np.ndarray, tuple[np.ndarray]]:
    """Write out the episodes for each repeat of their subject, and label each repeat."""
    if cov in ("HC2", "HC3"):
        raise ValueError(f"{cov} corrects single episodes, which are not independent. Use 'HC0'.")
    repeats = np.ones(len(subject)) if repeats is None else repeats
    if not np.all((repeats >= 0) & (repeats % 1 == 0)):
        raise ValueError("For robust errors, `freq_weights` must be whole numbers, zero or more.")
    episodes = np.repeat(np.arange(len(subject)), repeats.astype(int))
    copy = np.arange(len(episodes)) - np.searchsorted(episodes, episodes)
    return episodes, (subject[episodes] + len(subject) * copy,)


def _overlaps(begin: np.ndarray, stop: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Compute how long each span lies in each interval."""
    return np.maximum(
        np.minimum(stop[:, None], edges[1:]) - np.maximum(begin[:, None], edges[:-1]), 0
    )
