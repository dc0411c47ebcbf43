"""Sums over a block of rows: the rows' terms, carried to the parameters by products with X."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.design.offsets import offsets_by_part, plus_offsets, with_offsets
from jaxglm.design.rows import Rows
from jaxglm.linalg.arrow import Arrow, BlockTriangular
from jaxglm.linalg.hessian import Hessian, dense_columns
from jaxglm.linalg.low_rank import LowRank
from jaxglm.objectives import row_terms
from jaxglm.objectives.problem import RowModel
from jaxglm.objectives.row_terms import Barrier, Curvatures, Each, Shared, Slopes, Totals
from jaxglm.runtime.arrays import Array


class Point(NamedTuple):
    """Where, and how, to evaluate."""

    params: Array
    basis: Any = None
    """Derivatives are along its columns. It is applied to X before any product is taken."""
    barrier: Barrier | None = None
    dispersion: Array | None = None
    differentiable: Array | None = None
    """If given, the sums are safe to differentiate, and are zero where this is false."""
    guarded: Array | None = None
    """If given, rows of weight zero may hold any x. A basis or `differentiable` implies it."""


class Scales(NamedTuple):
    """Sums from which the solver's units come."""

    count: Array
    weight: Array
    curvature: Array
    """For each of the D arguments, the sum of the absolute second derivatives."""
    score_squares: Array | None
    """Only where the family does not fix the scale of its log-likelihood."""
    offset_squares: Array | None


class Sums(NamedTuple):
    merit: Array
    scales: Scales
    score: Array
    information: Hessian
    squares: Any
    """Each column's weighted sum of squares, unless there is a basis."""
    totals: Totals | None = None


