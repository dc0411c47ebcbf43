"""Lays out the columns of a design, and computes them from the coded variables.

Terms are written as by Wilkinson and Rogers (1973), "Symbolic description of factorial models for
analysis of variance". Each is one or more products of numeric columns and factor contrasts.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import TreatmentContrasts
from scipy import sparse

from jaxglm import design
from jaxglm._plan import plan_sizes
from jaxglm.formula.frames.table import Floats
from jaxglm.formula.parser import Term
from jaxglm.formula.variable import CodedValues, Variable
from jaxglm.runtime.memory import require_memory

_BLOCK_VALUES = 2**18  # a block of the design stays in cache while its columns are written
_LEAST_BLOCK_ROWS = 256  # with fewer, Python's loop would cost more than the writing
_CODES_PAY_AT = 3  # columns per stored value, from which a product is faster as codes
_NAME_BYTES = 2000  # what a fit holds for each coefficient, whatever the rows

MemoryOrder = Literal["C", "F"]
"""NumPy's memory order. A fit reads blocks of rows, but whole columns are faster to write."""


class Coding(NamedTuple):
    """The columns that one variable brings to a product."""

    label: str
    names: list[str]
    by_level: sparse.csr_array | None = None
    is_boolean: bool = False
    """Whether it is a 0/1 column that stands for a factor of two levels."""

    def columns(self, coded: Mapping[str, CodedValues], rows: slice) -> Floats:
        values = coded[self.label][rows]
        if self.by_level is None:
            return values
        if self.by_level.shape[0] > len(values):
            return self.by_level[values].toarray()
        return self.by_level.toarray().take(values, axis=0)

    @property
    def has_contrasts(self) -> bool:
        """Whether some level does more than pick a column."""
        if (table := self.by_level) is None:
            return False
        return bool(np.any(table.data != 1) or np.diff(table.indptr).max() > 1)

    def cells(self) -> tuple[np.ndarray, int]:
        """Return the cell of each level or number, and the count of cells, which stands for none.

        The cells are the levels if the coding `has_contrasts`, and otherwise its columns.
        """
        table, count = self.by_level, len(self.names)
        if table is None or self.has_contrasts:
            count = count if table is None else table.shape[0]
            return np.arange(count, dtype=np.int32), count
        cells = np.full(table.shape[0], count, np.int32)
        cells[np.diff(table.indptr) > 0] = table.indices
        return cells, count


# A run of columns: all products of one column from each coding, the first varying fastest.
Product = tuple[Coding, ...]


@dataclass(frozen=True, eq=False)
class Part:
    """The columns of one design: their names, and the positions of each term's.

    `terms` is in column order and includes "Intercept", which is column 0, if there is one.
    """

    names: tuple[str, ...]
    terms: dict[str, tuple[int, ...]]
    has_intercept: bool
    products: tuple[Product, ...]

    def runs(self) -> list[tuple[slice, Product]]:
        """Return each product with the positions of its columns."""
        return _runs(self.products)

    def fill(
        self, coded: Mapping[str, CodedValues], rows: int, total_rows: int, order: MemoryOrder = "C"
    ) -> Floats | design.Columns:
        """Compute the design for `rows` that may be one block of `total_rows`.

        A large design keeps its factors as codes. The total decides that, so that every block has
        the same form.
        """
        if _is_worth_coding(self.products, total_rows):
            return design.Columns(list(_pieces(self.products, coded, rows, order)))
        _require_memory(rows, {term: len(columns) for term, columns in self.terms.items()})
        return _fill(self.products, coded, rows, order)


def _runs(products: Sequence[Product]) -> list[tuple[slice, Product]]:
    edges = list(itertools.accumulate(map(width_of, products), initial=0))
    return list(zip(map(slice, edges[:-1], edges[1:], strict=True), products, strict=True))


