"""The rows of a fit: its designs, its response and the values that go with each row."""

import functools
import operator
from typing import NamedTuple, Self

from jaxglm.design.design import Design
from jaxglm.runtime.arrays import Array, namespace


class Rows(NamedTuple):
    """Arrays with the rows on their first axis. None stands for an option that was not given."""

    designs: tuple[Design, ...]
    y: Array
    offset: Array | None
    weights: Array | None
    freq_weights: Array | None
    trials: Array | None
    columns: dict[str, Array]
    present: Array | None = None
    """False for the filling of a block."""

    @property
    def width(self) -> int:
        return sum(design.width for design in self.designs)

    @property
    def is_sparse(self) -> bool:
        return any(design.is_sparse for design in self.designs)

    @property
    def stored(self) -> float:
        return max(1, sum(design.stored for design in self.designs))

    def in_one_float_type(self) -> Self:
        """With X in the float type of `y`. It is kept as it was given until a block is used."""
        dtype = self.y.dtype
        designs = tuple(d.with_values(lambda X: X.astype(dtype)) for d in self.designs)
        return self._replace(designs=designs)

    @property
    def factors(self) -> list[Array]:
        """What multiplies a row's log-likelihood."""
        return [f for f in (self.weights, self.freq_weights, self.trials) if f is not None]

    @property
    def active(self) -> Array:
        xp = namespace(self.y)
        present = xp.ones(self.y.shape, bool) if self.present is None else self.present
        return functools.reduce(operator.and_, [f != 0 for f in self.factors], present)

    @property
    def weight(self) -> Array:
        return functools.reduce(operator.mul, self.factors, namespace(self.y).ones_like(self.y))

    @property
    def total_weight(self) -> Array:
        """Of the rows whose weight is a number, so that it stays finite for invalid input."""
        xp = namespace(self.y)
        usable = xp.isfinite(self.weight)
        factors = [xp.where(usable, factor, 0) for factor in self.factors]
        ones = xp.ones_like(self.y) if self.present is None else self.present.astype(self.y.dtype)
        return xp.sum(functools.reduce(operator.mul, factors, ones))

    @property
    def response(self) -> Array:
        """`y` on the scale of the mean."""
        if self.trials is None:
            return self.y
        return self.y / namespace(self.y).where(self.trials == 0, 1, self.trials)
