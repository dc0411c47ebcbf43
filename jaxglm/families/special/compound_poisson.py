"""The density of a Poisson number of gamma amounts, at its mean (Dunn and Smyth, 2005).

`rate` is the expected number of amounts, and `shape` that of each. Times the mean, the density
depends on nothing else. So its series is summed once for a shape, and rows read it from a table.
The shape and the table are data, so that another shape needs no other program.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logsumexp
from numpy.polynomial import chebyshev

from jaxglm.families.special.gamma import poisson_log_density
from jaxglm.runtime.arrays import Array, is_traced, namespace
from jaxglm.runtime.devices import host_device
from jaxglm.runtime.programs import jit

_TERMS, _TERMS_PER_SD = 84, 2.2
"""The series takes this many terms around its peak, and no fewer per standard deviation."""
_SINGLE_TERM = -38
"""The position below which a second amount adds less than rounding."""
_SADDLEPOINT = 1e-6
"""The squared coefficient of variation below which that approximation is as good as exact."""
_TABLE_SIZES = (2**8, 2**13)
"""In pieces. The first serves every power from 1.07, and the second those from 1.002."""
_NODES = chebyshev.chebpts1(14)


def table_size(shape: float) -> int:
    """The number of pieces in the table, or 0 if each row must sum the series for itself."""
    return next((size for size in _TABLE_SIZES if size >= _last_position(shape) - _SINGLE_TERM), 0)


def density_table(shape: Array, size: int) -> Array:
    """A column of polynomial coefficients for each piece, whose own range is -1 to 1."""
    if is_traced(shape):
        return _table(shape, size)
    # A fresh view, since JAX may remember how it converted the same object in another mode.
    return _cached_table(float(shape), size).view()


def log_density_at_mean(log_rate: Array, shape: Array, table: Array | None) -> Array:
    """The log of the mean times the density there.

    The series is one of powers of `exp(position)`, and has only negative zeros. So at any shape its
    log is analytic within pi of the real positions, and pieces of unit length need one degree.
    """
    position, last = (1 + shape) * log_rate, _last_position(shape)
    inside = jnp.clip(position, _SINGLE_TERM, last)
    if table is None:
        between = _series(inside, shape)
    else:
        between = _interpolated(jax.lax.stop_gradient(table), inside - _SINGLE_TERM)

    rate = jnp.exp(jnp.minimum(log_rate, 0))  # each formula stays finite where it is not used
    single = shape * jnp.log(shape) - gammaln(shape) + position - (1 + shape) * rate
    log_variation = jnp.log1p(1 / shape) - jnp.maximum(log_rate, 0)
    power = (shape + 2) / (shape + 1)
    correction = power * (power - 3) / 24 * jnp.exp(log_variation)
    saddlepoint = correction - (math.log(2 * math.pi) + log_variation) / 2
    return jnp.select([position <= _SINGLE_TERM, position >= last], [single, saddlepoint], between)


def stride_of(count: Array, shape: Array, per_sd: float) -> Array:
    """Return the stride between terms. If their peak at `count` is wide, a few give their sum."""
    return jnp.maximum(1, jnp.floor(jnp.sqrt(count / (1 + shape)) / per_sd))


def _last_position(shape: Array) -> Array:
    """The position from which the saddlepoint approximation takes over."""
    xp = namespace(shape)
    return xp.ceil((1 + shape) * (xp.log1p(1 / shape) - math.log(_SADDLEPOINT)))


def _series(position: Array, shape: Array) -> Array:
    log_rate = position / (1 + shape)
    rate = jnp.exp(log_rate)
    peak = jax.lax.stop_gradient(rate)
    stride = stride_of(peak, shape, _TERMS_PER_SD)
    first = jnp.maximum(1, jnp.round(peak) - stride * (_TERMS // 2))
    counts = first + stride * np.arange(_TERMS, dtype=rate.dtype)
    amounts = poisson_log_density(shape * counts, shape * rate, jnp.log(shape) + log_rate)
    return logsumexp(
        poisson_log_density(counts, rate, log_rate) + amounts, b=shape * counts * stride
    )


@functools.partial(jit, static_argnums=1)
def _table(shape: Array, size: int) -> Array:
    to_chebyshev = np.linalg.inv(chebyshev.chebvander(_NODES, _NODES.size - 1))
    to_powers = np.linalg.solve(np.vander(_NODES), chebyshev.chebvander(_NODES, _NODES.size - 1))
    positions = (_SINGLE_TERM + np.arange(size) + (_NODES[:, None] + 1) / 2).astype(shape.dtype)
    at_nodes = jax.vmap(lambda position: _series(position, shape))
    values = jax.lax.map(at_nodes, jnp.minimum(positions, _last_position(shape)))
    # In two steps, since the product of these matrices would lose four digits to cancellation.
    for matrix in (to_chebyshev, to_powers):
        values = jnp.matmul(matrix.astype(shape.dtype), values, precision="highest")
    return values


@functools.lru_cache(maxsize=32)
def _cached_table(shape: float, size: int) -> np.ndarray:
    with jax.enable_x64(True), jax.core.eval_context(), jax.default_device(host_device()):
        return np.asarray(_table(jax.device_put(np.float64(shape)), size))


def _interpolated(table: Array, at: Array) -> Array:
    piece = jnp.minimum(jnp.floor(at), table.shape[1] - 1)
    index, within = piece.astype(np.int32), 2 * (at - piece) - 1
    coefficients = (jnp.take(row, index, mode="clip") for row in table.astype(at.dtype))
    return functools.reduce(lambda total, c: total * within + c, coefficients)