def _fill(
    products: Sequence[Product], coded: Mapping[str, CodedValues], rows: int, order: MemoryOrder
) -> Floats:
    """Write the products into one matrix, in blocks of rows that stay in the cache."""
    widths = list(map(width_of, products))
    matrix = np.empty((rows, sum(widths)), order=order)
    written_together = sum(widths) if order == "C" else max(widths, default=0)
    step = max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // max(1, written_together))
    runs = _runs(products)
    with np.errstate(all="ignore"):  # an infinite value is for the fit to report
        for start in range(0, rows, step):
            block = slice(start, start + step)
            for at, product in runs:
                factors = [coding.columns(coded, block) for coding in product]
                matrix[block, at] = functools.reduce(_cross, factors) if factors else 1
    return matrix


def _pieces(
    products: Sequence[Product], coded: Mapping[str, CodedValues], rows: int, order: MemoryOrder
) -> Iterator[Any]:
    """Yield the pieces of a large design: dense runs of numbers, and factors as codes."""

    def form(product: Product) -> tuple[bool, bool]:
        stored_as = product or products[1]  # a factor that joins takes the intercept with it
        return (True, True) if _joins(stored_as) else (False, _has_codes(product))

    for (joined, as_codes), run in itertools.groupby(products, form):
        if joined:
            yield design.Joint([_factor(product, coded) for product in run])
        elif as_codes:
            yield from (_codes(product, coded) for product in run)
        else:
            yield _fill(tuple(run), coded, rows, order)


def _factor(product: Product, coded: Mapping[str, CodedValues]) -> design.Factor:
    if not product:
        return design.Factor(np.zeros((), np.int8), np.zeros(1, np.int32), 1)
    (coding,) = product
    return design.Factor(coded[coding.label], *coding.cells())


def _joins(product: Product) -> bool:
    """Tell whether a product is one small factor, which can share codes with its neighbours."""
    if len(product) != 1 or (table := product[0].by_level) is None:
        return False
    return not (product[0].has_contrasts or design.is_large(table.shape[0]))


def _has_codes(product: Product) -> bool:
    """Tell whether a product has so many zeros that it is better stored as codes."""
    return _joins(product) or width_of(product) >= _CODES_PAY_AT * _entries(product)


def _entries(product: Product) -> int:
    """Count the entries of a row that can be nonzero."""
    return width_of(tuple(coding for coding in product if coding.by_level is None))


def _stored(product: Product) -> int:
    return _entries(product) if _has_codes(product) else width_of(product)


def _is_worth_coding(products: Sequence[Product], rows: int) -> bool:
    """Tell whether a design is large, and would be at most half the size as codes."""
    width = sum(map(width_of, products))
    return rows * width > plan_sizes().written_out and 2 * sum(map(_stored, products)) <= width


def _codes(product: Product, coded: Mapping[str, CodedValues]) -> design.Coded | design.Contrasted:
    """Store a product as the column of each nonzero entry, and its value unless that is 1."""
    cells = [coding.cells() for coding in product]
    sizes = [size for _, size in cells]
    count, stride = math.prod(sizes), 1
    shifts, factor_codes = np.zeros((1, 1), np.int32), []
    numbers: list[Floats] = []
    for coding, (own, size) in zip(product, cells, strict=True):
        if coding.by_level is None:
            shifts = (stride * own[:, None] + shifts).reshape(1, -1)
            numbers.append(coded[coding.label])
        else:
            by_level = np.where(own < size, stride * own, count)
            factor_codes.append(by_level.take(coded[coding.label])[:, None])
        stride *= size
    with np.errstate(all="ignore"):
        values = np.array(functools.reduce(_cross, numbers), order="C") if numbers else None
    codes = factor_codes[0] if len(product) == 1 else np.minimum(sum(factor_codes, shifts), count)
    panel = design.Coded(codes, values, count)
    tables = {
        axis: coding.by_level.toarray()
        for axis, coding in enumerate(reversed(product))
        if coding.by_level is not None and coding.has_contrasts
    }
    return design.Contrasted(panel, sizes[::-1], tables) if tables else panel


