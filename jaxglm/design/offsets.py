"""Offsets of the linear predictors after the first, such as the zero part of a hurdle model.

Each is one of a fit's `columns`, so it follows the rows through blocks, batches and refits.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxglm.runtime.arrays import Array

_PREFIX = "offset of "  # with spaces, so that no argument of a user's function has such a name


def offset_column(part: str) -> str:
    """Return the name under which `columns` holds the offset of this linear predictor."""
    return f"{_PREFIX}{part}"


def is_offset_column(name: str) -> bool:
    return name.startswith(_PREFIX)


def offsets_by_part(
    parts: Sequence[str], first: Array | None, columns: Mapping[str, Array]
) -> list[Array | None]:
    """Return the offset of each linear predictor, or None where it has none."""
    return [first, *(columns.get(offset_column(part)) for part in parts[1:])]


def with_offsets(eta: Sequence[Array], offsets: Sequence[Array | None]) -> list[Array]:
    pairs = zip(eta, offsets, strict=True)
    return [own if offset is None else own + offset for own, offset in pairs]


def plus_offsets(eta: Array, offsets: Sequence[Array | None]) -> Array:
    """`with_offsets` for predictors that lie along the last axis of one array."""
    for k, offset in enumerate(offsets):
        if offset is not None:
            eta = eta + offset[..., None] * (np.arange(len(offsets)) == k)
    return eta
