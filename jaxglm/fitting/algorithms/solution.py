"""What the engine hands back, beside the parameters and the inverse information."""

from typing import NamedTuple

import jax
import numpy as np

from jaxglm._status import Cause, Status
from jaxglm.fitting.result.estimates import Directions
from jaxglm.linalg.hessian import Basis, Hessian, Restricted, from_basis, holding
from jaxglm.linalg.low_rank import LowRank, trace_of_product
from jaxglm.objectives.block_sums import Point
from jaxglm.objectives.glm import penalty_hessian
from jaxglm.objectives.problem import Problem
from jaxglm.objectives.row_terms import Barrier
from jaxglm.optimize.implicit import Optimum
from jaxglm.runtime.arrays import Array, namespace


class Diagnostics(NamedTuple):
    """The vectors have an entry for each parameter, and speak of the user's, uncentred ones."""

    status: Array
    cause: Array
    iterations: Array
    aliased: Array
    null: Directions
    """The combinations of columns that make the aliased ones so."""
    constrained: Array
    """Held by the edge of the domain."""
    unsigned: Array
    """Diverging, but as well to one side as to the other."""
    direction: Array
    """Along which the likelihood rises for ever."""
    undetermined: Array
    """A generic direction along which the likelihood is flat in the limit."""
    barrier: Barrier
    on_edge: Array
    """Whether some fitted means lie on the edge of their range."""
    axes: Array | None = None
    """A basis of the solver's parameters, along which the optimum's inverse is stated.

    It keeps the digits that nearly collinear columns would cost. A traced fit that has a
    dense covariance always has axes, since it cannot know beforehand whether it needs them.
    """
    span: Array | None = None
    """That of the `RowSpace`, if the fit was solved in one."""

    @classmethod
    def ordinary(
        cls, params: Array, converged: Array, iterations: Array, typical: Array
    ) -> Diagnostics:
        xp = namespace(params)
        zeros, none = xp.zeros_like(params), xp.zeros(params.shape, bool)
        return cls(
            status=code(converged, Status.CONVERGED, Status.NOT_CONVERGED),
            cause=code(converged, Cause.NONE, Cause.UNSETTLED),
            iterations=iterations,
            aliased=none,
            null=Directions(zeros, zeros),
            constrained=none,
            unsigned=none,
            direction=zeros,
            undetermined=zeros,
            barrier=Barrier(xp.zeros_like(typical), typical),
            on_edge=xp.asarray(False),
        )


def code(condition: Array, if_true: Array, if_false: Array) -> Array:
    xp = namespace(condition)
    return xp.where(condition, xp.int32(if_true), xp.int32(if_false))


def stated_inverse(inner: Array | LowRank, basis: Basis, axes: Array | None) -> Array | LowRank:
    """Return an optimum's `inverse`, from that along a `basis`, which may be kept as `axes`."""
    return from_basis(basis, inner) if axes is None else inner


def last_inverse(optimum: Optimum) -> Array:
    """Return the optimum's inverse information for the solver's parameters themselves."""
    axes = optimum.diagnostics.axes
    return optimum.inverse if axes is None else from_basis(axes, optimum.inverse)


def effective_rank(optimum: Optimum, problem: Problem) -> Array:
    """Count the parameters that shape the mean, less the share that a penalty determines."""
    xp, params, model = namespace(optimum), optimum.params, problem.model
    counted = np.array([True] * model.layout.coef_count + [not s for s in model.family.sets_spread])
    idle = model.layout.is_coef & (optimum.diagnostics.aliased | problem.held(params))
    rank = xp.sum(counted & ~idle, dtype=params.dtype)
    if problem.penalty is None and problem.smooth is None:
        return rank
    if optimum.inverse is None:
        return xp.full_like(rank, xp.nan)
    smooth = problem.smooth_near(params)
    matrix = penalty_hessian(smooth, params)
    matrix = matrix if smooth.smooth is None else matrix * counted
    return rank - trace_of_product(last_inverse(optimum), jax.tree.map(xp.nan_to_num, matrix))


def for_derivatives(problem: Problem, information: Hessian, held: Array) -> Restricted | None:
    """Return an optimum's `observed`. A fit that Python drives is never differentiated."""
    if (xp := namespace(information)) is np:
        return None
    held, like = xp.asarray(held), information.diagonal()
    return Restricted(holding(information, held), problem.model.hessian.unit_basis(like) * ~held)


def point_of(problem: Problem, params: Array, diagnostics: Diagnostics) -> Point:
    """The point of a finished fit, at which sums are finite and safe to differentiate."""
    last = Status.NOT_CONVERGED if problem.choices.keep_last else Status.BOUNDARY
    barrier = diagnostics.barrier if problem.falls_back else None
    return Point(params, barrier=barrier, differentiable=diagnostics.status <= last)