class Block:
    """Some rows at a point: the map from the parameters to the rows' D arguments, and back."""

    def __init__(self, rows: Rows, model: RowModel, point: Point, idle_panels: int = 0) -> None:
        self.layout, self.point, self.active = model.layout, point, rows.active
        self.eliminated, designs = model.hessian.block, list(rows.in_one_float_type().designs)
        if model.centres is not None:
            designs = [d.centred(c) for d, c in zip(designs, model.centres, strict=True)]
        self.finite_x = jnp.ones_like(self.active)
        # Without this, an unusable x in a row of weight zero only sends a fit to the fallback.
        if any(flag is not None for flag in (point.basis, point.differentiable, point.guarded)):
            designs, finite = map(list, zip(*(design.finite() for design in designs), strict=True))
            self.finite_x = jnp.stack(finite).all(axis=0)
        self.designs = self.layout.per_predictor(tuple(designs))
        eta = self._predictors(point.params, idle_panels)
        offsets = offsets_by_part(self.layout.parts, rows.offset, rows.columns)
        eta = (
            plus_offsets(eta.T, offsets).T
            if self.layout.stacked
            else tuple(with_offsets(eta, offsets))
        )
        free = point.params[self.layout.coef_count :]
        self.shared = Shared(model.family, free, point.barrier, point.dispersion)
        self.each = Each(rows._replace(designs=()), eta)
        self.weight = self.counted(rows.weight)

    def _predictors(self, params: Array, idle_panels: int = 0) -> Any:
        if self.layout.stacked:
            return self.designs[0].times(self.layout.arrange(params), idle_panels).T
        pairs = zip(self.designs, self.layout.slices, strict=True)
        return [design.times(params[at], idle_panels) for design, at in pairs]

    def _by_pairs(self, function: Callable[[Array, Array], Array]) -> Array:
        """(K, K, ...): a function that is symmetric in two predictors, compiled only once."""
        first, second = np.triu_indices(count := len(self.designs))
        position = np.zeros((count, count), int)
        position[first, second] = position[second, first] = np.arange(first.size)
        return jax.lax.map(lambda pair: function(*pair), (first, second))[position]

    @property
    def repeats(self) -> Array:
        """The frequency weights, with 1 where a row does not count, so that they can divide."""
        repeats = self.each.rows.freq_weights
        return 1 if repeats is None else jnp.where(self.active, repeats, 1)

    def counted[Terms](self, terms: Terms) -> Terms:
        return jax.tree.map(lambda term: jnp.where(self.active, term, 0), terms)

    def terms[Terms](self, function: Callable[[Shared, Each], Terms]) -> Terms:
        if self.point.differentiable is None:
            return self.counted(function(self.shared, self.each))
        # A row of weight zero has a derivative in its weight. The filling of a block has none.
        present = True if self.each.rows.present is None else self.each.rows.present
        wanted = self.point.differentiable & self.finite_x & present
        return row_terms.differentiable_terms(function, self.shared, self.each, wanted)

    def invalid(self) -> Array:
        return self.active & ~(row_terms.valid(self.shared, self.each) & self.finite_x)

    def along(self, move: Array) -> Array:
        """(D, n): how each row's arguments change with a `move` of the parameters."""
        eta = self._predictors(move)
        if self.layout.stacked:
            return eta
        return jnp.stack(jnp.broadcast_arrays(*eta, *move[self.layout.coef_count :]))

    def moves(self, move: Array) -> Array:
        """`along` for the linear predictors alone, measured against any thresholds."""
        return self.along(move)[: len(self.designs)] - self.layout.threshold_shares @ move

    def vector(self, terms: Slopes) -> Array:
        """The sum over rows of J' t, where J is the row's Jacobian."""
        if self.point.basis is not None:
            sums = jnp.einsum("dn,dnp->p", terms.joined(), self.jacobians())
            if self.eliminated is None:
                return sums
            basis, factor = self.point.basis, self.designs[0].factor_panel
            return basis.join(basis.block * (terms.eta[0] @ factor), sums)
        if self.layout.stacked:
            return self.designs[0].weighted_sums(terms.eta).ravel()
        parts = [d.weighted_sums(term) for d, term in zip(self.designs, terms.eta, strict=True)]
        return jnp.concatenate([*parts, terms.extra.sum(axis=-1)])

    def matrix(self, terms: Curvatures) -> Any:
        """The sum over rows of J' T J, in the structure that the model has for its Hessian."""
        if self.point.basis is not None:
            return self.matrix_along(self.jacobians(), terms)
        if self.eliminated is not None:
            return self._arrow(terms, self.eliminated)
        count, first = len(self.designs), self.designs[0]
        if self.layout.stacked:
            blocks = self._by_pairs(lambda k, j: first.gram(terms.eta[k, j], first))
            return blocks.swapaxes(1, 2).reshape(self.layout.size, -1)
        grid: list[list[Array]] = []
        for k, design in enumerate(self.designs):
            mirrored = [row[k].T for row in grid]
            products = [design.gram(terms.eta[k, j], self.designs[j]) for j in range(k, count)]
            grid.append([*mirrored, *products, design.weighted_sums(terms.cross[:, k]).T])
        return jnp.block([*grid, [*(row[-1].T for row in grid), terms.extra.sum(axis=-1)]])

    def matrix_along(self, jacobians: Array, terms: Curvatures) -> Hessian:
        """`matrix` along the point's basis, whose dense columns have these `jacobians`."""
        weighted = jnp.sum(terms.joined()[..., None] * jacobians, axis=1)
        corner = jnp.einsum("dnp,dnq->pq", jacobians, weighted)
        if self.eliminated is None:
            return corner
        basis, factor = cast(BlockTriangular, self.point.basis), self.designs[0].factor_panel
        block = basis.block**2 * factor.squares(terms.eta[0, 0])
        return Arrow(block, weighted[0].T @ factor * basis.block, corner, basis.start)

    def _arrow(self, terms: Curvatures, at: slice) -> Arrow:
        (design,) = self.designs
        block, border, corner = design.bordered_gram(terms.eta[0, 0])
        cross = design.weighted_sums(terms.cross[:, 0])
        others = jnp.delete(cross, at, axis=1)
        corner = jnp.block([[corner, others.T], [others, terms.extra.sum(axis=-1)]])
        return Arrow(block, jnp.concatenate([border, cross[:, at]]), corner, at.start)

    def spread(self, cov: Array) -> Array:
        """(K, K, n): the covariance of each row's linear predictors, given the parameters'."""
        if self.point.basis is not None:
            return _spread_along(self.jacobians()[: len(self.designs)], cov)
        pairs = list(zip(self.designs, self.layout.slices, strict=True))
        if isinstance(cov, LowRank):
            ((design, at),) = pairs
            shared = jnp.sum(design.times(cov.left[at]) * design.times(cov.right[at]), axis=1)
            return (design.squared_times(cov.base[at]) + shared)[None, None]
        if self.layout.stacked:
            design = self.designs[0]
            blocks = jnp.reshape(cov, (len(pairs), design.width) * 2)
            return self._by_pairs(lambda k, j: design.quadratic(blocks[k, :, j], design))
        return jnp.array([[a.quadratic(cov[i, j], b) for b, j in pairs] for a, i in pairs])

    def whole_spread(self, cov: Array) -> Array:
        """(D, D, n): `spread` for all of a row's arguments, the extras too."""
        if self.point.basis is not None:
            return _spread_along(self.jacobians(), cov)
        extras = np.eye(len(self.layout.bounded), self.layout.size, self.layout.coef_count, np.int8)
        cross, extra = jnp.split(jax.vmap(self.along)(extras @ cov), [len(self.designs)], axis=1)
        return Curvatures(self.spread(cov), cross, extra).joined()

    def jacobians(self) -> Array:
        """(D, n, P): how each row's arguments change along the dense columns of the basis."""
        basis, layout = dense_columns(self.point.basis), self.layout
        coefs = [
            (d.times(basis[at]) if d.is_sparse else d.joined() @ basis[at])
            for d, at in zip(self.designs, layout.slices, strict=True)
        ]
        extras = [jnp.broadcast_to(row, coefs[0].shape) for row in basis[layout.coef_count :]]
        return jnp.stack([*coefs, *extras])


