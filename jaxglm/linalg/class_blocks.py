"""A preconditioner for a multinomial under a ridge, with a block for each class.

The block of class k is `X' diag(p_k (1 - p_k)) X + ridge`. It is taken to have the weights' own
total and mean of X, about which X varies as it does in all rows. So one eigendecomposition solves
every block, much as in Böhning (1992), and nothing is stored for a pair of classes.
"""

from typing import NamedTuple, Self

from jaxglm.runtime.arrays import Array, Node, namespace


class Spectrum(NamedTuple):
    """The covariance of the penalised columns, once each is divided by the root of its ridge."""

    scales: Array
    """Those divisors' reciprocals, with zero for an intercept."""
    values: Array
    vectors: Array | None
    """None if the columns are taken to be uncorrelated."""

    @classmethod
    def of(cls, squares: Array, means: Array, ridge: Array) -> Self:
        """`squares` is the mean of `xx'`, or only its diagonal. An intercept has no ridge."""
        xp = namespace(squares, ridge)
        scales = xp.where(ridge > 0, xp.where(ridge > 0, ridge, 1) ** -0.5, 0)
        means = means * (ridge[0] == 0)
        if squares.ndim == 1:
            return cls(scales, xp.maximum(squares - means**2, 0) * scales**2, None)
        covariance = (squares - xp.outer(means, means)) * xp.outer(scales, scales)
        values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(covariance), covariance, 0))
        return cls(scales, xp.maximum(values, 0), vectors)


class ClassBlocks(Node):
    """Resembles the inverse Hessian of the logits against the reference class."""

    def __init__(self, spectrum: Spectrum, sums: Array) -> None:
        """`sums` has a row for each class, the reference last: the weights' sums with 1 and X."""
        xp = namespace(sums)
        self.spectrum, self.factor = spectrum, xp.ones((), sums.dtype)
        self.totals = xp.where(sums[:, :1] > 0, sums[:, :1], 1)
        self.means = sums[:, 1:] / self.totals

    def diagonal(self) -> Array:
        """Only its signs are right, which say whether the parameters move."""
        return self.factor * namespace(self).ones_like(self.means[:-1]).ravel()

    def __mul__(self, factor: Array) -> Self:
        return self.replace(factor=self.factor * factor)

    def __matmul__(self, right: Array) -> Array:
        xp, (scales, values, vectors) = namespace(self, right), self.spectrum
        right = right.reshape(-1, scales.size)
        right = xp.concatenate([right, -right.sum(axis=0, keepdims=True)])
        level = right[:, :1] * (scales[0] == 0)
        slopes = (right - level * self.means) * scales
        slopes = (slopes if vectors is None else slopes @ vectors) / (self.totals * values + 1)
        slopes = (slopes if vectors is None else slopes @ vectors.T) * scales
        level = level / self.totals - xp.sum(slopes * self.means, axis=1, keepdims=True)
        solved = xp.where(scales == 0, level, slopes)
        return self.factor * (solved[:-1] - solved[-1]).ravel()
