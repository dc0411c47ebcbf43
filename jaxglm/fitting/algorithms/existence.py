"""Whether a ridge fit is sure to have a finite maximum.

A concave objective lacks a maximum only if it never falls along some ray, and the directions of
such rays are the same from every point (Rockafellar, 1970, theorems 8.5 and 27.1). The ridge falls
along every ray that moves a penalised coefficient. So the maximum exists if there is one among the
unpenalised parameters alone, which are usually just the intercepts.
"""

from jaxglm.backends.protocol import Backend
from jaxglm.fitting.algorithms.cholesky_qr import DesignBasis
from jaxglm.linalg.dense import solve_among
from jaxglm.objectives.block_sums import Point, observed_sums
from jaxglm.objectives.coefficient_map import CoefficientMap
from jaxglm.objectives.glm import evaluation, stopping_criteria
from jaxglm.objectives.problem import Problem
from jaxglm.optimize.newton import Evaluation, maximise
from jaxglm.runtime.arrays import Array, namespace


def maximum_exists(backend: Backend, problem: Problem, qr: DesignBasis, at: Point) -> Array:
    """Tell whether it does; False means only that it could not be shown.

    `at` is any point inside the domain.
    """
    model, penalty = problem.model, problem.penalty
    # A mixture's part, or a shape such as theta, may diverge only once the covariates enter.
    simple = model.family.canonical or len(model.layout.parts) == 1
    if (
        penalty is None
        or problem.linear_term is not None
        or problem.smooth is not None
        or not (simple and all(model.layout.thresholds))
    ):
        return False
    xp, penalised = namespace(at.params), penalty.diagonal() > 0
    held = penalised | qr.aliased
    axes = model.hessian.unit_basis(at.params) * xp.where(held, 0, 1 / qr.norms)
    unpenalised = CoefficientMap(at.params, axes, held)

    def evaluate(move: Array) -> Evaluation:
        point = unpenalised.point(move, barrier=at.barrier)
        sums = backend.sum(observed_sums, model, point)
        return evaluation(sums, problem, point, qr.norms**2).holding(held)

    bounds, definite = stopping_criteria(problem), True
    if model.hessian.block is None:  # a matrix may leave combinations of coefficients unpenalised
        inflation = solve_among(penalty, xp.diag(penalty.diagonal()), penalised).diagonal()
        definite = xp.all(inflation < bounds.inflation)
    found = maximise(evaluate, xp.zeros_like(at.params), bounds)
    return definite & found.converged & ~qr.bounded_domain
