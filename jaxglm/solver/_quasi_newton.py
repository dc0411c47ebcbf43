"""Steering by the score alone, for problems whose information is dear."""

from collections.abc import Callable
from typing import NamedTuple

from jaxglm._arrays import Array, namespace
from jaxglm.solver._drivers import loop, select

_MOST_STEPS = 20


class _State(NamedTuple):
    params: Array
    """The last point that was an improvement."""
    score: Array
    inverse: Array
    move: Array
    decrement: Array
    steps: Array
    running: Array


def approach(
    score_at: Callable[[Array], Array], params: Array, inverse: Array, target: Array, wanted: Array
) -> tuple[Array, Array]:
    """Take BFGS steps from `params` until the next decrement should fall below `target`.

    `inverse` approximates the inverse information. There is no line search: the first step that
    does not help is taken back, and Newton's method is left to finish. The second result tells
    whether any step helped.
    """
    xp = namespace(params)

    def step(state: _State) -> _State:
        params = state.params + state.move
        score = score_at(params)
        inverse = _updated(state.inverse, state.move, state.score - score)
        move = inverse @ score
        decrement = score @ move
        rate = xp.where(state.steps == 0, 1, decrement / state.decrement)
        running = (4 * rate * decrement > target) & (state.steps < _MOST_STEPS)
        advanced = _State(params, score, inverse, move, decrement, state.steps + 1, running)
        halted = state._replace(move=0 * state.move, running=xp.asarray(False))
        return select(decrement < state.decrement, advanced, halted)

    zeros, infinite = xp.zeros_like(params), xp.full((), xp.inf, params.dtype)
    state = _State(params, zeros, inverse, zeros, infinite, xp.int32(0), wanted)
    state = loop(lambda state: state.running, step, state)
    return state.params + state.move, state.steps > 1


def _updated(inverse: Array, move: Array, change: Array) -> Array:
    xp = namespace(inverse)
    curvature, implied = move @ change, inverse @ change
    cross = xp.outer(move, implied)
    update = (1 + change @ implied / curvature) * xp.outer(move, move) - cross - cross.T
    return select(curvature > 0, inverse + update / curvature, inverse)
