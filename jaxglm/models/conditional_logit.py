"""`conditional_logit`: matched sets, whose own intercepts are conditioned away."""

import dataclasses
import functools
import itertools
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxglm._warnings import warn
from jaxglm.fitting.grouped.matched_sets import ODDS, fit_matched_sets
from jaxglm.fitting.options import MAX_ITER, OnFailure, Options
from jaxglm.models.base.grouped import LikelihoodModel, ending
from jaxglm.models.data.groups import read_grouped
from jaxglm.models.data.sample import Sample
from jaxglm.models.glm import callers_names
from jaxglm.objectives.grouped.groups import Groups, Labelled


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ConditionalLogitModel(LikelihoodModel):
    """The result of `conditional_logit`. `n_groups` and `nobs` count the sets that were used.

    `predict` gives odds relative to a row of the same set whose columns are all zero, and
    `null_deviance` is with every coefficient zero.
    """

    dropped_groups: int
    """The sets that were left out for having only cases or only controls."""
    _chances: np.ndarray

    _why_aliased = "Constant within every set, or aliased with earlier columns"

    @property
    def fitted(self) -> pd.Series:
        """Each row's chance to be a case, given the number of cases in its set."""
        return pd.Series(self._chances, self._sample.index, copy=True)

    def residuals(self, kind: Literal["response"] = "response") -> pd.Series:
        """The response less `fitted`. They sum to zero in each set."""
        if kind != "response":
            raise ValueError(f"Matched sets have only kind='response', not {kind!r}.")
        return (self._sample.y - self.fitted).rename(kind)

    def _fit_null_deviance(self) -> float:
        return float(self._refitted(np.zeros((len(self._sample.y), 1))).deviance)


def conditional_logit(
    formula: str,
    data: Any,
    *,
    group: Any,
    offset: Any = None,
    start: Any = None,
    tol: float | None = None,
    max_iter: int = MAX_ITER,
    on_failure: OnFailure = "error",
) -> ConditionalLogitModel:
    """Fit a logistic model with an intercept for each set, by the exact conditional likelihood.

    Args:
        formula: such as "case ~ exposure + age". The response is 0 or 1, or has two labels.
        group: a column's name, or a label for each row, that names its matched set. A set may
            have any numbers of cases and controls.
        offset: added to the log odds.

    The other arguments are those of `glm`, but `tol` is 1e-6 by default.
    """
    options = Options.among(locals())
    sample, _, labels = read_grouped(
        formula, data, ODDS, options, callers_names(), stratified=True, group=group
    )
    model = _fit(_checked(sample), labels["group"])
    if model.fit.estimates.aliased.all():
        names = ", ".join(model.coef.index)
        raise ValueError(f"Nothing can be estimated: no term varies within a set ({names}).")
    return model


def _fit(sample: Sample, group: Labelled) -> ConditionalLogitModel:
    sets, dropped = _informative(group, sample.y)
    X = np.asarray(sample.X)
    fit, plan, chances, constant = fit_matched_sets(X, sample.y, sample.options, sets)
    facts = [f"Sets left out for having only cases or only controls: {dropped:,}"] * bool(dropped)
    if names := ", ".join(itertools.compress(sample.names[0], constant)):
        warn(
            f"Constant within every set, so not estimable: {names}. Such a term can enter only in "
            "an interaction with one that varies."
        )
    lines = [f"Conditional logit in {sets}"], facts, ending(fit, sample)
    refit = functools.partial(_fit, group=group)
    return ConditionalLogitModel(fit, sample, sets, *lines, refit, dropped, chances, plan=plan)


def _checked(sample: Sample) -> Sample:
    """Check the sample's values, and take its intercept out."""
    names, drops, where = sample.names[0], sample.has_intercept[0], sample.known_as(ODDS)
    if sample.y.ndim > 1:
        raise ValueError("A conditional logit needs a row for each case and control, not counts.")
    if (bad := (sample.y != 0) & (sample.y != 1)).any():
        row = int(np.argmax(bad))
        raise ValueError(
            f"`{sample.response}` must be 1 for a case and 0 for a control, but is "
            f"{sample.y[row]:g} in {where.row(row)}."
        )
    if len(names) == drops:
        raise ValueError("The formula needs a term: each set has an intercept of its own.")
    X, offset = np.asarray(sample.X), sample.options.offset
    offset = 0 if offset is None else offset
    for name, values in zip([*names, "offset"], [*X.T, offset], strict=True):
        if not np.all(finite := np.isfinite(values)):
            raise ValueError(
                f"`{name}` must be finite, but is not in {where.row(int(np.argmin(finite)))}."
            )
    return dataclasses.replace(
        sample,
        X=X[:, int(drops) :],
        names=(names[drops:],),
        has_intercept=(False,),
        drops_intercept=drops,
    )


def _informative(group: Labelled, y: np.ndarray) -> tuple[Groups, int]:
    """Return the sets with both cases and controls, and the number of the others."""
    sizes, cases = np.bincount(group.codes), np.bincount(group.codes, y)
    mixed = (cases > 0) & (cases < sizes)
    if not mixed.any():
        raise ValueError("No set has both a case and a control, so nothing can be estimated.")
    return Groups.of(group, mixed[group.codes]), int(np.sum(~mixed & (sizes > 0)))
