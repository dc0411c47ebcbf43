"""Newton's method for a sparse design, which holds the parameters that have no curvature.

Rare levels make aliasing and separation common here, and the fallback would pay for them with
dense products. So the usual cases are found on the way and held fixed, which deflates the Hessian.
Whatever this cannot settle is left to the fallback.

Each turn of the loop carries out one `_Action`: a Newton step, or one of the proposals in
`proposals.py`. Either leads to one point, which is evaluated at one call site, so that the sweep
compiles once under a transform. `_next_action` is the whole policy.
"""

import contextlib
import enum
from typing import NamedTuple

import jax
import numpy as np

from jaxglm._status import Status
from jaxglm.backends.protocol import Backend
from jaxglm.fitting.algorithms import proposals
from jaxglm.fitting.algorithms.newton import evaluator
from jaxglm.fitting.algorithms.proposals import Held, Iterate, Proposal
from jaxglm.fitting.algorithms.solution import Diagnostics, code, for_derivatives
from jaxglm.fitting.algorithms.sparse_start import constant_start, sampled_start
from jaxglm.fitting.algorithms.start import Start
from jaxglm.fitting.result.estimates import Directions
from jaxglm.linalg.hessian import inverse_among
from jaxglm.objectives.block_sums import expected_sums
from jaxglm.objectives.glm import stopping_criteria
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.objectives.recession import EXTRAPOLATION, unsigned_columns
from jaxglm.optimize import newton
from jaxglm.optimize.implicit import Optimum
from jaxglm.optimize.newton import Evaluation, StoppingCriteria
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.blas import one_blas_thread
from jaxglm.runtime.control_flow import loop, rarely, select

_INFLATION_POWER = 0.575
"""Variances may be inflated by 1/eps to this power, or 1e9, as a rare reference level does."""
_SHORT = 0.2
"""A step under this hardly changes any level's curvature. One that separates is about 1."""
_SLOW = 8
"""A decrement that falls by less than this factor may be on its way to infinity."""
_FIRST_SEARCH = 4
"""The iteration from which slow progress is worth the Gram matrix of a search for its cause."""
_SEARCH_SPACING = 3
"""The next search waits until the iterations have grown by one part in this many."""
_LEVEL_BELOW = 1e-4
"""The most score, in standard errors, that a parameter may have while it is held at infinity."""
_NOISE = 1e-7
"""An entry of a direction is rounding if it is under this share of its terms."""
_EDGE_SHARE = 0.01
"""An extra on its edge has this part in the generic flat vector, against 1 in the direction."""
_LARGE_DENSE = 1000
"""A dense information with more rows costs dozens of scores, and repays all of BLAS's threads."""


class _Action(enum.IntEnum):
    START = 0
    NEWTON = 1
    FIND_ALIASED = 2
    FIND_SEPARATING_COLUMNS = 3
    FIND_RECESSION = 4
    BFGS = 5
    STOP = 6


class _Progress(NamedTuple):
    here: Iterate
    newton: newton.State
    """Its evaluation has the held parameters taken out."""
    last_step: Array
    """Newton's direction before the present one, which is NaN if the method is stuck."""
    iterations: Array
    action: Array
    """What to do next."""
    next_search: Array
    """The iteration from which slow progress leads to `FIND_RECESSION`."""
    may_use_bfgs: Array
    steady: Array
    """Whether the curvature has stopped changing much, so that BFGS can take over."""


def solve_by_deflation(
    backend: Backend, problem: Problem, start: Start, held: Array = False
) -> Optimum:
    """Maximise the likelihood. Parameters that are `held` stay at zero, and count as aliased."""
    xp = namespace(start)
    one_thread = xp is np and not _is_large_and_dense(problem)
    with one_blas_thread() if one_thread else contextlib.nullcontext():
        state = loop(
            lambda state: state.action != _Action.STOP,
            lambda state: _act(backend, problem, state),
            _begin(backend, problem, start, xp.zeros(start.params.shape, bool) | held),
        )
        return _optimum(backend, problem, state, start.typical)


