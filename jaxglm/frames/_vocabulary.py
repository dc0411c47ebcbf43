"""The functions that every formula may call: formulaic's, and R's under their R names."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, basis_spline, stateful_transform
from formulaic.transforms import poly as orthogonal_polynomials
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from numpy.typing import ArrayLike

from ._names import listing
from ._table import Floats, holds_numbers, plain_column


class Factor(NamedTuple):
    """Values that are declared categorical, and how to code them."""

    values: pd.Series
    contrasts: Contrasts


def categorical(values: Any, contrasts: Any = None, *, levels: ArrayLike | None = None) -> Factor:
    series = values.values if isinstance(values, Factor) else plain_column(values, "A factor")
    if series.dtype.kind == "f" and series.abs().max() >= 2**53:
        raise ValueError("these codes are too large to tell apart as floats; store them as text")
    if levels is not None:
        known = pd.Index(levels, dtype=object)
        codes = known.get_indexer(series.astype(object))
        if len(outside := series[(codes < 0) & series.notna()]):
            raise ValueError(f"`levels` leaves out {listing(outside.unique().tolist())}")
        series = pd.Series(pd.Categorical.from_codes(codes, known))
    if isinstance(contrasts, type):
        contrasts = contrasts()
    if contrasts is not None and not isinstance(contrasts, Contrasts):
        contrasts = CustomContrasts(contrasts)
    return Factor(series, contrasts or TreatmentContrasts())


def factor(values: Any, levels: ArrayLike | None = None) -> Factor:
    return categorical(values, levels=levels)


def relevel(values: Any, ref: Any) -> Factor:
    return categorical(values, TreatmentContrasts(base=ref))


def log(x: Any, base: Any = None) -> Any:
    """R's `log`. NumPy's would take a second argument for the array to write to."""
    return np.log(x) if base is None else np.log(x) / np.log(base)


def cbind(*columns: Any) -> Floats:
    series = [plain_column(column, "An argument of cbind") for column in columns]
    if not all(holds_numbers(column) for column in series):
        raise ValueError("every argument must hold numbers")
    return np.column_stack([column.to_numpy(np.float64) for column in series])


@stateful_transform
def poly(x: Floats, degree: int = 1, raw: bool = False, _state: Any = None) -> Any:
    if not raw and not _state and (distinct := len(pd.unique(np.asarray(x)))) <= degree:
        raise ValueError(f"the degree must be less than the {distinct} distinct values")
    basis = orthogonal_polynomials(x, degree, raw, _state=_state)
    # formulaic numbers raw powers from 0.
    return dict(enumerate(np.asarray(basis).T, start=1)) if raw else basis


@stateful_transform
def bs(x: Floats, *args: Any, _state: Any = None, **options: Any) -> Any:
    """formulaic's B-splines, which beyond the fitted range go on with a warning, as R's do."""
    basis = basis_spline(x, *args, _state=_state, **{"extrapolation": "extend", **options})
    low, high = _state["lower_bound"], _state["upper_bound"]
    if "extrapolation" not in options and (np.min(x) < low or np.max(x) > high):
        warnings.warn(
            f"bs() is extrapolated beyond its range [{low:g}, {high:g}], where a polynomial "
            "can be far off. ns() is linear there.",
            stacklevel=2,
        )
    return basis


@stateful_transform
def ns(
    x: Floats,
    df: int = 1,
    knots: Sequence[float] | None = None,
    *,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    _state: Any = None,
) -> dict[int, Floats]:
    """Natural cubic splines, in the basis of R's `splines::ns`."""
    from scipy.interpolate import BSpline  # slow to import

    x = np.asarray(x, np.float64)
    if not _state:
        low = x.min() if lower_bound is None else lower_bound
        high = x.max() if upper_bound is None else upper_bound
        if knots is None:
            inner = np.quantile(x[(low <= x) & (x <= high)], np.arange(1, df) / df)
        else:
            inner = np.sort(np.ravel(knots))
        if df < 1 or low >= high or np.any((inner <= low) | (inner >= high)):
            raise ValueError(
                f"the knots {inner.tolist()} must lie strictly between {low:g} and {high:g}; "
                "choose another df, or give knots"
            )
        _state["knots"] = np.r_[[low] * 4, inner, [high] * 4]
    padded = _state["knots"]
    ends = padded[[0, -1]]
    # The first B-spline is left to the intercept. Of the rest, keep the combinations that
    # have no curvature at either end, and continue them as straight lines.
    splines = np.eye(len(padded) - 4)[:, 1:]
    curvature = BSpline(padded, splines, 3)(ends, nu=2)
    natural = BSpline(padded, splines @ np.linalg.qr(curvature.T, "complete").Q[:, 2:], 3)
    inside = np.clip(x, *ends)
    basis = natural(inside) + (x - inside)[:, None] * natural(inside, nu=1)
    return dict(enumerate(basis.T, start=1))


_FROM_FORMULAIC = (
    *("np", "log2", "log10", "exp", "exp2", "I", "center", "scale", "standardize"),
    *("cc", "cr", "cs", "contr", "Treatment", "Sum", "Helmert", "Diff", "Poly"),
)

# For functions of R that formulas do not have.
INSTEAD = {
    "cut": "Write pd.cut(x, [0, 10, 20]), with pandas imported as pd.",
    "s": "For a smooth term write a spline, such as ns(x, 4).",
    "strata": "Name the matched sets with conditional_logit(..., group=).",
    "Surv": "For a time to an event, use hazard('event ~ terms', data, time=, breaks=).",
}

VOCABULARY: dict[str, Any] = {name: TRANSFORMS[name] for name in _FROM_FORMULAIC} | {
    "C": categorical,
    "factor": factor,
    "relevel": relevel,
    "cbind": cbind,
    "poly": poly,
    "bs": bs,
    "ns": ns,
    "log": log,
    "sqrt": np.sqrt,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "pmin": np.minimum,
    "pmax": np.maximum,
    "ifelse": np.where,
    "c": lambda *values: list(values),
    "pi": np.pi,
    "TRUE": True,
    "FALSE": False,
    # Only these built-ins, so that an absent column `id` or `type` is reported as absent.
    **{
        builtin.__name__: builtin for builtin in (abs, round, min, max, len, range, str, int, float)
    },
}
