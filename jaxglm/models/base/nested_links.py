"""Finds whether one model's link is a member of the family of links that another estimates."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy import optimize

from jaxglm.backends.placement import Placement
from jaxglm.families import Likelihood, Link
from jaxglm.models.base.fitted import Fitted
from jaxglm.runtime.arrays import Array
from jaxglm.runtime.programs import jit

_POINTS = 25
"""The links are compared at so many linear predictors, across those that were fitted."""
_SAME = 1e-7
"""Means that differ by less than this share of their range come from one link."""
_AT_EDGE = 10
"""On its unconstrained scale, a bounded shape beyond this is at an end of its range."""


def with_link_of(smaller: Fitted, larger: Fitted) -> tuple[Fitted, bool]:
    """Restate `smaller` with the link of `larger`, held at the shape that makes the two equal.

    Also tell whether that shape is at an end of its range. Without one, `smaller` stays as it is.
    """
    own, other = smaller.fit.family, larger.fit.family
    link, wider = own.links[0], other.links[0]
    shapes = {name: p for name, p in other.estimated.items() if name in wider.extra}
    if not shapes or len(own.links) > 1 or link.extra.keys() & (own.estimated | shapes):
        return smaller, False
    eta = smaller.predict(scale="link").to_numpy()
    eta, options = eta[np.isfinite(eta)], smaller._sample.options
    # The coefficients take up a shift if there is a constant, and a scale if there is no offset.
    shifts = smaller._sample.has_intercept[0] or own.holds_intercept is not None
    scales = options.offset is None and options.exposure is None
    if not eta.size:
        return smaller, False
    with Placement.of(None).scope():
        shaped = other.replace(links=(wider,), own_extra={})
        free = _matching_shape(link, shaped, eta, np.array([shifts, scales]))
        if free is None:
            return smaller, False
        held = shaped.held_at(jax.device_get(shaped.values(free)))
    fit = dataclasses.replace(smaller.fit, family=own.replace(links=held.links))
    ends = [p.bounded & (abs(shaped.split(free)[name]) > _AT_EDGE) for name, p in shapes.items()]
    if (count := sum(map(np.sum, ends))) > 1:
        raise ValueError("The smaller link lies at an end of several shapes; compare them by AIC.")
    return dataclasses.replace(smaller, fit=fit), bool(count)


def _matching_shape(link: Link, shaped: Likelihood, eta: Array, affine: Array) -> Array | None:
    """Fit the shapes of a link to the means of another, by least squares on a grid."""
    margin = (eta.min() == eta.max()) * max(abs(eta.max()) / 2, 0.1)
    grid = np.linspace(eta.min() - margin, eta.max() + margin, _POINTS)
    target = jax.vmap(lambda eta: link.inverse(eta, link.extra))(grid)

    @jit
    def gaps(guess: Array) -> Array:
        (shift, scale), values = affine * guess[:2], shaped.values(guess[2:])
        mean = jax.vmap(lambda eta: shaped.links[0].inverse(eta, values))
        return (mean(shift + jnp.exp(scale) * grid) - target) / jnp.ptp(target)

    @jit
    def start() -> Array:
        """Begin where the starting shape gives about the same means, if the link tells where."""
        wanted = jax.vmap(lambda mean: shaped.links[0].forward(mean, shaped.starting_values))(
            target
        )
        scale = jnp.nan_to_num(jnp.log(jnp.ptp(wanted) / np.ptp(grid))) * affine[1]
        shift = jnp.nan_to_num(wanted[0] - jnp.exp(scale) * grid[0])
        free = [p.unconstrain(jnp.asarray(p.start, float)) for p in shaped.estimated.values()]
        return jnp.hstack([shift, scale, *map(jnp.ravel, free)])

    if not np.isfinite(gaps(start())).all():
        return None
    eps = np.finfo(float).eps
    found = optimize.least_squares(gaps, start(), jit(jax.jacfwd(gaps)), xtol=eps, gtol=eps)
    return found.x[2:] if np.abs(found.fun).max() < _SAME else None
