"""The log-likelihood of a family that estimates a dispersion, and the dispersion that it takes.

That log-likelihood is `saturated(dispersion) - deviance / (2 dispersion)`. The first term involves
neither X nor the coefficients, so a search over the dispersion takes no product with X.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backends.protocol import Backend
from jaxglm.design.rows import Rows
from jaxglm.fitting.algorithms.newton import sample_stride
from jaxglm.objectives.block_sums import Block, Point, total_sums
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.objectives.row_terms import Totals, saturated_terms
from jaxglm.optimize.newton import Evaluation, State, StoppingCriteria, maximise
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.control_flow import select

_LAST_STEP = 3e-4
"""The search ends with a step this short in the log, which leaves an error of about its square."""
_MAX_STEPS = 50
_MIN_CURVATURE = 0.05
"""The curvature is kept above this share of the deviance term's, since for a Tweedie power near 1
the saturated term need not be concave."""


def with_loglik(backend: Backend, problem: Problem, point: Point, totals: Totals) -> Totals:
    """Add the log-likelihood, at the dispersion deviance / n as in R, or else at its maximum."""
    if problem.dispersion is not None:
        return totals._replace(loglik=_loglik_at(problem.dispersion, backend, problem, point))
    xp, deviance = namespace(point), totals.deviance
    assert deviance is not None
    perfect = deviance == 0
    if problem.model.family.reports_ml_dispersion:
        dispersion, loglik = maximise_dispersion(backend, problem, point, deviance, totals.nobs)
        totals = totals._replace(ml_dispersion=dispersion)
    else:
        dispersion = xp.where(perfect, 1, deviance / (totals.nobs + perfect))
        loglik = _loglik_at(dispersion, backend, problem, point)
    return totals._replace(loglik=xp.where(perfect, jnp.inf, loglik))


def _loglik_at(dispersion: Array, backend: Backend, problem: Problem, point: Point) -> Array:
    point = point._replace(dispersion=dispersion)
    loglik = backend.sum(total_sums, problem.model, point, light=True).loglik
    assert loglik is not None
    return loglik


def maximise_dispersion(
    backend: Backend, problem: Problem, point: Point, deviance: Array, nobs: Array
) -> tuple[Array, Array]:
    """Find the maximum-likelihood dispersion by Newton's method in its log, at the fitted means.

    Returns it with the log-likelihood there. A perfect fit has dispersion 0, and no valid value.
    """
    xp, perfect = namespace(point), deviance == 0
    deviance = xp.where(perfect, 1, deviance)
    evaluate = functools.partial(_evaluate, backend, problem.model, point, deviance)

    def search(start: Array) -> State:
        steps = xp.where(perfect, 0, _MAX_STEPS).astype(np.int32)
        limits = StoppingCriteria(_LAST_STEP, steps, np.int32(2 * _MAX_STEPS), np.inf, concave=True)
        if (stride := sample_stride(backend, problem)) > 1 and point.differentiable is None:
            sample = maximise(functools.partial(evaluate, every=stride), start, limits)
            start = select(sample.converged, sample.params, start)
        return maximise(evaluate, start, limits)

    start = xp.log(deviance / (nobs + perfect))[None]
    if point.differentiable is None:
        found = search(start)
        dispersion = xp.exp(found.params[0])
        # The last step was not evaluated, and gains half of the decrement.
        loglik = found.point.merit + xp.where(found.converged, found.decrement / 2, 0)
    else:
        root = jax.lax.custom_root(
            lambda at: evaluate(at).score,
            start,
            solve=lambda _, start: search(start).params,
            tangent_solve=lambda slope, change: change / slope(jnp.ones_like(change)),
        )
        dispersion = jnp.exp(root[0])
        loglik = _loglik_at(dispersion, backend, problem, point)
    return xp.where(perfect, 0, dispersion), loglik


def _evaluate(
    backend: Backend, model: RowModel, point: Point, deviance: Array, at: Array, every: int = 1
) -> Evaluation:
    """The log-likelihood as a function of `at`, which holds the log of the dispersion."""
    xp = namespace(at)
    dispersion = xp.exp(at[0])
    point = point._replace(dispersion=dispersion)
    value, slope, curvature = backend.sum(_saturated_sums, model, point, every=every, light=True)
    half = deviance / (2 * dispersion)
    information = xp.maximum(half - curvature, _MIN_CURVATURE * half)
    return Evaluation(
        merit=value - half,
        score=(slope + half)[None],
        information=information[None, None],
        reference=information[None],
        dispersion=information,  # so that the tolerance is on the step itself
        size=information * at[0] ** 2,
    )


def _saturated_sums(rows: Rows, model: RowModel, point: Point) -> tuple[Array, Array, Array]:
    return jax.tree.map(jnp.sum, Block(rows, model, point).terms(saturated_terms))
