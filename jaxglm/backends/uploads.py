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

_MOST_KEPT = 2
"""So a model keeps its place while its null model, or a rival, is fitted."""
_KEPT: dict[Hashable, dict[Any, tuple[Design, ...]]] = {}
"""From the least recently used to the most."""
_LOCK = threading.RLock()


def blocks_of(designs: tuple[Design, ...], *form: Hashable) -> dict[Any, tuple[Design, ...]]:
    """Return the blocks of this `form` that were uploaded so far. The caller may add others."""
    arrays, structure = jax.tree.flatten(designs)
    key = (*map(id, arrays), structure, *form)
    with _LOCK:
        if key not in _KEPT:
            for array in arrays:
                weakref.finalize(array, _KEPT.pop, key, None)
        blocks = _KEPT[key] = _KEPT.pop(key, {})
        for older in list(_KEPT)[:-_MOST_KEPT]:
            _KEPT.pop(older, None)
    return blocks


def release() -> bool:
    """Drop all blocks to make room, and tell whether there were any."""
    with _LOCK:
        kept = any(list(_KEPT.values()))
        _KEPT.clear()
    return kept
