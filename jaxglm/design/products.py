"""The products with X, where nearly all of a fit's arithmetic is, for one fit and for a batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.runtime.arrays import Array
from jaxglm.runtime.devices import tuned_for_cpu
from jaxglm.runtime.promotion import custom_jvp, custom_vmap

_MOST_PAIRS = 1024
_STRIP = 128
_MOST_WEIGHTED = 2**25
"""The numbers in those weighted copies of a shared X that a batch holds at one time."""
_PANEL = 4
"""XLA's CPU multiplies narrow matrices so many columns at a time, and odd ones far more slowly."""


def weighted_product(a: Array, weight: Array, b: Array | None = None) -> Array:
    """`a' diag(weight) b`. Without `b` it is `a` again, and the symmetry is put to use."""
    return _product(weight, (a,) if b is None else (a, b))


def has_few_pairs(width: int) -> bool:
    """Whether a batch that shares so many columns multiplies by their pairs, and not by them."""
    return width * (width + 1) // 2 <= _MOST_PAIRS


def _plain(weight: Array, matrices: tuple[Array, ...]) -> Array:
    a, b = matrices[0], matrices[-1]
    if a.shape[1] > b.shape[1]:
        return a.T @ (b * weight[:, None])
    return (a * weight[:, None]).T @ b


@custom_vmap
def _tuned(weight: Array, matrices: tuple[Array, ...]) -> Array:
    a = matrices[0]
    width = a.shape[1]
    if len(matrices) == 2 or not tuned_for_cpu():
        return _plain(weight, matrices)
    if width < 2 * _PANEL and width % _PANEL and width > 1:
        padded = jax.lax.optimization_barrier(jnp.pad(a, ((0, 0), (0, -width % _PANEL))))
        return _tuned.fun(weight, (padded,))[:width, :width]
    # XLA would fold the transpose into the product, whose kernels are then up to twice as slow.
    weighted = jax.lax.optimization_barrier(a.T * weight)
    if width < 2 * _STRIP:
        return weighted @ a
    # XLA has no symmetric product, so the upper triangle is taken in strips.
    strips = [
        jnp.pad(weighted[at : at + _STRIP] @ a[:, at:], ((0, 0), (at, 0)))
        for at in range(0, width, _STRIP)
    ]
    upper = jnp.triu(jnp.concatenate(strips))
    return upper + jnp.triu(upper, 1).T


@_tuned.def_vmap
def _batched(size: int, batched: Any, weight: Array, matrices: tuple[Array, ...]) -> Any:
    a, width = matrices[0], matrices[0].shape[-1]
    if batched[1] == (False,) and has_few_pairs(width) and width < 2 * size:
        # Fits that share X get all their matrices from one product with its pairs of columns.
        first, second = np.triu_indices(width)
        position = np.zeros((width, width), int)
        position[first, second] = position[second, first] = np.arange(first.size)
        pairs = jnp.concatenate([a[:, j, None] * a[:, j:] for j in range(width)], axis=1)
        return (weight @ pairs)[:, position], True
    if not any(batched[1]) and (most := max(1, _MOST_WEIGHTED // a.size)) < size:
        return jax.lax.map(lambda own: _plain(own, matrices), weight, batch_size=most), True
    axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, tuple(batched))
    return jax.vmap(_plain, axes)(weight, matrices), True


@custom_vmap
def _tuned_times(matrix: Array, vector: Array) -> Array:
    return matrix @ vector


@_tuned_times.def_vmap
def _batched_times(size: int, batched: Any, matrix: Array, vectors: Array) -> Any:
    """For a shared matrix, `vmap` would put the batch last, unlike that of every other array."""
    if not batched[0]:
        return vectors @ matrix.T, True
    return jax.vmap(jnp.matmul, (0, 0 if batched[1] else None))(matrix, vectors), True


def _differentiated_as(tuned: Callable[..., Array], plain: Callable[..., Array]) -> Any:
    """A custom batching rule cannot be transposed, so derivatives use the plain product."""
    function = custom_jvp(lambda a, b: tuned(a, b))
    # The value stays the tuned one, since `vmap` expects the rule to put the batch on its axis.
    function.defjvp(lambda at, along: (function(*at), jax.jvp(plain, at, along)[1]))
    return function


_product = _differentiated_as(_tuned, _plain)
times_vector = _differentiated_as(_tuned_times, jnp.matmul)
