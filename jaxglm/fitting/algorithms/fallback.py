"""The fallback for every fit that plain Newton could not settle.

It orthogonalises the design, which finds the aliased columns and cures ill-conditioning. In that
basis it follows a homotopy, which finds a maximum at infinity or on the edge of the domain.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxglm._status import Cause, Status
from jaxglm.backends.protocol import Backend
from jaxglm.fitting.algorithms.cholesky_qr import DesignBasis, design_basis
from jaxglm.fitting.algorithms.degeneracy import diagnose_homotopy
from jaxglm.fitting.algorithms.existence import maximum_exists
from jaxglm.fitting.algorithms.solution import code, stated_inverse
from jaxglm.fitting.algorithms.start import Start
from jaxglm.linalg.dense import absolute_spectrum
from jaxglm.linalg.hessian import (
    Restricted,
    along,
    eliminate,
    factorise,
    from_basis,
    map_columns,
    plus_diagonal,
)
from jaxglm.linalg.low_rank import LowRank
from jaxglm.objectives.block_sums import Point, Scales, merit_sums, observed_sums
from jaxglm.objectives.coefficient_map import CoefficientMap
from jaxglm.objectives.glm import (
    as_ridge,
    dispersion,
    evaluation,
    mean_curvature,
    size,
    stopping_criteria,
)
from jaxglm.objectives.information import invert_on_edge, reported_information, reports_on_edge
from jaxglm.objectives.problem import Problem
from jaxglm.objectives.recession import unsigned_columns
from jaxglm.optimize.homotopy import Origin, follow_homotopy
from jaxglm.optimize.implicit import Optimum
from jaxglm.optimize.newton import Evaluation
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.control_flow import loop, select

_MAGNITUDES = np.concatenate([2.0 ** np.arange(-3, 7), 10.0 ** np.arange(-24, 16, 2)])
_LEVELS = np.concatenate([[0.0], _MAGNITUDES, -_MAGNITUDES])
"""Constant predictors to start from: dense where the usual links act, then of every magnitude."""


class _ConstantStart(NamedTuple):
    """The best constant linear predictor that was tried."""

    coordinates: Array
    merit: Array
    scales: Scales


def solve_degenerate(
    backend: Backend, problem: Problem, start: Start, newton: Optimum, held: Array = False
) -> Optimum:
    """Take over from `newton`. Parameters that are `held` stay put, and count as aliased."""
    xp, layout, barrier = namespace(start), problem.model.layout, newton.diagnostics.barrier
    quadratic = as_ridge(problem, newton.params)
    fixed = xp.where(held, newton.params, 0)
    qr = design_basis(backend, quadratic, Point(newton.params - fixed, barrier=barrier), held)
    constant = best_constant_start(backend, problem, start, qr, fixed)
    usable = ~qr.invalid & xp.isfinite(constant.merit)

    # The solver's coordinates are orthonormal, and scaled to the information at the start.
    scales = constant.scales
    level = mean_curvature(scales, problem)
    level = xp.where(layout.is_bounded | ~(level > 0), 1, level)
    axes, first_try = _scaled_axes(quadratic, qr, level, qr.last - constant.coordinates)
    centre, squares = fixed + qr.basis @ constant.coordinates, qr.norms**2
    scaled = CoefficientMap(centre, axes, qr.aliased)

    # An aliased column gets a parameter that moves nothing and is held at zero.
    idle = LowRank(qr.aliased.astype(centre.dtype))

    def objective(at: Array, basis: Any, strength: Array) -> Evaluation:
        point = scaled.point(at, basis, barrier=barrier._replace(strength=strength))
        found = evaluation(
            backend.sum(observed_sums, problem.model, point), problem, point, squares
        )
        return found._replace(
            merit=found.merit - at @ (at * qr.aliased) / 2,
            score=found.score - (at * qr.aliased) @ basis,
            information=found.information + along(basis, idle),
            reference=xp.where(qr.aliased, 1, found.reference / level),
        )

    magnitude = size(scales, problem, squares, centre)
    origin = Origin(
        dispersion=dispersion(scales, problem, magnitude),
        size=magnitude,
        one_row=xp.max(level[: layout.coef_count]) * qr.light_weight,
        bounded_domain=qr.bounded_domain,
        may_diverge=~layout.is_bounded,
        has_maximum=maximum_exists(backend, problem, qr, Point(centre, barrier=barrier)),
    )
    budget = problem.max_iter - newton.diagnostics.iterations
    bounds = stopping_criteria(problem)._replace(iterations=xp.where(usable, budget, 0))
    homotopy = follow_homotopy(objective, first_try, origin, bounds)

    reached = scaled.at(homotopy.point)
    on_edge, kept = xp.any(homotopy.active), homotopy.basis * ~homotopy.flat
    # Along the flat directions, the homotopy's information is the identity.
    observed = Restricted(homotopy.information, axes @ kept)
    inner = observed_inverse = factorise(homotopy.information).inverse()
    eliminated = problem.model.hessian.eliminated(layout.size)
    may_be_on_edge = reports_on_edge(problem) and (xp is not np or on_edge)
    if problem.choices.expected or may_be_on_edge:
        point = Point(reached, observed.basis)
        information = reported_information(backend, problem, point, on_edge) + along(kept, idle)
        information = plus_diagonal(information, homotopy.flat)
        if may_be_on_edge:
            inner = invert_on_edge(information, kept, eliminated)
        else:
            inner = factorise(information).inverse()
    kept_axes = qr.kept_axes(problem, observed.basis)

    def merit(at: Array) -> Array:
        return backend.sum(merit_sums, problem.model, Point(scaled.at(at)), light=True)[0]

    to_user, lengths = map_columns(axes, problem.model.uncentred), qr.norms * xp.sqrt(level)
    diagnostics = diagnose_homotopy(
        homotopy, inner, problem, origin, to_user, lengths, merit, newton.diagnostics
    )
    diagnostics = diagnostics._replace(
        aliased=qr.aliased,
        null=qr.null,
        on_edge=on_edge,
        axes=kept_axes,
    )
    if eliminated.any():
        direction = axes @ homotopy.recession
        loose = eliminated & homotopy.flat & (diagnostics.status == Status.SEPARATED)
        unsigned = unsigned_columns(backend, problem.model, direction, loose)
        diagnostics = diagnostics._replace(unsigned=diagnostics.unsigned | unsigned)
    cause = diagnostics.cause
    if layout.bounded:  # a scale that has shrunk to the rounding in a perfect fit is no maximum
        variances = from_basis(observed.basis, observed_inverse).diagonal()
        rounded = variances < (xp.finfo(reached.dtype).eps * reached) ** 2
        cause = code(
            xp.any(rounded) & (diagnostics.status == Status.CONVERGED), Cause.STALLED, cause
        )
    # The basis judged rounding at the start's curvature. Once that has faded, a ridge outweighs
    # it. And where a maximum exists, only rounding can make a direction look flat.
    faded = origin.has_maximum & (homotopy.stages > 0) & ~xp.any(qr.aliased)
    coarse = xp.where(faded, xp.any(homotopy.flat), qr.too_coarse)
    cause = code(coarse, Cause.TOO_COARSE, cause)
    cause = code(usable, cause, Cause.NO_START)
    status = code(cause == Cause.NONE, diagnostics.status, Status.NOT_CONVERGED)
    diagnostics = diagnostics._replace(
        status=code(qr.invalid, Status.INVALID_INPUT, status), cause=cause
    )
    # Without a single step of its own, plain Newton's last iterate is the better one.
    params = select(usable & (budget > 0), reached, newton.params)
    inverse = stated_inverse(inner, observed.basis, kept_axes)
    return Optimum(params, inverse, None, diagnostics, observed)


def best_constant_start(
    backend: Backend, problem: Problem, start: Start, qr: DesignBasis, fixed: Array
) -> _ConstantStart:
    """Take the link's own guess if it lies in the domain, or else the best of a wide grid.

    The parameters outside the basis have their `fixed` values.
    """
    xp, layout = namespace(start), problem.model.layout
    dtype, in_first = start.params.dtype, layout.owner == 0
    candidates = xp.concatenate([start.levels[:1], xp.asarray(_LEVELS, dtype)])
    others = xp.concatenate([start.levels, start.params[layout.coef_count :]])[layout.owner]

    def evaluate(index: Array) -> _ConstantStart:
        levels = xp.where(in_first, candidates[index], others)
        coordinates = levels * qr.ones - qr.offset
        point = Point(fixed + qr.basis @ coordinates)
        return _ConstantStart(
            coordinates, *backend.sum(merit_sums, problem.model, point, light=True)
        )

    def try_next(state: tuple[Array, _ConstantStart]) -> tuple[Array, _ConstantStart]:
        index, best = state
        tried = evaluate(index)
        return index + 1, select(xp.isfinite(tried.merit) & (tried.merit > best.merit), tried, best)

    # The first candidate is tried outside the loop, to give its state a shape.
    coordinates, merit, scales = evaluate(xp.int32(0))
    found = xp.isfinite(merit)
    best = _ConstantStart(coordinates, xp.where(found, merit, -xp.inf), scales)
    state = code(found, candidates.size, 1), best
    return loop(lambda s: (s[0] < candidates.size) & ~qr.invalid, try_next, state)[1]


def _scaled_axes(problem: Problem, qr: DesignBasis, level: Array, move: Array) -> tuple[Any, Array]:
    """Return axes along which `level * X'WX + penalty` is the identity, and `move` in them."""
    xp = namespace(level)
    root = xp.sqrt(level)
    axes, move = qr.basis * (1 / root), move * root
    if (penalty := problem.penalty) is None:
        return axes, move
    # The basis was found before the level, and counted the penalty as if it were data.
    counted = along(qr.basis, -1 * penalty) + along(axes, penalty)
    metric = plus_diagonal(counted, xp.ones_like(root))
    schur = eliminate(metric, True)
    values, vectors = absolute_spectrum(schur.complement)
    change = schur.basis(vectors / xp.sqrt(values) @ vectors.T)  # symmetric, to keep axes apart
    return axes @ change, metric @ move @ change
