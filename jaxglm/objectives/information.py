"""The information that a fit's covariance inverts, also when fitted means lie on an edge.

On an edge the expected information is infinite, and so is the barrier's. Either would take the
edge as known, although other data would put other rows on it, and give errors as small as zero.
So there the covariance comes from the observed information of the likelihood alone. An estimate
that a constraint holds back varies less than that says (Self and Liang, 1987), and tests err on
the safe side.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backends.protocol import Backend
from jaxglm.design.rows import Rows
from jaxglm.linalg.dense import absolute_spectrum, identity_like, invert, solve_definite
from jaxglm.linalg.hessian import Hessian, along, eliminate, holding, without
from jaxglm.linalg.low_rank import LowRank
from jaxglm.objectives import row_terms
from jaxglm.objectives.block_sums import Block, Point
from jaxglm.objectives.glm import penalty_hessian
from jaxglm.objectives.problem import Choices, Problem, RowModel
from jaxglm.objectives.row_terms import Curvatures, Slopes
from jaxglm.runtime.arrays import Array, namespace

_OWN_SHARE = 1e-3
"""A direction leaves the edge if the likelihood has under this share of the barrier's curvature."""


def reports_on_edge(problem: Problem) -> bool:
    """Tell whether the fit may have to report an information with fitted means on an edge."""
    choices = problem.choices
    return problem.model.family.has_bounded_domain and choices.resolves and choices.cov is not None


def reported_terms(
    block: Block, choices: Choices, on_edge: Array | None = None
) -> tuple[Slopes, Curvatures]:
    """Return each row's score, and the kind of information that the fit's covariance inverts."""
    terms = block.terms(row_terms.fisher_order if choices.expected else row_terms.second_order)[1:]
    if choices.expected and on_edge is not None and block.shared.family.has_bounded_domain:
        observed = block.terms(row_terms.second_order)[1:]
        terms = jax.tree.map(functools.partial(jnp.where, on_edge), observed, terms)
    return jax.tree.map(lambda term: jnp.where(jnp.isfinite(term), term, 0), terms)


def reported_information(backend: Backend, problem: Problem, point: Point, on_edge: Array) -> Array:
    """Return it with the penalty's, and along the point's basis if that has one."""
    information = backend.sum(_information, problem.model, point, problem.choices, on_edge)
    if (penalty := penalty_hessian(problem, point.params)) is None:
        return information
    return information + (penalty if point.basis is None else along(point.basis, penalty))


def _information(
    rows: Rows, model: RowModel, point: Point, choices: Choices, on_edge: Array
) -> Array:
    block = Block(rows, model, point._replace(barrier=None))
    return block.matrix(reported_terms(block, choices, on_edge)[1])


def invert_on_edge(information: Hessian, basis: Any, eliminated: Array) -> Any:
    """Return the inverse, less those directions off the edge in which the information is singular.

    A level of only zeros under the identity link has no curvature, say, so its mean stays fixed.
    That is the Moore-Penrose inverse along `basis`, in which the information with the barrier is
    the identity. The basis is stated in coordinates in which an ordinary curvature is about 1, and
    has zeros for any held columns. The `eliminated` parameters are judged each by itself.
    """
    xp, diagonal = namespace(information), information.diagonal()
    lengths = xp.ones_like(diagonal) @ basis**2
    singular = eliminated & _is_singular(diagonal, lengths, 1)
    schur = eliminate(holding(information, singular))
    moves = schur.extend(identity_like(schur.complement))
    columns = basis @ moves
    metric = columns.T @ columns + xp.diag(schur.outside(lengths == 0))
    values, vectors = _relative_spectrum(schur.complement, metric)
    null = _is_singular(values, 1, xp.sum((moves @ vectors) ** 2, axis=0))
    # Any generalised inverse will do, once its part along the null vectors is projected out.
    duals = metric @ vectors
    inverse = invert(schur.complement + duals * (null * (1 - values)) @ duals.T)
    inverse = without(schur.inverse(inverse), singular)
    if xp is np and not null.any():
        return inverse
    vectors = moves @ vectors * null
    shares = solve_definite(vectors.T @ vectors + xp.diag(~null), vectors.T)[0]
    projection = LowRank(xp.ones_like(diagonal), -vectors, shares.T)
    return projection @ (projection @ inverse).T


def with_room_for_edge(inverse: Any) -> Any:
    """Return an inverse in the shape that `invert_on_edge` gives it under a transform."""
    if not isinstance(inverse, LowRank):
        return inverse
    return inverse + 0 * inverse + 0 * inverse


def _is_singular(curvatures: Array, ordinary: Array, with_barrier: Array) -> Array:
    """Tell which curvatures are only rounding beside an `ordinary` one, and leave the edge."""
    rounding = np.finfo(curvatures.dtype).eps ** 0.5
    return ~(curvatures > rounding * ordinary) & ~(curvatures > _OWN_SHARE * with_barrier)


def _relative_spectrum(matrix: Array, metric: Array) -> tuple[Array, Array]:
    """Solve `matrix v = value * metric v`, for vectors of length 1 in the metric."""
    xp, scale = namespace(matrix), metric.diagonal() ** -0.5
    sizes, axes = absolute_spectrum(metric * xp.outer(scale, scale))
    whitening = scale[:, None] * axes / xp.sqrt(sizes)
    values, vectors = xp.linalg.eigh(xp.nan_to_num(whitening.T @ matrix @ whitening))
    return values, whitening @ vectors
