"""Elementary functions that keep their digits, and their derivatives, in the tails."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxglm._arrays import Array

_SHIFT = 8
_LOG1P_OVER = tuple((-1) ** k / (k + 1) for k in range(9, -1, -1))
_ATANH = tuple(1 / (2 * k + 1) for k in range(16, -1, -1))
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def non_negative(x: Array) -> Array:
    """`x`, but NaN in value and in every derivative where it is negative."""
    return x * jnp.where(x < 0, jnp.nan, 1)


def safe_log(x: Array) -> Array:
    """`log(x)`, with derivative zero at zero."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, non_negative(x))))


@jax.custom_jvp
def times_log(y: Array, log: Array) -> Array:
    """`y * log`, where 0 * -inf is 0."""
    return y * jnp.where((y == 0) & (log == -jnp.inf), 0, log)


@functools.partial(times_log.defjvp, symbolic_zeros=True)
def _times_log_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    """Unlike the automatic rule this leaves the logarithm out of the score."""
    (y, log), (dy, dlog) = primals, tangents
    terms = [] if isinstance(dlog, SymbolicZero) else [y * dlog]
    if not isinstance(dy, SymbolicZero):
        terms.append(dy * jnp.where(log == -jnp.inf, 0, log))
    return times_log(y, log), sum(terms)


@jax.custom_jvp
def sigmoids(x: Array) -> tuple[Array, Array]:
    """The logistic function of `x` and of `-x`. They and all derivatives share one exponential."""
    tail = jnp.exp(-jnp.abs(x))
    larger = 1 / (1 + tail)
    return jnp.where(x > 0, 1, tail) * larger, jnp.where(x > 0, tail, 1) * larger


@jax.custom_jvp
def log_sigmoids(x: Array) -> tuple[Array, Array]:
    # log1p(t) = 2 atanh(t / (2 + t)). For t up to 1 its series is several times faster.
    tail = jnp.exp(-jnp.abs(x))
    ratio = tail / (2 + tail)
    shared = 2 * ratio * _polynomial(_ATANH, ratio**2)
    return jnp.minimum(x, 0) - shared, -jnp.maximum(x, 0) - shared


@sigmoids.defjvp
def _sigmoids_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    rising, falling = sigmoids(*primals)
    change = rising * falling * tangents[0]
    return (rising, falling), (change, -change)


@log_sigmoids.defjvp
def _log_sigmoids_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    rising, falling = sigmoids(*primals)
    return log_sigmoids(*primals), (falling * tangents[0], -rising * tangents[0])


def count_divergence(y: Array, mean: Array) -> Array:
    """`y log(y / mean) - (y - mean)`, without cancellation where the two are large and close."""
    above, zero = y > mean, y == 0
    sign = jnp.where(above, 1, -1)
    smaller = jnp.where(zero, 1, jnp.where(above, mean, y))
    return y * sign * jnp.log1p(jnp.where(zero, 0, sign * (y - mean)) / smaller) - (y - mean)


def poisson_log_density(y: Array, mean: Array, log_mean: Array) -> Array:
    """`y log(mean) - mean - log(y!)`, which as written would lose every digit for large `y`.

    Stirling's series serves throughout, for a small `y` at `y + 8`. That is also much cheaper
    than `gammaln`.
    """
    small = y < _SHIFT
    z = jnp.where(small, y + _SHIFT, y)
    log_z = jnp.log(z)
    remainder = (math.log(2 * math.pi) + log_z) / 2 + stirling_series(z)
    rising = math.prod(jnp.where(small, y, 0) + k for k in range(1, _SHIFT + 1))
    direct = times_log(y, log_mean) - mean - (z * log_z - z - jnp.log(rising))
    return jnp.where(small, direct, -count_divergence(y, mean)) - remainder


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Highest power first. Its own rule keeps each derivative as short to compile as itself."""
    return functools.reduce(lambda total, c: total * x + c, coefficients, jnp.zeros_like(x))


@_polynomial.defjvp
def _polynomial_jvp(coefficients: tuple[float, ...], primals: Any, tangents: Any) -> Any:
    slope = _polynomial(tuple(np.polyder(coefficients).tolist()), *primals)
    return _polynomial(coefficients, *primals), slope * tangents[0]


@jax.custom_jvp
def _reciprocal(x: Array) -> Array:
    return 1 / x


_reciprocal.defjvps(lambda dx, value, x: -dx * value**2)  # no second division


def stirling_series(z: Array) -> Array:
    inverse = _reciprocal(z)
    return inverse * _polynomial(_STIRLING, inverse**2)


def log1p_over(x: Array) -> Array:
    """`log(1 + x) / x`, smooth through 0."""
    small = jnp.abs(x) < 0.02
    near, far = jnp.where(small, x, 0), jnp.where(small, 1, x)
    exact = jnp.log1p(far * jnp.where(far < -1, jnp.nan, 1)) / far
    return jnp.where(small, _polynomial(_LOG1P_OVER, near), exact)


def log_rising(y: Array, theta: Array) -> Array:
    """`log(Gamma(theta + y) / (Gamma(theta) theta^y))`, which falls to 0 as `theta` grows.

    It is Stirling's series at `theta + 8`, less the eight factors in between. A difference of two
    `gammaln` would lose every digit for a large `theta`, and its derivatives are slow.
    """
    shifted = theta + _SHIFT
    ratio = y / shifted
    stirling = (y + (y - 0.5) * ratio) * log1p_over(ratio) - y
    stirling += stirling_series(shifted + y) - stirling_series(shifted)
    return stirling + y * jnp.log1p(_SHIFT / theta) - _log_factors(y, theta)


@jax.custom_jvp
def _log_factors(y: Array, theta: Array) -> Array:
    """The sum of `log(1 + y / (theta + k))` over k below 8, with two logarithms."""
    usual = 1 + y / (theta + _SHIFT / 2)  # keeps the product in range
    product = math.prod((1 + y * (1 / (theta + k))) * (1 / usual) for k in range(_SHIFT))
    return jnp.log(product) + _SHIFT * jnp.log(usual)


@functools.partial(_log_factors.defjvp, symbolic_zeros=True)
def _log_factors_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> Any:
    (y, theta), (dy, dtheta) = primals, tangents
    reciprocals = [_reciprocal(theta + k + y) for k in range(_SHIFT)]
    terms = [] if isinstance(dy, SymbolicZero) else [dy * sum(reciprocals)]
    if not isinstance(dtheta, SymbolicZero):
        terms.append(
            -dtheta * y * sum(r * _reciprocal(theta + k) for k, r in enumerate(reciprocals))
        )
    return _log_factors(y, theta), sum(terms)
