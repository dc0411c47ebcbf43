"""Refusing work that cannot fit, before anything is allocated."""

import os


def require_memory(needed: int, what: str, advice: str) -> None:
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise MemoryError(
            f"{what} would take {needed / 1e9:,.1f} GB, and this machine has "
            f"{present / 1e9:,.1f} GB. {advice}"
        )
