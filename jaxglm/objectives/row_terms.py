"""Each row's contribution: its log-likelihood, differentiated in the linear predictors.

Results have the rows on their last axis. Derivatives are taken in D arguments: the K linear
predictors, then the estimated extras on their unconstrained scale.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.design.offsets import offsets_by_part
from jaxglm.design.rows import Rows
from jaxglm.families import Continuous, Likelihood, Values
from jaxglm.runtime.arrays import Array

_EDGE_PROBE = 80.0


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
    eta: tuple[Array, ...] | Array
    """An array for each linear predictor, or one of (K, n) if the layout is `stacked`."""


class Slopes(NamedTuple):
    """Derivatives in the linear predictors, (K, n), and in the extras, (E, n)."""

    eta: Array
    extra: Array

    def joined(self) -> Array:
        return jnp.concatenate(self)


class Curvatures(NamedTuple):
    """Second derivatives: (K, K, n), (E, K, n) and (E, E, n).

    They are kept apart since XLA would compute all of one array anew for each slice taken of it.
    """

    eta: Array
    cross: Array
    extra: Array

    def joined(self) -> Array:
        top = jnp.concatenate([self.eta, self.cross.swapaxes(0, 1)], axis=1)
        return jnp.concatenate([top, jnp.concatenate([self.cross, self.extra], axis=1)])


Shifted = Callable[[Array, Array], Array]
"""A value for each row, given shifts of the linear predictors and of the extras."""


def _map_rows[Terms](
    function: Callable[[Rows, Array, Values], Terms],
    shared: Shared,
    each: Each,
    eta_shift: Array | None = None,
    extra_shift: Array | None = None,
) -> Terms:
    """`function(row, eta, values)` for each row."""
    eta, free = jnp.stack(each.eta), shared.free
    if eta_shift is not None:
        eta, free = eta + eta_shift[:, None], free + extra_shift
    values = shared.family.values(free)
    return jax.vmap(lambda row, eta: function(row, eta, values | row.columns), (0, 1))(
        each.rows, eta
    )


def _with_slopes[Terms](
    function: Callable[[Array], Terms],
) -> Callable[[Array], tuple[Terms, Terms]]:
    """`function` and its derivatives, one direction per entry of a new leading axis.

    Rows do not interact, so shifting them all at once gives each row's own derivative.
    """

    def both(shift: Array) -> tuple[Terms, Terms]:
        along = lambda direction: jax.jvp(function, (shift,), (direction,))  # noqa: E731
        return jax.vmap(along, out_axes=(None, 0))(jnp.eye(shift.size, dtype=shift.dtype))

    return both


def _no_shifts(shared: Shared, each: Each) -> tuple[Array, Array]:
    return jnp.zeros(len(each.eta), shared.free.dtype), jnp.zeros_like(shared.free)


def _slopes(function: Shifted, shared: Shared, each: Each) -> Slopes:
    eta, extra = _no_shifts(shared, each)
    in_eta = _with_slopes(lambda eta: function(eta, extra))(eta)[1]
    if not extra.size:
        return Slopes(in_eta, in_eta[:0])
    return Slopes(in_eta, _with_slopes(lambda extra: function(eta, extra))(extra)[1])


def bounded_domain(shared: Shared, each: Each) -> Array:
    """Whether the linear predictor can leave the domain, as under a log link for a probability."""
    family, barrier = shared.family, shared.barrier
    if barrier is None or not family.has_bounded_domain:
        return False

    def row_is_bounded(row: Rows, eta: Array, values: Values) -> Array:
        far = [jnp.full_like(eta, side * _EDGE_PROBE) for side in (-1, 1)]
        return jnp.isnan(sum(family.kernel(barrier.typical, eta, values) for eta in far))

    return _map_rows(row_is_bounded, *jax.lax.stop_gradient((shared, each)))


def _kernels(shared: Shared, each: Each) -> Shifted:
    family, barrier = shared.family, shared.barrier
    own = functools.partial(
        _map_rows, lambda row, *at: family.kernel(row.response, *at), shared, each
    )
    if barrier is None or not family.has_bounded_domain:
        return own
    strength = barrier.strength * bounded_domain(shared, each)
    other = _map_rows(lambda _, *at: family.barrier(barrier.typical, *at), shared, each)
    used = (strength > 0) & jnp.isfinite(other)
    # A row without a barrier takes its own response again, which is sure to be harmless.
    rows = each.rows._replace(y=jnp.where(used, barrier.typical, each.rows.response), trials=None)
    term = functools.partial(
        _map_rows, lambda row, *at: family.barrier(row.y, *at), shared, each._replace(rows=rows)
    )
    # A barrier that has only overflowed is left out. But with round data a step can land exactly
    # on a wall, which the built-in links have at 0 or 1, and that point must be refused.
    at_edge = functools.reduce(operator.or_, [(eta == 0) | (eta == 1) for eta in each.eta])
    unused = jnp.where((strength > 0) & (other == -jnp.inf) & at_edge, -jnp.inf, 0)
    return lambda *shifts: own(*shifts) + jnp.where(used, strength * term(*shifts), unused)


def kernels(shared: Shared, each: Each) -> Array:
    """The log-likelihoods, without weights or constants."""
    return _kernels(shared, each)(*_no_shifts(shared, each))


def informing(shared: Shared, each: Each) -> Array:
    """(D, n): whether a row says anything of each argument, as a zero says nothing of a count."""
    own = _map_rows(lambda row, _, values: shared.family.informs(row.y, values), shared, each)
    return jnp.pad(own.T, ((0, shared.free.size), (0, 0)), constant_values=True)


def unit_curvatures(shared: Shared, each: Each, weight: Array) -> Curvatures:
    """Those that make the information a plain Gram matrix. `weight` is (n,) or (D, n)."""
    count = len(each.eta)
    unit = jnp.eye(count + shared.free.size, dtype=weight.dtype)[..., None] * weight
    return Curvatures(unit[:count, :count], unit[count:, :count], unit[count:, count:])


def _scaled[Terms](terms: Terms, factor: Array) -> Terms:
    return jax.tree.map(lambda term: factor * term, terms)


def computed_once(term: Array) -> Array:
    """XLA repeats cheap arithmetic in each consumer, and for each column of X, but no division."""
    return term / jnp.where(jnp.isnan(term), 2, 1)


def first_order(shared: Shared, each: Each) -> Slopes:
    """The weighted scores."""
    if not isinstance(each.eta, tuple):  # a direction for each class would take K x K numbers
        eta = jax.grad(lambda eta: kernels(shared, each._replace(eta=eta)).sum())(each.eta)
        return _scaled(Slopes(eta, eta[:0]), each.rows.weight)
    return _scaled(_slopes(_kernels(shared, each), shared, each), each.rows.weight)


def second_order(shared: Shared, each: Each) -> tuple[Array, Slopes, Curvatures]:
    """The weighted log-likelihoods, scores and observed information."""
    shifted, (eta, extra) = _kernels(shared, each), _no_shifts(shared, each)

    def in_eta(eta: Array, extra: Array) -> tuple[Array, Array]:
        return _with_slopes(lambda eta: shifted(eta, extra))(eta)

    (value, eta_score), (_, inner) = _with_slopes(lambda eta: in_eta(eta, extra))(eta)
    extra_score, cross, outer = eta_score[:0], inner[:0], inner[:0, :0]
    if extra.size:
        cross = _with_slopes(lambda extra: in_eta(eta, extra)[1])(extra)[1]
        twice = _with_slopes(_with_slopes(lambda extra: shifted(eta, extra)))
        (_, extra_score), (_, outer) = twice(extra)
    weight = each.rows.weight
    score, hessian = Slopes(eta_score, extra_score), Curvatures(inner, cross, outer)
    return weight * value, _scaled(score, weight), _scaled(hessian, -weight)


def fisher_order(shared: Shared, each: Each) -> tuple[Array, Slopes, Curvatures]:
    """As `second_order`, with the expected information.

    A family's own extras keep their observed information, with no cross terms.
    """
    family = shared.family
    value, score, observed = second_order(shared, each)
    mean = functools.partial(_map_rows, lambda _, *at: family.mean(*at), shared, each)
    variance = _map_rows(lambda _, *at: family.variance(*at), shared, each)
    own = np.array([name in family.own_extra for name in family.estimated_names], bool)
    eta, extra = _slopes(mean, shared, each)
    extra = jnp.where(own[:, None], 0, extra)

    def product(a: Array, b: Array) -> Array:
        return each.rows.weight * a[:, None] * (b / variance)

    outer = jnp.where(np.outer(own, own)[..., None], observed.extra, product(extra, extra))
    return value, score, Curvatures(product(eta, eta), product(extra, eta), outer)


def information_slopes(shared: Shared, each: Each) -> tuple[Array, Array]:
    """The expected information in the linear predictors, (K, K, n), and its derivatives in them."""
    order = second_order if shared.family.canonical else fisher_order

    def information(shift: Array) -> Array:
        eta = jnp.stack(each.eta) + shift[:, None]
        return order(shared, each._replace(eta=eta))[2].eta

    return _with_slopes(information)(_no_shifts(shared, each)[0])


class Totals(NamedTuple):
    """What is reported of a fit. None where the family does not define it."""

    nobs: Array
    loglik: Array | None
    deviance: Array | None
    pearson: Array | None
    ml_dispersion: Array | None = None
    """It is no sum over rows, and is filled in afterwards if the family reports it."""
    prior_dispersion: Array | None = None
    """Nor is this, the dispersion at which the data were weighed against a prior."""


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


def saturated_terms(shared: Shared, each: Each) -> tuple[Array, Array, Array]:
    """Each log-likelihood at a mean of y, and its two derivatives in the log of the dispersion."""
    family = shared.family
    assert isinstance(family, Continuous)
    assert shared.dispersion is not None
    dispersion = shared.dispersion

    def shifted(shift: Array) -> Array:
        def of_row(row: Rows) -> Array:
            weight, repeats = (1 if f is None else f for f in (row.weights, row.freq_weights))
            precision = weight * jnp.exp(-shift[0]) / dispersion
            return repeats * family.saturated(row.y, precision)

        return jax.vmap(of_row)(each.rows)

    no_shift = jnp.zeros(1, each.rows.y.dtype)
    (value, slope), (_, curvature) = _with_slopes(_with_slopes(shifted))(no_shift)
    return value, slope[0], curvature[0, 0]


def valid(shared: Shared, each: Each) -> Array:
    """Whether each row's own values are usable."""

    def row_is_valid(row: Rows, eta: Array, values: Values) -> Array:
        offsets = offsets_by_part(shared.family.parts, row.offset, row.columns)
        checks = [jnp.isfinite(offset) for offset in offsets if offset is not None]
        checks += [~jnp.isnan(value) for value in row.columns.values()]  # a bound may be infinite
        checks += [~jnp.isnan(value).any() for value in shared.family.fixed.values()]
        checks += [(f >= 0) & (f < jnp.inf) for f in row.factors]
        return functools.reduce(operator.and_, checks, shared.family.supports(row.response, values))

    return _map_rows(row_is_valid, shared, each)


