"""The route that settles a well-behaved fit, and recognises any other as not its own."""

from collections.abc import Callable

from jaxglm._arrays import Array, namespace
from jaxglm.fitting._objective import evaluation, limits, penalised_score
from jaxglm.fitting._problem import Problem
from jaxglm.fitting._solution import Notes
from jaxglm.fitting._start import Start
from jaxglm.fitting._sums import Point, Sums, expected_sums, observed_sums, score_sum
from jaxglm.fitting._sweep import Sweep
from jaxglm.solver import Evaluation, Optimum, approach, invert, maximise, select


def sample_stride(sweep: Sweep, problem: Problem) -> int:
    """One block in this many makes a sample fit for steering; 1 if the rows are too few."""
    stride = min(sweep.rows // max(8192, 20 * problem.model.layout.size), 16)
    return stride if stride >= 4 else 1


def solve_quickly(sweep: Sweep, problem: Problem, start: Start) -> Optimum:
    xp, bounds = namespace(start), limits(problem)

    def evaluate(
        params: Array, sums: Callable[..., Sums] = observed_sums, every: int = 1
    ) -> Evaluation:
        point = Point(params)
        return evaluation(sweep.add(sums, problem.model, point, every=every), problem, point)

    params, iterations = start.params, xp.int32(0)
    if problem.choices.fisher:
        scored = maximise(lambda params: evaluate(params, expected_sums), params, bounds)
        params, iterations = scored.params, scored.iterations
    elif (stride := sample_stride(sweep, problem)) > 1:
        # A sample's own error is sqrt(stride) standard errors in each parameter.
        rough = bounds._replace(
            tol=0 * bounds.tol + (stride * params.size) ** 0.5, iterations=xp.int32(12)
        )
        sample = maximise(lambda params: evaluate(params, every=stride), params, rough)

        def score(params: Array) -> Array:
            sums = sweep.add(score_sum, problem.model, Point(params), light=True)
            return penalised_score(sums, problem, params)

        target = bounds.tol**2 * sample.point.dispersion
        inverse = invert(sample.point.information)
        steered, arrived = approach(score, sample.params, inverse, target, sample.converged)
        params = select(arrived, steered, params)

    found = maximise(evaluate, params, bounds._replace(iterations=bounds.iterations - iterations))
    inverses = [invert(found.point.information)]
    # A maximum at infinity also ends with a tiny step, but then some variance is enormous.
    settled = found.converged & xp.all(
        xp.diag(inverses[0]) * found.point.reference < bounds.inflation
    )
    if problem.choices.expected:
        inverses.append(invert(evaluate(found.params, expected_sums).information))
    notes = Notes.ordinary(found.params, settled, iterations + found.iterations, start.typical)
    return Optimum(found.params, tuple(inverses), None, notes)
