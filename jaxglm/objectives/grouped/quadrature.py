"""The likelihood of a random intercept, by adaptive Gauss-Hermite quadrature.

A group's intercept is `group_sd * u`, with a standard normal `u`. So the likelihood is smooth and
even in `group_sd`, and zero is an ordinary point. The nodes are centred on the mode of `u` and
scaled to its curvature (Liu and Pierce, 1994); a single node gives Laplace's approximation. Mode
and curvature move with the parameters, and the derivatives follow them. So they are those of the
approximation itself, however few the nodes.
"""

import functools
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxglm.backends.placement import compiled
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood, Values
from jaxglm.objectives.grouped.rows import OfRow, mean_terms, over_rows
from jaxglm.optimize import newton
from jaxglm.runtime.arrays import Array

IMPOSSIBLE = -1e100
"""The log of a likelihood of zero. Unlike minus infinity, it can be multiplied by zero."""
_MODE_CRITERIA = newton.StoppingCriteria(
    tol=1e-9, iterations=200, evaluations=200, inflation=np.inf, concave=True, bounded=True
)
"""The tolerance is tight, since the derivatives assume an exact mode."""
_LEAST_CURVATURE = 1e-3
"""Of a group's log density, beside the prior's 1. Below this it counts as not concave."""
_LEAST_VARIANCE = 1e-60
"""A row with a smaller variance has no information, and the derivatives of that would overflow."""
_PIECE = 16
"""The number of nodes for which `block_logliks` is compiled."""


class Rule(NamedTuple):
    """The integral of f over the line, over sqrt(2 pi), is the sum of exp(log_weights) f(nodes)."""

    nodes: Array
    log_weights: Array

    @classmethod
    def of(cls, count: int) -> Rule:
        nodes, weights = special.roots_hermitenorm(count)
        nodes, weights = nodes[weights > 0], weights[weights > 0]
        return cls(nodes, np.log(weights / weights.sum()) + nodes**2 / 2)

    def pieces(self) -> list[Rule]:
        """Split the rule into parts of one length, which share a program and add up to it."""
        padding = 0, -len(self.nodes) % _PIECE
        nodes = np.pad(self.nodes, padding, "edge").reshape(-1, _PIECE)
        logs = np.pad(self.log_weights, padding, constant_values=-np.inf).reshape(-1, _PIECE)
        return list(map(Rule, nodes, logs, strict=True))


class GroupBlock(NamedTuple):
    """Whole groups, end to end, padded to a size that many blocks share."""

    rows: Rows
    design: Array
    codes: Array
    slots: Array
    """The groups' numbers among all, and -1 for padding."""
    safe_eta: Array
    """A linear predictor at which every row has finite derivatives."""


def _kernel(family: Likelihood, row: Rows, eta: Array, values: Values) -> Array:
    return family.kernel(row.response, eta, values)


def _derivatives(function: Any, at: Array) -> tuple[Array, Array, Array]:
    """Return an elementwise function, its slope, and minus its second derivative."""
    ones = (jnp.ones_like(at),)
    (value, slope), (_, second) = jax.jvp(lambda at: jax.jvp(function, (at,), ones), (at,), ones)
    return value, slope, -second


def kernel_terms(family: Likelihood, row: Rows, eta: Array, values: Values) -> tuple[Array, ...]:
    return _derivatives(lambda eta: row.weight * _kernel(family, row, eta[None], values), eta[0])


class _Overflowing(NamedTuple):
    """Rows whose derivatives overflow, with their kernels: they count as those constants.

    Such a row is on a flat tail, or else makes its node as good as impossible.
    """

    rows: Array
    kernels: Array
    curvatures: Array
    """Of the other rows."""


class _Modes(NamedTuple):
    u: Array
    curvature: Array
    overflow: _Overflowing


