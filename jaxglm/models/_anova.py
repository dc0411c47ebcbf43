"""The hypotheses of an analysis of variance, term by term."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.analysis._nested import NestedTests
from jaxglm.families import Gaussian
from jaxglm.fitting import Fit, Subspace, as_designs
from jaxglm.frames import sum_coding, term_variables
from jaxglm.models._sample import Rowless, Sample


class _Term(NamedTuple):
    part: Any
    """None if the term serves all linear predictors."""
    name: str
    variables: frozenset[str]
    columns: list[int]

    def contains(self, other: "_Term") -> bool:
        return self.part == other.part and self.variables > other.variables


def anova_table(fit: Fit, sample: Sample, type: int, tests: NestedTests) -> pd.DataFrame:
    if type not in (1, 2, 3):
        raise ValueError(f"`type` must be 1, 2 or 3, not {type!r}.")
    terms = terms_of(fit, sample)
    if not terms:
        raise ValueError("The model has no terms to test, only a constant.")
    found = [tests(*pair) for pair in _hypotheses(fit, sample, terms, type)]
    names = [term.name if term.part is None else (term.part, term.name) for term in terms]
    table = pd.DataFrame(found, pd.Index(names))
    if isinstance(fit.family, Gaussian) and tests.kind in ("lr", "F") and not tests.by_wald:
        squares = table["statistic"] * fit.dispersion * (table["df"] if tests.kind == "F" else 1)
        table = table.assign(sum_sq=squares, mean_sq=squares / table["df"])
    return table


def _hypotheses(
    fit: Fit, sample: Sample, terms: list[_Term], type: int
) -> Iterator[tuple[Subspace, Subspace]]:
    def without(dropped: list[_Term]) -> Subspace:
        return Subspace.holding(fit.layout.size, [j for term in dropped for j in term.columns])

    recoding = _recoding(fit, sample) if type == 3 else None
    for index, term in enumerate(terms):
        if recoding is not None:
            yield _without_effect(fit, term, recoding), without([])
            continue
        later = [other for other in terms[index + 1 :] if other.part == term.part]
        others = later if type == 1 else [other for other in terms if other.contains(term)]
        yield without([term, *others]), without(others)


def _without_effect(fit: Fit, term: _Term, recoding: np.ndarray) -> Subspace:
    """Where the term's coefficients under sum-to-zero contrasts would be zero."""
    space, effects = Subspace.holding(fit.layout.size, term.columns), recoding[term.columns]
    follows = -np.linalg.solve(effects[:, term.columns], effects @ space.axes)
    follows[np.abs(follows) < 1e-12] = 0
    if np.any(follows[:, fit.estimates.aliased]):
        raise ValueError(
            f"A type 3 test of {term.name} averages over cells whose coefficients are aliased, as "
            "happens when a combination of levels has no rows. Use type=2."
        )
    space.axes[term.columns] = follows
    return space


def terms_of(fit: Fit, sample: Sample) -> list[_Term]:
    """Without the intercept. Each column of an array is a term of its own."""
    family, layout = fit.family, fit.layout
    terms: dict[tuple[Any, str], _Term] = {}
    for k, at in enumerate(layout.slices):
        part = None if family.one_design or len(family.parts) == 1 else family.parts[k]
        if sample.encoding is None:
            constant = _constant_columns(fit, sample, k)
            own = {
                n: (frozenset([n]), [at.start + j])
                for j, n in enumerate(sample.names[k])
                if not constant[j]
            }
        elif design := _design(fit, sample, k):
            variables, first = term_variables(design), at.stop - len(design.names)
            own = {n: (variables[n], [first + j for j in js]) for n, js in design.terms.items()}
        else:
            continue
        for name, (used, columns) in own.items():
            if used:
                term = terms.setdefault((part, name), _Term(part, name, used, []))
                term.columns.extend(columns)
    return list(terms.values())


def _design(fit: Fit, sample: Sample, k: int) -> Any:
    """The formula's columns for predictor `k`, which are the last of its own; or None."""
    parts, k = sample.encoding.parts if sample.encoding else (), 0 if fit.family.one_design else k
    return parts[k] if k < len(parts) else None


def _constant_columns(fit: Fit, sample: Sample, k: int) -> np.ndarray:
    if sample.add_intercept or not sample.has_intercept[k] or isinstance(sample, Rowless):
        return np.array(sample.names[k]) == "Intercept"
    design = fit.layout.per_predictor(as_designs(sample.X, fit.family, False))[k]
    ones = np.ones(len(sample.index))
    return (design.weighted_sums(ones) == len(ones)) & (design.weighted_squares(ones) == len(ones))


def _recoding(fit: Fit, sample: Sample) -> np.ndarray:
    matrix = np.eye(fit.layout.size)
    for k, at in enumerate(fit.layout.slices):
        if design := _design(fit, sample, k):
            skip = int(design.has_intercept)  # it has no share in any other term
            own = slice(at.stop - len(design.names) + skip, at.stop)
            matrix[own, own] = sum_coding(design)[skip:, skip:]
    return matrix
