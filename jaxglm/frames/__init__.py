"""From a data frame and a formula to NumPy designs, for a fit and for its predictions."""

from ._constraints import Constraints, parse_constraints
from ._dataset import Dataset, Labels, build
from ._design import Part
from ._encoding import Encoded, Encoding
from ._margins import sum_coding, term_variables
from ._record import encoding_from, encoding_record
from ._table import Grouping, Table

__all__ = [
    "Constraints",
    "Dataset",
    "Encoded",
    "Encoding",
    "Grouping",
    "Labels",
    "Part",
    "Table",
    "build",
    "encoding_from",
    "encoding_record",
    "parse_constraints",
    "sum_coding",
    "term_variables",
]