def lay_out(terms: tuple[Term, ...], variables: Mapping[str, Variable], rows: int) -> Part:
    """Choose the contrasts of each term, and name the columns of the design."""
    factors = frozenset(label for label, v in variables.items() if v.levels is not None)
    products = {
        ":".join(term) or "Intercept": [
            tuple(_coding(variables[label], reduced) for label, reduced in scope)
            for scope in scopes
        ]
        for term, scopes in zip(terms, _scopes(terms, factors), strict=True)
    }
    if len(products) < len(terms):
        _refuse_repeats([":".join(term) or "Intercept" for term in terms])
    widths = {term: sum(map(width_of, found)) for term, found in products.items()}
    # Before the names, of which there may be billions.
    _require_memory(_NAME_BYTES // 8, widths, rows)
    _require_memory(rows, {term: sum(map(_stored, found)) for term, found in products.items()})
    in_order = tuple(itertools.chain.from_iterable(products.values()))
    names = tuple(
        ":".join(reversed(choice)) or "Intercept"
        for product in in_order
        for choice in itertools.product(*(coding.names for coding in reversed(product)))
    )
    _refuse_repeats(names)
    position = itertools.count()
    positions = {term: tuple(itertools.islice(position, width)) for term, width in widths.items()}
    return Part(names, positions, () in terms, in_order)


@functools.lru_cache(maxsize=128)
def _scopes(terms: tuple[Term, ...], factors: frozenset[str]) -> list[list[list[tuple[str, bool]]]]:
    """List each term's products, and whether each variable in them loses a reference level.

    That depends only on which variables are factors, so formulaic decides it on one made-up row.
    """
    if not factors:
        return [[[(label, False) for label in term]] for term in terms]
    labels = list(dict.fromkeys(label for term in terms for label in term))
    two_levels = pd.Categorical([0], categories=[0, 1])
    row = {f"v{i}": two_levels if label in factors else [1.0] for i, label in enumerate(labels)}
    made_up = [":".join(f"v{labels.index(label)}" for label in term) or "1" for term in terms]
    matrix = formulaic.Formula(made_up).get_model_matrix(pd.DataFrame(row), output="numpy")
    return [
        [
            [(labels[int(each.factor.expr[1:])], each.reduced) for each in scoped.factors]
            for scoped in term.scoped_terms
        ]
        for term in matrix.model_spec.structure
    ]


def _coding(variable: Variable, reduced: bool) -> Coding:
    """Code a variable. A `reduced` factor gets contrasts, and any other a column per level."""
    label, levels, contrasts = variable.expression.label, variable.levels, variable.contrasts
    if levels is None or contrasts is None:
        fields = variable.fields
        names = [label] if fields is None else [f"{label}[{f}]" for f in fields]
        return Coding(label, names, is_boolean=variable.is_boolean)
    if reduced and len(levels) == 1:
        raise ValueError(
            f"{label!r} has only the level {levels[0]!r} in the rows that are used, so it has no "
            "effect to estimate. Leave it out of the formula."
        )
    try:
        fields = contrasts.get_coding_column_names(levels, reduced)
        if isinstance(contrasts, TreatmentContrasts):  # formulaic takes long to slice an identity
            kept = set(fields)
            starts = np.cumsum([0, *(level in kept for level in levels)])
            matrix = sparse.csr_array((np.ones(len(fields)), np.arange(len(fields)), starts))
        else:
            matrix = sparse.csr_array(
                contrasts.get_coding_matrix(levels, reduced, True), dtype=float
            )
    except ValueError as error:
        raise ValueError(f"Cannot code {label}: {error}") from error
    is_flag = variable.is_boolean and reduced
    template = "{name}" if is_flag else contrasts.get_factor_format(levels, reduced)
    return Coding(label, [template.format(name=label, field=field) for field in fields], matrix)


def width_of(product: Product) -> int:
    return math.prod(len(coding.names) for coding in product)


def _cross(fast: Floats, slow: Floats) -> Floats:
    """Multiply every column of `fast` by every column of `slow`."""
    return (slow[:, :, None] * fast[:, None, :]).reshape(len(fast), -1)


def _refuse_repeats(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"Two coefficients would be named {name!r}. Rename a column or level.")


def _require_memory(height: int, widths: Mapping[str, int], rows: int | None = None) -> None:
    columns = sum(widths.values())
    widest = max(widths, key=widths.__getitem__, default=None)
    require_memory(
        8 * height * columns,
        f"The design of {rows or height:,} rows and {columns:,} columns",
        f"The widest term is {widest}: merge its levels, leave it out, or use fewer rows.",
    )
