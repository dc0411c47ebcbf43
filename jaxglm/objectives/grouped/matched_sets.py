"""The conditional likelihood of matched sets, by the recursion of Gail et al. (1981).

Given that a set has m cases, each choice of m rows has a chance in proportion to the exponential of
its summed predictors. A choice is a path through the states (rows seen, rows chosen), of which
there are fewer than n m. Three passes over them give

1. the log of the total weight of the paths into each state, and the share that `took` the last row;
2. backward, the chance that the path `visits` each state, and so that each row is chosen;
3. the mean of the summed columns over the paths into each state. By the law of total variance the
   information is the sum, over states, of visits * took * (1 - took) * gap gap', where `gap` is the
   difference in that mean between the two ways in.

Every term is a positive one, so nothing cancels, and the last sum is one matrix product per row.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.backends.placement import Placement
from jaxglm.backends.whole_groups import GroupBackend, compiled_for_devices
from jaxglm.objectives.grouped.groups import Groups
from jaxglm.objectives.protocol import LogLikelihood, loglik_evaluation
from jaxglm.optimize.newton import Evaluation
from jaxglm.runtime.arrays import Array, namespace, plus_entry, with_entry
from jaxglm.runtime.control_flow import scan
from jaxglm.runtime.memory import require_memory

_NEVER = -1e200
"""The log of a weight of zero. Unlike minus infinity, it can be taken from itself."""
_CPU_STACK, _ACCELERATOR_STACK = 2**16, 2**20
"""The number of running means in a stack. On a CPU they then stay in cache."""


class _Stack(NamedTuple):
    """Sets of about one size and number of cases, side by side on the last axis."""

    rows: np.ndarray
    """(n, sets): where each row came from, and -1 for padding."""
    design: np.ndarray
    """(n, columns, sets)"""
    offset: np.ndarray
    chosen: np.ndarray
    sign: np.ndarray
    """-1 where the controls, being fewer, are the ones chosen. Their predictors are negated."""
    ends: np.ndarray
    """(states, sets): true for the last state. State k + 1 is that of k rows chosen."""


def _stacks(
    groups: Groups, X: np.ndarray, offset: np.ndarray, y: np.ndarray, size: int
) -> Iterator[_Stack]:
    cases = groups.sums(y)
    sign = np.where(2 * cases > groups.sizes, -1, 1)
    counts = np.minimum(cases, groups.sizes - cases).astype(int)
    what = f"The recursion for a set of {groups.sizes.max():,} rows"
    require_memory(32 * int(np.max(counts * groups.sizes)), what, "Give it an intercept in `glm`.")
    classes = np.ceil(2 * np.log2(counts)) * 128 + np.ceil(2 * np.log2(groups.sizes))
    for kind in np.unique(classes):
        alike = np.flatnonzero(classes == kind)
        step = max(1, size // ((X.shape[1] + 1) * counts[alike].max()))
        step = min(step, max(1, 64 * size // int(np.max(counts[alike] * groups.sizes[alike]))))
        for sets in np.split(alike, range(step, len(alike), step)):
            ranks = np.arange(groups.sizes[sets].max())[:, None]
            real = ranks < groups.sizes[sets]
            rows, own = np.where(real, groups.starts[sets] + ranks, -1), sign[sets]
            design = np.multiply(X.take(rows, axis=0).mT, (own * real)[:, None], order="C")
            chosen = real & (y[rows] == (own > 0))
            ends = np.arange(-1, counts[sets].max() + 1)[:, None] == counts[sets]
            yield _Stack(
                rows, design, np.where(real, own * offset[rows], _NEVER), chosen, own, ends
            )


class ConditionalLikelihood(LogLikelihood):
    """The sum over all sets. The arrays have the rows of `groups`."""

    def __init__(
        self, groups: Groups, X: np.ndarray, offset: np.ndarray, y: np.ndarray, placement: Placement
    ) -> None:
        size = _CPU_STACK if placement.on_host else _ACCELERATOR_STACK
        self._backend = GroupBackend(_stacks(groups, X, offset, y, size), placement)
        self._rows = len(y)

    def evaluate(self, params: Array, basis: Array | None = None) -> Evaluation:
        along = np.eye(len(params)) if basis is None else basis
        return loglik_evaluation(*self._backend.sum(_derivatives, params, along))

    def residuals(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood, and each row's response less its chance to be a case."""
        loglik, residuals = 0.0, np.empty(self._rows + 1)  # the last takes the padding
        for own, rows, values in jax.device_get(self._backend.map(_residuals, params)):
            residuals[rows] = values
            loglik += own
        return loglik, residuals[:-1]


