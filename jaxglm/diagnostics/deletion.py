"""The terms of a block of rows from which leverages, influence and the link test come.

The effect of leaving out a row is that of one Newton step (Pregibon, 1981).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxglm.design.rows import Rows
from jaxglm.fitting.result.scores import outer_products
from jaxglm.objectives import row_terms
from jaxglm.objectives.block_sums import Block, Point
from jaxglm.objectives.information import reported_terms
from jaxglm.objectives.problem import Choices, RowModel
from jaxglm.runtime.arrays import Array

EXACTLY_FITTED = 1e-9
"""A leverage within this of 1 is taken as 1: the row determines its own fitted value."""


class Deletion(NamedTuple):
    """The one-step effects of leaving out each row, or one of its repeats."""

    leverage: Array
    deleted_score: Array
    """(n, D): the row's score at the estimates without it, which is `(I - hat)^-1 score`."""
    distance: Array
    """The squared change in the estimates, in the metric of the information."""
    score: Array
    """(n, D): the row's score at the estimates from all rows."""


class InformationSums(NamedTuple):
    """The information, and its terms for the squared predictor that the link test adds.

    They share a sweep, since most of its cost and its compilation is the family's derivatives.
    """

    information: Array
    link_cross: Array
    link_size: Array
    score_squares: Array
    curvature: Array
    """The last two are in the linear predictors, and equal if the model has the right variance."""


class LinkTestTerms(NamedTuple):
    """Each row's terms for what the squared predictor adds to the model."""

    score: Array
    information: Array
    deleted_score: Array
    """The score, at the estimates without that row."""


def information_sums(
    rows: Rows, model: RowModel, point: Point, choices: Choices, basis: Array
) -> InformationSums:
    block = Block(rows, model, point._replace(basis=basis, guarded=True))
    (score, information), square = reported_terms(block, choices), _squared_predictor(block)
    weighted = jnp.sum(information.joined() * square, axis=1)
    return InformationSums(
        information=block.matrix(information),
        link_cross=block.vector(row_terms.Slopes(*jnp.split(weighted, [len(block.designs)]))),
        link_size=jnp.sum(jnp.abs(weighted * square)),
        score_squares=jnp.sum(score.eta**2 / block.repeats),
        curvature=jnp.sum(jnp.trace(information.eta)),
    )


def hc3_meat(rows: Rows, model: RowModel, point: Point, choices: Choices, metric: Array) -> Array:
    block = Block(rows, model, point._replace(guarded=True))
    deleted_score = jnp.nan_to_num(_deletion(block, choices, metric).deleted_score.T)
    scores = row_terms.Slopes(*jnp.split(deleted_score, [len(block.designs)]))
    return block.matrix(outer_products(scores, 1 / block.repeats))


def row_covariances(rows: Rows, model: RowModel, point: Point, cov: Array) -> Array:
    return jnp.moveaxis(Block(rows, model, point).whole_spread(cov), -1, 0)


def _squared_predictor(block: Block) -> Array:
    """(D, n): the squared predictor, in the first one or in each of a multinomial's."""
    family, offset = block.shared.family, block.each.rows.offset
    eta = jnp.stack(block.each.eta).at[0].add(0 if offset is None else -offset)
    squares = block.counted(eta if family.one_design else eta[:1]) ** 2
    return jnp.pad(squares, ((0, block.layout.owner[-1] + 1 - len(squares)), (0, 0)))


def row_diagnostics(
    rows: Rows, model: RowModel, point: Point, choices: Choices, metric: Array, projection: Array
) -> tuple[Deletion, LinkTestTerms]:
    block = Block(rows, model, point)
    score, information = (term.joined() for term in reported_terms(block, choices))
    left = block.counted(_squared_predictor(block) - block.along(projection))
    found = _deletion(block, choices, metric)
    return found, LinkTestTerms(
        score=jnp.sum(score * left, axis=0),
        information=jnp.sum(left[:, None] * information * left, axis=(0, 1)),
        deleted_score=jnp.sum(found.deleted_score.T * left, axis=0) * block.repeats,
    )


def _deletion(block: Block, choices: Choices, metric: Array) -> Deletion:
    """Leave out each row. `metric` is the inverse information, or for a dense design its root."""
    is_sparse = any(design.is_sparse for design in block.designs)
    spread = block.counted(
        block.whole_spread(metric) if is_sparse else _covariance_from_root(block, metric)
    )
    score, information = (term.joined() / block.repeats for term in reported_terms(block, choices))
    hat = jnp.sum(information[:, :, None] * spread, axis=1)
    deleted_score = _solve(jnp.eye(len(hat))[..., None] - hat, score)
    distance = jnp.sum(deleted_score[:, None] * spread * deleted_score, axis=(0, 1))
    return Deletion(jnp.trace(hat), deleted_score.T, distance, score.T)


def _covariance_from_root(block: Block, root: Array) -> Array:
    """Return the covariance of each row's arguments, (D, D, n), from a root R of the parameters'.

    Squaring J R, unlike forming J (R R') J', keeps the digits of a collinear design.
    """
    moves = jax.vmap(block.along, 1, 1)(root)
    return jnp.sum(moves[:, None] * moves, axis=2)


def _solve(matrices: Array, vectors: Array) -> Array:
    """Solve each row's system by Gauss-Jordan elimination; NaN for a row that is fitted exactly."""

    def eliminate(k: Array, table: Array) -> Array:
        pivot = table[k] / jnp.where(jnp.abs(table[k, k]) < EXACTLY_FITTED, jnp.nan, table[k, k])
        return (table - table[:, k, None] * pivot).at[k].set(pivot)

    table = jnp.concatenate([matrices, vectors[:, None]], axis=1)
    return jax.lax.fori_loop(0, len(table), eliminate, table, unroll=len(table) < 3)[:, -1]
