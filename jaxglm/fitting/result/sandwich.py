"""Sandwich covariances: the inverse information on either side of the scores' own spread."""

import functools
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backends.protocol import Backend, ResidentBackend
from jaxglm.design.rows import Rows
from jaxglm.fitting.algorithms.solution import last_inverse, point_of
from jaxglm.fitting.result.scores import outer_products, resident_meats, streamed_meats
from jaxglm.fitting.streaming.passes import StreamBackend
from jaxglm.linalg.hessian import as_operator
from jaxglm.linalg.low_rank import LowRank
from jaxglm.objectives.block_sums import Block, Point
from jaxglm.objectives.information import reported_terms
from jaxglm.objectives.problem import Choices, Problem, RowModel
from jaxglm.objectives.row_terms import Curvatures, Slopes
from jaxglm.optimize.implicit import Optimum
from jaxglm.runtime.arrays import Array, namespace, stop_gradient

_ROOT_STEPS = 30
"""Newton-Schulz steps. Each raises a small eigenvalue by 9/4, so they reach 1 from sqrt(eps)."""


class Sandwich(NamedTuple):
    cov: Array | LowRank
    axes: Array | None
    """`cov` is along these, or else for the solver's parameters. The dispersion cancels in it."""
    clusters: Array | None
    """Their number; with two ways of clustering, the smaller."""
    unit_leverage: tuple[Array, Array] | None
    """Under HC2 and HC3: how generic changes in the responses of the rows of leverage 1 move the
    solver's parameters, and the length of those changes in standard deviations."""


def sandwich(backend: Backend, problem: Problem, optimum: Optimum, rank: Array) -> Sandwich:
    """Estimate the covariance from the scores' own spread, as `inverse @ meat @ inverse`.

    The meat sums the outer products of the rows' scores (White, 1980), which HC2 and HC3 enlarge
    by their leverage (MacKinnon and White, 1985), or those of the clusters' scores.
    """
    xp, nobs = namespace(optimum), optimum.values.nobs
    inverse, axes, on_edge = optimum.inverse, optimum.diagnostics.axes, optimum.diagnostics.on_edge
    traced = xp is jnp and axes is not None
    if traced and any(design.is_sparse for design in cast(ResidentBackend, backend).designs):
        axes, inverse = None, last_inverse(optimum)  # a basis would make every block dense
    point = point_of(problem, optimum.params, optimum.diagnostics)._replace(
        basis=axes, barrier=None
    )

    cluster_meats = streamed_meats if isinstance(backend, StreamBackend) else resident_meats
    clusters = unit_leverage = None
    if ways := cluster_meats(cast(Any, backend), problem, point):
        meats = [way.matrix * _small_sample_factor(way.clusters) for way in ways]
        # Rows that share both clusters would count twice (Cameron, Gelbach and Miller, 2011).
        meat = meats[0] + meats[1] + -1 * meats[2] if meats[1:] else meats[0]
        clusters = functools.reduce(xp.minimum, [way.clusters for way in ways])
    else:
        meat, pulls = backend.sum(
            _row_meat, problem.model, point, problem.choices, inverse, on_edge
        )
        meat = as_operator(meat)
        if pulls is not None:
            score, squares = stop_gradient(pulls)
            move = stop_gradient(inverse) @ score
            unit_leverage = move if axes is None else axes @ move, xp.sqrt(squares)
    cov = inverse @ meat @ inverse
    if problem.choices.cov == "HC1":
        cov *= (nobs - bool(ways)) / xp.where(nobs > rank, nobs - rank, 1)
    return Sandwich(cov, axes, clusters, unit_leverage)


def _small_sample_factor(count: Array) -> Array:
    """Return G / (G - 1) for G clusters, and NaN for a single one, which has no variance."""
    xp = namespace(count)
    return xp.where(count > 1, count / xp.maximum(count - 1, 1), xp.nan)[()]


