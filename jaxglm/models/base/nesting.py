"""Finds where one model lies among the parameters of another, if they are nested."""

import functools

import jax
import numpy as np
from scipy import linalg

from jaxglm.design import Design
from jaxglm.design.offsets import is_offset_column, offsets_by_part
from jaxglm.families import Gaussian
from jaxglm.fitting.fit import fit_named
from jaxglm.fitting.messages import Names
from jaxglm.fitting.options import Options
from jaxglm.fitting.result.fit import Test
from jaxglm.inference.fit_with_data import FitWithData
from jaxglm.inference.fitted_rows import designs_of
from jaxglm.inference.nested_tests import TestKind
from jaxglm.inference.ratio_test import edge_p, require_nested_families
from jaxglm.inference.refits import Subspace
from jaxglm.models.base.fitted import Fitted, require_clusters
from jaxglm.models.base.nested_links import with_link_of
from jaxglm.runtime.arrays import Array


def compare(smaller: Fitted, larger: Fitted, test: TestKind | None = None) -> Test:
    """Test a model against a larger one that contains it, and that has the same rows.

    The terms need not have the same names: a line is nested in a spline, and an offset in a
    model that estimates its coefficient. A link is nested in a link with an estimated shape that
    can take its form. The dispersion and covariance are those of `larger`.

    Args:
        test: "lr", "wald", "score" or "F". The default is "lr", or "wald" if the covariance of
            `larger` is robust.

    Raises:
        ValueError: if the models are not nested, or were fitted to different rows.
    """
    if not (isinstance(smaller, Fitted) and isinstance(larger, Fitted)):
        raise TypeError("`compare` takes two models. For the results of `fit`, use `lr_test`.")
    for model in (smaller, larger):
        model.fit.family.require_reference()
    tests = larger._tests(test)
    smaller, on_edge = with_link_of(smaller, larger)
    space = subspace_of(smaller, larger)
    frees_extra = len(larger.fit.family.estimated) > len(smaller.fit.family.estimated)
    if not frees_extra and not np.any(space.held & ~larger.fit.estimates.aliased):
        raise ValueError("The two models are the same but for their coding: nothing is tested.")
    # Firth's penalty depends on the design, so both maxima must be taken under that of `larger`.
    if tests.by_wald or tests.kind == "score" or larger._sample.options.penalty is not None:
        if frees_extra:
            raise ValueError("Only test='lr' compares models that differ in what `extra` they fit.")
        found = tests(space, Subspace.holding(larger.fit.layout.size, []))
        require_clusters(larger.fit, found.df)
        return found
    statistic, df, p = larger._ratio_to(smaller)
    if on_edge:
        p = edge_p(np.float64(statistic), df, _ZERO_RATIO)
    elif tests.kind == "F":
        return tests.referred(statistic, int(df))
    return Test(float(statistic), int(df), float(p))


_EQUAL = 1e-12  # numbers that differ by less were computed from the same data
_UNEXPLAINED = 1e-12  # of a column's variance, that a combination of other columns may leave
_ROUNDING = 1e-22  # of its mean square, that rounding leaves even of a constant column
_ZERO_RATIO = 1e-6  # a smaller statistic is zero but for the solver's error on an edge


