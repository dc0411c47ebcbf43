"""Newton's step when a weighted sum of the norms of groups is taken off the objective.

A norm is `|b| = min over t >= 0 of (|b|^2 / t + t) / 2` (Bach, Jenatton, Mairal and Obozinski,
2012). For given t the penalty is thus a ridge, and one solve maximises the quadratic model. That
maximum is smooth and concave in t, which has one entry for each group, so Newton's method within
the bounds `t >= 0` finds the best t. A group whose t is zero is exactly zero.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxglm.linalg.dense import solve_among
from jaxglm.optimize.newton import Evaluation, StoppingCriteria, maximise
from jaxglm.optimize.proximal import AbsoluteValues, Box, damped
from jaxglm.runtime.arrays import Array, namespace

_TOL_POWER = 0.4
"""The last step in t is eps to this power of t, which leaves an error of about its square."""
_MOST_STEPS = 100
"""A few are usual. A search that is cut short still gives a direction of ascent."""


class GroupNorms(NamedTuple):
    """The `Nonsmooth` term `sum(strengths * |params in the group|)`. Groups do not overlap."""

    members: Array
    """(groups, parameters), of zeros and ones."""
    strengths: Array

    @classmethod
    def of(cls, members: Array, strengths: Array) -> Self:
        """Take a strength for each parameter, which is that of its group. It may be zero."""
        xp = namespace(members, strengths)
        members, own = members * (strengths > 0), xp.max(members * strengths, axis=1)
        return cls(members, xp.where(own > 0, own, 1))

    @property
    def free(self) -> Array:
        return self.members.sum(axis=0) == 0

    def norms(self, vector: Array) -> Array:
        """A norm that is zero has derivatives of zero."""
        xp, squares = namespace(self, vector), self.members @ vector**2
        return xp.where(squares == 0, 0, xp.sqrt(xp.where(squares == 0, 1, squares)))

    def value(self, params: Array) -> Array:
        return self.strengths @ self.norms(params)

    def increment(self, params: Array, step: Array) -> Array:
        both = self.norms(params) + self.norms(params + step)
        return self.strengths @ _ratio(self.members @ (step * (2 * params + step)), both)

    def held(self, params: Array) -> Array:
        return (self.norms(params) == 0) @ self.members > 0

    def excess(self, params: Array, slope: Array) -> Array:
        return (self.norms(slope) - self.strengths) @ self.members

    def step(self, information: Any, score: Array, params: Array) -> Array:
        xp, sizes = namespace(score), self.norms(params)
        model = _Model(self, damped(information), score, params)
        zeros, most = xp.zeros_like(sizes), np.int32(_MOST_STEPS)
        limits = StoppingCriteria(
            tol=float(xp.finfo(score.dtype).eps) ** _TOL_POWER,
            iterations=most,
            evaluations=most,
            inflation=np.inf,
            concave=True,
            bounded=True,
            nonsmooth=AbsoluteValues(zeros, Box(zeros, zeros + np.inf)),
        )
        found = maximise(model.evaluate, sizes, limits)
        return xp.where(found.stuck, xp.nan, model.under_ridge(found.params).move)


class _Ridged(NamedTuple):
    precision: Array
    active: Array
    matrix: Array
    move: Array


class _Model(NamedTuple):
    """The quadratic model around `params`, as a function of the groups' sizes t."""

    term: GroupNorms
    information: Array
    score: Array
    params: Array

    def under_ridge(self, sizes: Array) -> _Ridged:
        xp, term, information = namespace(sizes), self.term, self.information
        precision = _ratio(term.strengths, sizes) @ term.members
        active, matrix = term.free | (precision > 0), information + xp.diag(precision)
        to_zero = xp.where(active, 0, -self.params)
        right = self.score - information @ to_zero - precision * self.params
        return _Ridged(precision, active, matrix, to_zero + solve_among(matrix, right, active))

    def evaluate(self, sizes: Array) -> Evaluation:
        xp, (members, strengths), information = namespace(sizes), self.term, self.information
        precision, active, matrix, move = self.under_ridge(sizes)
        moved, pushed, diagonal = self.params + move, information @ move, xp.diag(information)
        # Where the ridge is the weaker, its own pull gives the slope without cancellation.
        weak = (precision > 0) & (precision < diagonal)
        slope = xp.where(weak, precision * moved, self.score - pushed)
        lengths = self.term.norms(slope)
        ratios = lengths / strengths

        # These lengths make it Newton's method on `1 / ratios`, which is nearly linear in t.
        axes = (members * slope).T * _ratio(xp.sqrt((ratios + 1) / 2), lengths)
        direct = axes * ~weak[:, None]
        right = (precision * weak)[:, None] * axes - information @ direct
        curvature = axes.T @ information @ (solve_among(matrix, right, active) + direct)
        floor = xp.finfo(sizes.dtype).eps * _ratio(strengths, sizes)  # for columns of zeros
        reach = _ratio(strengths * (sizes > 0), xp.max(members * xp.abs(diagonal), axis=1))
        return Evaluation(
            merit=move @ (self.score - pushed / 2) - (precision @ moved**2 + strengths @ sizes) / 2,
            score=strengths * (ratios**2 - 1) / 2,
            information=(curvature + curvature.T) / 2 + xp.diag(floor),
            reference=xp.ones_like(sizes),
            dispersion=strengths @ (sizes + reach),
            size=xp.zeros_like(sizes[0]),
        )


def _ratio(numerator: Array, denominator: Array) -> Array:
    """Return zero where the denominator is."""
    xp = namespace(numerator, denominator)
    return xp.where(denominator > 0, numerator / xp.where(denominator > 0, denominator, 1), 0)
