"""`glmm`: a generalized linear model with a normal random intercept."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxglm._warnings import warn
from jaxglm.families import Likelihood, Values, as_family
from jaxglm.fitting.grouped.independence import IndependenceFit
from jaxglm.fitting.grouped.random_intercept import (
    NODE_COUNTS,
    fit_random_intercept,
    is_linear,
    with_random_intercept,
)
from jaxglm.fitting.options import MAX_ITER, OnFailure, Options
from jaxglm.fitting.result.fit import Test
from jaxglm.formula.frames.table import Table
from jaxglm.inference.ratio_test import edge_p
from jaxglm.models.base.fitted import Fitted
from jaxglm.models.base.grouped import LikelihoodModel, Residual, ending
from jaxglm.models.base.model import Model
from jaxglm.models.data.arguments import added
from jaxglm.models.data.groups import positions_among, read_grouped
from jaxglm.models.data.sample import Sample
from jaxglm.models.glm import callers_names
from jaxglm.objectives.grouped.groups import Labelled
from jaxglm.runtime.arrays import Array

_NO_VARIANCE = "The groups differ no more than chance would have it: group_sd is 0."
_ZERO_RATIO = 1e-8
"""A likelihood-ratio statistic under this is zero but for rounding, and so has p = 1."""
_STEP = 1 / 8
_GRID = _STEP * np.arange(-128, 129)
"""Values of a standard normal. The trapezium rule stays accurate where a link is nearly a step."""
_POLES = ("inverse", "inverse_square", "sqrt")
"""The links under which a normal intercept can take the mean out of its range."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MixedModel(LikelihoodModel):
    """The result of `glmm`. The intercepts' standard deviation is `extra["group_sd"]`."""

    nodes: int
    _effects: pd.DataFrame
    _group: Labelled
    _column: str | None

    @property
    def group_effects(self) -> pd.DataFrame:
        """Each group's likeliest intercept given its rows, `mode`, and the `sd` about that."""
        return self._effects.copy()

    @property
    def fitted(self) -> pd.Series:
        """The fitted means, with each group's own intercept."""
        return self.predict()

    def predict(
        self,
        data: Any = None,
        scale: Literal["response", "link"] = "response",
        *,
        kind: Literal["conditional", "typical", "population"] = "conditional",
        group: Any = None,
        interval: Literal["confidence"] | None = None,
        level: float = 0.95,
        offset: Any = None,
        exposure: Any = None,
        columns: Mapping[str, Any] | None = None,
    ) -> pd.Series | pd.DataFrame:
        """One value for each row of `data`, or of the fitted rows.

        Args:
            kind: "conditional" adds the mode of the row's group, or zero for a group that the fit
                has not seen. "typical" adds zero. "population" averages the mean over all groups.
            group: the groups of `data`, if they are not in the column that the fit named.

        The other arguments are as for a `glm`.
        """
        if kind not in (kinds := ("conditional", "typical", "population")):
            raise ValueError(f"`kind` must be one of {kinds}, not {kind!r}.")
        if group is not None and (data is None or kind != "conditional"):
            raise ValueError("`group` goes with `data` and kind='conditional'.")
        fit, rows = self.fit, self._rows(data, scale, offset, exposure, columns)
        if kind == "conditional":
            if interval is not None:
                raise ValueError(
                    "An interval would leave out the error in the groups' modes. It is offered for "
                    "kind='typical' and kind='population'."
                )
            shift = added(rows.per_row["offset"], self._modes_for(data, group))
            rows = rows._replace(per_row=rows.per_row | {"offset": shift})
        elif kind == "population" and scale != "link":
            fit = dataclasses.replace(fit, family=_Averaged(fit.family))
        return self._predicted(fit, rows, scale, interval, level)

    def residuals(self, kind: Residual = "deviance") -> pd.Series | pd.DataFrame:
        """The residuals about the fitted means, which hold the groups' modes."""
        options = self._sample.options
        options = options._replace(offset=added(options.offset, self._modes_for(None, None)))
        return self._residuals(kind, dataclasses.replace(self._sample, options=options))

    def _modes_for(self, data: Any, group: Any) -> np.ndarray:
        codes, labels = self._group
        name = repr(self._column) if group is None else "`group`"
        if data is not None:
            table, group = Table(data), self._column if group is None else group
            if group is None or (isinstance(group, str) and group not in table.names):
                raise ValueError(
                    "A conditional prediction needs each row's group. Pass `group`, or ask for "
                    "kind='population' or kind='typical'."
                )
            found, labels = table.labels(group, "group")
            if len(found) != len(table.index):
                raise ValueError(f"`group` has {len(found)} labels, for {len(table.index)} rows.")
            codes = np.nan_to_num(found, nan=-1).astype(int)
        known = positions_among(self._effects.index, Labelled(codes, labels), name)
        return np.append(np.append(self._effects["mode"], 0.0)[known], np.nan)[codes]

    def _ratio_to(self, smaller: Fitted) -> Test:
        """A GLM lies on the edge, where `group_sd` is zero (Self and Liang, 1987)."""
        counts = {self.nodes, getattr(smaller, "nodes", self.nodes)}
        if len(counts) > 1 and min(counts) < NODE_COUNTS[0]:
            raise ValueError(
                "The likelihoods are approximated differently. Give both the same `nodes`."
            )
        if not isinstance(smaller, Model) or type(smaller.fit.family) is not type(self.fit.family):
            return super()._ratio_to(smaller)
        smaller._require_maximum()
        statistic, df, _ = self._ratio(smaller)
        return Test(statistic, df, float(edge_p(np.float64(statistic), df, _ZERO_RATIO)))


