"""Newton's step when `strengths @ |params|` is taken off the objective, or the params are bounded.

The quadratic model is maximised exactly, by an active set. With the signs of the parameters fixed
the penalty is linear, so one solve finds the best point. A parameter that would change its sign or
pass a bound on the way there stops the move and leaves the set, as an exact zero or on that bound.
Once a move is complete, those that would gain by moving come in. This is the feature-sign search of
Lee, Battle, Raina and Ng (2007), and for bounds alone the method of Lawson and Hanson (1974).
"""

import contextlib
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxglm.linalg.dense import solve_among
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.blas import one_blas_thread
from jaxglm.runtime.control_flow import loop

_FIRST_ENTRANTS = 8
"""So many zeros may enter a small active set in one round."""
_ROUNDS_EACH = 20
"""The most rounds for each parameter. Only rounding can make the active set cycle."""
_DAMPING_POWER = 0.7
"""The diagonal grows by eps to this power, which is well above the rounding in a pivot."""
_MARGIN_POWER = 0.6
"""A slope must exceed its strength by eps to this power, lest a repeated column enter too."""
_LANDING_ULPS = 4
"""A step that was meant to end on a bound misses it by at most so many of its own roundings."""


class Nonsmooth(Protocol):
    """A pytree for a convex term with corners, which is taken off a smooth objective."""

    @property
    def free(self) -> Array:
        """Mark the parameters that it does not involve."""

    def value(self, params: Array) -> Array: ...

    def increment(self, params: Array, step: Array) -> Array:
        """Return what a step adds to the value, without the rounding in `params + step`."""

    def step(self, information: Any, score: Array, params: Array) -> Array:
        """Return the step to the maximum of the quadratic model less the term, or else NaN."""

    def held(self, params: Array) -> Array:
        """Mark the parameters that lie in a corner."""

    def excess(self, params: Array, slope: Array) -> Array:
        """Return the rate at which each `held` parameter would gain by leaving its corner."""


class Box(NamedTuple):
    """A bound on either side of each parameter. It is infinite where there is none."""

    lower: Array
    upper: Array

    @property
    def valid(self) -> Array:
        return ((self.lower <= self.upper) & (self.lower < np.inf) & (self.upper > -np.inf)).all()

    @property
    def confines(self) -> Array:
        return (self.lower > -np.inf) | (self.upper < np.inf)

    def touches(self, params: Array) -> Array:
        return (params <= self.lower) | (params >= self.upper)

    def clip(self, params: Array, step: Array = 0) -> Array:
        """Put on its bound whatever is beyond it, or short of it by the rounding in a last `step`.

        Such a parameter then has the derivative of its bound.
        """
        xp = namespace(self, params)
        slack = _LANDING_ULPS * xp.finfo(params.dtype).eps * abs(step)
        params = xp.where(params >= self.upper - slack, self.upper, params)
        return xp.where(params <= self.lower + slack, self.lower, params)


class AbsoluteValues(NamedTuple):
    """The `Nonsmooth` term `strengths @ |params|`, which is infinite outside any `box`."""

    strengths: Array
    box: Box | None = None

    @property
    def free(self) -> Array:
        return (self.strengths == 0) & (self.box is None or ~self.box.confines)

    def value(self, params: Array) -> Array:
        return self.strengths @ abs(params)

    def increment(self, params: Array, step: Array) -> Array:
        return l1_increment(params, step, self.strengths)

    def step(self, information: Any, score: Array, params: Array) -> Array:
        return proximal_step(information, score, params, self.strengths, self.box)

    def held(self, params: Array) -> Array:
        at_zero = (self.strengths > 0) & (params == 0)
        return at_zero if self.box is None else at_zero | self.box.touches(params)

    def excess(self, params: Array, slope: Array) -> Array:
        if self.box is None:
            return abs(slope) - self.strengths
        xp, strengths = namespace(self, params, slope), self.strengths
        up = slope - xp.where(params >= 0, strengths, -strengths)
        down = -slope - xp.where(params <= 0, strengths, -strengths)
        return xp.maximum(up * (params < self.box.upper), down * (params > self.box.lower))


