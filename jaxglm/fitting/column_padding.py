"""Columns of zeros that give small designs one width, so that formulas share their programs.

An analyst tries many formulas, and would wait far longer for each to compile than to fit.
"""

import dataclasses
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxglm.backends.block_sizes import column_padding
from jaxglm.backends.cpu.threads import CPUBackend
from jaxglm.backends.placement import Placement
from jaxglm.design.rows import Rows
from jaxglm.fitting.result.fit import Fit
from jaxglm.objectives.block_sums import Sums
from jaxglm.objectives.layout import Layout
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.runtime.arrays import Array


class Padding(NamedTuple):
    backend: CPUBackend
    layout: Layout
    """Without the padding."""
    own: np.ndarray
    """Which parameters are not padding."""

    @classmethod
    def of(cls, rows: Rows, layout: Layout, placement: Placement) -> Self:
        (design,), count = rows.designs, column_padding(rows.width)
        wide = design.replace(panels=(np.hstack([*design.panels, np.zeros((len(rows.y), count))]),))
        own = np.insert(np.ones(layout.size, bool), rows.width, [False] * count)
        return cls(CPUBackend(rows._replace(designs=(wide,)), placement, "least"), layout, own)

    def model(self, model: RowModel) -> RowModel:
        count = int(np.sum(~self.own))
        widths = (self.layout.coef_count + count,)
        centres = jax.tree.map(lambda centre: np.pad(centre, (0, count)), model.centres)
        return RowModel(model.family, dataclasses.replace(self.layout, widths=widths), centres)

    def problem(self, problem: Problem) -> Problem:
        """Pad a problem that has no penalty or start. A ridge holds the further coefficients."""
        choices = dataclasses.replace(problem.choices, keep_last=False)
        ridge = np.diag(1.0 - self.own)
        return problem._replace(model=self.model(problem.model), penalty=ridge, choices=choices)

    def params(self, params: Array) -> Array:
        padded = np.zeros(self.own.size)
        padded[self.own] = params
        return padded

    def trimmed_sums(self, sums: Sums) -> Sums:
        names = ("score", "information", "squares")
        return sums._replace(**{name: self._trimmed(getattr(sums, name)) for name in names})

    def trimmed_fit(self, fit: Fit) -> Fit:
        count, estimates = self.layout.coef_count, jax.tree.map(self._trimmed, fit.estimates)
        return dataclasses.replace(
            fit, coef=fit.coef[:count], se=fit.se[:count], layout=self.layout, estimates=estimates
        )

    def _trimmed(self, array: Array) -> Array:
        return array[np.ix_(*[self.own] * array.ndim)]
