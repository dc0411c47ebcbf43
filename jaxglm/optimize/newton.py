"""Newton's method with a line search, as a pure `init` and `step`.

Each step consumes one evaluation, whether that ends a line search or continues it. A loop thus
holds one copy of the objective, and the members of a batch need not search in unison.

The line search backtracks until Armijo's condition holds, and a Hessian that is not definite has
its eigenvalues made positive (Nocedal and Wright, 2006, sections 3.1 and 3.4).
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxglm.linalg.dense import absolute_spectrum, solve_definite
from jaxglm.linalg.hessian import DENSE, Dense, Hessian, eliminate, holding
from jaxglm.optimize.proximal import Nonsmooth
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.control_flow import rarely, select, uneven_loop

_SHORTEST_STEP = 1e-30
"""The line search gives up here. A start far out on an exponential tail needs steps this short."""
_ARMIJO = 1e-4
"""The share of the promised gain that a step must deliver."""
SUPERLINEAR = 0.1
"""Near a maximum the decrement falls by more. On the way to infinity it falls by about 1/e."""
_STALLED = 0.9
"""A small decrement that falls by less than this factor has met the rounding."""
_SMALL_GAIN = 0.01
"""In log-likelihood. A step that promises less is judged by its slope, not by its gain."""
_CURVATURE = 0.9
"""Such a step passes if its slope has not turned beyond this share of the first (Wolfe)."""
_LEAST_SHRINK, _MOST_SHRINK, _BLIND_SHRINK = 0.1, 0.5, 0.2
"""The usual safeguards on an interpolated step, and the factor where there is nothing to go by."""
_FAR_OUT = 1e-3
"""A step that is still refused at this length is on an exponential tail, and shrinks faster."""
_NEAR_TOLS, _NEAREST = 100, 0.1
"""Rounding may rule within this many tolerances of the maximum, up to so many standard errors."""
_PARAMETER_ROUNDINGS, _MERIT_ROUNDINGS = 30, 100
"""The multiples of eps that sums over rows leave in the parameters, and in the merit."""


class Evaluation(NamedTuple):
    """The objective at one point, and the scales that make the solver's tests free of units."""

    merit: Array
    """What is maximised. It is not finite outside the domain."""
    score: Array
    information: Hessian
    """Minus the Hessian, or a stand-in for it."""
    reference: Array
    """The information that each parameter would have in a well-posed problem of this size."""
    dispersion: Array
    """The change in merit that counts as one unit of log-likelihood."""
    size: Array
    """The squared length of the parameters under the information. Rounding scales with it."""
    carried: Any = None
    """Whatever else was found at this point, on the host. The solver does not look at it."""

    def holding(self, held: Array) -> Evaluation:
        """Return the evaluation from which Newton's step leaves the `held` parameters alone."""
        return self._replace(
            score=self.score * ~held,
            information=holding(self.information, held),
            reference=namespace(self.score, held).where(held, 1, self.reference),
        )


class StoppingCriteria(NamedTuple):
    tol: Array
    """The length of the last step, in standard errors."""
    iterations: Array
    evaluations: Array
    inflation: Array
    """Give up when the information falls short of the reference by this factor."""
    concave: bool = False
    """If so, information that is not definite is degenerate, and nothing else is compiled."""
    bounded: bool = False
    """Whether the maximum is known to be finite, so that a slow approach is no sign of escape."""
    nonsmooth: Nonsmooth | None = None
    """If given, it is taken off the merit, and the steps are proximal."""
    hessian: Dense = DENSE
    """The structure of the information."""
    solver: Callable[[Array, Evaluation, Array], tuple[Array, Array]] | None = None
    """Without a matrix: the direction at some parameters, if wanted, and whether it was found."""


class State(NamedTuple):
    params: Array
    point: Evaluation
    direction: Array
    decrement: Array
    """`score @ direction`: twice the gain that the full step promises."""
    length: Array
    iterations: Array
    evaluations: Array
    converged: Array
    stuck: Array

    @property
    def trial(self) -> Array:
        return self.params + self.length * self.direction


