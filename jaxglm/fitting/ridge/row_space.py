"""Solves a wide ridge as the narrow one of `objectives/row_space.py`, and widens the result."""

from collections.abc import Callable

import jax

from jaxglm._status import Cause, Status
from jaxglm.design.rows import Rows
from jaxglm.fitting.algorithms.solution import code, last_inverse
from jaxglm.linalg.low_rank import written_out
from jaxglm.objectives.problem import Problem
from jaxglm.objectives.row_space import RowSpace, WideHessian
from jaxglm.optimize.implicit import Optimum
from jaxglm.runtime.arrays import Array, namespace


def solve_in_row_space(
    solve: Callable[[Rows, Problem], Optimum], rows: Rows, problem: Problem
) -> Optimum:
    """Without a covariance the inverse stays narrow, since it only has to count coefficients."""
    xp, space = namespace(rows), RowSpace.of(rows, problem)
    narrow = solve(space.narrow_rows(rows, problem), space.narrow_problem(problem))

    def widened(vector: Array) -> Array:
        if vector.ndim == 0:
            return vector
        vector = space.unpenalised(vector)
        return vector if vector.dtype == bool else problem.model.uncentred(vector)

    found = jax.tree.map(widened, narrow.diagnostics._replace(axes=None))
    # A traced strength may turn out to be zero, and then the rows cannot determine the columns.
    free = xp.any(space.strengths == 0) & (found.status != Status.INVALID_INPUT)
    diagnostics = found._replace(
        status=code(free, Status.NOT_CONVERGED, found.status),
        cause=code(free, Cause.NOT_IDENTIFIED, found.cause),
        null=found.null._replace(error=abs(found.null.error)),
        span=space.span,
    )
    inverse = xp.nan_to_num(last_inverse(narrow))
    inverse = inverse if problem.choices.cov is None else space.wide_inverse(inverse)
    observed = narrow.observed and WideHessian(narrow.observed, space)
    return Optimum(space.widened(narrow.params), inverse, narrow.values, diagnostics, observed)


def inverted(rows: Rows, problem: Problem, optimum: Optimum) -> tuple[Rows, Problem, Optimum]:
    """Restate a wide fit as the dense problem of whose information it holds the inverse.

    The narrow one has the same `XX'`, and the same first derivative of that. So it has the wide
    one's effective rank, with its gradient.
    """
    assert problem.penalty is not None
    if problem.choices.cov is not None:
        return rows, problem._replace(penalty=written_out(problem.penalty)), optimum
    space = RowSpace(problem.model.layout, problem.penalty, optimum.diagnostics.span)
    diagnostics = optimum.diagnostics._replace(aliased=space.cut(optimum.diagnostics.aliased))
    optimum = optimum._replace(params=space.narrow_params(optimum.params), diagnostics=diagnostics)
    return space.narrow_rows(rows, problem), space.narrow_problem(problem), optimum
