"""`Plan`: how a fit is carried out. `fitting/plan.py` chooses it, by the `PlanSizes`."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Literal, NamedTuple

import jax

Driver = Literal["python", "lax"]
BackendName = Literal["cpu", "accelerator", "stream", "device", "mesh"]
HessianName = Literal["dense", "block arrow", "matrix-free"]
Algorithm = Literal[
    "newton",
    "newton-cg",
    "fisher",
    "scan",
    "deflation",
    "firth",
    "proximal newton",
    "working set",
    "optax",
]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Plan:
    """How a fit is carried out. Every plan reaches the same maximum."""

    driver: Driver
    """Whether the solver's loops are Python's, or those of one compiled program."""
    backend: BackendName
    """What adds the sums over rows."""
    hessian: HessianName
    algorithm: Algorithm
    sparse: bool = False
    """Whether X is kept as factor codes or compressed rows."""
    fallback: bool = True
    """Without it, a degenerate fit ends as `Cause.UNSETTLED`, and is then done again with it.

    Under `degenerate="flag"`, the fallback only says why the fit failed.
    """
    row_space: bool = False
    """Whether a wide ridge is solved as one with a column for each row."""

    def __str__(self) -> str:
        span = " in the span of the rows" * self.row_space
        return (
            f"{self.algorithm} with a {self.hessian} Hessian{span}, "
            f"driven by {self.driver} on the {self.backend} back end"
        )

    @property
    def may_subsample(self) -> bool:
        """A sample of a sparse design lacks its rare levels, for which only deflation allows."""
        return not (self.sparse and (self.driver == "python" or self.hessian == "block arrow"))


class PlanSizes(NamedTuple):
    """The sizes beyond which data are stored or summed in another way, with the same results."""

    written_out: int = 2**21
    """A formula's design with no more values is dense, to share its compiled programs."""
    large_factor: int = 1000
    """With this many levels a square matrix costs more than the rows do, so they are eliminated."""
    accelerator_block: int = 55 * 10**6
    """In values of X. A block and its weighted copy then take under 1 GB in float64."""
    traced_block: int = 10**8
    """The numbers that a block may need inside one program there: 0.8 GB in float64."""
    side_by_side: int = 2**24
    """The numbers in the largest array of a batch's members that run at once there."""
    least_lanes: int = 4096
    """Fewer members seldom include a slow one, and lanes have products of their own to compile."""
    mapped_block: int = 2**22
    """The values of a memory map that are read at a time."""
    parquet_rows: int = 2**18
    """The most rows that are read from files at a time."""
    stream_sample: int = 2**23
    """The values of a stream that are kept in memory for the start."""


_SIZES = contextvars.ContextVar("sizes", default=PlanSizes())  # noqa: B039  # it is immutable
plan_sizes = _SIZES.get


@contextlib.contextmanager
def planning(**sizes: int) -> Iterator[None]:
    """Plan by other `PlanSizes`, so that a test can ask for the plan of large data with small."""
    token = _SIZES.set(plan_sizes()._replace(**sizes))
    try:
        yield
    finally:
        _SIZES.reset(token)
