"""Each row's contribution: its log-likelihood, differentiated in the linear predictors.

Results have the rows on their last axis. Derivatives are taken in D arguments: the K linear
predictors, then the estimated extras on their unconstrained scale.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._arrays import Array
from jaxglm.families import Likelihood, Values
from jaxglm.fitting._problem import Rows

Terms = TypeVar("Terms")
_WALL_PROBE = 80.0


class Barrier(NamedTuple):
    """Moves every response a little toward a typical one.

    That is a log barrier wherever the domain has a wall: for a Poisson zero, say, it adds
    `strength * typical * log(mean)`.
    """

    strength: Array
    typical: Array


class Shared(NamedTuple):
    family: Likelihood
    free: Array
    barrier: Barrier | None = None
    dispersion: Array | None = None


class Each(NamedTuple):
    rows: Rows
    """Without the designs."""
    eta: tuple[Array, ...]


def _map_rows(
    function: Callable[[Rows, Array, Values], Terms],
    shared: Shared,
    each: Each,
    shift: Array = None,
) -> Terms:
    """`function(row, eta, values)` for each row, with its D arguments moved by `shift`."""
    eta, free = jnp.stack(each.eta), shared.free
    if shift is not None:
        eta, free = eta + shift[: len(eta), None], free + shift[len(eta) :]
    values = shared.family.values(free)
    return jax.vmap(lambda row, eta: function(row, eta, values | row.columns), (0, 1))(
        each.rows, eta
    )


def _with_slopes(function: Callable[[Array], Terms]) -> Callable[[Array], tuple[Terms, Terms]]:
    """`function` and its derivatives, one direction per entry of a new leading axis.

    Rows do not interact, so shifting them all at once gives each row's own derivative.
    """

    def both(shift: Array) -> tuple[Terms, Terms]:
        along = lambda direction: jax.jvp(function, (shift,), (direction,))  # noqa: E731
        return jax.vmap(along, out_axes=(None, 0))(jnp.eye(shift.size, dtype=shift.dtype))

    return both


def _no_shift(shared: Shared, each: Each) -> Array:
    return jnp.zeros(len(each.eta) + shared.free.size, shared.free.dtype)


def walled(shared: Shared, each: Each) -> Array:
    """Whether the linear predictor can leave the domain, as under a log link for a probability."""
    family, barrier = shared.family, shared.barrier
    if barrier is None or not family.has_walls:
        return False

    def row_is_walled(row: Rows, eta: Array, values: Values) -> Array:
        far = [jnp.full_like(eta, side * _WALL_PROBE) for side in (-1, 1)]
        return jnp.isnan(sum(family.kernel(barrier.typical, eta, values) for eta in far))

    return _map_rows(row_is_walled, *jax.lax.stop_gradient((shared, each)))


def _kernels(shared: Shared, each: Each) -> Callable[[Array], Array]:
    family, barrier = shared.family, shared.barrier

    def own(shift: Array) -> Array:
        return _map_rows(lambda row, *at: family.kernel(row.response, *at), shared, each, shift)

    if barrier is None or not family.has_walls:
        return own
    strength = barrier.strength * walled(shared, each)

    def with_barrier(shift: Array) -> Array:
        # A row without a barrier takes its own response again, which is sure to be harmless.
        other = _map_rows(lambda row, *at: family.kernel(barrier.typical, *at), shared, each)
        used = (strength > 0) & jnp.isfinite(other)
        rows = each.rows._replace(
            y=jnp.where(used, barrier.typical, each.rows.response), trials=None
        )
        term = _kernels(shared._replace(barrier=None), each._replace(rows=rows))(shift)
        return own(shift) + jnp.where(used, strength * term, 0)

    return with_barrier


def first_order(shared: Shared, each: Each) -> Array:
    """The weighted scores, (D, n)."""
    return each.rows.weight * _with_slopes(_kernels(shared, each))(_no_shift(shared, each))[1]


def second_order(shared: Shared, each: Each) -> tuple[Array, Array, Array]:
    """The weighted log-likelihoods (n), scores (D, n) and observed information (D, D, n)."""
    twice = _with_slopes(_with_slopes(_kernels(shared, each)))
    (value, score), (_, hessian) = twice(_no_shift(shared, each))
    weight = each.rows.weight
    return weight * value, weight * score, -weight * hessian


def fisher_order(shared: Shared, each: Each) -> tuple[Array, Array, Array]:
    """As `second_order`, with the expected information.

    A family's own extras keep their observed information, with no cross terms.
    """
    family = shared.family
    value, score, observed = second_order(shared, each)

    def mean(shift: Array) -> Array:
        return _map_rows(lambda _, *at: family.mean(*at), shared, each, shift)

    _, slope = _with_slopes(mean)(_no_shift(shared, each))
    variance = _map_rows(lambda _, *at: family.variance(*at), shared, each)
    expected = each.rows.weight * slope[:, None] * (slope / variance)
    sizes = [(name in family.own_extra, p.size) for name, p in family.estimated.items()]
    own = np.array(
        [False] * len(each.eta) + [is_own for is_own, size in sizes for _ in range(size)]
    )
    if own.any():
        both, either = np.outer(own, own)[..., None], (own[:, None] | own)[..., None]
        expected = jnp.where(either, jnp.where(both, observed, 0), expected)
    return value, score, expected


class Totals(NamedTuple):
    """What is reported of a fit. None where the family does not define it."""

    nobs: Array
    loglik: Array | None
    deviance: Array | None
    pearson: Array | None


def totals(shared: Shared, each: Each) -> Totals:
    family = shared.family

    def of_row(row: Rows, eta: Array, values: Values) -> Totals:
        y, repeats = row.response, 1 if row.freq_weights is None else row.freq_weights
        loglik = deviance = pearson = None
        if family.has_loglik and shared.dispersion is not None:
            density = family.log_density(y, eta, values, row.weights, row.trials, shared.dispersion)
            loglik = repeats * density
        if family.has_deviance:
            deviance = row.weight * family.unit_deviance(y, eta, values)
        if family.estimates_dispersion:
            variance = family.variance(eta, values)
            residual = y - family.mean(eta, values)
            pearson = row.weight * residual * (residual / jnp.where(variance == 0, 1, variance))
        counted = row._replace(freq_weights=None).active
        return Totals(repeats * counted.astype(y.dtype), loglik, deviance, pearson)

    return _map_rows(of_row, shared, each)


def valid(shared: Shared, each: Each) -> Array:
    """Whether each row's own values are usable."""

    def row_is_valid(row: Rows, eta: Array, values: Values) -> Array:
        given = [v for v in (row.offset, *row.columns.values()) if v is not None]
        checks = [*map(jnp.isfinite, given), *((f >= 0) & (f < jnp.inf) for f in row.factors)]
        return functools.reduce(operator.and_, checks, shared.family.supports(row.response, values))

    return _map_rows(row_is_valid, shared, each)


def differentiable_terms(
    function: Callable[[Shared, Each], Terms], shared: Shared, each: Each, wanted: Array
) -> Terms:
    """`function`, with zeros, in value and in every derivative, for the rows where it fails.

    Those are unusable rows of weight zero, saturated rows, and all rows of a failed fit. Masking
    the result is not enough, as a zero cotangent times NaN is NaN. So such a row is given the
    inputs of one that works, and if none does, the shared inputs are cut off too.
    """
    frozen = jax.lax.stop_gradient((shared, each))
    terms = jax.tree.leaves(function(*frozen))
    finite = [jnp.isfinite(term).reshape(-1, term.shape[-1]).all(axis=0) for term in terms]
    works = functools.reduce(operator.and_, finite, wanted & valid(*frozen))

    def own_or_lent(own: Array, constant: Array) -> Array:
        return jnp.where(works, own, constant[jnp.argmax(works)])

    def cut_off(own: Any, constant: Any) -> Array:
        return jnp.where(jnp.any(works), own, constant)

    safe = jax.tree.map(cut_off, shared, frozen[0]), jax.tree.map(own_or_lent, each, frozen[1])
    return jax.tree.map(lambda term: jnp.where(works, term, 0), function(*safe))
