"""The marginal likelihood by Laplace's method (Tierney and Kadane, 1986).

    log evidence = loglik + log prior + (k log(2 pi) - log det H) / 2,

at the posterior mode, where H is the observed information of the log posterior in the k parameters
that are integrated out. Those are the coefficients, any thresholds, and the `extra` that a prior
names. The others, and a dispersion, stay at their estimates.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._status import Status
from jaxglm.backends.placement import compiled
from jaxglm.backends.protocol import Backend
from jaxglm.families import Likelihood
from jaxglm.fitting.algorithms.newton import exact_sums
from jaxglm.fitting.algorithms.solution import last_inverse, point_of
from jaxglm.linalg.dense import Cholesky, absolute_spectrum, identity_like, solve_definite
from jaxglm.linalg.hessian import factorise, holding
from jaxglm.linalg.low_rank import LowRank
from jaxglm.objectives.block_sums import Point, total_sums
from jaxglm.objectives.glm import penalised, penalty_value
from jaxglm.objectives.information import reports_on_edge
from jaxglm.objectives.priors import LogPrior
from jaxglm.objectives.problem import Problem
from jaxglm.optimize.implicit import Optimum
from jaxglm.runtime.arrays import Array, namespace, stop_gradient
from jaxglm.runtime.control_flow import rarely

_NULL_ULPS = 10
"""A ridge leaves a direction free if its eigenvalue is under so many roundings of the largest."""
_CLEAR_PIVOT_POWER = 0.25
"""If every relative pivot exceeds eps to this power, no eigenvalue needs to be looked at."""


def log_evidence(
    backend: Backend, problem: Problem, optimum: Optimum, dispersion: Array
) -> Array | None:
    """Return it for a fit that has converged, and else NaN. It is None if it is not defined."""
    model, kind = problem.model, problem.choices.evidence
    if kind is None or problem.plan.hessian not in ("dense", "block arrow"):
        return None
    xp, params, diagnostics = namespace(optimum), optimum.params, optimum.diagnostics
    found = diagnostics.status == Status.CONVERGED
    point = Point(params, guarded=True) if xp is np else point_of(problem, params, diagnostics)
    loglik = optimum.values.loglik
    if model.family.estimates_dispersion:
        at = point._replace(dispersion=dispersion)
        loglik = backend.sum(total_sums, model, at, light=True).loglik
    log_prior = -penalty_value(problem, params) / dispersion
    log_variance = xp.log(2 * math.pi * dispersion)
    if isinstance(problem.smooth, LogPrior):
        named = _marked(problem, problem.smooth.logpdf.names)
        if named.any():  # the prior is a density on their own scale, not on the solver's
            log_prior += xp.sum(xp.where(named, _log_slopes(model.family, params), 0))
    else:
        named = _marked(problem, ())
        logdet, rank = _pseudo_determinant(problem.penalty, kind == "diagonal ridge")
        log_prior += (logdet - rank * log_variance) / 2

    held = ~(model.layout.is_coef | (model.layout.threshold_shares > 0) | named)
    logdet = _logdet_information(backend, problem, optimum, point, held, found)
    count = xp.sum(~held & ~diagnostics.aliased, dtype=params.dtype)
    return xp.where(found, loglik + log_prior + (count * log_variance - logdet) / 2, xp.nan)


def _marked(problem: Problem, names: tuple[str, ...]) -> np.ndarray:
    """Mark the parameters that belong to these `extra`."""
    model = problem.model
    own = [name in names for name in model.family.estimated_names]
    return np.array([False] * model.layout.coef_count + own)


@compiled
def _log_slopes(family: Likelihood, params: Array) -> Array:
    """Return the log of each parameter's derivative in the solver's version of it."""

    def constrained(params: Array) -> Array:
        count = params.size - sum(p.size for p in family.estimated.values())
        values = family.values(params[count:])
        return jnp.concatenate([params[:count], *(values[k].ravel() for k in family.estimated)])

    return jnp.log(jnp.abs(jax.jvp(constrained, (params,), (jnp.ones_like(params),))[1]))


def _logdet_information(
    backend: Backend, problem: Problem, optimum: Optimum, point: Point, held: Array, found: Array
) -> Array:
    """Read it off the fit's inverse if that is the observed one, and spare a sweep."""
    xp, idle = namespace(optimum), optimum.diagnostics.aliased | ~found
    other = problem.choices.expected or (reports_on_edge(problem) and xp is not np)
    if other or isinstance(optimum.inverse, LowRank):
        sums = backend.sum(exact_sums(xp), problem.model, point)
        return factorise(holding(penalised(sums, problem, point).information, held | idle)).logdet()
    inverse: Any = holding(last_inverse(optimum), idle)
    logdet = -Cholesky(inverse).logdet()
    return logdet + Cholesky(inverse[held][:, held]).logdet() if held.any() else logdet


def _pseudo_determinant(penalty: Any, is_diagonal: bool) -> tuple[Array, Array]:
    """Return the log of the product of a ridge's positive eigenvalues, and their number."""
    xp, diagonal = namespace(penalty), penalty.diagonal()
    free, dtype = ~(diagonal > 0), diagonal.dtype
    count = xp.sum(~free, dtype=dtype)
    if is_diagonal:
        return xp.sum(xp.log(xp.where(free, 1, diagonal))), count
    matrix = holding(penalty, free)
    fixed = stop_gradient(matrix)
    pivots = solve_definite(fixed, xp.diag(fixed))[1] / xp.diag(fixed)
    clear = xp.all(pivots > np.finfo(dtype).eps ** _CLEAR_PIVOT_POWER)
    projector = rarely(~clear, _null_projector, (fixed,), xp.zeros_like(fixed))
    nullity = xp.round(xp.trace(projector))
    scale = stop_gradient(xp.max(xp.where(free, np.finfo(dtype).tiny, diagonal)))
    return Cholesky(matrix + scale * projector).logdet() - nullity * xp.log(scale), count - nullity


def _null_projector(matrix: Array) -> Array:
    """Project on the null space, which is judged free of the columns' units."""
    xp, scale = namespace(matrix), matrix.diagonal() ** -0.5
    values, vectors = absolute_spectrum(matrix * xp.outer(scale, scale))
    null = values < _NULL_ULPS * np.finfo(matrix.dtype).eps * xp.max(values)
    basis = scale[:, None] * vectors * null
    return basis @ solve_definite(basis.T @ basis + identity_like(matrix) * ~null, basis.T)[0]
