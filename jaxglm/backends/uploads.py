"""The blocks of a model's X that stay on an accelerator for its refits, diagnostics and folds.

Arrays are recognised by their identity. That is safe only for the copies that a model owns, which
never change. Their blocks are dropped with them, or when those of later models need the place.
"""

import threading
import weakref
from collections.abc import Hashable
from typing import Any

import jax

from jaxglm.design import Design

type Blocks = dict[Any, tuple[Design, ...]]

MOST_SHARE = 1 / 8
"""Of the device's memory. A larger X is not kept, lest an idle model crowd out other work."""
_MOST_KEPT = 2
"""So a model keeps its place while its null model, or a rival, is fitted."""
_KEPT: dict[Hashable, tuple[Blocks, list[weakref.ref]]] = {}
"""From the least recently used to the most. The references drop an entry when its arrays go."""
_LOCK = threading.RLock()


def blocks_of(designs: tuple[Design, ...], *form: Hashable) -> Blocks:
    """Return the blocks of this `form` that were uploaded so far. The caller may add others."""
    arrays, structure = jax.tree.flatten(designs)
    key = (*map(id, arrays), structure, *form)
    with _LOCK:
        watchers = [weakref.ref(array, lambda _: _KEPT.pop(key, None)) for array in arrays]
        blocks, _ = _KEPT[key] = _KEPT.pop(key, ({}, watchers))
        for older in list(_KEPT)[:-_MOST_KEPT]:
            _KEPT.pop(older, None)
    return blocks


def release() -> bool:
    """Drop all blocks to make room, and tell whether there were any."""
    with _LOCK:
        kept = any(blocks for blocks, _ in list(_KEPT.values()))
        _KEPT.clear()
    return kept
