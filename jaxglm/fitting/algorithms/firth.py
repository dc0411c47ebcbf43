"""Fitting under the penalty of Firth (1993), by Newton's method in an orthonormal basis."""

from jaxglm._status import Cause, Status
from jaxglm.backends.protocol import Backend
from jaxglm.fitting.algorithms.cholesky_qr import design_basis
from jaxglm.fitting.algorithms.solution import Diagnostics, code, stated_inverse
from jaxglm.fitting.algorithms.start import Start
from jaxglm.linalg.dense import invert
from jaxglm.objectives.block_sums import Point, expected_sums, observed_sums
from jaxglm.objectives.firth import firth_sums
from jaxglm.objectives.glm import evaluation, stopping_criteria
from jaxglm.objectives.problem import Problem
from jaxglm.optimize.implicit import Optimum
from jaxglm.optimize.newton import Evaluation, StoppingCriteria, maximise
from jaxglm.runtime.arrays import Array, namespace

_EVALUATIONS_EACH = 3
"""For each iteration that is allowed. The steps are not quite Newton's, and so are many."""


def firth_criteria(usual: StoppingCriteria) -> StoppingCriteria:
    """Allow for slow progress, since the penalised maximum is always finite."""
    most = _EVALUATIONS_EACH * usual.iterations
    return usual._replace(bounded=True, concave=True, evaluations=most)


def solve_firth(backend: Backend, problem: Problem, start: Start) -> Optimum:
    xp = namespace(start)
    qr = design_basis(backend, problem, Point(start.params))
    basis, aliased = qr.basis, qr.aliased

    def evaluate(at: Array) -> Evaluation:
        point = Point(basis @ at, basis)
        sums = firth_sums(backend, problem, point, aliased)
        return evaluation(sums, problem, point, qr.norms**2).holding(aliased)

    found = maximise(evaluate, qr.last, firth_criteria(stopping_criteria(problem)))
    params, kept = basis @ found.params, basis * ~aliased
    kind = expected_sums if problem.choices.expected else observed_sums
    information = backend.sum(kind, problem.model, Point(params, basis)).information
    axes = qr.kept_axes(problem, kept)
    inverse = stated_inverse(invert(information + xp.diag(aliased)), kept, axes)

    cause = code(found.iterations >= problem.max_iter, Cause.ITERATIONS, Cause.STALLED)
    cause = code(xp.isfinite(found.point.merit), cause, Cause.NO_START)
    cause = code(qr.too_coarse, Cause.TOO_COARSE, code(found.converged, Cause.NONE, cause))
    if not problem.plan.fallback:  # without the fallback, the columns are not centred
        cause = code(qr.collinear, Cause.UNSETTLED, cause)
    diagnostics = Diagnostics.ordinary(params, cause == Cause.NONE, found.iterations, start.typical)
    status = code(qr.invalid, Status.INVALID_INPUT, diagnostics.status)
    diagnostics = diagnostics._replace(
        status=status, cause=cause, aliased=aliased, null=qr.null, axes=axes
    )
    return Optimum(params, inverse, None, diagnostics)
