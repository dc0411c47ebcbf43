"""The maximum of the conditional likelihood of matched sets."""

from typing import NamedTuple

import numpy as np

from jaxglm._plan import Plan
from jaxglm.backends.placement import Placement
from jaxglm.design.rows import Rows
from jaxglm.families import Binomial
from jaxglm.fitting.grouped.maximum import (
    column_basis,
    find_maximum,
    grouped_fit,
    grouped_problem,
    require_solution,
)
from jaxglm.fitting.options import Options
from jaxglm.fitting.result.estimates import Directions
from jaxglm.fitting.result.fit import Fit
from jaxglm.objectives.coefficient_map import CoefficientMap
from jaxglm.objectives.grouped.groups import Groups
from jaxglm.objectives.grouped.matched_sets import ConditionalLikelihood
from jaxglm.objectives.problem import Problem
from jaxglm.optimize.homotopy import Origin

ODDS = Binomial("log")
"""It reads the response, and turns a linear predictor into relative odds."""
_BERNOULLI_VARIANCE = 0.25
"""About a row's information per unit of its predictor, at coefficients of zero."""


class MatchedFit(NamedTuple):
    fit: Fit
    plan: Plan
    chances: np.ndarray
    """Each row's chance to be a case, given the number of cases in its set."""
    constant: np.ndarray
    """For each column, whether it is constant within every set, though not zero throughout."""


def fit_matched_sets(X: np.ndarray, y: np.ndarray, options: Options, sets: Groups) -> MatchedFit:
    """Every one of the `sets` must have both cases and controls."""
    rows, problem, placement = grouped_problem(X, y, ODDS, options)
    with placement.host.scope():
        return _fit(X, rows, problem, placement, sets)


def _fit(
    X: np.ndarray, rows: Rows, problem: Problem, placement: Placement, sets: Groups
) -> MatchedFit:
    offset = np.zeros(len(sets.rows)) if rows.offset is None else rows.offset[sets.rows]
    X = X.take(sets.rows, axis=0)

    # Only differences within a set count, and those of a constant column are exactly zero.
    norms = np.sqrt(np.einsum("ij,ij->j", X, X))
    X -= sets.repeat(X[sets.starts])
    X -= sets.repeat(sets.sums(X) / sets.sizes[:, None])
    offset -= sets.repeat(offset[sets.starts])
    qr = column_basis(X, norms)
    axes = qr.basis[:, ~qr.aliased] / np.sqrt(_BERNOULLI_VARIANCE)
    design, start = X @ axes, np.zeros(axes.shape[1])
    if (coef := problem.start.get("coef")) is not None:
        start = _BERNOULLI_VARIANCE * X @ np.where(np.isfinite(coef), coef, 0) @ design

    objective = ConditionalLikelihood(sets, design, offset, rows.y[sets.rows], placement)
    everywhere = np.ones(len(start), bool)
    origin = Origin(np.float64(1), np.float64(0), _BERNOULLI_VARIANCE, np.False_, everywhere)
    to_user = CoefficientMap(np.zeros(len(axes)), axes)
    point, optimum = find_maximum(objective, problem, to_user, origin, start)
    why = "the offset may be so large that the rows' chances no longer depend on some term"
    require_solution(optimum.diagnostics, problem, "No maximum was found", why)

    null = Directions.of_null_vector(qr.null, qr.null_residual, np.linalg.norm(qr.basis, axis=1))
    diagnostics = optimum.diagnostics._replace(aliased=qr.aliased, null=null)
    (loglik, residuals), chances = objective.residuals(point), rows.y.copy()
    chances[sets.rows] -= residuals
    optimum = optimum._replace(diagnostics=diagnostics)
    fit = grouped_fit(optimum, problem, len(X), loglik=loglik, deviance=-2 * loglik)
    return MatchedFit(fit, problem.plan, chances, (qr.norms == 0) & (norms > 0))
