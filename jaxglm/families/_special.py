"""Elementary functions that keep their digits, and their derivatives, in the tails."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import digamma

from jaxglm._arrays import Array

_SHIFT = 8
_NEAR_ZERO = 0.02
_LOG1P_OVER = tuple((-1) ** k / (k + 1) for k in range(9, -1, -1))
_ATANH = tuple(1 / (2 * k + 1) for k in range(16, -1, -1))
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_DIGAMMA = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0.0)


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


@jax.custom_jvp
def log_one_less(x: Array) -> Array:
    """`log(1 - exp(-x))`. JAX's own has a second derivative of NaN once `exp(x)` overflows."""
    return jax.nn.log1mexp(x)


@jax.custom_jvp
def _over_expm1(x: Array) -> Array:
    return 1 / jnp.expm1(x)


log_one_less.defjvps(lambda dx, value, x: dx * _over_expm1(x))
_over_expm1.defjvps(lambda dx, value, x: -(dx * value) * (1 + value))


def atanh_excess(x: Array) -> Array:
    """`atanh(x) - x` by its series, which is exact up to a third and falls short beyond."""
    return x**3 * _polynomial(_ATANH[:-1], x**2)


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


@jax.custom_jvp
@jax.jit
def log_gamma_rest(z: Array) -> Array:
    """`log(Gamma(z)) - z log(z) + z`, which stays small. Its own rule is far quicker to compile."""
    return -poisson_log_density(z, z, jnp.log(z)) - jnp.log(z)


@jax.jit
def _digamma_rest(z: Array) -> Array:
    far = _reciprocal(z + _SHIFT)
    between = sum(_reciprocal(z + k) for k in range(_SHIFT))
    return jnp.log1p(_SHIFT / z) - far / 2 - _polynomial(_DIGAMMA, far**2) - between


log_gamma_rest.defjvps(lambda dz, value, z: dz * _digamma_rest(z))


def log1p_over(x: Array) -> Array:
    """`log(1 + x) / x`, smooth through 0."""
    small = jnp.abs(x) < _NEAR_ZERO
    near, far = jnp.where(small, x, 0), jnp.where(small, 1, x)
    exact = jnp.log1p(far * jnp.where(far < -1, jnp.nan, 1)) / far
    return jnp.where(small, _polynomial(_LOG1P_OVER, near), exact)


class _Rising(NamedTuple):
    """What `log_rising` and its derivatives share. Each part is finite at `theta` = infinity."""

    inverse: Array
    """`1 / theta`."""
    near: Array
    """`1 / (theta + 8)`."""
    far: Array
    """`1 / (theta + 8 + y)`."""
    damping: Array
    """`1 / (1 + mean / theta)`."""
    whole: Array
    """`(1 + y / (theta + 8)) / (1 + mean / theta)`, the argument of the one shared logarithm."""
    excess: Array
    """`theta (whole - 1)`."""

    @classmethod
    def of(cls, y: Array, theta: Array, mean: Array) -> Self:
        inverse, near, far = map(_reciprocal, (theta, theta + _SHIFT, theta + _SHIFT + y))
        damping = _reciprocal(1 + mean * inverse)
        excess = (y * _reciprocal(1 + _SHIFT * inverse) - mean) * damping
        return cls(inverse, near, far, damping, (1 + y * near) * damping, excess)


@jax.custom_jvp
@jax.jit
def log_rising(y: Array, theta: Array, mean: Array) -> Array:
    """`log(Gamma(theta + y) / (Gamma(theta) theta^y)) - (theta + y) log(1 + mean / theta)`.

    It tends to `-mean` as `theta` grows, where a difference of two `gammaln` would lose every
    digit. So it is Stirling's series at `theta + 8`, less the eight factors in between. Its
    derivatives are written out, since the automatic ones take several times as long.
    """
    inverse, near, far, _, whole, excess = _Rising.of(y, theta, mean)
    u = excess * inverse
    over = jnp.where(jnp.abs(u) < _NEAR_ZERO, _polynomial(_LOG1P_OVER, u), jnp.log(whole) / u)
    steps = np.arange(_SHIFT, dtype=far.dtype)
    factors = math.prod(1 + y * far * each for each in (_SHIFT - steps) / (theta + steps))
    series = far * _polynomial(_STIRLING, far**2) - near * _polynomial(_STIRLING, near**2)
    powers = (1 + y * inverse) * excess * over + y * (jnp.log1p(_SHIFT * inverse) - 1)
    return powers + series - jnp.log(factors * jnp.sqrt(1 + y * near))


@functools.partial(log_rising.defjvp, symbolic_zeros=True)
def _log_rising_jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    slopes: tuple[Callable[..., Array], ...] = _rising_in_y, _rising_in_theta, _rising_in_mean
    pairs = zip(slopes, tangents, strict=True)
    terms = [slope(*primals) * d for slope, d in pairs if not isinstance(d, SymbolicZero)]
    return log_rising(*primals), sum(terms)


def _rising_in_y(y: Array, theta: Array, mean: Array) -> Array:
    return digamma(theta + y) - jnp.log(theta + mean)


def _rising_in_mean(y: Array, theta: Array, mean: Array) -> Array:
    inverse = _reciprocal(theta)
    return -(1 + y * inverse) * _reciprocal(1 + mean * inverse)


@jax.jit
def _rising_in_theta(y: Array, theta: Array, mean: Array) -> Array:
    """Arranged so that each term, like the sum, falls with the square of `theta`."""
    inverse, near, far, damping, whole, excess = _Rising.of(y, theta, mean)
    # The sum of 1 / ((theta + k) (theta + k + y)), with one division for all k above zero.
    above, below = 0, 1
    for k in range(1, _SHIFT):
        scaled = (1 - (_SHIFT - k) * near) * (1 - (_SHIFT - k) * far)
        above, below = above * scaled + below, below * scaled
    factors = inverse * _reciprocal(theta + y) + near * far * above * _reciprocal(below)
    rational = y * (factors + near * (far / 2 - _SHIFT * inverse * damping))
    series = _polynomial(_DIGAMMA, near**2) - _polynomial(_DIGAMMA, far**2)
    return _log1p_less(excess * inverse, whole) + rational + series


@jax.custom_jvp
def _log1p_less(u: Array, whole: Array) -> Array:
    """`log(1 + u) - u`. `whole` is `1 + u`, with digits of its own near zero."""
    series = u**2 * _polynomial(_LOG1P_OVER[:-1], u)
    return jnp.where(jnp.abs(u) < _NEAR_ZERO, series, jnp.log(whole) - u)


_log1p_less.defjvps(lambda du, value, u, whole: -du * u / whole, None)
