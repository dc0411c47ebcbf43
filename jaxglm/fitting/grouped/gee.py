"""The root of the generalized estimating equations, and its covariance."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm._status import ConvergenceError, Status
from jaxglm.backends.whole_groups import compiled_for_devices
from jaxglm.design import Design
from jaxglm.fitting.grouped.independence import IndependenceFit
from jaxglm.fitting.grouped.maximum import grouped_fit, ordinary, require_solution
from jaxglm.fitting.options import MAX_ITER
from jaxglm.fitting.result.fit import Fit
from jaxglm.fitting.result.scores import cluster_scores
from jaxglm.linalg.dense import inverse_factors, invert
from jaxglm.objectives.glm import stopping_criteria
from jaxglm.objectives.grouped.gee import EstimatingEquations, Whitened, Whitener
from jaxglm.objectives.grouped.groups import Groups
from jaxglm.objectives.grouped.working_correlations import WorkingCorrelation
from jaxglm.optimize.newton import maximise
from jaxglm.runtime.arrays import Array

_MOST_INFLATION = 1e12
"""The GLM has ruled out separation, so a small information is no reason to stop early."""
_MOST_LEVERAGE = 1 - 1e-8
"""A group above this determines some coefficient alone, to within rounding."""
_STACKED = 2**20
"""The number of entries in the groups' information matrices that are held at a time."""


class GEEFit(NamedTuple):
    fit: Fit
    correlation: float | np.ndarray
    qic: float
    cic: float
    edge: str | None
    """What to tell the user if the correlation had to be held."""


def fit_gee(glm: IndependenceFit, working: WorkingCorrelation, cov: str) -> GEEFit:
    """Solve by Fisher scoring, with the correlation fitted anew at each point."""
    problem, groups, rank = glm.problem, glm.data.groups, len(glm.start)
    _require_residuals(glm)
    whitener = Whitener(glm.data, working, glm.placement)
    criteria = stopping_criteria(problem)._replace(
        evaluations=max(MAX_ITER, problem.max_iter) + 1, inflation=_MOST_INFLATION, concave=True
    )
    equations, held, edge = EstimatingEquations(whitener), None, None
    root = maximise(equations.evaluate, glm.start, criteria)
    gave_up = not root.converged and root.iterations < problem.max_iter
    improper = equations.improper if gave_up else None
    if improper is not None and (held := working.instead_of(improper)) is not None:
        edge = (
            f"The working correlation came out as {improper:.4g}, which groups of these sizes "
            f"cannot have, so it is taken as {held:g}. Robust standard errors hold under any."
        )
        equations = EstimatingEquations(whitener, held)
        root = maximise(equations.evaluate, glm.start, criteria)

    found = root.point.carried or whitener.at(root.params, held)
    inverse, plain = invert(found.information), whitener.independent
    inner = robust = whitener.backend.sum(_sandwich, found.rows, inverse)
    if cov == "corrected" and root.converged:
        inner = _mancl_derouen(found, groups)
    elif cov == "model":
        inner = found.dispersion * inverse

    change = ordinary(glm.basis @ root.params, glm.basis, inner, root.iterations)
    solved = Status.CONVERGED if edge is None else Status.BOUNDARY
    diagnostics = change.diagnostics._replace(
        status=solved if root.converged else Status.NOT_CONVERGED
    )
    why = "the steps did not settle"
    if equations.improper is not None:
        why = "the residuals give a working correlation matrix that is not positive definite"
    why += ". Use a simpler `correlation`; robust standard errors hold under any"
    require_solution(diagnostics, problem, "The estimating equations were not solved", why)
    fit = grouped_fit(
        glm.plus(change._replace(diagnostics=diagnostics)),
        problem,
        glm.fit.nobs,
        df_groups={"robust": len(groups) - 1, "corrected": len(groups) - rank}.get(cov),
        dispersion=found.dispersion,
        clusters=None if cov == "model" else len(groups),
    )
    cic = float(np.sum(plain.information * robust) / plain.dispersion) if root.converged else np.nan
    return GEEFit(fit, found.correlation, float(2 * cic - 2 * found.quasi_likelihood), cic, edge)


def _require_residuals(glm: IndependenceFit) -> None:
    if glm.fit.status == Status.BOUNDARY:
        raise ConvergenceError(
            "Some fitted means lie on the edge of their range, where they have no variance by "
            "which to scale a residual. Use a link that keeps them inside, or for risk ratios "
            "Poisson()."
        )
    if glm.fits_exactly:
        raise ValueError(
            "The model fits every row exactly, so there are no residuals to correlate."
        )


@compiled_for_devices
def _sandwich(block: Any, whitened: tuple[Array, Array], inverse: Array) -> Array:
    """Sum the squares of each group's pull on the estimates (Liang and Zeger, 1986)."""
    (data, _), (design, residuals) = block, whitened
    pulls = cluster_scores([Design([design])], residuals[:, None], data.groups.codes) @ inverse
    return pulls.T @ pulls


def _mancl_derouen(found: Whitened, groups: Groups) -> np.ndarray:
    """Correct the sandwich for each group's pull on its own residuals (Mancl and DeRouen, 2001).

    By Woodbury's identity, that is to solve for a group's score with the others' information.
    """
    root = inverse_factors(found.information)
    design, residuals = jax.device_get(found.rows)
    design, eye = design @ root.T, np.eye(len(root))
    scores = cluster_scores([Design([design])], residuals[:, None], groups.codes)
    for size in np.unique(groups.sizes):
        members = groups.of_size(size)
        for stack in np.array_split(members, -(-len(members) * root.size // _STACKED)):
            own, which = design[stack], groups.codes[stack[:, 0]]
            shares = own.mT @ own
            # The largest eigenvalue is at most the trace, which spares nearly all groups.
            heavy = np.flatnonzero(np.trace(shares, axis1=1, axis2=2) > _MOST_LEVERAGE)
            if (alone := np.linalg.eigvalsh(shares[heavy])[:, -1] > _MOST_LEVERAGE).any():
                raise ValueError(
                    f"Group {groups.labels[which[heavy[alone][0]]]} alone determines some "
                    "coefficient, whose variance cannot then be taken from the spread among "
                    "groups. Drop that term, or use cov='model'."
                )
            scores[which] = np.linalg.solve(eye - shares, scores[which, :, None])[..., 0]
    pulls = scores @ root
    return pulls.T @ pulls
