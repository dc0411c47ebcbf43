"""Solves a lasso at falling strengths, each from the last (Friedman, Hastie and Tibshirani, 2010).

On tall data one Hessian costs as much as a dozen sweeps for the score, and a sweep for eight
scores as much as two. So a group of strengths takes proximal BFGS steps together, from a Hessian
that is renewed only when it has grown stale. A strength that does not converge in that way takes
proximal Newton steps. Python drives the loops, on NumPy values.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._status import Status
from jaxglm.backends.placement import Placement
from jaxglm.backends.protocol import Backend
from jaxglm.design.rows import Rows
from jaxglm.fitting.algorithms.solution import Diagnostics
from jaxglm.fitting.algorithms.start import start
from jaxglm.fitting.engine import with_totals
from jaxglm.fitting.lasso.proximal_newton import (
    solve_degenerate_lasso,
    solve_lasso_by,
)
from jaxglm.fitting.lasso.working_set import WorkingSet
from jaxglm.objectives import row_terms
from jaxglm.objectives.block_sums import Block, Point, Sums, observed_sums, score_sum, total_sums
from jaxglm.objectives.glm import evaluation, penalised_score, stopping_criteria
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.objectives.row_terms import Totals
from jaxglm.optimize.bfgs import BFGS
from jaxglm.optimize.implicit import Optimum
from jaxglm.optimize.newton import Evaluation
from jaxglm.runtime.arrays import Array

_GROUP = 8
"""The number of strengths whose scores share a sweep."""
_STALE_AFTER = 4
"""A group that takes more sweeps than this has the Hessian renewed for the next."""
_KKT_ROUNDING = 1e-9
"""A column joins the working set if its score exceeds its strength by more than this share."""
_GROW_AFTER = 8
"""The working set is widened after so many rounds, in case columns are only trading places."""
_STAGE = 0.5
"""The ratio of one strength to the last, on the way to a single fit."""


def solve_screened(rows: Rows, problem: Problem, placement: Placement) -> tuple[Backend, Optimum]:
    """Fit one lasso on a wide design, by a short path on which few columns enter at a time."""
    path = Continuation(rows, problem, placement)
    if "coef" not in problem.start and 1 < (largest := path.vanishing_strength()) < np.inf:
        for strength in largest * _STAGE ** np.arange(1, np.log(largest) / -np.log(_STAGE)):
            path.solve(strength)
    optimum, chosen = path.solve(1.0), path.chosen
    narrow = optimum._replace(params=optimum.params[chosen.positions])
    found = with_totals(chosen.backend, chosen.problem(1), narrow)
    return chosen.backend, found._replace(params=np.nan_to_num(optimum.params))


class _CachedSums(NamedTuple):
    params: Array
    sums: Sums


class _Quadratic(NamedTuple):
    """The unpenalised log-likelihood around a point."""

    params: Array
    score: Array
    information: Array
    dispersion: Array


class Continuation:
    """A strength multiplies the problem's penalty. Results have an entry for every column."""

    def __init__(self, rows: Rows, problem: Problem, placement: Placement) -> None:
        self.chosen = chosen = WorkingSet(rows, problem, placement)
        given = problem.start.get("coef")
        if given is not None and not chosen.complete and np.count_nonzero(given) > len(rows.y):
            given = None  # nothing like a solution, and it would bring in every column
        narrow = {name: value for name, value in problem.start.items() if name != "coef"}
        self._start = start(chosen.backend, chosen.problem(1)._replace(start=narrow), 1)
        params, typical = self._start.params, self._start.typical
        diagnostics = Diagnostics.ordinary(params, np.False_, np.int32(0), typical)
        self.last = chosen.widened(Optimum(params, None, None, diagnostics))
        """The latest optimum that did not fail."""
        self._cold = self.last.params
        if given is not None:
            coef = np.where(np.isfinite(given), given, 0)
            params = np.append(coef, params[chosen.model.layout.coef_count :])
            self.last = self.last._replace(params=problem.model.uncentred(params, back=True))
        self._near: _Quadratic | None = None
        """The last group's quadratic model, unless it has grown stale."""
        self._cached: _CachedSums | None = None
        """The last exact sums, if they are of the chosen columns and next to `last`."""
        self.restart(self.last)

    def restart(self, optimum: Optimum) -> None:
        """Go on from an optimum that was found elsewhere."""
        self.last, self._near, self._cached = optimum, None, None
        self._include(optimum.params != 0)

    def vanishing_strength(self) -> float:
        """Fit the unpenalised parameters, and give the least strength that keeps the rest at 0.

        It is infinite if that fit fails, or if a column is not finite.
        """
        lasso, penalised = self.chosen.lasso, self.chosen.penalised
        zeroed = self.last._replace(params=np.where(penalised, 0, self.last.params))
        huge = np.sqrt(np.finfo(lasso.dtype).max) * penalised[self.chosen.positions]
        null = self._by_newton(self.chosen.problem(0)._replace(lasso=huge), zeroed)
        if null.diagnostics.status >= Status.NOT_CONVERGED:
            return np.inf
        self.last, thresholds = null, self.chosen.thresholds(null)
        if not self.chosen.complete:
            self._choose(thresholds)
        return float(np.max(thresholds[lasso > 0], initial=0))

    def follow_path(self, strengths: Array) -> Iterator[Optimum]:
        for at in range(0, len(strengths), _GROUP):
            group, positions = strengths[at : at + _GROUP], self.chosen.positions
            for strength, found in zip(group, self._by_bfgs(group), strict=True):
                # Once the set has changed, the group's results lack a column that matters.
                yield self.solve(strength, found if positions is self.chosen.positions else None)

    def solve(self, strength: float, found: Optimum | None = None) -> Optimum:
        """Find the optimum among all columns. One that was `found` among the chosen is checked."""
        chosen, previous, rounds = self.chosen, self.last, 0
        self._cached = None if found else self._cached
        while True:
            found = found or self._by_newton(self.chosen.problem(strength), previous)
            if found.diagnostics.status >= Status.NOT_CONVERGED:
                return found
            if chosen.complete:
                break
            thresholds = chosen.thresholds(found)
            if not chosen.leaves_out(thresholds > strength * (1 + _KKT_ROUNDING)):
                break
            previous, found, rounds = found, None, rounds + 1
            self._choose(thresholds, grow=rounds % _GROW_AFTER == 0)
        self.last = found
        return found

    def totals(self, params: Array) -> Iterator[Totals]:
        """Yield the totals for each row of `params`, at dispersion 1."""
        for at in range(0, len(params), _GROUP):
            group, chosen = params[at : at + _GROUP], self.chosen
            self._include(np.any(group != 0, axis=0))
            filled = _filled(group[:, chosen.positions])
            sums = chosen.backend.sum(_totals, chosen.model, filled, light=True)
            yield from (jax.tree.map(lambda s, k=k: s[k], sums) for k in range(len(group)))

    def _choose(self, priorities: Array, grow: bool = False) -> None:
        self.chosen.choose(priorities, grow)
        self._near = self._cached = None

    def _include(self, wanted: Array) -> None:
        if self.chosen.leaves_out(wanted):
            self._choose(np.where(wanted | (self.chosen.lasso == 0), np.inf, 0))

    def _evaluate(self, problem: Problem, params: Array) -> Evaluation:
        """The sums do not depend on the strength, so the last ones begin the next fit."""
        if self._cached is None or not np.array_equal(self._cached.params, params):
            sums = self.chosen.backend.sum(observed_sums, problem.model, Point(params))
            self._cached = _CachedSums(params, sums)
        return evaluation(self._cached.sums, problem, Point(params))

    def _origin(self, previous: Optimum) -> Array:
        return self._cached.params if self._cached else previous.params[self.chosen.positions]

    def _by_newton(self, problem: Problem, previous: Optimum) -> Optimum:
        first, self._near = self._start._replace(params=self._origin(previous)), None
        found = solve_lasso_by(functools.partial(self._evaluate, problem), problem, first)
        if found.diagnostics.status != Status.CONVERGED:
            # The last optimum may lie on an edge or far out, where no search can begin.
            first, self._cached = first._replace(params=self._cold[self.chosen.positions]), None
            found = solve_degenerate_lasso(self.chosen.backend, problem, first, found)
        return self.chosen.widened(found)

    def _by_bfgs(self, strengths: Array) -> list[Optimum | None]:
        """Find each optimum among the chosen columns by BFGS; None where that did not converge."""
        backend, diagnostics = self.chosen.backend, self.last.diagnostics
        if diagnostics.status != Status.CONVERGED or diagnostics.aliased.any():
            return [None] * len(strengths)
        near = self._near or self._quadratic(self._origin(self.last))
        problems = [self.chosen.problem(strength) for strength in strengths]
        searches = list(_predicted(near, problems))
        target = stopping_criteria(problems[0]).tol ** 2 * near.dispersion
        while any(running := [bfgs.running(target) for bfgs in searches]):
            trials = _filled(np.stack([bfgs.trial for bfgs in searches]))
            scores = backend.sum(_scores, self.chosen.model, trials, light=True)
            for k in np.flatnonzero(running):
                score = penalised_score(scores[k], problems[k], trials[k])
                searches[k] = searches[k].after(score, problems[k].nonsmooth)

        last, ridge = searches[-1], problems[-1].penalty
        self._near = self._cached = None
        if last.steps <= _STALE_AFTER and not last.stopped:
            score, information = last.score + ridge @ last.params, last.matrix - ridge
            self._near = _Quadratic(last.params, score, information, near.dispersion)

        def reached(bfgs: BFGS) -> Optimum:
            diagnostics = Diagnostics.ordinary(
                bfgs.trial, np.True_, bfgs.steps, self._start.typical
            )
            return self.chosen.widened(Optimum(bfgs.trial, None, None, diagnostics))

        return [reached(bfgs) if bfgs.decrement <= target else None for bfgs in searches]

    def _quadratic(self, params: Array) -> _Quadratic:
        found = self._evaluate(self.chosen.problem(0), params)
        return _Quadratic(params, found.score, np.asarray(found.information), found.dispersion)