class _ActiveSet(NamedTuple):
    step: Array
    signs: Array
    """Zero for the parameters that are not active."""
    corners: Array | None
    """Within a box: exactly where those lie."""
    rounds: Array
    running: Array


def damped(information: Any) -> Array:
    """Make it definite even if columns repeat. That shortens a step, but keeps the maximum."""
    xp = namespace(information)
    return information + xp.diag(
        xp.finfo(information.dtype).eps ** _DAMPING_POWER * xp.diag(information)
    )


def proximal_step(
    information: Any, score: Array, params: Array, strengths: Array, box: Box | None = None
) -> Array:
    """Return the step, or NaN if the information is not definite among the active parameters."""
    xp, term, information = namespace(score), AbsoluteValues(strengths, box), damped(information)
    free, margin = term.free, xp.finfo(score.dtype).eps ** _MARGIN_POWER

    def one_round(state: _ActiveSet) -> _ActiveSet:
        step, signs, corners, rounds, _ = state
        active, here = free | (signs != 0), params + step
        move = solve_among(information, score - information @ step - strengths * signs, active)
        if box is None:
            ahead, crossing = 0, ((here + move) * signs < 0) & ~free
        else:
            ahead = _corners_ahead(term, box, signs, move)
            crossing = (here + move - ahead) * xp.sign(move) > 0
        lengths = xp.where(crossing, (ahead - here) / move, 1)
        leaving = crossing & (lengths <= xp.min(lengths))
        step = xp.where(leaving, ahead - params, step + xp.maximum(xp.min(lengths), 0) * move)

        slope = score - information @ step
        if corners is None:
            excess, sides = xp.abs(slope) / strengths - (1 + margin), slope
        else:
            corners = xp.where(leaving, ahead, corners)
            excess = term.excess(corners, slope) - margin * (xp.abs(score) + strengths)
            excess /= xp.sqrt(xp.abs(xp.diag(information)) + xp.finfo(score.dtype).tiny)
            sides = xp.where(corners == 0, slope, corners)
        excess = xp.where(active | xp.any(crossing), 0, excess)
        # The set at most doubles, since each wrong entrant costs a solve to remove.
        entrants = xp.minimum(xp.maximum(xp.sum(active), _FIRST_ENTRANTS), score.size)
        entering = (excess > 0) & (excess >= xp.sort(excess)[score.size - entrants])
        signs = xp.where(leaving, 0, xp.where(entering, xp.sign(sides), signs))
        running = xp.any(crossing | entering) & (rounds < _ROUNDS_EACH * score.size)
        return _ActiveSet(step, signs, corners, rounds + 1, running)

    state = _ActiveSet(xp.zeros_like(params), xp.sign(params), None, xp.int32(0), xp.asarray(True))
    if box is not None:
        inside = box.clip(params)
        signs = xp.where(term.held(inside), 0, xp.copysign(xp.ones_like(params), inside))
        state = state._replace(step=inside - params, signs=signs, corners=inside)
    with one_blas_thread() if xp is np else contextlib.nullcontext():
        return loop(lambda state: state.running, one_round, state).step


def _corners_ahead(term: AbsoluteValues, box: Box, signs: Array, move: Array) -> Array:
    """Return the bound, or the zero, that each parameter meets first along a `move`."""
    xp = namespace(move)
    bound = xp.where(move < 0, box.lower, box.upper)
    shrinking = (term.strengths > 0) & (move * signs < 0)
    return xp.where(shrinking & (bound * signs < 0), 0, bound)


def l1_increment(params: Array, step: Array, strengths: Array) -> Array:
    """Return what a step adds to the penalty, without the rounding in `params + step`."""
    xp, moved = namespace(params), params + step
    crossed = xp.abs(moved) - xp.abs(params)
    return strengths @ xp.where(params * moved > 0, xp.sign(params) * step, crossed)
