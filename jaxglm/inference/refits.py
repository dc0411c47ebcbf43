"""The maximum of a fit's likelihood under linear constraints, by the sweeps that it compiled.

A refit starts from the maximum of the fit's own quadratic within the subspace, and takes Newton's
steps from there. Where those do not settle, it uses deflation and the fallback, as a fit does.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from jaxglm._status import Cause, ConvergenceError, Status
from jaxglm.fitting.algorithms.cholesky_qr import DesignBasis, design_basis
from jaxglm.fitting.algorithms.deflation import solve_by_deflation
from jaxglm.fitting.algorithms.fallback import solve_degenerate
from jaxglm.fitting.algorithms.firth import firth_criteria
from jaxglm.fitting.algorithms.newton import point_at, sample_rows, scorer, stride_for_sample
from jaxglm.fitting.algorithms.solution import Diagnostics
from jaxglm.fitting.algorithms.start import Start, start
from jaxglm.inference.fit_with_data import FitWithData
from jaxglm.linalg.hessian import along, factorise, map_columns, plus_diagonal
from jaxglm.objectives.block_sums import Point, expected_sums, observed_sums
from jaxglm.objectives.coefficient_map import CoefficientMap, MappedBackend
from jaxglm.objectives.glm import evaluation, stopping_criteria
from jaxglm.objectives.row_terms import Barrier
from jaxglm.optimize.bfgs import bfgs_steps
from jaxglm.optimize.implicit import Optimum
from jaxglm.optimize.newton import Evaluation, maximise
from jaxglm.runtime.arrays import Array
from jaxglm.runtime.memory import require_memory

_TOL = np.float64(1e-5)
"""In standard errors. The merit, which is what a refit is for, errs by less than its square."""
_NEWTON_TOL = np.float64(1e-3)
"""Newton's own steps to an ordinary maximum leave an error of only its cube."""
_RIDGE = 1e-12
"""This share of the diagonal settles the directions that have lost their curvature at infinity."""
_SEPARATED_EVALUATIONS = 12
"""From a separated fit, Newton's method arrives this soon or else has a long way to come back."""
_MOST_APPROACHES = 40
"""Each approach to a subspace, and each halving of it, gains at least a binary digit."""
_NO_REFIT = (
    "No maximum was found for a refit with some coefficients held. A Wald test or interval "
    "needs no refit."
)


class Subspace(NamedTuple):
    """The parameters `origin + axes @ g`, for the user's columns.

    A parameter that is `held` has a column of zeros among the axes, so that every subspace has the
    same shape. Its row says how it follows from the others.
    """

    origin: Array
    held: Array
    combinations: Any = None
    """The axes, unless they are unit vectors, which need no square matrix."""

    @classmethod
    def holding(cls, size: int, held: Any) -> Self:
        """Return the subspace in which the parameters at the positions `held` are zero."""
        return cls(np.zeros(size), np.isin(np.arange(size), held))

    @classmethod
    def of(cls, origin: Array, axes: Array) -> Self:
        return cls(origin, ~axes.any(axis=0), axes)

    def equals(self, other: Self) -> bool:
        pairs: Iterable[tuple[Any, Any]] = zip(self, other, strict=True)
        return all(np.array_equal(a, b) for a, b in pairs)

    @property
    def axes(self) -> Array:
        if self.combinations is not None:
            return self.combinations
        size = self.held.size
        require_memory(48 * size**2, f"A test among {size:,} coefficients", "Use `wald_test`.")
        return np.diag(1.0 - self.held)


class Refit(NamedTuple):
    params: Array
    merit: float
    """The supremum; minus infinity if no point was found that the family allows."""
    status: Status
    near: tuple[Array, Evaluation] | None = None
    """An evaluation close by, from which to predict the maximum in a neighbouring subspace."""


class _Deflated(NamedTuple):
    refit: Refit
    rank: int


