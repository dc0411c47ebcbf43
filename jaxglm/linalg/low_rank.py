"""Square matrices that are too large to write out, and the algebra that a fit needs of them."""

from typing import Any, Self

import jax
import numpy as np

from jaxglm.linalg.centred import Centred
from jaxglm.runtime.arrays import Array, Node, namespace
from jaxglm.runtime.memory import require_memory

_CHUNK = 2**22
"""The most values in a dense product of sparse rows."""


class LowRank(Node):
    """`diag(base) + left @ right.T`. Sums and products of such matrices are such matrices."""

    __array_ufunc__ = None  # so that NumPy leaves `array @ self` to us

    def __init__(self, base: Array, left: Array | None = None, right: Array | None = None) -> None:
        none = namespace(base).zeros((*base.shape, 0), base.dtype)
        self.base = base
        self.left, self.right = (none, none) if left is None else (left, right)

    @property
    def T(self) -> Self:
        return self.replace(left=self.right, right=self.left)

    def diagonal(self) -> Array:
        return self.base + (self.left * self.right).sum(axis=-1)

    def quadratic(self, rows: Any) -> Array:
        """The diagonal of `rows @ self @ rows.T`, for dense rows or SciPy's sparse ones."""

        def of_chunk(rows: Any) -> Array:
            shared = ((rows @ self.left) * (rows @ self.right)).sum(axis=-1)
            return ((rows * rows) @ self.base[..., None])[..., 0] + shared

        if isinstance(rows, np.ndarray | jax.Array):
            return of_chunk(rows)
        step = max(1, _CHUNK // max(1, self.left.shape[-1]))
        starts = range(0, max(1, rows.shape[0]), step)
        return np.concatenate([of_chunk(rows[at : at + step]) for at in starts])

    def __getitem__(self, key: tuple[Any, ...]) -> Self:
        """A square block on the diagonal."""
        at = key[-1]
        return type(self)(self.base[..., at], self.left[..., at, :], self.right[..., at, :])

    def __mul__(self, factor: Array) -> Self:
        return self.replace(base=self.base * factor, left=self.left * factor)

    __rmul__ = __mul__

    def __add__(self, other: Self) -> Self:
        join = namespace(self, other).hstack
        left, right = join([self.left, other.left]), join([self.right, other.right])
        return type(self)(self.base + other.base, left, right)

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, LowRank):
            return (other.T @ self.T).T
        own = type(self)(self.base * other.base, self.left, other.base[:, None] * self.right)
        return own + type(self)(0 * self.base, self @ other.left, other.right)

    def __rmatmul__(self, rows: Array) -> Array:
        base = self.base if rows.ndim == 1 else self.base[..., None, :]
        return rows * base + rows @ self.left @ self.right.swapaxes(-1, -2)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(written_out(self), dtype)


def written_out(matrix: Array | LowRank | Centred) -> Array:
    if isinstance(matrix, Centred):
        return matrix.written_out()
    if not isinstance(matrix, LowRank):
        return matrix
    size = matrix.base.shape[-1]
    what = f"A matrix for all pairs of {size:,} coefficients"
    require_memory(32 * size * matrix.base.size, what, "Use `se`, `contrast` or `wald_test`.")
    diagonal = namespace(matrix).eye(size, dtype=matrix.base.dtype) * matrix.base[..., None]
    return diagonal + matrix.left @ matrix.right.swapaxes(-1, -2)


def trace_of_product(a: Array | LowRank, b: Array | LowRank) -> Array:
    """For symmetric matrices."""
    return (a @ b).diagonal().sum() if isinstance(a, LowRank) else (a * b).sum()
