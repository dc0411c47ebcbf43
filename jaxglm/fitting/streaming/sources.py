"""Sources of rows that are read again for each pass: the user's blocks, and memory maps."""

import math
import mmap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np
lazy import pandas as pd

from jaxglm._plan import plan_sizes
from jaxglm.families import Likelihood, as_family
from jaxglm.fitting.options import PER_ROW, Options
from jaxglm.fitting.response import bind, require_clean_classes
from jaxglm.runtime.arrays import namespace
lazy from jaxglm.design.series import as_series

_KEYS = ("X", "y", *PER_ROW, "columns", "cluster")
_FORM = "a pair (X, y), or a dict with X, y and any per-row options"
_MOST_LABELS = 1000


class Piece(NamedTuple):
    """One block of a source."""

    X: Any
    y: Any
    per_row: dict[str, Any]
    """The options that come with the block."""
    positions: np.ndarray | None = None
    """The number by which the user knows each row, unless it is simply the next."""


class Source(NamedTuple):
    read: Callable[[], Iterable[Piece]]
    name: str
    """The subject of an error message."""

    @classmethod
    def of_blocks(cls, blocks: Any, options: Options) -> Self:
        if hasattr(blocks, "shape") or isinstance(blocks, Mapping | str):
            raise ValueError("`y` is None, which says that X is a source of blocks. Pass `y`.")
        if isinstance(blocks, Iterator) or not (callable(blocks) or isinstance(blocks, Iterable)):
            raise TypeError(
                f"A fit reads its blocks several times, which a {type(blocks).__name__} does not "
                "allow. Pass the generator's function itself, a list, or an object with `__iter__`."
            )
        given = {name: getattr(options, name) for name in PER_ROW} | dict(options.columns or {})
        arrays = [name for name, value in given.items() if np.ndim(value)]
        if arrays := arrays + ["cluster"] * (options.cluster is not None):
            raise ValueError(
                f"`{arrays[0]}` has a value per row, so it must come with the rows. Yield each "
                "block as a dict, with X, y and its per-row options."
            )

        def read() -> Iterator[Piece]:
            for block in blocks if isinstance(blocks, Iterable) else blocks():
                yield _as_piece(block, options)

        return cls(read, "The source of blocks")

    @classmethod
    def of_map(cls, X: Any, y: Any, family: Any, options: Options) -> Self | None:
        """A large memory map as a source, unless the call needs all rows at once."""
        if not isinstance(X, np.memmap) or X.ndim != 2 or X.size <= plan_sizes().mapped_block:
            return None
        per_row = {name: getattr(options, name) for name in (*PER_ROW, "columns")}
        whole = Piece(X, y, {name: value for name, value in per_row.items() if value is not None})
        arrays = [leaf for leaf in jax.tree.leaves(whole, _is_list) if np.ndim(leaf)]
        at_once = options.cluster is not None or not isinstance(options.method, str)
        if at_once or namespace(family, *options) is not np:
            return None
        if np.ndim(y) == 0 or namespace(y) is not np or any(len(a) != len(X) for a in arrays):
            return None

        def read() -> Iterator[Piece]:
            step = math.ceil(len(X) / math.ceil(X.size / plan_sizes().mapped_block))
            for start in range(0, len(X), step):
                yield _cut(whole, slice(start, start + step))
                for array in arrays:
                    _release(array)

        return cls(read, f"The file {str(X.filename)!r}")

    def bound(self, family: Likelihood | str) -> Likelihood:
        """The family with its classes known, which takes a pass if it has any."""
        family = as_family(family)
        if family.levels is None:
            return family
        seen = self.classes()
        if not family.levels and np.ndim(seen) == 1 and seen.dtype != "category":
            require_clean_classes(seen.tolist(), seen.index.to_numpy, family)
        return bind(family, seen, Options())[0]

    def classes(self) -> Any:
        """A short response with the labels of all rows that count, or with as many columns.

        The labels are indexed by their first rows.
        """
        seen, count = None, 0
        for piece in self.read():
            if np.shape(piece.y)[1:] not in ((), (1,)):
                return piece.y[:1]
            labels = as_series(np.ravel(piece.y) if np.ndim(piece.y) != 1 else piece.y, "`y`")
            labels = labels.set_axis(range(count, count := count + len(labels)))
            counted = np.ones(len(labels), bool)
            for weights in (piece.per_row.get(name) for name in ("weights", "freq_weights")):
                if weights is not None and np.size(weights) == len(labels):
                    counted &= np.ravel(weights) != 0
            if counted.any():
                seen = pd.concat([seen, labels[counted].drop_duplicates()]).drop_duplicates()
            if seen is not None and len(seen) > _MOST_LABELS:
                break  # these are no classes, as `bind` will say
        if seen is None:
            raise ValueError(f"{self.name} has no rows, or only rows of weight zero.")
        return seen


def _as_piece(block: Any, options: Options) -> Piece:
    if isinstance(block, tuple | list) and len(block) == 2:
        return Piece(block[0], block[1], {})
    if not isinstance(block, Mapping):
        raise TypeError(f"Each block must be {_FORM}, not this {type(block).__name__}.")
    if not {"X", "y"} <= set(block) <= set(_KEYS):
        raise ValueError(f"A block has the keys {list(block)}. It must be {_FORM}: {_KEYS[2:]}.")
    per_row = {name: block[name] for name in _KEYS[2:] if block.get(name) is not None}
    if both := [name for name in per_row if getattr(options, name) is not None]:
        raise ValueError(f"`{both[0]}` is given both in the blocks and as an argument.")
    return Piece(block["X"], block["y"], per_row)


def _is_list(node: Any) -> bool:
    return isinstance(node, list) or type(node) is tuple


def _cut(piece: Piece, rows: slice) -> Piece:
    return jax.tree.map(lambda leaf: leaf[rows] if np.ndim(leaf) else leaf, piece, is_leaf=_is_list)


def _release(array: Any) -> None:
    """Hand a map's pages back to the system's cache, so that they do not count as resident."""
    if getattr(array, "mode", None) not in ("r", "r+", "w+") or not hasattr(mmap, "MADV_DONTNEED"):
        return  # a copy-on-write map would lose its changes
    while isinstance(array, np.ndarray):
        array = array.base
    if isinstance(array, mmap.mmap):
        array.madvise(mmap.MADV_DONTNEED)