def differentiable_terms[Terms](
    function: Callable[[Shared, Each], Terms], shared: Shared, each: Each, wanted: Array
) -> Terms:
    """`function`, with zeros, in value and in every derivative, for the rows where it fails.

    Those are unusable rows of weight zero, saturated rows, and all rows of a failed fit. Masking
    the result is not enough, as a zero cotangent times NaN is NaN. So such a row is given the
    inputs of one that works, and if none does, the shared inputs are cut off too.
    """
    frozen = jax.lax.stop_gradient((shared, each))
    terms = jax.tree.leaves(function(*frozen))
    finite = [jnp.isfinite(term).all(axis=range(term.ndim - 1)) for term in terms]
    works = functools.reduce(operator.and_, finite, wanted & valid(*frozen))

    def own_or_lent(own: Array, constant: Array) -> Array:
        # Indexed by an array, as a mesh would gather all rows for a dynamic slice.
        return jnp.where(works, own, constant[..., jnp.argmax(works, keepdims=True)])

    def cut_off(own: Any, constant: Any) -> Array:
        return jnp.where(jnp.any(works), own, constant)

    safe = jax.tree.map(cut_off, shared, frozen[0]), jax.tree.map(own_or_lent, each, frozen[1])
    return jax.tree.map(lambda term: jnp.where(works, term, 0), function(*safe))
