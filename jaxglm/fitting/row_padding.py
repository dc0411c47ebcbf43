"""Rows that occur zero times, so that batches with similar numbers of rows share one program."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxglm.backends.placement import Placement
from jaxglm.design.batched import Batched, batches, is_batched, with_batches
from jaxglm.fitting.arguments import BY_ROW, Inputs, rows_of
from jaxglm.fitting.result.fit import Fit

_SIZES_PER_DOUBLING = 4
"""So the padding adds a tenth to the rows on average, and at most a quarter."""
_MOST_WORK = 2**27
"""Products in one sweep over all fits. Beyond that, the time that padding adds would be felt."""
_ROW_WORK = 32
"""What a row's own terms cost, in such products."""


class RowPadding(NamedTuple):
    rows: int
    added: int | None
    """None if the batch is left as it is."""
    had_frequencies: bool

    @classmethod
    def of(cls, inputs: Inputs, size: int, placement: Placement) -> Self:
        """The padding for a batch of `size` fits."""
        count, frequencies = inputs.y.shape[0], inputs.per_row.get("freq_weights")
        width = sum(design.width for design in inputs.designs) * len(inputs.family.parts)
        large = size * count * (_ROW_WORK + width**2) > _MOST_WORK
        one_frequency = frequencies is not None and not frequencies.shape
        if large or one_frequency or any(design.is_sparse for design in inputs.designs):
            return cls(count, None, frequencies is not None)
        # The shapes are checked now, so that an error quotes them as they were given.
        rows_of(with_batches(inputs, [values[0] for values in batches(inputs)]), placement)
        step = max(1, 2 ** (count.bit_length() - 1) // _SIZES_PER_DOUBLING)
        return cls(count, -count % step, frequencies is not None)

    def shared(self, inputs: Inputs) -> Inputs:
        """Pad what all fits share."""
        if self.added is None:
            return inputs
        per_row = {"freq_weights": np.ones(self.rows, bool)} | inputs.per_row
        return self._padded(inputs._replace(per_row=per_row), batched=False)

    def own(self, inputs: Inputs) -> Inputs:
        """Pad what differs by fit. That is done for a chunk at a time, as it may be very large."""
        return self._padded(inputs, batched=True) if self.added else inputs

    def removed(self, fits: Fit) -> Fit:
        """The fits without any trace of the padding."""
        if self.had_frequencies:
            return fits
        options = tuple(name for name in fits.layout.options if name != "freq_weights")
        return dataclasses.replace(fits, layout=dataclasses.replace(fits.layout, options=options))

    def _padded(self, inputs: Inputs, batched: bool) -> Inputs:
        def pad(array: Any, mode: Any = "edge") -> Any:
            if is_batched(array) != batched or not array.shape:
                return array
            widths: Any = [(0, 0)] * batched + [(0, self.added)] + [(0, 0)] * (len(array.shape) - 1)
            padded = np.pad(array.values if batched else array, widths, mode)
            return Batched(padded) if batched else padded

        # Copies of the last row are as usable as it is.
        fields = jax.tree.map(
            pad, {name: getattr(inputs, name) for name in BY_ROW}, is_leaf=is_batched
        )
        fields["per_row"]["freq_weights"] = pad(inputs.per_row["freq_weights"], "constant")
        return inputs._replace(**fields)