def init(params: Array, hessian: Dense = DENSE) -> State:
    xp = namespace(params)
    zeros, zero = xp.zeros_like(params), xp.zeros((), params.dtype)
    point = Evaluation(zero - xp.inf, zeros, hessian.identity(params), zeros, zero, zero)
    count, no = xp.int32(0), xp.asarray(False)
    return State(params, point, zeros, zero + xp.inf, zero + 1, count, count, no, no)


def step(
    state: State, trial: Evaluation, limits: StoppingCriteria, predicted: Array = False
) -> State:
    """Take in the evaluation at `state.trial`.

    With `predicted`, the first direction takes the information to be the identity.
    """
    xp = namespace(state.params)
    first = state.evaluations == 0
    slope = trial.score @ state.direction
    if (term := limits.nonsmooth) is not None:
        trial = trial._replace(merit=trial.merit - term.value(state.trial))
        slope -= term.increment(state.params, state.direction)
    finite = xp.isfinite(trial.merit + slope + trial.information.sum())
    accepted = finite & (first | _improves(state, trial, slope, limits))

    guessed = first & predicted
    information = trial.information
    if predicted is not False:
        information = select(guessed, limits.hessian.identity(state.params), information)
    may_modify = None if limits.concave else accepted
    if limits.solver is not None:
        direction, definite = limits.solver(state.trial, trial, accepted)
        decrement, weakest = trial.score @ direction, xp.ones_like(slope)
    elif term is None:
        direction, definite, weakest = _direction(trial, information, may_modify)
        decrement = trial.score @ direction
    else:
        direction, definite, weakest = _proximal_direction(trial, state.trial, term, may_modify)
        decrement = trial.score @ direction - term.increment(state.trial, direction)
    # Rounding can keep the decrement from reaching the tolerance: then it stops falling.
    stalled = (decrement <= _near(trial, limits)) & (decrement >= _STALLED * state.decrement)
    degenerate = ~(weakest * limits.inflation > 1)
    falling = limits.bounded | (decrement <= SUPERLINEAR * state.decrement)
    arrived = (decrement <= limits.tol**2 * trial.dispersion) & falling
    stationary = (arrived | stalled) & ~guessed
    advanced = state._replace(
        params=state.trial,
        point=trial,
        direction=direction,
        decrement=decrement,
        length=xp.ones_like(state.length),
        iterations=state.iterations + ~first,
        converged=stationary & definite & ~degenerate,
        stuck=degenerate | (stationary & ~definite),
    )

    # The secant through the two slopes estimates where the merit peaks along the line.
    peak = xp.clip(state.decrement / (state.decrement - slope), _LEAST_SHRINK, _MOST_SHRINK)
    shrink = xp.where(finite & xp.isfinite(peak), peak, _BLIND_SHRINK)
    length = state.length * xp.where(state.length < _FAR_OUT, shrink * _LEAST_SHRINK, shrink)
    retreated = state._replace(length=length, stuck=first | (length < _SHORTEST_STEP))
    return select(accepted, advanced, retreated)._replace(evaluations=state.evaluations + 1)


def maximise(
    evaluate: Callable[[Array], Evaluation],
    params: Array,
    limits: StoppingCriteria,
    predicted: Array = False,
) -> State:
    """Run Newton's method. At convergence, `params` includes the last, unevaluated step."""
    state = uneven_loop(
        lambda state: _running(state, limits),
        lambda state: step(state, evaluate(state.trial), limits, predicted),
        init(params, limits.hessian),
    )
    return _finished(state)


def maximise_each(
    evaluate: Callable[[Array], Evaluation], params: Array, limits: StoppingCriteria
) -> State:
    """`maximise` for a problem in each row of `params`, where `evaluate` serves all at once."""

    @jax.vmap
    def advance(state: State, trial: Evaluation) -> State:
        choose = functools.partial(jax.numpy.where, _running(state, limits))
        return jax.tree.map(choose, step(state, trial, limits), state)

    state = jax.lax.while_loop(
        lambda state: _running(state, limits).any(),
        lambda state: advance(state, evaluate(jax.vmap(lambda own: own.trial)(state))),
        jax.vmap(init)(params),
    )
    return jax.vmap(_finished)(state)


