"""The marginal likelihood of a mixed model, summed over blocks of whole groups."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np

from jaxglm.backends.block_sizes import column_padding
from jaxglm.backends.placement import Placement
from jaxglm.backends.whole_groups import GroupBackend
from jaxglm.families import Likelihood
from jaxglm.objectives.grouped.quadrature import (
    IMPOSSIBLE,
    GroupBlock,
    Rule,
    block_derivatives,
    block_logliks,
    block_modes,
)
from jaxglm.objectives.grouped.rows import GroupedRows, capacity, take
from jaxglm.objectives.protocol import LogLikelihood, loglik_evaluation
from jaxglm.optimize.newton import Evaluation
from jaxglm.runtime.arrays import Array

_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**11, 2**16
"""In rows. On a CPU they stay in cache with all of their nodes."""


@dataclasses.dataclass(frozen=True, eq=False)
class MarginalLikelihood(LogLikelihood):
    """Its parameters are the design's coefficients, then the extras on their free scale."""

    backend: GroupBackend
    family: Likelihood
    """It has `group_sd`, and any dispersion, among its extras."""
    order: np.ndarray
    """For each group, its position among the slots of all blocks."""
    padding: int
    """The number of columns of zeros that stand before the design."""
    rule: Rule

    @classmethod
    def of(cls, data: GroupedRows, family: Likelihood, placement: Placement) -> Self:
        padding = column_padding(data.design.shape[1])
        size = _CPU_BLOCK if placement.on_host else _ACCELERATOR_BLOCK
        blocks = list(_blocks(data, np.pad(data.design, ((0, 0), (padding, 0))), size))
        order = np.argsort(np.concatenate([block.slots for block in blocks]))[-len(data.groups) :]
        return cls(GroupBackend(blocks, placement), family, order, padding, Rule.of(1))

    @property
    def count(self) -> int:
        """The number of groups."""
        return len(self.order)

    def evaluate(self, params: Array, basis: Array | None = None) -> Evaluation:
        """Its cost grows with the columns of `basis`, and none give the merit alone."""
        along = np.eye(len(params)) if basis is None else basis
        skip, count = self.padding, along.shape[1]
        directions = np.pad(along.T, ((0, skip + len(params) - count), (skip, 0)))
        derivatives = self._at(params, block_derivatives, self.rule, directions, count)
        loglik, score, products = self.backend.sum(derivatives)
        information = products[:count, skip:] @ along
        loglik = np.where(loglik > -math.sqrt(-IMPOSSIBLE), loglik, np.nan)
        return loglik_evaluation(loglik, score[skip:] @ along, (information + information.T) / 2)

    def group_logliks(self, params: np.ndarray, rule: Rule) -> np.ndarray:
        pieces = rule.pieces()

        def logliks(*at: Any) -> list[Array]:
            return [block_logliks(*at, piece) for piece in pieces]

        parts = jax.device_get(self.backend.map(self._at(params, logliks)))
        return np.concatenate([np.logaddexp.reduce(part) for part in parts])[self.order]

    def modes(self, params: np.ndarray) -> np.ndarray:
        """Find each group's mode of the standardised intercept, and the curvature there."""
        parts = jax.device_get(self.backend.map(self._at(params, lambda *at: at[-1][:2])))
        return np.concatenate([np.hstack(part) for part in parts])[self.order]

    def _at(self, params: Array, function: Callable[..., Any], *more: Any) -> Callable[..., Any]:
        """Make `function(block, family, params, modes, *more)` a function of the block alone."""
        shared = self.family, np.pad(params, (self.padding, 0))
        return lambda block: function(block, *shared, block_modes(block, *shared), *more)


def _blocks(data: GroupedRows, design: np.ndarray, size: int) -> Iterator[GroupBlock]:
    groups, safe_eta = data.groups, np.median(data.offset)
    # Large groups go in blocks of their own, so that the others' stay in cache.
    for members in map(np.flatnonzero, (groups.sizes <= size, groups.sizes > size)):
        if not members.size:
            continue
        ends, cuts = np.cumsum([0, *groups.sizes[members]]), [0]
        room = capacity(max(groups.sizes[members].max(), min(ends[-1], size)))
        while cuts[-1] < len(members):
            cuts.append(int(np.searchsorted(ends, ends[cuts[-1]] + room, "right")) - 1)
        slots = capacity(int(np.diff(cuts).max()))
        for own in np.split(members, cuts[1:-1]):
            sizes = groups.sizes[own]
            codes = np.repeat(np.arange(len(own), dtype=np.int32), sizes)
            chosen = np.arange(len(codes)) + (groups.starts[own] - np.cumsum(sizes) + sizes)[codes]
            chosen, present = np.resize(chosen, room), np.arange(room) < len(codes)
            yield GroupBlock(
                take(data.rows, chosen)._replace(present=present),
                design[chosen],
                np.resize(codes, room),
                np.pad(own, (0, slots - len(own)), constant_values=-1),
                safe_eta,
            )
