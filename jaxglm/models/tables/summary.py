"""A model's summary, as text and as HTML."""

import html
import math
import textwrap
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from jaxglm._status import Status
from jaxglm._warnings import listed
from jaxglm.fitting.messages import limit_note
from jaxglm.fitting.result.fit import Fit
from jaxglm.formula.functions.factors import level_name
from jaxglm.models.data.sample import Sample

ALIASED = "Aliased with earlier columns"
_UNREPLICATED = (
    "each rests on a single row (of leverage 1) or cluster, or on rows that are fitted exactly, "
    "whose residuals cannot show their variance"
)
_ON_BOUND = "On a bound, so without a Wald test, and taken as fixed in the other errors: {}"
_WIDTH = 96


class Summary(str):
    """Text that prints as it is, and that a notebook shows as HTML."""

    _html: str

    @classmethod
    def of(cls, heading: list[str], table: pd.DataFrame, footing: list[str]) -> Self:
        wrapped = [textwrap.fill(line, _WIDTH) for line in footing]
        summary = cls("\n".join([*heading, "", table.to_string(), "", *wrapped]))
        above, below = ("<br>".join(map(html.escape, lines)) for lines in (heading, footing))
        summary._html = f"<p>{above}</p>\n{table.to_html(escape=True)}\n<p>{below}</p>"
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def summarise(
    fit: Fit, sample: Sample, table: pd.DataFrame, null_deviance: float, aic: float, bic: float
) -> Summary:
    family = fit.family
    footing = []
    if family.has_deviance:
        constants = sum(fit.layout.thresholds) or sum(sample.has_intercept)
        null_df = fit.nobs * family.responses_per_row - constants
        footing.append(
            f"Deviance {fit.deviance:.6g} on {_count(fit.df_resid)} df; "
            f"null deviance {null_deviance:.6g} on {_count(null_df)} df"
        )
    if family.has_loglik:
        footing.append(f"Log-likelihood {fit.loglik:.2f}; AIC {aic:.2f}; BIC {bic:.2f}")
    if fit.log_evidence is not None and np.isfinite(fit.log_evidence):
        footing.append(f"Log evidence {fit.log_evidence:.2f} (Laplace)")
    if fit.known_dispersion:
        footing.append(f"Dispersion {fit.dispersion:.6g} (given)")
    elif family.estimates_dispersion:
        footing.append(f"Dispersion {fit.dispersion:.6g} (Pearson)")
        if fit.ml_dispersion is not None:
            footing[-1] += f", {fit.ml_dispersion:.6g} (maximum likelihood)"
    ending = limit_note(fit, sample.known_as(family))
    return compose_summary(fit, sample, table, [family.description], footing, ending)


def compose_summary(
    fit: Fit,
    sample: Sample,
    table: pd.DataFrame,
    title: list[str],
    facts: list[str],
    ending: str | None,
    why_aliased: str = ALIASED,
) -> Summary:
    """Put a model's own lines among those that all have. `ending` tells of a limit or an edge."""
    heading = [*title, *filter(None, [sample.formula, sample.remark])]
    heading.append(f"{_count(fit.nobs)} observations")
    if sample.dropped:
        heading[-1] += (
            f"; {sample.dropped:,} row{'s' * (sample.dropped > 1)} with missing values dropped"
        )
    if fit.family.holds_intercept:
        heading.append(f"Order: {' < '.join(map(level_name, fit.family.levels or ()))}")
    extras = [line for name in fit.extra for line in _describe_extra(fit, name)]
    footing = [*facts, *extras, *_remarks(fit, sample, ending, why_aliased)]
    return Summary.of(heading, _formatted(table, fit), footing)


def _formatted(table: pd.DataFrame, fit: Fit) -> pd.DataFrame:
    def number(value: float) -> str:
        return "" if math.isnan(value) else f"{value:#.4g}".rstrip(".")

    statistic = "z" if fit.t_df is None else "t"
    aliased = fit.estimates.aliased[: len(table)]
    estimates = table["estimate"].map(number).replace("", "undetermined")
    columns = {
        "estimate": estimates.mask(aliased, "aliased"),
        "se": table["se"].map(number),
        statistic: table["statistic"].map("{:.2f}".format).replace("nan", ""),
        "p": table["p"].map(lambda p: "<1e-300" if p < 1e-300 else f"{p:#.2g}").replace("nan", ""),
        "95% lower": table["lower"].map(number),
        "95% upper": table["upper"].map(number),
    }
    shown = columns if fit.estimates.has_cov else ["estimate"]
    return pd.DataFrame({name: "  " + columns[name] for name in shown})


def _describe_extra(fit: Fit, name: str) -> list[str]:
    """Write a line for the parameter, or for each threshold, named by the levels it divides."""

    def numbers(values: np.ndarray) -> str:
        return ", ".join(f"{value:.4g}" for value in np.ravel(values))

    def line(label: str, value: np.ndarray, se: np.ndarray) -> str:
        detail = f"se {numbers(se)}" if name in fit.family.estimated else "fixed"
        return (
            f"{label} = {numbers(value)} ({'no standard error' if np.isnan(se).all() else detail})"
        )

    if name != fit.family.holds_intercept:
        return [line(name, fit.extra[name], fit.extra_se[name])]
    levels = map(level_name, fit.family.levels or ())
    labels = [f"Threshold {low} | {high}" for low, high in pairwise(levels)]
    return list(map(line, labels, fit.extra[name], fit.extra_se[name], strict=True))


def _remarks(fit: Fit, sample: Sample, ending: str | None, why_aliased: str) -> list[str]:
    names, remarks = sample.known_as(fit.family), []
    if aliased := [names.coefficient(int(j)) for j in np.flatnonzero(fit.estimates.aliased)]:
        remarks.append(f"{why_aliased}, so not estimated: {', '.join(aliased)}")
    if (penalty := sample.options.penalty) is not None:
        remarks.append(f"Penalty {penalty}: {penalty.remark}")
    if fit.on_bound is not None:
        bound = [
            names.coefficient(int(j)) for j in np.flatnonzero(fit.layout.flatten(fit.on_bound))
        ]
        remarks.append(
            _ON_BOUND.format(", ".join(bound)) if bound else "No coefficient is on a bound"
        )
    if ways := sample.cluster_counts:
        counts = " and ".join(f"{count:,}" for count in ways)
        remarks.append(f"Standard errors are robust to {counts} clusters")
        if fit.clusters is not None:
            remarks[-1] += f", and tests have {_count(fit.clusters - 1)} degrees of freedom"
        if np.any(fit.estimates.cov.diagonal() < 0):
            remarks[-1] += "; some are missing, as a two-way variance came out negative"
    elif sample.options.cov not in ("model", None):
        remarks.append(f"Standard errors are robust ({sample.options.cov})")
    if (unreplicated := fit.estimates.unreplicated) is not None:
        moved = np.flatnonzero(unreplicated.moved_parameters[: fit.layout.coef_count])
        if lost := [names.coefficient(int(j)) for j in moved]:
            remarks.append(f"No robust standard error for {listed(lost)}: {_UNREPLICATED}")
    if fit.status == Status.NOT_CONVERGED:
        return [*remarks, f"NOT CONVERGED: this is the last of {fit.iterations} iterations"]
    plural = "s" * int(fit.iterations != 1)
    return [*remarks, ending or f"Converged in {fit.iterations} iteration{plural}"]


def _count(value: float) -> str:
    return f"{value:,.2f}".rstrip("0").rstrip(".")
