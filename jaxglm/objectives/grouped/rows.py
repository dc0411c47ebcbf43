"""The rows of a GLM in the order of their groups, and functions of each row."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backends.placement import compiled
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood, Values
from jaxglm.objectives.grouped.groups import Groups
from jaxglm.runtime.arrays import Array

type OfRow = Callable[[Likelihood, Rows, Array, Values], Any]

_LEAST_CAPACITY = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class GroupedRows:
    """The linear predictor is `offset + design @ coef`, where the design is orthonormal."""

    groups: Groups
    rows: Rows
    design: np.ndarray
    family: Likelihood
    free: np.ndarray
    """The family's estimated extras, on their unconstrained scale."""

    @property
    def offset(self) -> Array:
        assert self.rows.offset is not None
        return self.rows.offset

    def map(self, function: OfRow, coef: Array | None = None) -> Any:
        """Apply `function(family, row, eta, values)` to each row, in one compiled program."""
        eta = self.offset if coef is None else self.offset + self.design @ coef
        if isinstance(eta, jax.Array):
            return _map(function, self.family, self.rows._replace(offset=eta), self.free)
        padded = self._padded._replace(offset=np.resize(eta, len(self._padded.y)))
        found = _map(function, self.family, padded, self.free)
        return jax.tree.map(lambda values: values[: len(self.design)], found)

    @functools.cached_property
    def _padded(self) -> Rows:
        return jax.tree.map(lambda values: np.resize(values, capacity(len(values))), self.rows)


def capacity(count: int) -> int:
    """Round `count` up to one of few sizes, so that other data compile nothing new."""
    return max(_LEAST_CAPACITY, 1 << (int(count) - 1).bit_length())


def take(rows: Rows, chosen: np.ndarray) -> Rows:
    return jax.tree.map(lambda values: values[chosen], rows)


def over_rows(function: OfRow, family: Likelihood, rows: Rows, values: Values) -> Any:
    """Apply `function` to each row, whose offset is its whole linear predictor."""
    return jax.vmap(lambda row: function(family, row, row.offset[None], values | row.columns))(rows)


def mean_terms(family: Likelihood, row: Rows, eta: Array, values: Values) -> tuple[Array, ...]:
    """Return a row's mean, the slope of that in `eta`, and the variance function."""
    mean, slope = jax.jvp(lambda eta: family.mean(eta, values), (eta,), (jnp.ones_like(eta),))
    return mean, slope, family.variance(eta, values)


@functools.partial(compiled, static=(0,))
def _map(function: OfRow, family: Likelihood, rows: Rows, free: Array) -> Any:
    return over_rows(function, family, rows, family.values(free))
