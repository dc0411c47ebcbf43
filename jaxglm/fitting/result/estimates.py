"""Linear functions of the parameters, also of those that are aliased or infinite."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxglm.linalg.low_rank import LowRank
from jaxglm.runtime.arrays import Array, namespace

_ORTHOGONAL_BELOW = 1e-10
"""A product under this share of its terms is zero: well above the rule for aliasing a column."""


class Directions(NamedTuple):
    """A subspace of the parameters, held as one generic vector in it.

    A linear function that is constant along that vector is constant along the whole subspace, but
    for a coincidence. So one vector serves for any dimension, and the shapes stay static.
    """

    vector: Array
    error: Array
    """For each entry, how much of it may be due to the rounding in its computation."""

    @classmethod
    def none(cls, like: Array) -> Self:
        zeros = namespace(like).zeros_like(like)
        return cls(zeros, zeros)

    @classmethod
    def of_null_vector(cls, vector: Array, residual: Array, spreads: Array) -> Self:
        """X times `vector` has the length `residual`; `spreads` are roots of diag((X'X)^-1)."""
        xp, error = namespace(vector), 10 * residual * spreads
        # Where collinear columns make the errors large, they cancel in any row of the design.
        share = float(np.finfo(vector.dtype).eps) ** 0.5 / 10
        capped = xp.minimum(error, share * xp.abs(vector))
        return cls(vector, xp.where(xp.abs(vector) > error, capped, error))

    @property
    def tolerance(self) -> Array:
        share = max(_ORTHOGONAL_BELOW, 10 * float(np.finfo(self.vector.dtype).eps))
        return self.error + share * abs(self.vector)

    @property
    def moved_parameters(self) -> Array:
        return abs(self.vector) > self.tolerance

    def moves(self, rows: Any) -> Array:
        """Which `rows`, dense or sparse functions of the first parameters, change along it."""
        at = ..., slice(rows.shape[-1]), None
        return (abs(rows @ self.vector[at]) > abs(rows) @ self.tolerance[at])[..., 0]


class Estimates(NamedTuple):
    """All parameters, extras last on their free scale, as `finite + infinity * direction`.

    Nothing here is NaN or infinite. Those are put in last, so that they reach no gradient.
    """

    finite: Array
    cov: LowRank
    direction: Array
    undetermined: Array
    aliased: Array
    unsigned: Array
    failed: Array
    has_cov: Array
    null: Directions
    """The null space of the design. A function that changes along it is not estimable."""
    unreplicated: Directions | None = None
    """Under a robust covariance: what rests on rows whose residuals cannot show their variance."""

    def without_aliased(self) -> Self:
        """Those of the smaller model that lacks the aliased columns, and so estimates the rest."""
        return self._replace(null=Directions.none(self.finite))

    def at_finite_point(self) -> Self:
        """With a point far along the direction of separation in place of the limit."""
        return self._replace(undetermined=0 * self.undetermined)

    def read(
        self, value: Array, along: Array, loose: Array, loose_terms: Array, axes: int = 1
    ) -> tuple[Array, Array]:
        """The limit of a linear function, and whether it is finite.

        The arguments are that function of `finite`, `direction` and `undetermined`, and the sum
        of the absolute terms in the last. They have so many `axes` after those of any batch.
        """
        xp = namespace(value)
        settled = xp.abs(loose) <= 10 * xp.finfo(value.dtype).eps ** 0.5 * loose_terms
        infinite = xp.copysign(xp.inf, along).astype(value.dtype)
        limit = xp.where(settled, value, xp.where(xp.abs(along) > xp.abs(loose), infinite, xp.nan))
        failed = self.failed[(..., *[None] * axes)]
        return xp.where(failed, xp.nan, limit), settled & ~failed

    def of_rows(
        self,
        matrix: Array,
        at: slice,
        intercept: bool = False,
        less: Array | None = None,
        stacked: int = 0,
    ) -> tuple[Array, Array, Array]:
        """`read` for each row of `matrix`, and whether the row is estimable.

        The columns, after any intercept, are those `at`. A row only has to be estimable once the
        function `less` is taken from it, as an ordinal model's predictor is with its thresholds.
        If `at` covers so many `stacked` predictors, the results have a last axis for those.
        """
        xp, null = namespace(self, matrix), self.null
        ordinary = xp is np and not (
            self.undetermined.any() or self.failed.any() or null.vector.any()
        )

        def times(matrix: Array, *vectors: Array) -> list[Array]:
            own = xp.stack(vectors, -1)[..., at, :]
            if stacked:
                own = own.reshape(*own.shape[:-2], stacked, -1, len(vectors)).swapaxes(-3, -2)
                own = own.reshape(*own.shape[:-2], -1)
            product = matrix @ own[..., int(intercept) :, :]
            if intercept:
                product += own[..., :1, :]
            count = len(vectors)
            return [product[..., k::count] if stacked else product[..., k] for k in range(count)]

        if ordinary:  # spare the other products, and a copy of X
            (value,) = times(matrix, self.finite)
            finite = np.isfinite(value)
            value[~finite] = np.nan
            return value, finite, np.ones_like(finite)
        vectors = self.finite, self.direction, self.undetermined, null.vector
        value, along, loose, aliased = times(matrix, *vectors)
        loose_terms, tolerance = times(abs(matrix), abs(self.undetermined), null.tolerance)
        if less is not None:
            less = xp.asarray(less, value.dtype)
            aliased = aliased - (null.vector @ less)[..., None]
            tolerance = tolerance + (null.tolerance @ less)[..., None]
        found = self.read(value, along, loose, loose_terms, 2 if stacked else 1)
        return *found, ~(abs(aliased) > tolerance)

    def estimable(self, rows: Any) -> Array:
        """Whether the design determines each of the `rows`, functions of the first parameters."""
        # A coefficient may be aliased for a reason that `null` does not hold, as in a matched set.
        unexplained = (self.aliased & (self.null.vector == 0)).astype(self.finite.dtype)
        touched = abs(rows) @ unexplained[..., : rows.shape[-1], None]
        return ~self.null.moves(rows) & (touched[..., 0] == 0)

    def se(self, variance: Array, defined: Array) -> Array:
        xp = namespace(variance)
        positive = variance > 0
        root = xp.where(positive, xp.sqrt(xp.where(positive, variance, 1)), 0)
        return xp.where(defined & (variance >= 0) & self.has_cov[..., None], root, xp.nan)

    def se_of(self, rows: Any, defined: Array = True) -> Array:
        """The standard errors of `rows`, dense or sparse functions of the first parameters."""
        if self.unreplicated is not None:
            defined = defined & ~self.unreplicated.moves(rows)
        at = slice(rows.shape[-1])
        return self.se(self.cov[..., at, at].quadratic(rows), defined)
