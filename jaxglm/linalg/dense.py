"""Small dense linear algebra, for NumPy and JAX arrays. Failure is NaN, never an exception."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy.linalg import lapack

from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.devices import tuned_for_cpu
from jaxglm.runtime.promotion import custom_jvp, custom_vmap

_MOST_ELIMINATED = 24
"""Up to this size, a loop of array operations solves a batch sooner than LAPACK does."""
_MOST_UNROLLED = 8
"""An accelerator has batched factorisations, and eliminates only what needs no loop."""
_MOST_FOR_NUMPY = 128
"""Up to this size, SciPy's triangular solvers do not repay the time that their import takes."""


class Cholesky:
    """The factorisation of a matrix. Results are NaN unless it is positive definite.

    Under JAX they are differentiable to any order, and the factor is computed only once.
    """

    def __init__(self, matrix: Array) -> None:
        self._matrix = matrix
        self._lower: Any = None
        if not isinstance(matrix, jax.Array):
            self._lower = _factor_on_host(matrix)
        elif _is_factorised(matrix):
            self._lower = _factor(jax.lax.stop_gradient(matrix))

    def solve(self, right: Array) -> Array:
        matrix, lower = self._matrix, self._lower
        if not isinstance(matrix, jax.Array):
            return _solve_on_host(matrix, lower, right)

        def solve(_: Any, right: Array) -> Array:
            return solve_definite(matrix, right)[0] if lower is None else _substitute(lower, right)

        return jax.lax.custom_linear_solve(matrix.__matmul__, right, solve, symmetric=True)

    def logdet(self) -> Array:
        if isinstance(self._matrix, jax.Array):
            return _logdet_on_device(self._matrix)
        return 2 * np.sum(np.log(np.diag(self._lower)))

    def inverse(self) -> Array:
        matrix = self._matrix
        if isinstance(matrix, jax.Array):
            return _invert_on_device(matrix)
        if not _is_large(matrix):
            return self.solve(identity_like(matrix))
        upper = lapack.dpotri(self._lower.T)[0]
        inverse = upper.T + upper
        np.fill_diagonal(inverse, upper.diagonal())
        return inverse


def solve_definite(matrix: Array, right: Array) -> tuple[Array, Array]:
    """Return the solution and the squared Cholesky pivots; NaN unless `matrix` is definite."""
    if not isinstance(matrix, jax.Array):
        lower = _factor_on_host(matrix)
        return _solve_on_host(matrix, lower, right), np.diag(lower) ** 2
    if _is_factorised(matrix):
        lower = _factor(matrix)
        return _substitute(lower, right), jnp.diag(lower) ** 2
    return _solve_small(matrix, right) if len(matrix) else (right, jnp.diag(matrix))


def inverse_factors(matrices: Array) -> Array:
    """Invert the Cholesky factor of each matrix in a stack. One that is not definite gives NaN."""
    xp = namespace(matrices)

    def inverse_factor(matrix: Array) -> Array:
        return xp.linalg.inv(xp.linalg.cholesky(matrix))

    if xp is jnp:
        return _for_each(inverse_factor, inverse_factor, matrices)
    try:
        return inverse_factor(matrices)
    except np.linalg.LinAlgError:
        return np.full_like(matrices, np.nan)


def _is_factorised(matrix: Array) -> bool:
    return len(matrix) > (_MOST_ELIMINATED if tuned_for_cpu() else _MOST_UNROLLED)


def _is_large(matrix: np.ndarray) -> bool:
    return len(matrix) > _MOST_FOR_NUMPY and matrix.dtype == np.float64


def _factor_on_host(matrix: np.ndarray) -> Array:
    if _is_large(matrix):
        upper, failed = lapack.dpotrf(matrix.T)
        return np.full_like(matrix, np.nan) if failed else upper.T
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def _solve_on_host(matrix: np.ndarray, lower: Array, right: np.ndarray) -> np.ndarray:
    if _is_large(matrix):
        return lapack.dpotrs(lower.T, right)[0]
    # NumPy has no triangular solver, and its LU is not indifferent to scale as Cholesky is.
    scale = np.sqrt(np.diag(matrix)) + 0 * np.diag(lower)  # NaN if the factorisation failed
    try:
        return (np.linalg.solve(matrix / np.outer(scale, scale), (right.T / scale).T).T / scale).T
    except np.linalg.LinAlgError:
        return np.full_like(right, np.nan)


def _for_each(function: Callable[..., Array], plain: Callable[..., Array], *batch: Array) -> Array:
    """Keep a CPU's batches away from LAPACK.

    jaxlib splits a batch over the very threads that run the program and waits for them, so that
    two such calls at once can deadlock.
    """
    if tuned_for_cpu():
        return jax.lax.map(lambda each: function(*each), batch)
    return jax.vmap(plain)(*batch)


def _whole_batch(size: int, batched: list[bool], *operands: Array) -> list[Array]:
    pairs = zip(batched, operands, strict=True)
    return [x if has_axis else jnp.broadcast_to(x, (size, *x.shape)) for has_axis, x in pairs]