@compiled_for_devices
def _derivatives(stack: _Stack, coef: Array, basis: Array) -> tuple[Array, Array, Array]:
    """Return the log-likelihood, and the score and information along `basis`."""
    paths, design = _paths(stack, coef), basis.T @ stack.design
    score = namespace(design).einsum("jps,js->p", design, paths.residuals)
    return paths.loglik, score, paths.information(design)


@compiled_for_devices
def _residuals(stack: _Stack, coef: Array) -> tuple[Array, Array, Array]:
    paths = _paths(stack, coef)
    return paths.loglik, stack.rows, stack.sign * paths.residuals


def _paths(stack: _Stack, coef: Array) -> _OneCase | _SeveralCases:
    """Take the first two passes. `residuals` are the rows' `chosen`, less the chance of that."""
    most = len(stack.ends) - 2
    return (_OneCase if most == 1 else _SeveralCases)(stack, stack.offset + coef @ stack.design)


class _OneCase:
    """With one case to a set the chances are a softmax, which needs no loop over the rows."""

    def __init__(self, stack: _Stack, eta: Array) -> None:
        xp = namespace(eta)
        eta -= eta.max(axis=0)
        weights = xp.exp(eta)
        total = weights.sum(axis=0)
        self.loglik = (eta * stack.chosen).sum() - xp.log(total).sum()
        self._chances = weights / total
        others = xp.where(stack.chosen, 0, self._chances)
        self.residuals = stack.chosen * others.sum(axis=0) - others

    def information(self, design: Array) -> Array:
        xp = namespace(design)
        design -= xp.einsum("jps,js->ps", design, self._chances)
        design *= xp.sqrt(self._chances)[:, None]
        return _products(design.swapaxes(0, 1))


class _SeveralCases:
    def __init__(self, stack: _Stack, eta: Array) -> None:
        xp, self._ends, self._ranks = namespace(eta), stack.ends, np.arange(len(eta))
        self._fewest = stack.ends.any(axis=1).argmax() - 1

        def forward(logs: Array, item: Any) -> tuple[Array, Any]:
            rank, row = item
            now, before = self._states(rank)
            total, took, passed = _log_sum(logs[before] + row, logs[now])
            return with_entry(logs, now, total), (took, passed)

        def backward(visits: Array, item: Any) -> tuple[Array, Any]:
            rank, chosen, took, passed = item
            now, before = self._states(rank)
            taking, passing = visits[now] * took, visits[now] * passed
            visits = with_entry(visits, now, passing)
            residual = xp.where(chosen, passing.sum(axis=0), -taking.sum(axis=0))
            root = xp.sqrt(taking * passed)
            return plus_entry(visits, before, taking), (residual, root)

        start = with_entry(xp.full(stack.ends.shape, _NEVER, float), 1, 0)
        logs, (self._took, passed) = scan(forward, start, (self._ranks, eta))
        self.loglik = (eta * stack.chosen).sum() - (logs * stack.ends).sum()
        items = self._ranks, stack.chosen, self._took, passed
        _, (residuals, self._roots) = scan(backward, stack.ends.astype(float), items, reverse=True)
        self.residuals = xp.asarray(residuals)

    def information(self, design: Array) -> Array:
        """Take the third pass."""
        xp, width = namespace(design), design.shape[1]

        def forward(state: tuple[Array, Array], item: Any) -> tuple[Any, Any]:
            (means, information), (rank, row, took, root) = state, item
            now, before = self._states(rank)
            gap = means[:, before] - means[:, now]
            gap += row[:, None]
            means = plus_entry(means, (slice(None), now), took * gap)
            gap *= root
            return (means, information + _products(gap)), ()

        start = xp.zeros((width, *self._ends.shape)), xp.zeros((width, width))
        return scan(forward, start, (self._ranks, design, self._took, self._roots))[0][1]

    def _states(self, rank: Array) -> tuple[slice, slice]:
        """Return the states to update at a row, and those with one row fewer chosen.

        A program needs fixed shapes. NumPy skips the states that lie on no whole path.
        """
        low, high = 0, len(self._ends) - 1
        if not isinstance(rank, jax.Array):
            low, high = max(0, self._fewest - (len(self._ranks) - 1 - rank)), min(rank + 2, high)
        return slice(low + 1, high + 1), slice(low, high)


def _log_sum(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Return `logaddexp(a, b)` and the share of each term in the sum, from one exponential."""
    xp = namespace(a)
    ratio, first = xp.exp(-abs(a - b)), a > b
    larger = 1 / (1 + ratio)
    shares = xp.where(first, 1, ratio) * larger, xp.where(first, ratio, 1) * larger
    return xp.maximum(a, b) + xp.log1p(ratio), *shares


def _products(columns: Array) -> Array:
    flat = columns.reshape(len(columns), -1)
    return flat @ flat.T
