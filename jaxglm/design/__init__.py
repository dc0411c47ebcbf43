"""How X is stored and multiplied."""

from jaxglm.design._dense import Dense
from jaxglm.design._windows import MARGIN, Window, is_shareable

__all__ = ["MARGIN", "Dense", "Window", "is_shareable"]