def _next_action(problem: Problem, state: _Progress, slow: Array, accepted: Array) -> Array:
    """Choose what follows `state.action`.

    Args:
        slow: whether it was a Newton step that made slow progress.
        accepted: whether it was a proposal that was accepted.
    """
    xp, solver, done = namespace(state), state.newton, state.action
    spent = state.iterations >= problem.max_iter
    spent |= solver.evaluations >= stopping_criteria(problem).evaluations
    in_vain = (done == _Action.FIND_RECESSION) & ~accepted
    hopeless = solver.stuck & (in_vain | ~xp.isfinite(state.here.point.merit))
    at_start = (done == _Action.START) | (done == _Action.FIND_ALIASED)
    short = xp.max(xp.abs(solver.direction)) < _SHORT
    near = state.steady & (short | (solver.iterations > 0))
    rules = {  # the first that applies
        _Action.STOP: solver.converged | spent | hopeless,
        _Action.FIND_ALIASED: solver.stuck & (done == _Action.START),
        _Action.FIND_RECESSION: solver.stuck | (slow & (state.iterations >= state.next_search)),
        _Action.FIND_SEPARATING_COLUMNS: at_start & ~short,
        _Action.BFGS: state.may_use_bfgs & (near | _is_large_and_dense(problem)),
    }
    return xp.select([*rules.values()], [*map(xp.int32, rules)], xp.int32(_Action.NEWTON))


def _begin(backend: Backend, problem: Problem, start: Start, held: Array) -> _Progress:
    xp, cold, evaluate = namespace(start), start.params * ~held, evaluator(backend, problem)
    params = cold if xp is np and held.any() else sampled_start(backend, problem, cold)
    point, sampled, no = evaluate(params), xp.any(params != cold), xp.asarray(False)
    if xp is np and not np.isfinite(point.merit):  # a transform leaves this to the fallback
        params, sampled = constant_start(backend, problem, start, held), no
        point = evaluate(params)
    found = Held.at_first(held, point)
    here = Iterate(params * ~found.mask, point, found, stopping_criteria(problem).tol)
    state = _Progress(
        here=here,
        newton=_step(problem, newton.init(here.params, problem.model.hessian), here),
        last_step=xp.zeros_like(params),
        iterations=sampled.astype(xp.int32),
        action=xp.int32(_Action.START),
        next_search=xp.int32(_FIRST_SEARCH),
        may_use_bfgs=xp.asarray(problem.plan.backend != "stream"),  # there every sweep costs alike
        steady=sampled,
    )
    return state._replace(action=_next_action(problem, state, no, no))


def _act(backend: Backend, problem: Problem, state: _Progress) -> _Progress:
    """Take a Newton step, or try a proposal and restart Newton's method if it is accepted."""
    xp, here, before, action = namespace(state), state.here, state.newton, state.action
    stepping, proposal = action == _Action.NEWTON, _propose(backend, problem, state)
    params = select(stepping, before.trial, proposal.params)
    point = rarely(xp.any(params != here.params), _evaluate, (backend, problem, params), here.point)
    proposal = proposals.judged(here, proposal, point)
    accepted = proposal.wanted

    held, tol = select(accepted, (proposal.held, proposal.tol), (here.held, here.tol))
    there = Iterate(params, point, held, tol)
    solver = select(stepping, before, newton.init(params, problem.model.hessian))
    after = rarely(stepping | accepted, _step, (problem, solver, there), before)
    moved = stepping & (after.iterations > before.iterations)  # else the line search goes on
    slow = moved & (after.decrement > before.decrement / _SLOW)

    iterations = state.iterations + (moved | (accepted & proposal.extrapolates))
    later = iterations + 1 + iterations // _SEARCH_SPACING
    state = _Progress(
        here=select(moved | accepted, there, here),
        newton=after,
        last_step=select(stepping | ~after.stuck, before.direction, state.last_step),
        iterations=iterations,
        action=action,
        next_search=xp.where(action == _Action.FIND_RECESSION, later, state.next_search),
        may_use_bfgs=state.may_use_bfgs & (action != _Action.BFGS),
        steady=xp.where(stepping, moved & ~slow, state.steady),
    )
    return state._replace(action=_next_action(problem, state, slow, accepted))