class _Averaged(Likelihood):
    """A family that serves only to predict: its mean is that over the random intercept."""

    _static = (*Likelihood._static, "levels", "holds_intercept")

    def __init__(self, family: Likelihood) -> None:
        if (link := family.links[0].built_in_name) in _POLES:
            raise ValueError(
                f"Under the {link} link a normal intercept can take the mean out of its range, so "
                "it has no average. Use kind='typical', or a log link."
            )
        super().__init__(family.name, family.links[0], family.own_extra)
        self.levels, self.holds_intercept = family.levels, family.holds_intercept
        self._bare = family.replace(links=(), own_extra={})  # lest they be in the pytree twice

    def kernel(self, y: Array, eta: Array, values: Values) -> Array:
        raise NotImplementedError

    def mean(self, eta: Array, values: Values) -> Array:
        family = self._bare.replace(links=self.links)

        def add(total: Array, u: Array) -> tuple[Array, None]:
            mean = family.mean(eta + values["group_sd"] * u, values)
            return total + _STEP * jax.scipy.stats.norm.pdf(u) * mean, None

        return jax.lax.scan(add, jnp.zeros_like(family.mean(eta, values)), _GRID)[0]


def glmm(
    formula: str,
    data: Any,
    family: Likelihood | str,
    *,
    group: Any,
    nodes: int | None = None,
    weights: Any = None,
    freq_weights: Any = None,
    trials: Any = None,
    offset: Any = None,
    exposure: Any = None,
    columns: Mapping[str, Any] | None = None,
    start: Any = None,
    tol: float | None = None,
    max_iter: int = MAX_ITER,
    on_failure: OnFailure = "error",
) -> MixedModel:
    """Fit a model in which each group adds its own normal intercept, by maximum likelihood.

    Args:
        formula: the fixed terms alone, such as "cured ~ treatment + age".
        family: any with one linear predictor and a log-likelihood.
        group: a column's name, or a label for each row. The rows may come in any order.
        nodes: of the adaptive Gauss-Hermite quadrature; 1 is Laplace's approximation. By default,
            as many as make the results good to the digits that `summary` shows.

    The other arguments are those of `glm`, but `tol` is 1e-6 by default. `freq_weights` repeat a
    row within its group, and `start` may name "group_sd" and any "dispersion".
    """
    whole = isinstance(nodes, int | np.integer) and not isinstance(nodes, bool)
    if nodes is not None and not (whole and 1 <= nodes <= NODE_COUNTS[-1]):
        raise ValueError(
            f"`nodes` must be a whole number from 1 to {NODE_COUNTS[-1]}, not {nodes!r}."
        )
    if not (family := as_family(family)).has_loglik:
        raise ValueError(
            f"{family.name} is a quasi-family: it has no likelihood to integrate. Use `gee`, or a "
            "family such as NegativeBinomial()."
        )
    options = Options.among(locals())
    sample, family, labels = read_grouped(
        formula, data, family, options, callers_names(), group=group
    )
    return _fit(sample, family, labels["group"], nodes, group if isinstance(group, str) else None)


def _fit(
    sample: Sample, family: Likelihood, group: Labelled, nodes: int | None, column: str | None
) -> MixedModel:
    arguments = sample.X, sample.y, family, sample.options, sample.known_as(family)
    glm = IndependenceFit(*arguments, group, extended=with_random_intercept(family))
    with glm.placement.host.scope():
        fit, count, error, modes, sds = fit_random_intercept(glm, nodes)

    groups, method = glm.data.groups, f"Adaptive Gauss-Hermite quadrature with {count} nodes"
    if error:
        method += f", which leave an error of about {error:.1g} in the log-likelihood"
        warn(f"{method}: `group_sd` is very large, or the likelihood is not smooth in it.")
    facts = [] if is_linear(family) else [method if count > 1 else "Laplace's approximation"]
    title = [f"Random intercept for {groups}", family.description]
    lines = title, facts, ending(fit, sample, None if fit.extra["group_sd"] else _NO_VARIANCE)
    refit = functools.partial(_fit, family=family, group=group, nodes=nodes, column=column)
    effects = pd.DataFrame({"mode": modes, "sd": sds}, groups.labels)
    plan = glm.problem.plan
    return MixedModel(fit, sample, groups, *lines, refit, count, effects, group, column, plan=plan)