def subspace_of(smaller: Fitted, larger: Fitted) -> Subspace:
    """Return the coefficients with which `larger` gives the linear predictors of `smaller`."""
    inner, outer = (model._sample.with_data(model.fit) for model in (smaller, larger))
    _require_same_rows(inner, outer)
    _require_nested_families(inner, outer)
    # Matched sets have no intercept because each set's own takes up any constant.
    absorbs = larger._sample.drops_intercept and not larger._sample.has_intercept[0]
    combination = functools.partial(_combination, outer, absorbs)
    layout, names = outer.fit.layout, smaller._sample.flat_names(inner.fit.family)
    origin, columns = np.zeros(layout.size), np.zeros((layout.size, inner.fit.layout.coef_count))
    # Equal columns have equal products with a random vector, which spares most of them a fit.
    probe = np.random.default_rng(0).standard_normal(len(outer.rows.y))
    for k, (own, at) in enumerate(zip(inner.fit.layout.slices, layout.slices, strict=True)):
        small, large = (designs_of(each)[k] for each in (inner, outer))
        marks = np.where(outer.fit.estimates.aliased[at], np.nan, large.weighted_sums(probe))
        for j, mark in enumerate(small.weighted_sums(probe), own.start):
            if inner.fit.estimates.aliased[j]:
                continue
            if (same := np.isclose(marks, mark, rtol=_EQUAL, atol=0)).any():
                columns[at.start + np.argmax(same), j] = 1
            else:
                unit = np.eye(1, small.width, j - own.start)[0]
                columns[at, j] = combination(_times(small, unit), k, f"`{names[j]}`")
    offsets = (offsets_by_part(layout.parts, e.rows.offset, e.rows.columns) for e in (inner, outer))
    for k, pair in enumerate(zip(*offsets, strict=True)):
        own_offset, offset = (0 if each is None else each for each in pair)
        if not np.allclose(change := own_offset - offset, 0, atol=_EQUAL):
            origin[layout.slices[k]] = combination(change, k, "the difference of the offsets")

    columns = columns[:, columns.any(axis=0)]
    free = linalg.qr(columns.T, pivoting=True)[2][: columns.shape[1]]
    axes = np.diag(1.0 - layout.is_coef)
    axes[:, free] = columns @ np.linalg.inv(columns[free])
    return Subspace.of(origin - axes @ origin, axes)


def _times(design: Design, coef: Array) -> Array:
    return coef[0] * design.intercept + design.panels[0] @ coef[design.intercept :]


def _combination(outer: FitWithData, absorbs: bool, column: Array, k: int, what: str) -> Array:
    """Regress `column` on the design of predictor `k`, and require an exact fit.

    If the model `absorbs` a constant, the coefficients may leave one over.
    """
    design, active = designs_of(outer)[k], outer.rows.active
    column = np.where(active, column, 0)
    options = Options(weights=active.astype(float), cov=None)
    intercept = design.intercept or design.has_constant or absorbs
    found = fit_named(design.panels[0], column, Gaussian(), intercept, options, Names())[0]
    spread, size = np.var(column[active]), np.mean(column[active] ** 2)
    if found.deviance / found.nobs > _UNEXPLAINED * spread + _ROUNDING * size:
        raise ValueError(
            f"The models are not nested: {what} is no combination of the larger model's columns. "
            "Pass the smaller model first; compare models that are not nested by AIC."
        )
    return found.estimates.finite[-design.width :]


def _require_same_rows(inner: FitWithData, outer: FitWithData) -> None:
    first, second = inner.rows, outer.rows
    if len(first.y) != len(second.y):
        raise ValueError(
            f"The models were fitted to different rows, {len(first.y):,} and {len(second.y):,} of "
            "them. If values are missing, drop the rows that either lacks, and fit both again."
        )
    shared = [k for k in first.columns if k in second.columns and not is_offset_column(k)]
    pairs = {
        "weights": (first.weight, second.weight),
        "responses": (first.response, second.response),
        **{f"columns[{name!r}]": (first.columns[name], second.columns[name]) for name in shared},
    }
    for name, pair in pairs.items():
        if (differs := (first.active | second.active) & ~np.isclose(*pair, _EQUAL, 0)).any():
            raise ValueError(
                f"The models were fitted to different rows: their {name} differ, first in row "
                f"{np.argmax(differs)} of those that were kept."
            )


def _require_nested_families(inner: FitWithData, outer: FitWithData) -> None:
    first, second = inner.fit.family, outer.fit.family
    require_nested_families(first, second)
    values = (
        jax.tree.leaves(
            [[f.constants for f in each.functions], [each.fixed[k] for k in second.fixed]]
        )
        for each in (first, second)
    )
    if not all(map(np.array_equal, *values, strict=False)):
        raise ValueError(
            "The models are not nested: their families are held at different values. "
            "Give both the same, or let the larger estimate them."
        )
