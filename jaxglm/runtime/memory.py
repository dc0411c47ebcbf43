"""Refusing work that cannot fit, before anything is allocated."""

import psutil

_MEMORY = psutil.virtual_memory().total
"""Asking for it takes a tenth as long as a small fit, so that is done once."""


def require_memory(needed: int, what: str, advice: str) -> None:
    if needed > _MEMORY:
        raise MemoryError(
            f"{what} would take {needed / 1e9:,.1f} GB, and this machine has "
            f"{_MEMORY / 1e9:,.1f} GB. {advice}"
        )