def _running(state: State, limits: StoppingCriteria) -> Array:
    within = (state.iterations < limits.iterations) & (state.evaluations < limits.evaluations)
    return ~state.converged & ~state.stuck & (within | (state.evaluations == 0))


def _finished(state: State) -> State:
    return state._replace(params=select(state.converged, state.trial, state.params))


def _near(point: Evaluation, limits: StoppingCriteria) -> Array:
    """Return the decrement below which rounding may rule."""
    length = namespace(point.size).minimum(_NEAR_TOLS * limits.tol, _NEAREST)
    return length**2 * point.dispersion + rounding_decrement(point)


def rounding_decrement(point: Evaluation) -> Array:
    """Return the decrement that the rounding in the parameters leaves by itself."""
    eps = namespace(point.size).finfo(point.size.dtype).eps
    return (_PARAMETER_ROUNDINGS * eps) ** 2 * point.size


def _improves(state: State, trial: Evaluation, slope: Array, limits: StoppingCriteria) -> Array:
    xp = namespace(slope)
    here, promised = state.point, state.length * state.decrement
    gain = trial.merit - here.merit
    eps = xp.finfo(gain.dtype).eps
    rounding = _MERIT_ROUNDINGS * eps * (xp.abs(here.merit) + xp.sqrt(here.size * here.dispersion))
    # Near the maximum the gain drowns in the merit's rounding, but the slope stays accurate.
    small = _SMALL_GAIN * here.dispersion + rounding
    by_slope = (slope > -_CURVATURE * state.decrement) | (state.decrement <= _near(here, limits))
    return xp.where(promised <= small, by_slope & (gain >= -small), gain >= _ARMIJO * promised)


def _direction(
    point: Evaluation, information: Hessian, wanted: Array | None
) -> tuple[Array, Array, Array]:
    """Return an ascent direction, whether it is Newton's own, and the least relative curvature."""
    xp, schur = namespace(information), eliminate(information, True)
    score = schur.reduce(point.score)
    rest, pivots = solve_definite(schur.complement, score)
    definite = xp.all(schur.with_block(pivots, xp.sign) > 0)
    if wanted is not None:
        arguments = schur.complement, score, schur.outside(point.reference)
        rest, pivots = rarely(wanted & ~definite, _modified_newton, arguments, (rest, pivots))
    weakest = xp.min(schur.with_block(pivots, abs) / point.reference)
    return schur.substitute(point.score, rest), definite, weakest


def _proximal_direction(
    point: Evaluation, params: Array, term: Nonsmooth, wanted: Array | None
) -> tuple[Array, Array, Array]:
    """Do as `_direction` does, with a nonsmooth term. Only a `free` parameter can run away."""
    xp = namespace(params)
    direction = term.step(point.information, point.score, params)
    definite = xp.all(xp.isfinite(direction))
    if wanted is not None:
        arguments = point, params, term
        direction = rarely(wanted & ~definite, _modified_proximal, arguments, direction)
    curvature = xp.where(term.free, xp.abs(xp.diag(point.information)) / point.reference, 1)
    return direction, definite, xp.min(curvature + 0 * direction)


def _modified_newton(information: Array, score: Array, reference: Array) -> tuple[Array, Array]:
    """Return Newton's direction with each curvature made positive, and stand-ins for pivots."""
    scale, values, vectors = _scaled_spectrum(information, reference)
    return scale * (vectors @ ((scale * score) @ vectors / values)), values / scale**2


def _modified_proximal(point: Evaluation, params: Array, term: Nonsmooth) -> Array:
    scale, values, vectors = _scaled_spectrum(point.information, point.reference)
    vectors = vectors / scale[:, None]
    return term.step(vectors * values @ vectors.T, point.score, params)


def _scaled_spectrum(information: Any, reference: Array) -> tuple[Array, Array, Array]:
    xp = namespace(information)
    scale = xp.where(reference > 0, reference, 1) ** -0.5
    return scale, *absolute_spectrum(information * xp.outer(scale, scale))
