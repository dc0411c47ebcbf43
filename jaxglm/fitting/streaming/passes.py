"""The back end for rows that pass through memory a block at a time."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._plan import plan_sizes
from jaxglm.backends.cpu.threads import CPUBackend
from jaxglm.backends.factory import resident_backend
from jaxglm.backends.placement import Placement
from jaxglm.backends.protocol import ResidentBackend, added, scaled
from jaxglm.design import is_scipy
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood
from jaxglm.fitting.arguments import Inputs, as_designs, gather, rows_of
from jaxglm.fitting.clusters import cluster_ways
from jaxglm.fitting.messages import Names, fault_in
from jaxglm.fitting.options import Options
from jaxglm.fitting.plan import plan_of_blocks
from jaxglm.fitting.problems import problem_of
from jaxglm.fitting.response import class_codes
from jaxglm.fitting.streaming.numbering import Numbering
from jaxglm.fitting.streaming.sources import Piece, Source
from jaxglm.objectives.block_sums import Block, Point
from jaxglm.objectives.problem import RowModel
from jaxglm.runtime.arrays import Array, is_traced
from jaxglm.runtime.progress import progress

_LEAST_ROWS_PER_COLUMN = 40
"""The sample holds this many whatever its size, so that it determines the coefficients."""


class _Read(NamedTuple):
    inputs: Inputs
    rows: Rows
    positions: np.ndarray | range
    cluster: Any


class StreamBackend:
    """Each sum is a pass over the source, and each estimate comes from a sample kept in memory.

    The first pass, which the constructor makes, checks every row and draws that sample. The
    family must know its classes.
    """

    def __init__(
        self, source: Source, family: Likelihood, intercept: bool, options: Options, names: Names
    ) -> None:
        if not isinstance(options.method, str):
            raise ValueError("An optax optimiser needs all rows at once. Leave `method` out.")
        if is_traced((family, options)):
            raise ValueError(
                "Blocks are read by Python, so they cannot be fitted under a transform."
            )
        self._source, self._family, self._intercept = source, family, intercept
        self._options, self.names, self.placement = options, names, Placement.of(None)
        self.rows, self.total_weight, self._passes = 0, 0.0, 0
        self._form: Any = None
        self._checksum: int | None = None
        self._clusters = Numbering()

        sampler, model = _Sampler(), None
        with self.placement.scope():
            for inputs, rows, positions, cluster in self._read():
                if model is None:
                    model = problem_of(inputs._replace(penalty=None), rows, self.placement).model
                    model = model._replace(centres=None)
                if CPUBackend(rows, self.placement).sum(_unusable, model, light=True) and (
                    fault := fault_in(
                        rows, inputs, model.family, model.layout, names._replace(rows=positions)
                    )
                ):
                    raise ValueError(fault)
                self.total_weight += rows.total_weight
                sampler.take(rows)
                self._clusters.codes(cluster, rows.active, positions)
        if model is None:
            raise ValueError(f"{source.name} has no rows.")
        self._clusters.require_clean()
        self.cluster_counts = self._clusters.counts
        if 1 in self.cluster_counts:
            raise ValueError("`cluster` puts every row in one cluster, which has no variance.")
        self.sample = sampler.sample()
        self.inputs = inputs._replace(
            designs=self.sample.designs,
            y=self.sample.y,
            per_row=dict.fromkeys(inputs.per_row, np.ones(())),  # only their names matter now
            columns=self.sample.columns,
        )
        self._plan = plan_of_blocks(inputs.plan, rows.designs, family, self.placement, self.rows)
        self._sampled = self._backend(self.sample, light=False)

    def sum[Sum](
        self, function: Callable[..., Sum], *arguments: Any, every: int = 1, light: bool = False
    ) -> Sum:
        if every > 1:
            sums = self._sampled.sum(function, *arguments, light=light)
            return scaled(sums, self.rows / self._sampled.rows)
        backends = (self._backend(read.rows, light) for read in self._read())
        return added(backend.sum(function, *arguments, light=light) for backend in backends)

    def clustered(self) -> Iterator[tuple[ResidentBackend, list[np.ndarray]]]:
        """One pass: each block, and its rows' numbers for each of the `cluster_counts`."""
        for _, rows, positions, cluster in self._read():
            codes = self._clusters.codes(cluster, rows.active, positions)
            if self._clusters.counts != self.cluster_counts:
                raise OSError(f"{self._source.name} changed during the fit: it has new clusters.")
            yield self._backend(rows, light=True), codes

    def _backend(self, rows: Rows, light: bool) -> ResidentBackend:
        """A light sum takes a CPU less time than an upload, so it moves only if it must."""
        if light and not self.placement.pinned:
            return CPUBackend(rows, self.placement)
        return resident_backend(self._plan, rows, self.placement, self._family)

    def _read(self) -> Iterator[_Read]:
        """One pass, which must find the rows of the first, though in any order."""
        self._passes += 1
        count = checksum = 0
        with progress(self.rows or None, "row", f"Pass {self._passes}") as bar:
            for index, piece in enumerate(self._source.read()):
                if np.shape(piece.y)[:1] == (0,) and not np.size(jax.tree.leaves(piece.X)[:1]):
                    continue
                try:
                    inputs, rows = self._convert(piece)
                except (TypeError, ValueError) as error:
                    error.add_note(f"This is in block {index}, which begins at row {count}.")
                    raise
                own = range(count, count := count + len(rows.y))
                checksum = (checksum + _checksum(rows)) % 2**64
                positions = own if piece.positions is None else piece.positions
                yield _Read(inputs, rows, positions, piece.per_row.get("cluster"))
                bar.update(len(own))
        if self._checksum is None:
            self.rows, self._checksum = count, checksum
        elif (count, checksum) != (self.rows, self._checksum):
            found = f"{count:,}" if count != self.rows else "other values in them"
            raise OSError(
                f"{self._source.name} changed during the fit: the first pass found {self.rows:,} "
                f"rows, and pass {self._passes} found {found}. Every pass must give the same rows."
            )

    def _convert(self, piece: Piece) -> tuple[Inputs, Rows]:
        designs = as_designs(piece.X, self._family, self._intercept)
        if any(map(is_scipy, piece.X.values() if isinstance(piece.X, Mapping) else [piece.X])):
            raise TypeError("Blocks must be dense. Yield X.toarray(), or fit the sparse X whole.")
        y, options = class_codes(self._family, piece.y), self._options._replace(**piece.per_row)
        choices, ways = options.choices(self._family), cluster_ways(options.cluster)
        inputs = gather(designs, y, self._family, options._replace(cluster=None), "stream")[0]
        choices = dataclasses.replace(choices, symmetric=inputs.choices.symmetric)
        inputs = inputs._replace(choices=choices)
        # Its functions are traced once.
        self._family = inputs.family.with_reference_column(self._family.symmetric)
        rows = rows_of(inputs, self.placement)
        form = {
            "columns": [design.width for design in rows.designs],
            "options": sorted([*inputs.per_row, *rows.columns, *["cluster"] * len(ways)]),
        }
        self._form = self._form or form
        if form != self._form:
            raise ValueError(f"A block has {form}, but the first had {self._form}.")
        return inputs, rows