def _propose(backend: Backend, problem: Problem, state: _Progress) -> Proposal:
    """Return the proposal that the action leads to. A Newton step has none."""
    here, action, limits = state.here, state.action, _limits(problem, state.here.tol)
    given, aliasing = (backend, problem, here), action == _Action.FIND_ALIASED
    receding, found = action == _Action.FIND_RECESSION, Proposal.none(here)
    found = rarely(receding, proposals.from_edges, (problem, here, limits.inflation), found)
    if here.params.dtype == np.float64:  # in float32 a Gram matrix shows too little
        arguments = *given, limits.inflation, state.last_step, aliasing
        needed = aliasing | (receding & ~found.wanted)
        found = rarely(needed, proposals.from_null_space, arguments, found)
    by_columns = action == _Action.FIND_SEPARATING_COLUMNS
    found = rarely(by_columns, proposals.from_columns, (*given, state.newton.direction), found)
    return rarely(action == _Action.BFGS, proposals.from_bfgs, given, found)


def _evaluate(backend: Backend, problem: Problem, params: Array) -> Evaluation:
    return evaluator(backend, problem)(params)


def _step(problem: Problem, solver: newton.State, at: Iterate) -> newton.State:
    """Give Newton's method the evaluation `at` its trial point, without the held parameters."""
    return newton.step(solver, at.point.holding(at.held.mask), _limits(problem, at.tol))


def _limits(problem: Problem, tol: Array) -> StoppingCriteria:
    return stopping_criteria(problem, _INFLATION_POWER)._replace(tol=tol)


def _is_large_and_dense(problem: Problem) -> bool:
    return problem.model.layout.size > _LARGE_DENSE and problem.model.hessian.block is None


def _optimum(backend: Backend, problem: Problem, state: _Progress, typical: Array) -> Optimum:
    xp, model, (params, point, held, tol) = namespace(state), problem.model, state.here
    inverse = inverse_among(point.information, held.mask)
    level = xp.abs(point.score) <= _LEVEL_BELOW * xp.sqrt(point.reference * point.dispersion)
    inflation = xp.where(held.mask, 1, inverse.diagonal() * point.reference)
    settled = state.newton.converged & xp.all(level | ~held.mask | held.aliased)
    settled &= xp.all(inflation < _limits(problem, tol).inflation)
    # The fallback takes over from a finite point.
    params = select(settled, state.newton.trial, params - EXTRAPOLATION * held.extrapolated)
    if problem.choices.expected and (xp is not np or settled):
        expected = evaluator(backend, problem, expected_sums)(params)
        inverse = inverse_among(expected.information, held.mask)
    plain = Diagnostics.ordinary(params, settled, state.iterations, typical)
    unsigned = unsigned_columns(backend, model, held.direction, held.saturated & settled)
    diagnostics = _with_held(plain, model, held, params)._replace(unsigned=unsigned)
    observed = for_derivatives(problem, point.information, held.mask)
    return Optimum(params, inverse, None, select(settled, diagnostics, plain), observed)


def _with_held(plain: Diagnostics, model: RowModel, held: Held, params: Array) -> Diagnostics:
    """State what was held in terms of the user's parameters, which are not centred."""
    xp = namespace(params)

    def uncentred(vector: Array) -> Array:
        moved = model.uncentred(vector)
        return xp.where(xp.abs(moved) > _NOISE * xp.abs(vector), moved, 0)

    # Centres that all push one way bound the error that uncentring gathers in the intercept.
    one_way = model._replace(centres=jax.tree.map(lambda c: -abs(c), model.centres))
    generic, outward = uncentred(held.generic), xp.sign(params) * held.on_edge
    status = code(xp.any(held.on_edge), Status.BOUNDARY, Status.CONVERGED)
    return plain._replace(
        status=code(xp.any(held.flat), Status.SEPARATED, status),
        aliased=held.aliased,
        null=Directions(model.uncentred(held.null.vector), abs(one_way.uncentred(held.null.error))),
        direction=uncentred(held.direction) * (generic != 0) + outward,
        undetermined=generic + _EDGE_SHARE * outward,
    )