@custom_vmap
def _factor(matrix: Array) -> Array:
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)


@_factor.def_vmap
def _factor_batch(size: int, batched: list[bool], matrices: Array) -> Any:
    return _for_each(_factor, _factor.fun, *_whole_batch(size, batched, matrices)), True


@custom_vmap
def _substitute(lower: Array, right: Array) -> Array:
    return jax.scipy.linalg.cho_solve((lower, True), right)


@_substitute.def_vmap
def _substitute_batch(size: int, batched: list[bool], lower: Array, right: Array) -> Any:
    if batched[0] or not batched[1]:
        operands = _whole_batch(size, batched, lower, right)
        return _for_each(_substitute, _substitute.fun, *operands), True
    columns = right.swapaxes(0, 1)  # one factor serves them all
    solved = _substitute(lower, columns.reshape(len(lower), -1))
    return solved.reshape(columns.shape).swapaxes(0, 1), True


@custom_vmap
def _solve_small(matrix: Array, right: Array) -> tuple[Array, Array]:
    solution, pivots = _eliminate(matrix[None], right[None])
    return solution[0], pivots[0]


@_solve_small.def_vmap
def _solve_small_batch(size: int, batched: list[bool], *operands: Array) -> Any:
    return _eliminate(*_whole_batch(size, batched, *operands)), (True, True)


def _eliminate(matrices: Array, right: Array) -> tuple[Array, Array]:
    """Run Gauss-Jordan elimination with the batch innermost, where it fills the vector lanes."""
    count = matrices.shape[-1]
    table = jnp.concatenate([matrices, right.reshape(*right.shape[:2], -1)], -1).transpose(1, 2, 0)

    def clear_column(j: Array, table: Array) -> Array:
        multiples = jnp.where((jnp.arange(count) == j)[:, None], 0, table[:, j] / table[j, j])
        beyond = (jnp.arange(table.shape[1]) > j)[:, None]
        return table - multiples[:, None] * jnp.where(beyond, table[j], 0)

    table = jax.lax.fori_loop(0, count, clear_column, table, unroll=not tuned_for_cpu())
    table = table.transpose(2, 0, 1)
    pivots = jnp.sum(jnp.where(np.eye(count, dtype=bool), table[..., :count], 0), axis=-1)
    pivots = jnp.where(jnp.all(pivots > 0, axis=-1, keepdims=True), pivots, jnp.nan)
    return (table[..., count:] / pivots[..., None]).reshape(right.shape), pivots


def solve_among(matrix: Any, right: Array, chosen: Array) -> Array:
    """Return the solution in the `chosen` rows and columns, and zero for the other unknowns."""
    if namespace(matrix, right, chosen) is np:
        solution = np.zeros_like(right)
        solution[chosen] = solve_definite(matrix[np.ix_(chosen, chosen)], right[chosen])[0]
        return solution
    matrix = jnp.where(chosen & chosen[:, None], matrix, identity_like(matrix))
    return solve_definite(matrix, jnp.where(chosen, right.T, 0).T)[0]


def invert(matrix: Array) -> Array:
    on_device = isinstance(matrix, jax.Array)
    return _invert_on_device(matrix) if on_device else Cholesky(matrix).inverse()


@custom_jvp
def _invert_on_device(matrix: Array) -> Array:
    return solve_definite(matrix, identity_like(matrix))[0]


@custom_jvp
def _logdet_on_device(matrix: Array) -> Array:
    return jnp.sum(jnp.log(solve_definite(matrix, jnp.diag(matrix))[1]))


_logdet_on_device.defjvps(lambda change, _, matrix: jnp.sum(_invert_on_device(matrix) * change))
_invert_on_device.defjvps(lambda change, inverse, _: -inverse @ change @ inverse)


def orthonormal_columns(matrix: Array) -> Array:
    """Return Q of a QR factorisation, which spans the columns whatever their rank."""
    return _q_factor(matrix) if isinstance(matrix, jax.Array) else np.linalg.qr(matrix).Q


@custom_vmap
def _q_factor(matrix: Array) -> Array:
    return jnp.linalg.qr(matrix).Q


@_q_factor.def_vmap
def _q_factor_batch(size: int, batched: list[bool], matrices: Array) -> Any:
    return _for_each(_q_factor, _q_factor.fun, *_whole_batch(size, batched, matrices)), True


def identity_like(array: Array) -> Array:
    return namespace(array).eye(array.shape[0], dtype=array.dtype)


def absolute_spectrum(matrix: Array) -> tuple[Array, Array]:
    """Return the absolute eigenvalues, kept above rounding, and the eigenvectors."""
    xp = namespace(matrix)
    values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(matrix), matrix, 0))
    info = xp.finfo(matrix.dtype)
    rounding = info.eps * xp.max(xp.abs(values), initial=0) + info.tiny
    return xp.maximum(xp.abs(values), rounding), vectors