class _Sampler:
    """Keeps the rows whose uniform draw is below a falling rate: a sample of bounded size."""

    def __init__(self) -> None:
        self._random, self._rate, self._size = np.random.default_rng(0), 1.0, 0
        self._parts: list[tuple[np.ndarray, Rows]] = []
        self._represented: set[int] = set()

    def take(self, rows: Rows) -> None:
        draws = self._random.random(len(rows.y))
        # What is read off the sample must hold for all: whether a first column is all ones, and
        # whether any row counts.
        active = rows.active
        marks = [active, *(active & (design.first_column != 1) for design in rows.designs)]
        for kind, marked in enumerate(marks):
            if kind not in self._represented and marked.any():
                draws[np.argmax(marked)] = 0
                self._represented.add(kind)
        self._parts.append(self._kept((draws, rows)))
        self._size += len(self._parts[-1][0])
        per_row = sum(array.size for array in jax.tree.leaves((draws, rows))) / len(draws)
        most = max(plan_sizes().stream_sample / per_row, _LEAST_ROWS_PER_COLUMN * rows.stored)
        while self._size > most:
            self._rate *= 0.7
            self._parts = list(map(self._kept, self._parts))
            self._size = sum(len(draws) for draws, _ in self._parts)

    def _kept(self, part: tuple[np.ndarray, Rows]) -> tuple[np.ndarray, Rows]:
        chosen = np.flatnonzero(part[0] < self._rate)
        return jax.tree.map(lambda array: array[chosen], part)

    def sample(self) -> Rows:
        parts = (rows for _, rows in self._parts)
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)


def _unusable(rows: Rows, model: RowModel) -> Array:
    params = jnp.zeros(model.layout.size, rows.y.dtype)
    block = Block(rows, model, Point(params, differentiable=jnp.asarray(True)))
    return jnp.sum(block.invalid(), dtype=params.dtype)


def _checksum(rows: Rows) -> int:
    """The sum of all bit patterns, which is exact, and so the same in any order."""
    arrays = jax.tree.leaves(rows)
    return sum(int(array.view(f"u{array.itemsize}").sum(dtype=np.uint64)) for array in arrays)