def _spread_along(jacobians: Array, cov: Array) -> Array:
    return jnp.sum((jacobians @ cov)[:, None] * jacobians, axis=-1)


def _sums(
    block: Block, function: Callable[[Shared, Each], Any], matrix: Any = Block.matrix
) -> Sums:
    value, score, information = block.terms(function)
    # Where the value is finite and a derivative is not, a formula has overflowed. On a flat tail
    # the derivative is zero; elsewhere the point must be refused.
    score = jax.tree.map(lambda term: jnp.where(jnp.isfinite(term), term, 0), score)
    score = jax.tree.map(row_terms.computed_once, score)
    weight, rows = block.weight, block.each.rows
    steepest = [jnp.abs(score.eta).max(axis=0)] if block.layout.stacked else score.eta
    flat = functools.reduce(operator.and_, [jnp.abs(s) <= 1e-4 * weight for s in steepest])
    information = jax.tree.map(lambda t: jnp.where(flat & ~jnp.isfinite(t), 0, t), information)
    information = jax.tree.map(row_terms.computed_once, information)

    if block.layout.stacked:
        curvature = jnp.sum(jnp.abs(jnp.diagonal(information.eta)), axis=0)
    else:
        parts = information.eta, information.extra
        curvature = jnp.stack([jnp.sum(jnp.abs(p[d, d])) for p in parts for d in range(len(p))])
    scales = Scales(
        count=jnp.sum(block.active.astype(weight.dtype) if rows.factors else weight),
        weight=jnp.sum(weight),
        curvature=curvature,
        score_squares=None if block.shared.family.unit_scale else jnp.sum(score.eta**2),
        offset_squares=None if rows.offset is None else weight @ block.counted(rows.offset**2),
    )
    squares = None
    if block.point.basis is None and block.layout.stacked:
        squares = jnp.tile(block.designs[0].weighted_squares(weight), len(block.designs))
    elif block.point.basis is None:
        own = [design.weighted_squares(weight) for design in block.designs]
        squares = jnp.concatenate([*own, jnp.full(len(score.extra), scales.weight)])
    merit = jnp.sum(jnp.where(block.invalid(), jnp.nan, value))
    information = matrix and matrix(block, information)
    return Sums(merit, scales, block.vector(score), information, squares)


def observed_sums(rows: Rows, model: RowModel, point: Point) -> Sums:
    return _sums(Block(rows, model, point), row_terms.second_order)


@functools.cache
def concluding(function: Callable[..., Sums]) -> Callable[..., Sums]:
    """`function` and `total_sums` in one reading of X, for a point that may be the last."""

    def concluding_sums(rows: Rows, model: RowModel, point: Point) -> Sums:
        return function(rows, model, point)._replace(totals=total_sums(rows, model, point))

    return concluding_sums


def expected_sums(rows: Rows, model: RowModel, point: Point) -> Sums:
    return _sums(Block(rows, model, point), row_terms.fisher_order)


def null_sums(rows: Rows, model: RowModel, point: Point) -> Sums:
    """`observed_sums` where the last panel's coefficients are zero. A scan shares most of it."""
    return _sums(Block(rows, model, point, idle_panels=1), row_terms.second_order)


def merit_sums(rows: Rows, model: RowModel, point: Point) -> tuple[Array, Scales]:
    sums = gradient_sums(rows, model, point)
    return sums.merit, sums.scales


def gradient_sums(rows: Rows, model: RowModel, point: Point) -> Sums:
    return _sums(Block(rows, model, point), row_terms.second_order, matrix=None)


def invalid_sum(rows: Rows, model: RowModel, point: Point) -> Array:
    return jnp.sum(Block(rows, model, point).invalid(), dtype=point.params.dtype)


def score_sum(rows: Rows, model: RowModel, point: Point) -> Array:
    block = Block(rows, model, point)
    return block.vector(block.terms(row_terms.first_order))


def total_sums(rows: Rows, model: RowModel, point: Point) -> Totals:
    """Where the dispersion is estimated, there is no log-likelihood until the point gives one."""
    if not model.family.estimates_dispersion:
        point = point._replace(dispersion=jnp.ones((), point.params.dtype))
    block = Block(rows, model, point)
    return jax.tree.map(jnp.sum, block.terms(row_terms.totals))
