"""The steps that the fits of grouped rows share: the problem, a basis, a maximum and a `Fit`."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxglm._status import Cause, ConvergenceError, Status
from jaxglm.backends.placement import Placement
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood
from jaxglm.fitting.algorithms.degeneracy import diagnose_homotopy
from jaxglm.fitting.algorithms.solution import Diagnostics
from jaxglm.fitting.arguments import as_designs, gather, rows_of
from jaxglm.fitting.options import Options
from jaxglm.fitting.problems import problem_of
from jaxglm.fitting.result.assemble import build_fit
from jaxglm.fitting.result.fit import Fit
from jaxglm.linalg.dense import invert
from jaxglm.linalg.low_rank import LowRank
from jaxglm.linalg.rank import CholeskyQR, cholesky_qr
from jaxglm.objectives.coefficient_map import CoefficientMap
from jaxglm.objectives.glm import stopping_criteria
from jaxglm.objectives.problem import Problem
from jaxglm.objectives.protocol import LogLikelihood
from jaxglm.optimize.homotopy import Origin, follow_homotopy
from jaxglm.optimize.implicit import Optimum
from jaxglm.optimize.newton import Evaluation
from jaxglm.runtime.arrays import Array

_TOL = 1e-6
"""The default `tol`. It is looser than a GLM's, since GEE converges only linearly."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class GroupedFit(Fit):
    """A fit whose tests do not take their degrees of freedom from the number of rows."""

    df_groups: Array | None = None

    @property
    def t_df(self) -> Array | None:
        return self.df_groups


def grouped_problem(
    X: np.ndarray, y: Array, family: Likelihood, options: Options
) -> tuple[Rows, Problem, Placement]:
    """Check and convert the arguments as `fit` does. The placement is that of the plan."""
    options = options._replace(tol=_TOL) if options.tol is None else options
    inputs, placement = gather(as_designs(X, family, False), y, family, options, "refits")
    with placement.scope():
        rows = rows_of(inputs, placement)
        problem = jax.device_get(problem_of(inputs, rows, placement))
    return rows, problem, placement.accelerated if inputs.plan.backend != "cpu" else placement


def column_basis(X: np.ndarray, raw_norms: np.ndarray) -> CholeskyQR:
    """Orthogonalise a matrix in memory, whose columns had the `raw_norms` before centring.

    A column that centring alone has made zero is aliased, but stays out of the null vector. A
    matching variable is one, and its value does not bear on the odds within a set.
    """
    gram = X.T @ X
    first = np.diag(1.0 * ((np.diag(gram) > 0) | (raw_norms == 0)))

    def gram_along(basis: np.ndarray) -> tuple[np.ndarray, None]:
        return gram if basis is first else (columns := X @ basis).T @ columns, None

    return cholesky_qr(gram_along, first, lambda _: raw_norms)


def ordinary(params: np.ndarray, axes: np.ndarray, inverse: Array, iterations: int = 0) -> Optimum:
    """Describe a finite solution whose covariance is `axes @ inverse @ axes.T`."""
    diagnostics = Diagnostics.ordinary(params, np.True_, iterations, np.zeros(()))
    return Optimum(params, inverse, None, diagnostics._replace(axes=axes))


def find_maximum(
    objective: LogLikelihood,
    problem: Problem,
    to_user: CoefficientMap,
    origin: Origin,
    start: np.ndarray,
    spent: int = 0,
) -> tuple[np.ndarray, Optimum]:
    """Maximise by Newton's method from `start`, or else by the homotopy from the origin.

    The information should be about 1 at the origin. `to_user` takes the objective's parameters to
    those of `problem`, with a row of zeros for each aliased column. `spent` iterations count
    against `max_iter`. The result is the objective's own point, and the optimum in user's terms.
    """
    axes = to_user.axes
    before = ordinary(to_user.at(start), axes, np.eye(len(start)), spent)
    if not len(start):
        return start, before

    def evaluate(point: np.ndarray, basis: np.ndarray, barrier: float) -> Evaluation:
        return objective.evaluate(point, basis)._replace(size=origin.size + point @ point)

    def merit(point: np.ndarray) -> Array:
        return objective.evaluate(point, homotopy.basis).merit

    criteria = stopping_criteria(problem)._replace(iterations=problem.max_iter - spent)
    homotopy = follow_homotopy(evaluate, start, origin, criteria)
    inverse, lengths, kept = invert(homotopy.information), np.zeros(len(axes)), axes.any(axis=1)
    lengths[kept] = np.linalg.norm(np.linalg.inv(axes[kept]), axis=0)
    found = diagnose_homotopy(
        homotopy, inverse, problem, origin, axes, lengths, merit, before.diagnostics
    )
    found = found._replace(
        status=found.status if found.cause == Cause.NONE else Status.NOT_CONVERGED,
        axes=axes @ (homotopy.basis * ~homotopy.flat),
    )
    return homotopy.point, Optimum(to_user.at(homotopy.point), inverse, None, found)


def require_solution(diagnostics: Diagnostics, problem: Problem, failure: str, why: str) -> None:
    """Raise the error for a search that failed, unless the user wants its last iterate."""
    if diagnostics.status == Status.NOT_CONVERGED and not problem.choices.keep_last:
        if diagnostics.iterations >= problem.max_iter:
            why = f"`max_iter` was reached. Raise it, or pass a better `start`. Otherwise, {why}"
        raise ConvergenceError(f"{failure} in {diagnostics.iterations} iterations: {why}.")


def grouped_fit(
    optimum: Optimum, problem: Problem, nobs: float, df_groups: float | None = None, **totals: Any
) -> GroupedFit:
    """Build the `Fit`. The `totals` that are not given do not exist for this model."""
    layout, diagnostics = problem.model.layout, optimum.diagnostics
    status, loose = Status(int(diagnostics.status)), diagnostics.undetermined != 0
    if has_cov := status != Status.NOT_CONVERGED:
        status = Status.BOUNDARY if (loose | diagnostics.constrained).any() else status
        status = Status.SEPARATED if loose[layout.is_coef].any() else status
    axes = diagnostics.axes if has_cov else np.zeros((layout.size, len(optimum.inverse)))
    rank = np.sum(layout.is_coef & ~diagnostics.aliased) + sum(layout.thresholds)
    totals = {"loglik": np.nan, "deviance": np.nan, "dispersion": 1} | totals
    totals |= {"nobs": nobs, "df_resid": nobs - rank}
    fit = build_fit(
        optimum.params,
        LowRank(np.zeros(layout.size), axes @ np.nan_to_num(optimum.inverse), axes),
        diagnostics._replace(status=status, iterations=np.int32(diagnostics.iterations)),
        problem.model,
        failed=np.False_,
        has_cov=np.bool_(has_cov),
        **jax.tree.map(np.float64, totals),
    )
    return GroupedFit(**vars(fit), df_groups=jax.tree.map(np.float64, df_groups))
