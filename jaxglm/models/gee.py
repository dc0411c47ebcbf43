"""`gee`: the mean of correlated rows, by generalized estimating equations."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import pandas as pd

from jaxglm._warnings import warn
from jaxglm.families import Likelihood, as_family
from jaxglm.fitting.grouped.gee import fit_gee
from jaxglm.fitting.grouped.independence import IndependenceFit
from jaxglm.fitting.options import MAX_ITER, MODEL_COV, OnFailure, Options
from jaxglm.models.base.effects import MarginalModel
from jaxglm.models.base.grouped import GroupedModel, Residual, ending
from jaxglm.models.data.groups import read_grouped
from jaxglm.models.glm import callers_names
from jaxglm.objectives.grouped.working_correlations import STRUCTURES, Times, WorkingCorrelation

_FEW_GROUPS = 40
"""With fewer the sandwich runs noticeably small, and the summary says so."""
_COVARIANCES = {
    "robust": "Standard errors are robust to any correlation within groups",
    "corrected": "Standard errors are robust, with Mancl and DeRouen's correction for few groups",
    "model": "Standard errors take the working correlation to be true",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GEEModel(GroupedModel, MarginalModel):
    """The result of `gee`. It has no likelihood, so `loglik`, `deviance` and `aic` are NaN."""

    _correlation: float | pd.DataFrame
    qic: float
    """Pan's (2001) criterion: twice `cic`, less twice the quasi-likelihood under independence."""
    cic: float
    """The trace of the robust covariance over that under independence (Hin and Wang, 2009)."""

    _tests_offered = ("wald",)
    _why_not = "GEE has no likelihood: it states only the means, and how the rows might correlate."

    @property
    def correlation(self) -> float | pd.DataFrame:
        """The working correlation's parameter; for "unstructured", its matrix."""
        return copy.copy(self._correlation)

    def residuals(self, kind: Residual = "pearson") -> pd.Series:
        """The residuals about the population's means, which are as correlated as the rows are."""
        return self._residuals(kind, self._sample)


def gee(
    formula: str,
    data: Any,
    family: Likelihood | str,
    *,
    group: Any,
    correlation: Literal["independence", "exchangeable", "ar1", "unstructured"] = "exchangeable",
    time: Any = None,
    cov: Literal["robust", "corrected", "model"] = "robust",
    weights: Any = None,
    trials: Any = None,
    offset: Any = None,
    exposure: Any = None,
    columns: Mapping[str, Any] | None = None,
    start: Any = None,
    tol: float | None = None,
    max_iter: int = MAX_ITER,
    on_failure: OnFailure = "error",
) -> GEEModel:
    """Fit the population's mean response to rows that are correlated within groups.

    It solves the generalized estimating equations of Liang and Zeger (1986).

    Args:
        family: any with one linear predictor and a variance function.
        group: a column's name, or a label for each row. The rows may come in any order.
        correlation: the working correlation. A good one gives smaller errors, but the estimates
            and robust standard errors hold under a wrong one too.
        time: for "ar1" and "unstructured", when each row was observed. By default the rows of a
            group are at times 1, 2, ... in the order of the data.
        cov: "robust", "corrected" for few groups, or "model".

    The other arguments are those of `glm`, but `tol` is 1e-6 by default.
    """
    choices = (("correlation", correlation, tuple(STRUCTURES)), ("cov", cov, tuple(_COVARIANCES)))
    for name, value, allowed in choices:
        if value not in allowed:
            raise ValueError(f"`{name}` must be one of {allowed}, not {value!r}.")
    family = _checked(as_family(family))
    # Here `cov` has other values than a GLM's, so it stays out of the options.
    options = Options.among(locals() | {"cov": MODEL_COV})
    labellings = {"group": group} | ({} if time is None else {"time": time})
    sample, family, labels = read_grouped(
        formula, data, family, options, callers_names(), **labellings
    )
    times = None if time is None else Times.of(labels["time"])
    arguments = sample.X, sample.y, family, sample.options, sample.known_as(family)
    glm = IndependenceFit(*arguments, labels["group"], None if times is None else times.codes)
    groups, rank = glm.data.groups, len(glm.start)
    if cov == "corrected" and len(groups) <= rank:
        raise ValueError(f"cov='corrected' needs more groups than the {rank} coefficients.")
    if cov == "robust" and len(groups) <= rank:
        warn(f"{len(groups)} groups are too few for robust errors of {rank} coefficients.")
    with glm.placement.host.scope():
        working = _working(correlation, glm, times)
        fit, parameters, qic, cic, edge = fit_gee(glm, working, cov)

    few = cov == "robust" and len(groups) < _FEW_GROUPS
    facts = [
        *working.describe(parameters),
        f"Dispersion {fit.dispersion:.6g} (Pearson); QIC {qic:.2f}; CIC {cic:.3f}",
        _COVARIANCES[cov] + "; with so few groups they run small, and cov='corrected' helps" * few,
    ]
    title = [f"GEE, {correlation}, in {groups}", family.description]
    lines = title, facts, ending(fit, sample, edge)
    plan = dataclasses.replace(glm.problem.plan, algorithm="fisher")
    return GEEModel(fit, sample, groups, *lines, working.named(parameters), qic, cic, plan=plan)


def _checked(family: Likelihood) -> Likelihood:
    if not family.has_variance:
        raise ValueError(
            f"GEE needs a family with one mean and a variance function, which {family.name} lacks. "
            "Give a custom Family its `variance`, or use glmm or glm(..., cluster=)."
        )
    if family.estimated:
        raise ValueError(
            f"GEE has no likelihood by which to estimate {', '.join(family.estimated)}. Give a "
            "number, as in NegativeBinomial(theta=2.0); `glm` can suggest one."
        )
    return family


def _working(correlation: str, glm: IndependenceFit, times: Times | None) -> WorkingCorrelation:
    groups = glm.data.groups
    if correlation != "independence" and groups.sizes.max() == 1:
        raise ValueError(
            "Every group has one row, so there is no correlation to estimate. Check `group`, or "
            "use correlation='independence'."
        )
    if times is None:
        times = Times(glm.ranks, pd.RangeIndex(1, glm.ranks.max() + 2))
    else:
        times = times._replace(codes=times.codes[groups.rows])
    return STRUCTURES[correlation](groups, times, glm.data.rows.weight)
