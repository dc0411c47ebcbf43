"""BFGS steps, which need only the score, for problems whose information is costly.

A move s that changes the score by -y updates the information B, or its inverse, so that B s = y
(Nocedal and Wright, 2006, section 6.1). Under a lasso each move is a proximal step with B (Lee, Sun
and Saunders, 2014).

There is no line search, since the steps start near the maximum and from a good approximation of
the information. The first step that does not help is taken back, and Newton's method finishes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax

from jaxglm.optimize.proximal import Nonsmooth
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.control_flow import loop, select

_MOST_STEPS = 20
"""By then the scores have cost as much as the Newton steps that they were to spare."""
_MARGIN = 4
"""The next decrement is taken to be this many times what the last rate of progress predicts."""
_SLOW = 0.4
"""On the way to infinity each step only halves the decrement. Proximal steps give up then."""
_CREDIBLE = 10
"""Over a tiny move, a curvature that is off by more than this factor may be all rounding."""


class BFGS(NamedTuple):
    params: Array
    """The last point that was an improvement."""
    score: Array
    matrix: Any
    """The approximate information under a nonsmooth term, and else its inverse."""
    move: Array
    decrement: Array
    remaining: Array
    """An estimate of the decrement that is left at `trial`."""
    steps: Array
    stopped: Array

    @classmethod
    def of(cls, params: Array, score: Array, matrix: Any, move: Array) -> Self:
        xp = namespace(params)
        infinite = xp.full((), xp.inf, params.dtype)
        return cls(params, score, matrix, move, infinite, infinite, xp.int32(0), xp.asarray(False))

    @property
    def trial(self) -> Array:
        return self.params + self.move

    def running(self, target: Array) -> Array:
        return ~self.stopped & (self.remaining > target)

    def after(self, score: Array, term: Nonsmooth | None = None) -> Self:
        """Take in the score at `trial`."""
        xp, change, stopped = namespace(score), self.score - score, self.steps >= _MOST_STEPS
        if term is None:
            matrix = _updated_inverse(self.matrix, self.move, change)
            move = matrix @ score
            decrement = score @ move
            rate = xp.where(self.steps == 0, 1, decrement / self.decrement)
            remaining = _MARGIN * rate * decrement
        else:
            matrix = _updated(self.matrix, self.move, change)
            move = term.step(matrix, score, self.trial)
            remaining = decrement = score @ move - term.increment(self.trial, move)
            stopped |= ~(decrement < _SLOW * self.decrement)
        found = self.trial, score, matrix, move, decrement, remaining, self.steps + 1, stopped
        halted = self._replace(move=xp.zeros_like(move), stopped=xp.asarray(True))
        return select(decrement < self.decrement, type(self)(*found), halted)


def bfgs_steps(
    score_at: Callable[[Array], Array],
    params: Array,
    matrix: Any,
    target: Array,
    wanted: Array,
    term: Nonsmooth | None = None,
) -> tuple[Array, Array]:
    """Step from `params` until the decrement should be under `target`, and tell if that helped.

    `matrix` is as in `BFGS`. Nothing is evaluated unless the steps are `wanted`.
    """
    xp = namespace(params)
    if term is None and not isinstance(matrix, jax.Array):
        room = xp.zeros((2 * _MOST_STEPS + 2, params.size), params.dtype)
        matrix = _Corrected(matrix, room, room)
    zeros = xp.zeros_like(params)
    state = loop(
        lambda state: state.running(target),
        lambda state: state.after(score_at(state.trial), term),
        BFGS.of(params, zeros, matrix, zeros)._replace(stopped=~xp.asarray(wanted)),
    )
    return state.trial, state.steps > 1


class _Corrected(NamedTuple):
    """`first + left.T @ right`, where the first may be too large to rewrite."""

    first: Any
    left: Array
    right: Array

    def __matmul__(self, vector: Array) -> Array:
        return self.first @ vector + self.right @ vector @ self.left


def _updated(information: Array, move: Array, change: Array) -> Array:
    xp, implied = namespace(move), information @ move
    curvature, assumed = move @ change, move @ implied
    update = xp.outer(change, change / curvature) - xp.outer(implied, implied / assumed)
    credible = (curvature > assumed / _CREDIBLE) & (curvature < _CREDIBLE * assumed)
    return select(credible, information + update, information)


def _updated_inverse(inverse: Any, move: Array, change: Array) -> Any:
    xp = namespace(move)
    curvature, implied = move @ change, inverse @ change
    half = ((1 + change @ implied / curvature) / 2 * move - implied) / curvature
    if isinstance(inverse, _Corrected):
        left = xp.vstack([move, half, inverse.left[:-2]])
        right = xp.vstack([half, move, inverse.right[:-2]])
        updated = inverse._replace(left=left, right=right)
    else:
        updated = inverse + xp.outer(move, half) + xp.outer(half, move)
    return select(curvature > 0, updated, inverse)
