"""Firth's (1993) penalty, half the log determinant of the expected information `I = sum J' W J`.

Its derivative is `tr(I^-1 dI) / 2`. With `S = J I^-1 J'` for each row, that is one more score in
the linear predictors, `sum(S * dW) / 2`. The exact Hessian couples all rows, so the solver steps
with `I + sum J' W S W J`, which is exact for a saturated logistic model.
"""

import jax.numpy as jnp

from jaxglm.backends.protocol import Backend
from jaxglm.design.rows import Rows
from jaxglm.linalg.dense import Cholesky, invert
from jaxglm.linalg.hessian import holding
from jaxglm.objectives import row_terms
from jaxglm.objectives.block_sums import Block, Point, Sums, expected_sums, observed_sums
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.objectives.row_terms import Curvatures, Slopes
from jaxglm.runtime.arrays import Array, stop_gradient


def firth_sums(backend: Backend, problem: Problem, point: Point, aliased: Array) -> Sums:
    """The penalised sums. For the `aliased`, the score is zero and the information the identity."""
    model = problem.model
    sums = backend.sum(observed_sums if model.family.canonical else expected_sums, model, point)
    # A failed member of a batch has no information, and must still have a finite derivative.
    idle = aliased if point.differentiable is None else aliased | ~point.differentiable
    in_play, information = ~idle & ~idle[:, None], holding(sums.information, idle)
    score, correction = backend.sum(_adjustment, model, point, invert(information) * in_play)
    return sums._replace(
        merit=sums.merit + Cholesky(stop_gradient(information)).logdet() / 2,
        score=(sums.score + score) * ~idle,
        information=information + correction * in_play,
    )


def _adjustment(rows: Rows, model: RowModel, point: Point, inverse: Array) -> tuple[Array, Array]:
    block = Block(rows, model, point)
    weights, slopes = (
        jnp.where(jnp.isfinite(term), term, 0) for term in block.terms(row_terms.information_slopes)
    )
    spread = block.spread(inverse)
    score = jnp.sum(slopes * spread, axis=(1, 2)) / 2
    squared = jnp.sum(weights[:, :, None, None] * spread[:, :, None] * weights, axis=(1, 2))
    return (
        block.vector(Slopes(score, score[:0])),
        block.matrix(Curvatures(squared, squared[:0], squared[:0, :0])),
    )