class _JointDensity:
    """The log density of a block's responses and its groups' `u`, less constants.

    `u` is (groups, nodes), and the rows' values are (rows, nodes): with the nodes innermost, the
    sums over groups move whole vectors.
    """

    def __init__(self, block: GroupBlock, family: Likelihood, params: Array) -> None:
        self.params, width = params, block.design.shape[1]
        self.block, self.family, self.values = block, family, family.values(params[width:])
        self.fixed = (block.rows.offset + block.design @ params[:width])[:, None]
        self.dispersion = self.values["dispersion"] if family.estimates_dispersion else 1.0
        self.weight = block.rows.weight[:, None] / self.dispersion

    def eta(self, u: Array) -> Array:
        return self.fixed + self.values["group_sd"] * u[self.block.codes]

    def each(self, function: OfRow, eta: Array) -> Any:
        def at_nodes(family: Likelihood, row: Rows, eta: Array, values: Values) -> Any:
            return jax.vmap(lambda eta: function(family, row, eta, values))(eta.T)

        return over_rows(at_nodes, self.family, self.block.rows._replace(offset=eta), self.values)

    def sums(self, terms: Array) -> Array:
        terms = jnp.where(self.block.rows.active[:, None], terms, 0)
        return jax.ops.segment_sum(terms, self.block.codes, len(self.block.slots))

    def overflow(self, u: Array) -> _Overflowing:
        kernels, slopes, curvatures = _derivatives(
            functools.partial(self.each, _kernel), self.eta(u)
        )
        possible = kernels > IMPOSSIBLE
        smooth = possible & jnp.isfinite(slopes + curvatures)
        return _Overflowing(
            ~smooth, jnp.where(possible, kernels, IMPOSSIBLE), jnp.where(smooth, curvatures, 0)
        )

    def __call__(self, u: Array, overflow: _Overflowing) -> Array:
        kernels = self.each(_kernel, jnp.where(overflow.rows, self.block.safe_eta, self.eta(u)))
        return self._total(kernels, u, overflow)

    def expanded(self, u: Array, overflow: _Overflowing) -> Array:
        """Expand the density to second order in the predictors, for far cheaper derivatives."""
        eta = self.eta(u)
        centre = jnp.where(overflow.rows, self.block.safe_eta, jax.lax.stop_gradient(eta))
        kernels, slopes = jax.jvp(
            functools.partial(self.each, _kernel), (centre,), (jnp.ones_like(eta),)
        )
        change = eta - jax.lax.stop_gradient(eta)
        kernels += change * (slopes - change * overflow.curvatures / 2)
        return self._total(kernels, u, overflow)

    def _total(self, kernels: Array, u: Array, overflow: _Overflowing) -> Array:
        kernels = jnp.where(overflow.rows, overflow.kernels, kernels)
        return self.sums(self.weight * kernels) - u**2 / 2

    def log_integral(self, centre: Array, curvature: Array, rule: Rule) -> Array:
        """Integrate out `u`, for each group's log-likelihood."""
        scale = jax.lax.rsqrt(curvature)
        nodes = centre + scale * rule.nodes
        frozen = _JointDensity(self.block, self.family, jax.lax.stop_gradient(self.params))
        terms = (
            self.expanded(nodes, frozen.overflow(jax.lax.stop_gradient(nodes))) + rule.log_weights
        )
        return jax.nn.logsumexp(terms, axis=1) + (jnp.log(scale) + self.constants(centre))[:, 0]

    def curvature(self, u: Array, overflow: _Overflowing) -> Array:
        """Find what scales the nodes: as in lme4, the expected curvature for counts and shares."""
        family = self.family
        if family.canonical or not (family.unit_scale and family.has_variance):
            return _derivatives(lambda u: self(u, overflow), u)[2]
        vanished = ~(self.each(mean_terms, jax.lax.stop_gradient(self.eta(u)))[2] > _LEAST_VARIANCE)
        _, slope, variance = self.each(
            mean_terms, jnp.where(vanished, self.block.safe_eta, self.eta(u))
        )
        information = self.sums(jnp.where(vanished, 0, self.weight * slope**2 / variance))
        return 1 + self.values["group_sd"] ** 2 * information

    def constants(self, u: Array) -> Array:
        """Sum what the kernels leave out of the log-likelihood. Only the dispersion moves it."""

        def rest(family: Likelihood, row: Rows, eta: Array, values: Values) -> Array:
            y, values = row.response, jax.lax.stop_gradient(values)
            whole = family.log_density(y, eta, values, row.weights, row.trials, self.dispersion)
            repeats = 1 if row.freq_weights is None else row.freq_weights
            return repeats * whole - row.weight * family.kernel(y, eta, values) / self.dispersion

        return self.sums(self.each(rest, jax.lax.stop_gradient(self.eta(u))))


@compiled
def block_modes(block: GroupBlock, family: Likelihood, params: Array) -> _Modes:
    """Run Newton's method in every group at once."""
    joint = _JointDensity(block, family, params)

    def evaluate(u: Array) -> newton.Evaluation:
        overflow = joint.overflow(u)
        value, slope, second = _derivatives(lambda u: joint(u, overflow), u)
        # Where the density is not concave, the prior's curvature still points uphill.
        curvature = jnp.where(second > _LEAST_CURVATURE, second, jnp.maximum(-second, 1))
        ones, size = jnp.ones_like(u), (curvature * (1 + u**2))[:, 0]
        return newton.Evaluation(value[:, 0], slope, curvature[:, None], ones, ones[:, 0], size)

    found = newton.maximise_each(evaluate, jnp.zeros((len(block.slots), 1)), _MODE_CRITERIA)
    return _Modes(
        found.params, cast(Array, found.point.information)[:, 0], joint.overflow(found.params)
    )


@compiled
def block_logliks(
    block: GroupBlock, family: Likelihood, params: Array, modes: _Modes, rule: Rule
) -> Array:
    joint = _JointDensity(block, family, params)
    return joint.log_integral(modes.u, joint.curvature(modes.u, modes.overflow), rule)


@compiled
def block_derivatives(
    block: GroupBlock,
    family: Likelihood,
    params: Array,
    modes: _Modes,
    rule: Rule,
    along: Array,
    count: Array,
) -> tuple[Array, Array, Array]:
    """Give the log-likelihood, its score, and the information times `count` rows of `along`.

    The family is evaluated once. Each product with the Hessian then costs only arithmetic.
    """

    def loglik(params: Array) -> Array:
        joint, u, overflow = _JointDensity(block, family, params), modes.u, modes.overflow
        # Each step from the mode leaves it in place, and makes one more of its derivatives right.
        for _ in range(2):
            _, slope = jax.jvp(lambda u: joint(u, overflow), (u,), (jnp.ones_like(u),))
            u += slope / modes.curvature
        return jnp.sum(joint.log_integral(u, joint.curvature(u, overflow), rule))

    (value, score), change = jax.linearize(jax.value_and_grad(loglik), params)
    products = jax.lax.fori_loop(
        0, count, lambda j, rows: rows.at[j].set(-change(rows[j])[1]), along
    )
    return value, score, products
