"""Which rows belong together."""

import dataclasses
import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from jaxglm.runtime.arrays import Array


class Labelled(NamedTuple):
    """Row i has the label `labels[codes[i]]`."""

    codes: np.ndarray
    labels: pd.Index


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Groups:
    """Some rows of a sample, one group after another. Per-row arrays here are in that order."""

    rows: np.ndarray
    sizes: np.ndarray
    labels: pd.Index

    @classmethod
    def of(cls, group: Labelled, wanted: np.ndarray, within: np.ndarray | None = None) -> Self:
        """Group the `wanted` rows. In a group they are sorted by `within`, or keep their order."""
        rows = np.flatnonzero(wanted)
        keys = (group.codes[rows],) if within is None else (within[rows], group.codes[rows])
        sizes = np.bincount(keys[-1], minlength=len(group.labels))
        return cls(rows[np.lexsort(keys)], sizes[sizes > 0], group.labels[sizes > 0])

    def __len__(self) -> int:
        return len(self.sizes)

    def __str__(self) -> str:
        least, most = self.sizes.min(), self.sizes.max()
        span = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        return f"{len(self):,} group{'s' * (len(self) > 1)} of {span} row{'s' * int(most > 1)}"

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @functools.cached_property
    def codes(self) -> np.ndarray:
        return self.repeat(np.arange(len(self)))

    @functools.cached_property
    def ranks(self) -> np.ndarray:
        """Each row's position in its group."""
        return np.arange(len(self.rows)) - self.repeat(self.starts)

    def repeat(self, per_group: Array) -> Array:
        if isinstance(self.sizes, jax.Array):
            return jnp.repeat(per_group, self.sizes, axis=0, total_repeat_length=len(self.rows))
        return np.repeat(per_group, self.sizes, axis=0)

    def sums(self, per_row: Array) -> Array:
        if isinstance(per_row, jax.Array):
            return jax.ops.segment_sum(per_row, self.codes, len(self), indices_are_sorted=True)
        count = len(self.rows)
        members = np.ones(count), np.arange(count), np.append(self.starts, count)
        return sparse.csr_array(members) @ per_row

    def varies(self, per_row: np.ndarray) -> np.ndarray:
        """Tell for each group whether its rows differ."""
        return self.sums(per_row != self.repeat(per_row[self.starts])) > 0

    def agrees_with(self, other: Self) -> bool:
        """Tell whether the rows that both hold are grouped alike, whatever the labels."""
        _, own, others = np.intersect1d(self.rows, other.rows, return_indices=True)
        first, second = (pd.factorize(codes)[0] for codes in (self.codes[own], other.codes[others]))
        return np.array_equal(first, second)

    def of_size(self, size: int) -> np.ndarray:
        """Return the rows of the groups of this size, as a matrix with a group in each row."""
        return self.starts[self.sizes == size, None] + np.arange(size)
