"""How many rows make a block, which is summed at once, and a chunk, which is one thread's task."""

import functools
import math
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxglm._plan import Plan, plan_sizes
from jaxglm.backends.placement import CORES
from jaxglm.design import MARGIN, Design, is_shareable
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood

# In elements of X. A CPU block stays in cache, and is too small for XLA to split it.
_CPU_BLOCK = 2**14
_SMALL = 2**19
_LARGEST_CHUNK = 2**25
_CONVERTED_CHUNK = 2**19
_DENSE_BLOCK = 2**22  # of a sparse design, once a basis has made it dense

# In rows.
_LEAST_ACCELERATOR_BLOCK = 2**10
_LEAST_WIDE_BLOCK = 2**6
_SPARSE_BLOCK = 2**12
_SPARSE_CHUNK = 2**16

_COLUMN_STEP = 16
_NUMBERS_PER_DERIVATIVE = 16
"""About so many numbers are written out on the way to each second derivative of a row."""
_ROW_WIDTH = 25
"""A row's own terms cost a CPU about as much as this many more columns."""


class Shape(NamedTuple):
    """The sizes of a fit's designs, on which plans and blocks depend."""

    rows: int
    width: int
    stored: float
    """The numbers that are kept for each row."""
    is_sparse: bool
    large_factor: int
    """The columns of a factor that is large enough to eliminate, or 0."""

    @classmethod
    def of(cls, designs: tuple[Design, ...]) -> Self:
        rows, width = designs[0].panels[0].shape[0], sum(design.width for design in designs)
        if not any(design.is_sparse for design in designs):
            return cls(rows, width, width, False, 0)
        factor = designs[0].large_factor or slice(0, 0)
        stored = max(1, sum(design.stored for design in designs))
        return cls(rows, width, stored, True, factor.stop - factor.start)

    def products(self, predictors: int) -> float:
        """Estimate a fit's work on a CPU, in multiplications."""
        return self.rows * (predictors * self.stored + _ROW_WIDTH) ** 2


class Chunks(NamedTuple):
    edges: list[int]
    capacity: int
    """Few capacities, so few programs; large ones, so few calls."""
    kept: bool
    """If not, each is converted anew in each sweep, so that no copy of X is held."""


@functools.lru_cache
def block_rows(shape: Shape, light: bool) -> int:
    """On a CPU. A `light` sum takes no matrix product."""
    if shape.is_sparse:
        sparse = _tall_sparse_block(shape)
        in_basis = max(_power_below(_DENSE_BLOCK / shape.width, 2), _SPARSE_BLOCK)
        return min(sparse // 2, in_basis) if light else sparse
    in_cache = _power_below(_CPU_BLOCK / max(shape.width, 16), 2)
    # XLA allocates scratch memory for each wide product, which only a tall block repays.
    tall = shape.width >= 128 and shape.rows > 1024
    return in_cache if light else max(in_cache, 2048 if tall else 256)


def _row_size(shape: Shape, plan: Plan, family: Likelihood) -> int:
    """Bound the numbers that a sum writes out for each row, if it takes X along a dense basis."""
    if plan.algorithm == "newton-cg":
        return shape.width + _NUMBERS_PER_DERIVATIVE * len(family.parts)
    eliminated = shape.large_factor if plan.hessian == "block arrow" else 0
    predictors, extras = len(family.parts), sum(p.size for p in family.estimated.values())
    arguments, dense = predictors + extras, predictors * (shape.width - eliminated) + extras
    # Each argument has a row of the Jacobian, and a row of second derivatives.
    return arguments * max(dense, _NUMBERS_PER_DERIVATIVE * arguments)


def accelerator_block_rows(shape: Shape, plan: Plan, family: Likelihood) -> int:
    """As many as memory allows. Fewer rows take one of a few sizes, and so share programs."""
    per_row = _row_size(shape, plan, family)
    most = max(_power_below(plan_sizes().accelerator_block / per_row, 2), _LEAST_WIDE_BLOCK)
    enough = 4 * _power_below(shape.rows, 4)
    return min(most, max(enough, _LEAST_ACCELERATOR_BLOCK))


def traced_block_count(shape: Shape, plan: Plan, family: Likelihood) -> int:
    """For a program on an accelerator. It reserves three copies of a block for the fallback."""
    per_row = 3 * _row_size(shape, plan, family)
    most = max(plan_sizes().traced_block // per_row, _LEAST_WIDE_BLOCK)
    return -(-shape.rows // most)


@functools.lru_cache
def small_capacity(shape: Shape) -> int | None:
    """Of a window for all rows, if they are too few for threads or sampling to pay."""
    capacity = _least_capacity(shape)
    fits = not shape.is_sparse and max(shape.rows, block_rows(shape, False)) <= capacity
    return capacity if fits else None


def column_padding(width: int) -> int:
    """Count the columns of zeros that give a design one of few widths, which share programs."""
    return -width % _COLUMN_STEP if width else _COLUMN_STEP


def chunks_of(rows: Rows, shape: Shape, dtype: np.dtype) -> Chunks:
    count, block = shape.rows, block_rows(shape, False)
    shared = shape.is_sparse or all(is_shareable(array, dtype) for array in jax.tree.leaves(rows))
    largest = (_LARGEST_CHUNK if shared else _CONVERTED_CHUNK) / shape.stored
    wanted = min(2 * count / CORES, count - MARGIN, largest)  # a view cannot outgrow its array
    if shape.is_sparse:
        capacity = max(block, _SPARSE_CHUNK, _power_below(wanted, 2))
    else:
        capacity = block * max(2, _power_below(max(wanted, _least_capacity(shape)) / block, 2))
    if count <= (_SPARSE_CHUNK // 2 if shape.is_sparse else capacity):  # too few for threads
        return Chunks([0, count], capacity, True)
    # Equal runs of whole blocks. The odd rows go to the first, whose last block has rows to spare.
    blocks = -(-count // block)
    runs = min(blocks, _whole_rounds(blocks * block, capacity))
    inner = [count - block * (blocks * k // runs) for k in reversed(range(runs))]
    return Chunks([0, *inner], capacity, shared)


def _least_capacity(shape: Shape) -> int:
    return _power_below(min(_SMALL / shape.width, 2**15), 2)


def _whole_rounds(rows: int, capacity: int) -> int:
    """Enough chunks, and as many for each core."""
    return CORES * math.ceil(rows / (CORES * capacity))


def _tall_sparse_block(shape: Shape) -> int:
    """Each block yields a whole matrix, and must have work enough to repay that."""
    count, size = shape.rows, shape.width * (shape.width - shape.large_factor)
    wanted = min(
        40 * size / (30 + shape.stored**2 / 2), max(count / CORES, min(count, _SPARSE_CHUNK / 4))
    )
    return max(_power_below(wanted, 2), 2 * _SPARSE_BLOCK)


def _power_below(limit: float, base: int) -> int:
    return base ** int(math.log(max(limit, 1), base) + 1e-9)
