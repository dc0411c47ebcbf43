"""The progress bar of long work."""

from typing import Any


def progress(total: int | None, unit: str, title: str | None = None) -> Any:
    """A `tqdm` bar that shows only on a terminal or in a notebook, and only after a while."""
    from tqdm.auto import tqdm  # slow to import

    return tqdm(
        total=total, unit=unit, desc=title, unit_scale=True, delay=1, leave=False, disable=None
    )
