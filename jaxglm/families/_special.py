"""Elementary functions that keep their digits, and their derivatives, in the tails."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from jaxglm._arrays import Array

_STIRLING_FROM = 30.0


def non_negative(x: Array) -> Array:
    """`x`, but NaN in value and in every derivative where it is negative."""
    return x * jnp.where(x < 0, jnp.nan, 1)


def safe_log(x: Array) -> Array:
    """`log(x)`, with derivative zero at zero."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, non_negative(x))))


def times_log(y: Array, log: Array) -> Array:
    """`y * log`, where 0 * -inf is 0."""
    return y * jnp.where((y == 0) & (log == -jnp.inf), 0, log)


@jax.custom_jvp
def sigmoid(x: Array) -> Array:
    tail = jnp.exp(-jnp.abs(x))
    return jnp.where(x > 0, 1, tail) * (1 / (1 + tail))


@jax.custom_jvp
def log_sigmoid(x: Array) -> Array:
    return jnp.minimum(x, 0) - jnp.log1p(jnp.exp(-jnp.abs(x)))


# Written so that the function at x and at -x, and all derivatives, share one exponential.
sigmoid.defjvps(lambda dx, value, x: dx * value * sigmoid(-x))
log_sigmoid.defjvps(lambda dx, value, x: dx * sigmoid(-x))


def count_divergence(y: Array, mean: Array, log_mean: Array) -> Array:
    """`y log(y / mean) - (y - mean)`, without cancellation where the two are large and close."""
    close = jnp.abs(y - mean) < 0.5 * mean
    gap = jnp.where(close, y - mean, 0) / jnp.where(close, mean, 1)
    apart = jnp.log(jnp.where(y == 0, 1, y)) - jnp.where(y == 0, 0, log_mean)
    return y * jnp.where(close, jnp.log1p(gap), apart) - (y - mean)


def poisson_log_density(y: Array, mean: Array, log_mean: Array) -> Array:
    """`y log(mean) - mean - log(y!)`, which as written would lose every digit for large `y`."""
    small = y < _STIRLING_FROM
    z = jnp.where(small, _STIRLING_FROM, y)
    r = 1 / z**2
    stirling = (
        0.5 * jnp.log(2 * math.pi * z) + (1 / 12 - (1 / 360 - (1 / 1260 - r / 1680) * r) * r) / z
    )
    direct = times_log(y, log_mean) - mean - gammaln(y + 1)
    return jnp.where(small, direct, -count_divergence(y, mean, log_mean) - stirling)