def _hat_matrices(block: Block, information: Curvatures, inverse: Array) -> Array:
    """Compute each row's diagonal block of the hat matrix, for one of its repeats.

    It is for the K predictors; or for all D arguments where thresholds hold the intercept, as the
    predictor's own variance would then depend on where the columns have their zero.
    """
    if any(block.layout.thresholds):
        return _times(information.joined(), block.whole_spread(inverse)) / block.repeats
    return _times(information.eta, block.spread(inverse)) / block.repeats


def _row_meat(
    rows: Rows, model: RowModel, point: Point, choices: Choices, inverse: Array, on_edge: Array
) -> tuple[Array, tuple[Array, Array] | None]:
    """Sum the outer products of the rows' scores; HC2 and HC3 add `_unit_leverage_score`."""
    block, pulls = Block(rows, model, point), None
    scores, information = reported_terms(block, choices, on_edge)
    if choices.cov in ("HC2", "HC3"):
        root = _inverse_root(_hat_matrices(block, information, inverse))
        for _ in range(1 if choices.cov == "HC2" else 2):
            scores = _transformed(root, scores)
        pulls = _unit_leverage_score(block, *jax.lax.stop_gradient((root, information)))
    products = outer_products(scores, block.repeats)
    return block.matrix(products), pulls


def _transformed(matrices: Array, scores: Slopes) -> Slopes:
    """Multiply each row's leading scores by its matrix. A single number scales all its scores."""
    if len(matrices) == 1:
        return Slopes(scores.eta * matrices[0], scores.extra * matrices[0])
    joined = scores.joined()
    own = _times(matrices, joined[: len(matrices), None])[:, 0]
    return Slopes(*jnp.split(joined.at[: len(matrices)].set(own), [len(scores.eta)]))


def _unit_leverage_score(block: Block, root: Array, information: Curvatures) -> tuple[Array, Array]:
    """Give the rows of leverage 1 generic residuals, and return their score and sum of squares.

    Such a row is fitted exactly whatever its response, so its residual says nothing of its noise.
    """
    count, rows = root.shape[1:]
    share = _times(root, root) * _least_residual_share(root.dtype)
    projection = jnp.where(jnp.trace(share) > 0.5, _times(share, share), 0)
    spread = jnp.sqrt(jnp.abs(jnp.diagonal(information.joined()).T))
    # The predictor tells apart rows that have the same place in different blocks.
    places = jnp.arange(count * rows, dtype=root.dtype).reshape(count, rows)
    residuals = 2 + jnp.cos(places + jnp.nan_to_num(jax.lax.stop_gradient(block.each.eta[0])))
    own = _times(projection, (spread[:count] * residuals)[:, None])[:, 0]
    scores = block.counted(jnp.zeros_like(spread).at[:count].set(own))
    squares = jnp.sum(block.counted(jnp.trace(projection) * residuals**2))
    return block.vector(Slopes(*jnp.split(scores, [len(block.designs)]))), squares


def _least_residual_share(dtype: np.dtype) -> float:
    """Return how near to 1 a leverage can be told from 1, given the rounding in the inverse."""
    return float(np.finfo(dtype).eps) ** 0.5


def _times(a: Array, b: Array) -> Array:
    """Multiply each row's small matrices. The rows are on the last axis."""
    return jnp.sum(a[:, :, None] * b, axis=1)


def _inverse_root(hat: Array) -> Array:
    """Compute `(I - hat)^(-1/2)`. A row that is fitted exactly has no residual to enlarge."""
    eye = jnp.eye(len(hat), dtype=hat.dtype)[..., None]
    least = _least_residual_share(hat.dtype)
    if len(hat) == 1:
        return jax.lax.rsqrt(jnp.maximum(1 - hat, least))

    def newton_schulz(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        root, inverse = pair
        change = (3 * eye - _times(inverse, root)) / 2
        return _times(root, change), _times(change, inverse)

    start = (1 + least) * eye - hat, jnp.broadcast_to(eye, hat.shape)
    return jax.lax.fori_loop(0, _ROOT_STEPS, newton_schulz, start)[1]