def _predicted(near: _Quadratic, problems: list[Problem]) -> Iterator[BFGS]:
    """Start a search for each problem, with a first step to the quadratic model's optimum."""
    guess = near.params
    for problem in problems:
        term = problem.nonsmooth
        assert term is not None
        information = near.information + problem.penalty
        score = penalised_score(near.score, problem, near.params)
        slope = score - information @ (guess - near.params)
        guess = guess + term.step(information, slope, guess)
        yield BFGS.of(near.params, score, information, guess - near.params)


def _filled(group: Array) -> Array:
    return np.resize(group, (_GROUP, group.shape[1]))


def _scores(rows: Rows, model: RowModel, group: Array) -> Array:
    def score(params: Array) -> Array:
        found = score_sum(rows, model, Point(params))
        if not model.family.has_bounded_domain:
            return found
        # Outside the domain the log-likelihood is NaN, while its slope may be finite.
        values = Block(rows, model, Point(params)).terms(row_terms.second_order)[0]
        return jnp.where(jnp.isfinite(jnp.sum(values)), found, jnp.nan)

    return jax.vmap(score)(group)


def _totals(rows: Rows, model: RowModel, group: Array) -> Totals:
    one = jnp.ones((), group.dtype)
    return jax.vmap(lambda params: total_sums(rows, model, Point(params, dispersion=one)))(group)
