"""The data behind a model, as numbers, with the names by which the user knows them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxglm.families import Family, Likelihood
from jaxglm.fitting import PER_ROW, Names, Options, as_numbers
from jaxglm.frames import Encoding, Labels, build


@dataclasses.dataclass(frozen=True)
class Sample:
    """It shares no memory with the caller's data, so that a model cannot change once fitted."""

    X: np.ndarray | dict[str, np.ndarray]
    y: np.ndarray
    options: Options
    add_intercept: bool
    names: tuple[tuple[str, ...], ...]
    """For each linear predictor, the names of its coefficients."""
    has_intercept: tuple[bool, ...]
    index: pd.Index
    response: str = "y"
    formula: str | None = None
    encoding: Encoding | None = None
    success: str | None = None
    positions: np.ndarray | None = None
    dropped: int = 0

    @classmethod
    def from_frame(
        cls,
        formula: str,
        data: Any,
        family: Likelihood,
        options: Options,
        context: Mapping[str, Any],
    ) -> Self:
        columns = options.columns or {}
        per_row = {name: getattr(options, name) for name in PER_ROW} | column_keys(columns)
        found = build(formula, data, per_row, context)
        parts, spare = found.encoding.parts, len(family.parts) - len(found.designs)
        if spare < 0:
            raise ValueError(
                f"The formula has {len(parts)} parts separated by `|`, but the {family.name} "
                f"family has {len(family.parts)} linear predictor(s)."
            )
        given: dict[str, Any] = {name: found.per_row.get(name) for name in PER_ROW}
        given["offset"] = added(given["offset"], found.offset)
        y, success = _response(found.response, found.response_name, family)
        return cls(
            X=by_part(found.designs, family),
            y=y,
            options=options._replace(**given, columns=columns_among(found.per_row, columns)),
            add_intercept=False,
            names=(*(part.names for part in parts), *[("Intercept",)] * spare),
            has_intercept=(*(part.has_intercept for part in parts), *[True] * spare),
            index=found.index,
            response=found.response_name,
            formula=formula,
            encoding=found.encoding,
            success=success,
            positions=found.rows,
            dropped=found.dropped,
        )

    @classmethod
    def from_arrays(
        cls, X: Any, y: Any, family: Likelihood, names: Any, intercept: bool, options: Options
    ) -> Self:
        def own(value: Any, name: str) -> Any:
            return None if value is None else np.array(as_numbers(value, name), float, order="C")

        several = isinstance(X, Mapping)
        given = [X.get(part) if several else X for part in family.parts]
        X = {part: own(matrix, "X") for part, matrix in X.items()} if several else own(X, "X")
        matrices = [
            np.atleast_2d(X.get(part, [])) if several else np.atleast_2d(X) for part in family.parts
        ]
        labels = [names.get(p) if isinstance(names, Mapping) else names for p in family.parts]
        copies = {name: own(getattr(options, name), name) for name in PER_ROW}
        columns = {name: own(value, name) for name, value in (options.columns or {}).items()}
        return cls(
            X=X,
            y=own(y, "y"),
            options=options._replace(**copies, columns=columns),
            add_intercept=intercept,
            names=tuple(
                _column_names(
                    getattr(source, "columns", None) if label is None else label,
                    matrix.shape[1],
                    intercept,
                )
                for source, label, matrix in zip(given, labels, matrices, strict=True)
            ),
            has_intercept=tuple(intercept or (m == 1).all(axis=0).any() for m in matrices),
            index=pd.RangeIndex(len(matrices[0])),
        )

    def flat_names(self, family: Likelihood) -> list[str]:
        """One name for each coefficient, with its part in front if there are several."""
        if len(family.parts) == 1:
            return list(self.names[0])
        pairs = zip(family.parts, self.names, strict=True)
        return [f"{part}:{name}" for part, names in pairs for name in names]

    def known_as(self, family: Likelihood) -> Names:
        return Names(self.flat_names(family), self.response, self.positions)


def column_keys(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Keys that cannot clash with an option's name, and that read well in an error."""
    return {f"columns[{name!r}]": value for name, value in columns.items()}


def columns_among(per_row: Mapping[str, np.ndarray], columns: Mapping[str, Any]) -> dict[str, Any]:
    return {name: per_row[key] for name, key in zip(columns, column_keys(columns), strict=True)}


def added(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return second if first is None else first if second is None else first + second


def by_part(designs: Sequence[np.ndarray], family: Likelihood) -> Any:
    """The designs as `fit` takes them. A part that the formula left out has an intercept alone."""
    if len(family.parts) == 1:
        return designs[0]
    ones = [np.ones((len(designs[0]), 1))] * (len(family.parts) - len(designs))
    return dict(zip(family.parts, (*designs, *ones), strict=True))


def _response(
    response: np.ndarray | Labels, name: str, family: Likelihood
) -> tuple[np.ndarray, str | None]:
    if not isinstance(response, Labels):
        return response, None
    levels = response.levels
    shown = ", ".join(map(repr, levels[:5])) + (", ..." if len(levels) > 5 else "")
    if not (family.takes_trials or isinstance(family, Family)):
        raise ValueError(f"`{name}` holds labels ({shown}), but {family.name} needs numbers.")
    if len(levels) != 2:
        raise ValueError(
            f"`{name}` has {len(levels)} label(s) ({shown}), and a binary response needs two. "
            f"Say what a success is, as in I({name} == {levels[-1]!r}) ~ ..."
        )
    return response.codes.astype(float), str(levels[1])


def _column_names(names: Any, width: int, intercept: bool) -> tuple[str, ...]:
    names = [f"x{j}" for j in range(width)] if names is None else list(map(str, names))
    if len(names) != width:
        raise ValueError(f"`names` has {len(names)} entries, but X has {width} columns.")
    names = ["Intercept"] * intercept + names
    if len(set(names)) < len(names):
        raise ValueError(f"The names of the coefficients must differ, but are {names}.")
    return tuple(names)
