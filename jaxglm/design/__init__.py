"""How X is stored and multiplied."""

from jaxglm.design._columns import Columns
from jaxglm.design._design import Design
from jaxglm.design._sparse import Coded, Compressed
from jaxglm.design._windows import MARGIN, Window, is_shareable

__all__ = ["MARGIN", "Coded", "Columns", "Compressed", "Design", "Window", "is_shareable"]
