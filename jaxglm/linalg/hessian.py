"""What the solvers may ask of a Hessian, whatever its structure, for NumPy and JAX arrays.

A dense Hessian is a plain array, and the functions here are written for it. Any other type has
`@`, `+`, `diagonal()` and `sum()` as an array has, and registers its own version of each function
that dispatches; `arrow.py` shows how. The central one is `eliminate`, which reduces a Hessian to a
dense Schur complement. Each algorithm is then written once, for that complement.

A Hessian that is known only by its products is solved in `conjugate_gradients.py`.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxglm.linalg.dense import Cholesky, absolute_spectrum, identity_like
from jaxglm.linalg.low_rank import LowRank
from jaxglm.runtime.arrays import Array, namespace


class Hessian(Protocol):
    """A symmetric matrix."""

    def __matmul__(self, other: Any, /) -> Any: ...
    def __add__(self, other: Any, /) -> Any: ...
    def diagonal(self) -> Array: ...
    def sum(self) -> Array: ...


class Basis(Protocol):
    """A square matrix whose columns are directions, and that keeps a Hessian's structure.

    A vector broadcasts against it as against an array, and so scales its columns.
    """

    def __matmul__(self, other: Any, /) -> Any: ...
    def __rmatmul__(self, other: Any, /) -> Any: ...
    def __mul__(self, other: Any, /) -> Any: ...
    def __pow__(self, power: int, /) -> Any: ...
    def __abs__(self) -> Any: ...


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Dense:
    """The static description of a Hessian without structure. Other structures extend it."""

    def identity(self, like: Array) -> Hessian:
        """Return the identity matrix for vectors that are `like` this one."""
        return identity_like(like)

    def unit_basis(self, like: Array) -> Basis:
        return identity_like(like)

    @property
    def block(self) -> slice | None:
        """The parameters that `eliminate` removes."""
        return None

    def eliminated(self, size: int) -> np.ndarray:
        """Return a mask of the `block`."""
        mask = np.zeros(size, bool)
        mask[self.block or slice(0)] = True
        return mask


DENSE = Dense()


class Schur:
    """A Hessian whose structured block has been eliminated. A dense one has no such block."""

    def __init__(self, complement: Any) -> None:
        self.complement: Array = complement

    def outside(self, vector: Array) -> Array:
        """Return the entries that belong to the complement."""
        return vector

    def with_block(self, outside: Array, of_block: Callable[[Array], Array]) -> Array:
        """Return a whole vector, with `of_block(pivots)` for the eliminated parameters."""
        return outside

    def reduce(self, right: Array) -> Array:
        """Return the right-hand side of the complement's equations."""
        return right

    def extend(self, outside: Array) -> Array:
        """Return these moves, with the moves in the block that best make up for them."""
        return outside

    def substitute(self, right: Array, outside: Array) -> Array:
        """Return the whole solution, given that of the complement's equations."""
        return outside

    def basis(self, outside: Array) -> Basis:
        """Return the `extend`ed columns, and columns of unit curvature for the block."""
        return outside

    def inverse(self, outside: Array) -> Array | LowRank:
        """Return the whole inverse, given that of the complement."""
        return outside


@functools.singledispatch
def eliminate(hessian: Hessian, modified: bool = False) -> Schur:
    """Eliminate any structured block. If `modified`, its pivots are first made positive."""
    return Schur(hessian)


@functools.singledispatch
def plus_diagonal(hessian: Hessian, diagonal: Array) -> Any:
    return hessian + namespace(hessian, diagonal).diag(diagonal)


@functools.singledispatch
def holding(hessian: Hessian, held: Array) -> Any:
    """Return the matrix with the rows and columns of the identity for the `held` parameters."""
    xp = namespace(hessian, held)
    if xp is np and not held.any():
        return hessian
    return xp.where(held | held[:, None], xp.diag(held), hessian)


@functools.singledispatch
def as_operator(hessian: Any) -> Array | LowRank:
    """Return the matrix in a form that can be multiplied by its inverse."""
    return hessian


@functools.singledispatch
def along(basis: Any, matrix: Any) -> Any:
    """Return `basis' matrix basis`, for a Hessian or a penalty."""
    return basis.T @ matrix @ basis


@functools.singledispatch
def from_basis(basis: Any, inverse: Any) -> Any:
    """Return `basis inverse basis'`, for the inverse of a Hessian along the basis."""
    return basis @ inverse @ basis.T


@functools.singledispatch
def map_columns(basis: Any, function: Callable[[Array], Array]) -> Any:
    """Apply a linear `function` that leaves the unit vectors of the eliminated block alone."""
    return function(basis)


@functools.singledispatch
def dense_columns(basis: Any) -> Array:
    """Return the columns that do not belong to the eliminated block."""
    return basis


@functools.singledispatch
def inverse_change(inverse: Any, change: Any) -> Any:
    """Return the tangent of an inverse, `-inverse change inverse`, in the inverse's own form."""
    return -inverse @ change @ inverse


class Factorisation:
    """The block Cholesky factorisation of a positive definite Hessian.

    Every result is differentiable in the Hessian's entries. None needs a square matrix that is
    larger than the Schur complement.
    """

    def __init__(self, hessian: Hessian) -> None:
        self._schur = eliminate(hessian)
        self._cholesky = Cholesky(self._schur.complement)

    def solve(self, right: Array) -> Array:
        return self._schur.substitute(right, self._cholesky.solve(self._schur.reduce(right)))

    def logdet(self) -> Array:
        xp = namespace(self._schur.complement)
        none = xp.zeros_like(self._schur.complement.diagonal())
        return self._cholesky.logdet() + xp.sum(self._schur.with_block(none, xp.log))

    def inverse(self) -> Array | LowRank:
        return self._schur.inverse(self._cholesky.inverse())


factorise = Factorisation


class Solvable(Protocol):
    """A pytree that holds a Hessian."""

    def solver(self) -> Callable[[Array], Array]: ...


class Restricted(NamedTuple):
    """A Hessian along a basis. Along a column of zeros, which is held, it is the identity."""

    hessian: Hessian
    basis: Basis

    def solver(self) -> Callable[[Array], Array]:
        """Return a function that solves within the span of the basis; zeros if that fails."""
        factors, xp = factorise(self.hessian), namespace(self)
        works = xp.isfinite(factors.solve(xp.ones_like(self.hessian.diagonal()))).all()
        return lambda right: xp.where(works, self.basis @ factors.solve(right @ self.basis), 0)


def inverse_among(hessian: Hessian, held: Array) -> Any:
    """Return the inverse for the parameters that are not `held`, with zeros for those that are."""
    return without(factorise(holding(hessian, held)).inverse(), held)


@functools.singledispatch
def without(inverse: Array | LowRank, held: Array) -> Any:
    """Return an inverse with zeros in the rows and columns of the `held` parameters."""
    return inverse * (~held & ~held[:, None])


def whiten(hessian: Hessian) -> tuple[Array, Basis]:
    """Return curvatures, and a basis of the directions that have them, scaled to curvature 1.

    For a dense matrix these are its absolute eigenvalues and its eigenvectors. An eliminated
    parameter is a direction by itself, and the others come from the Schur complement.
    """
    schur = eliminate(hessian, True)
    values, vectors = absolute_spectrum(schur.complement)
    return schur.with_block(values, abs), schur.basis(vectors / namespace(values).sqrt(values))