class Refitter:
    """Subspaces are stated in the user's parameters, and results are in the solver's.

    If the problem eliminates a factor, the subspaces must have no `combinations`.
    """

    def __init__(self, with_data: FitWithData) -> None:
        with_data.fit.family.require_reference()
        self.with_data, self.fit = with_data, with_data.fit
        self._backend, self._problem = with_data.backend, with_data.problem
        here = with_data.evaluate(with_data.params)
        self.whole = Refit(with_data.params, here.merit, self.fit.status, (with_data.params, here))
        self._deflated: dict[bytes, _Deflated | None] = {}

    def maximum(self, space: Subspace, near: Refit | None = None) -> Refit:
        if not space.held.any():
            return self.whole
        regular = self.fit.status == Status.CONVERGED and not self.fit.estimates.aliased.any()
        # A degenerate fit is a poor guide, and deflation also finds the rank on its way.
        if not regular and (found := self._by_deflation(space)):
            return found.refit
        own = self._coordinates(space)
        with self.with_data.placement.scope():
            params, there = (near and near.near) or self.whole.near  # type: ignore[misc]
            guess = self._predicted(own, params, there)
            if refit := self._by_newton(own, guess, there):
                return refit
            found = self._by_deflation(space)
            return found.refit if found else self._by_fallback(own, guess)

    @functools.cached_property
    def spreads(self) -> Array:
        """The root mean square of each centred column."""
        sums = self.with_data.sum(observed_sums)
        return np.sqrt(sums.squares / sums.scales.weight)

    def rank(self, space: Subspace) -> int:
        """Count the free parameters. Holding one column may free another that was aliased."""
        aliased = self.fit.estimates.aliased
        if not (aliased.any() and space.held.any()):
            return int(np.sum(~space.held & ~aliased))
        if found := self._by_deflation(space):
            return found.rank
        return int(np.sum(~self._design_basis(self._coordinates(space)).aliased))

    def score_statistic(self, null: Refit, space: Subspace) -> float:
        """Return Rao's statistic at dispersion 1, for moving from `null` into `space`, or NaN."""
        if null.status == Status.BOUNDARY and self.fit.family.has_bounded_domain:
            return np.nan
        own = self._coordinates(space)
        point = Point(null.params, own.axes @ self._design_basis(own).basis)
        kind = expected_sums if self._problem.choices.expected else observed_sums
        with self.with_data.placement.scope():
            sums = self._backend.sum(kind, self._problem.model, point)
            diagonal = np.abs(sums.information.diagonal())
            ridge = _RIDGE * np.where(diagonal > 0, diagonal, 1)
            factors = factorise(plus_diagonal(sums.information, ridge))
            return float(sums.score @ factors.solve(sums.score))

    def _coordinates(self, space: Subspace) -> CoefficientMap:
        """State the same set in the solver's parameters, with axes centred where it allows."""
        model = self._problem.model
        back = functools.partial(model.uncentred, back=True)
        unit = model.hessian.unit_basis(space.origin)
        axes = space.axes if model.hessian.block is None else unit * ~space.held
        axes = axes @ map_columns(unit, model.uncentred) * ~space.held
        return CoefficientMap(back(space.origin), map_columns(axes, back), space.held)

    def _by_deflation(self, space: Subspace) -> _Deflated | None:
        """Refit from a new start, if a large factor calls for that and deflation settles it."""
        problem, held = self._problem, space.held
        if problem.model.hessian.block is None or space.origin.any():
            return None
        if (key := held.tobytes()) not in self._deflated:
            if (held & problem.model.layout.constants[0].any(axis=1)).any():
                # Centring would bring the constant back.
                problem = problem._replace(model=problem.model._replace(centres=None))
            with self.with_data.placement.scope():
                found = solve_by_deflation(self._backend, problem, self._start, held)
            self._deflated[key] = None
            if (status := Status(int(found.diagnostics.status))) < Status.NOT_CONVERGED:
                params = self._problem.model.uncentred(
                    problem.model.uncentred(found.params), back=True
                )
                refit = Refit(params, self.with_data.evaluate(params).merit, status)
                self._deflated[key] = _Deflated(refit, int(np.sum(~found.diagnostics.aliased)))
        return self._deflated[key]

    def _projected(self, space: CoefficientMap, found: Evaluation) -> Evaluation:
        idle = space.held | self.fit.estimates.aliased
        axes = space.axes * ~idle
        reference = found.reference @ axes**2 + idle
        # Along a separating direction nothing is left to gain, and there is no curvature.
        ridge = idle + _RIDGE * reference * (self.fit.status == Status.SEPARATED)
        information = plus_diagonal(along(axes, found.information), ridge)
        return found._replace(
            score=found.score @ axes, information=information, reference=reference
        )

    def _predicted(self, space: CoefficientMap, params: Array, near: Evaluation) -> Array:
        """Return the maximum of the quadratic that `near` describes."""
        there = near._replace(score=near.score + near.information @ (params - space.at(params)))
        found = self._projected(space, there)
        return params + np.nan_to_num(factorise(found.information).solve(found.score))

    def _by_newton(self, space: CoefficientMap, guess: Array, near: Evaluation) -> Refit | None:
        bounds = stopping_criteria(self._problem._replace(tol=_TOL))
        if self._problem.choices.firth:
            bounds = firth_criteria(bounds)
        elif self.fit.status == Status.SEPARATED and self.fit.family.canonical:
            # The likelihood is concave, so a flat tail is no trap.
            most = np.int32(_SEPARATED_EVALUATIONS)
            bounds = bounds._replace(inflation=np.float64(np.inf), evaluations=most)
        elif self.fit.status != Status.CONVERGED:
            return None
        else:
            bounds = bounds._replace(tol=_NEWTON_TOL)
            guess = self._warm_started(space, guess, near)
        if self._frees_aliased(space):
            return None
        seen: list[Any] = []

        def evaluate(g: Array) -> Evaluation:
            seen[:] = space.at(g), self.with_data.evaluate(space.at(g))
            return self._projected(space, seen[1])

        found = maximise(evaluate, guess, bounds)
        if not found.converged:
            return None
        merit = found.point.merit + found.decrement / 2
        return Refit(space.at(found.params), merit, self.fit.status, (seen[0], seen[1]))

    def _warm_started(self, space: CoefficientMap, guess: Array, near: Evaluation) -> Array:
        """Come nearer by BFGS steps, if the rows are so many that the information is costly."""
        backend, problem = self._backend, self._problem
        if stride_for_sample(backend, sample_rows(problem)) == 1:
            return guess
        axes = space.axes * ~self.fit.estimates.aliased
        score = scorer(backend, problem, point_at(problem, guess))
        inverse = factorise(self._projected(space, near).information).inverse()
        target = _NEWTON_TOL**2 * near.dispersion
        warm, helped = bfgs_steps(
            lambda g: score(space.at(g)) @ axes, guess, inverse, target, np.True_
        )
        return warm if helped else guess

    def _frees_aliased(self, space: CoefficientMap) -> bool:
        aliased = self.fit.estimates.aliased & ~space.held
        return bool(aliased.any() and np.any(aliased & ~self._design_basis(space).aliased))

    def _by_fallback(self, space: CoefficientMap, guess: Array) -> Refit:
        if self._problem.choices.firth:
            raise ConvergenceError(_NO_REFIT)
        # The fallback starts from a constant predictor, which it adds to the origin after taking
        # off what it can of the offset. So leave it the least to undo, or else an allowed point.
        qr = self._design_basis(space)
        found = self._from(qr.basis @ -qr.last, space, guess)
        if found.merit == -np.inf and (inside := self._allowed_point(space)) is not None:
            coefs = (inside + qr.basis @ qr.offset) * self.fit.layout.is_coef
            return self._from(coefs, space, inside)
        return found

    def _from(self, origin: Array, space: CoefficientMap, guess: Array) -> Refit:
        problem, shifted = self._problem, space._replace(origin=space.at(origin))
        optimum = solve_degenerate(
            MappedBackend(self._backend, shifted),
            problem._replace(
                choices=dataclasses.replace(problem.choices, expected=False, cov=None)
            ),
            self._start,
            Optimum(guess - origin, None, None, self._blank_diagnostics),
        )
        params, status = shifted.at(optimum.params), Status(int(optimum.diagnostics.status))
        if optimum.diagnostics.cause == Cause.NO_START:
            return Refit(params, -np.inf, status)
        # Parameters that the data leave open do no harm, since only the merit is wanted.
        if optimum.diagnostics.cause not in (Cause.NONE, Cause.NOT_IDENTIFIED):
            raise ConvergenceError(_NO_REFIT)
        return Refit(params, self.with_data.evaluate(params).merit, status)

    def _allowed_point(self, space: CoefficientMap) -> Array | None:
        """Find a point of the subspace that lies in the family's domain, or None.

        This is the infeasible start Newton method of Boyd and Vandenberghe (2004, section 10.3),
        with a barrier. Its steps are cut back only to stay in the domain, and need not gain.
        """
        backend, problem = self._backend, self._problem
        barrier = Barrier(np.float64(1), self._start.typical)

        def evaluate(params: Array) -> Evaluation:
            point = Point(params, barrier=barrier)
            return evaluation(backend.sum(observed_sums, problem.model, point), problem, point)

        def toward(params: Array, target: Array) -> Array:
            moves = ((target - params) / 2**k for k in range(_MOST_APPROACHES))
            longest = next((m for m in moves if np.isfinite(evaluate(params + m).merit)), 0)
            return params + longest / 2  # half of it keeps clear of the edge

        params = toward(self.whole.params, self._start.params)
        for _ in range(_MOST_APPROACHES):
            g = self._predicted(space, params, evaluate(params))
            if np.isfinite(evaluate(space.at(g)).merit):
                return g
            params = toward(params, space.at(g))
        return None

    def _design_basis(self, space: CoefficientMap) -> DesignBasis:
        point = Point(np.zeros_like(space.origin), barrier=self._blank_diagnostics.barrier)
        with self.with_data.placement.scope():
            return design_basis(MappedBackend(self._backend, space), self._problem, point)

    @functools.cached_property
    def _start(self) -> Start:
        with self.with_data.placement.scope():
            return start(self._backend, self._problem, 1)

    @property
    def _blank_diagnostics(self) -> Diagnostics:
        return Diagnostics.ordinary(self.whole.params, np.False_, np.int32(0), self._start.typical)
