"""A finished fit with its rows again, for whatever inspects or refits it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxglm.backends.block_sizes import Shape
from jaxglm.backends.factory import resident_backend
from jaxglm.fitting.algorithms.newton import evaluator
from jaxglm.fitting.arguments import as_designs, gather, rows_of
from jaxglm.fitting.column_padding import Padding
from jaxglm.fitting.options import Options
from jaxglm.fitting.plan import Task, is_padded
from jaxglm.fitting.problems import problem_of
from jaxglm.fitting.result.fit import Fit
from jaxglm.objectives.block_sums import Point, concluding, observed_sums
from jaxglm.objectives.firth import firth_sums
from jaxglm.objectives.glm import evaluation
from jaxglm.objectives.problem import Problem
from jaxglm.optimize.newton import Evaluation
from jaxglm.runtime.arrays import Array


class FitWithData:
    """It works in float64. `params` are the solver's, for centred columns, with extras last."""

    def __init__(self, fit: Fit, X: Any, y: Array, options: Options, compact: bool = False) -> None:
        """If `compact`, the problem eliminates any large factor, and has no square matrix."""
        designs = as_designs(X, fit.family, fit.layout.intercept)
        task: Task = "compact refits" if compact else "refits"
        self._inputs, self.placement = gather(designs, y, fit.family, options, task)
        with self.placement.scope():
            self.rows = rows_of(self._inputs, self.placement)
        self.fit = fit
        self.backend = resident_backend(self._inputs.plan, self.rows, self.placement, fit.family)

    @functools.cached_property
    def problem(self) -> Problem:
        """It is built on first use, since it may need square matrices and the rows alone do not."""
        with self.placement.scope():
            problem = jax.device_get(problem_of(self._inputs, self.rows, self.placement))
        return problem.at_dispersion(np.asarray(self.fit.dispersion, float))

    @functools.cached_property
    def params(self) -> np.ndarray:
        return self.problem.model.uncentred(np.asarray(self.fit.estimates.finite), back=True)

    def evaluate(self, params: Array) -> Evaluation:
        """Evaluate the objective that the fit maximised, penalty included, at dispersion 1."""
        with self.placement.scope():
            if self.problem.choices.firth:
                point = Point(params, guarded=True)
                sums = firth_sums(self.backend, self.problem, point, self.fit.estimates.aliased)
                return evaluation(sums, self.problem, point)
            if (padding := self._padding) is None:
                return evaluator(self.backend, self.problem)(params)
            model, point = padding.model(self.problem.model), Point(padding.params(params))
            sums = padding.backend.sum(concluding(observed_sums), model, point)  # as the fit did
            return evaluation(padding.trimmed_sums(sums), self.problem, Point(params))

    def sum[Sum](
        self, function: Callable[..., Sum], *arguments: Any, params: Array | None = None
    ) -> Sum:
        """Sum `function(rows, model, point, *arguments)` over blocks, by default at the fit."""
        with self.placement.scope():
            return self.backend.sum(function, self.problem.model, self._point(params), *arguments)

    def map[Sum](
        self, function: Callable[..., Sum], *arguments: Any, params: Array | None = None
    ) -> Sum:
        """As `sum`, for a function that gives each row values of its own."""
        with self.placement.scope():
            return self.backend.map(function, self.problem.model, self._point(params), *arguments)

    @functools.cached_property
    def _padding(self) -> Padding | None:
        layout, on_cpu = self.problem.model.layout, self.problem.plan.backend == "cpu"
        if not (on_cpu and len(layout.parts) == 1 and is_padded(Shape.of(self.rows.designs))):
            return None
        return Padding.of(self.rows, layout, self.placement)

    def _point(self, params: Array | None) -> Point:
        return Point(self.params if params is None else params)
