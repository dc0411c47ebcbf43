"""Fits hierarchical loglinear models to contingency tables, as Poisson regressions.

Independent Poisson counts give the same estimates as multinomial sampling (Birch, 1963).
"""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import special

from jaxglm._status import FitWarning, Status
from jaxglm.design.labels import first_rows, require_clean
from jaxglm.families import Poisson
from jaxglm.fitting.arguments import as_numbers
from jaxglm.fitting.options import MAX_ITER, OnFailure, Options
from jaxglm.formula.frames.table import Table
from jaxglm.models.base.bootstrap import Bootstrap, Resampling
from jaxglm.models.base.fitted import Absent
from jaxglm.models.base.model import Model
from jaxglm.models.data.sample import Sample


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LoglinearModel(Model):
    """The result of `loglinear`: a Poisson model whose rows are the cells."""

    observed: pd.Series
    """The counts by cell; NaN for a structural zero. None in a loaded model."""
    as_array: bool
    df: int
    """The degrees of freedom of G-squared. Unlike `df_resid`, they allow for empty margins."""

    from_arrays = Absent("Use `loglinear`.")
    marginal_effects = Absent(
        "None of its factors is a response on which the others have an effect. Use `glm` with "
        "that factor as the response and the counts as `freq_weights`."
    )

    @property
    def g_squared(self) -> float:
        """The likelihood-ratio statistic against the saturated model."""
        return self.deviance

    @property
    def pearson(self) -> float:
        """Pearson's chi-squared statistic."""
        fitted = self.fitted.to_numpy()
        squares = (self.observed.dropna().to_numpy() - fitted) ** 2
        return float(np.sum(squares[fitted > 0] / fitted[fitted > 0]))

    @property
    def p(self) -> float:
        """The p-value of `g_squared` on `df` degrees of freedom."""
        return float(special.chdtrc(self.df, self.g_squared)) if self.df else np.nan

    @property
    def fitted_table(self) -> np.ndarray | pd.Series:
        """The fitted counts, shaped as the given array or as a Series indexed by the factors."""
        fitted, cells = self.fitted, self.observed.index
        table = np.zeros(len(cells))
        table[self._sample.positions] = fitted
        return table.reshape(cells.levshape) if self.as_array else pd.Series(table, cells)

    def bootstrap(
        self, draws: int = 1000, seed: int = 0, method: Resampling | None = None
    ) -> Bootstrap:
        """Refit to `draws` tables of Poisson counts around the fitted ones."""
        if method not in ("parametric", None):
            raise ValueError(
                "The cells of a table are fixed, and no sample that could be drawn again. "
                "Use method='parametric'."
            )
        return super().bootstrap(draws, seed, "parametric")


def loglinear(
    table: Any,
    margins: Sequence[Any],
    *,
    counts: str | None = None,
    names: Sequence[str] | None = None,
    structural_zeros: Any = None,
    start: Any = None,
    tol: float | None = None,
    max_iter: int = MAX_ITER,
    on_failure: OnFailure = "error",
) -> LoglinearModel:
    """Fit the loglinear model that reproduces the given margins of a table.

    Args:
        table: an array of counts, or a data frame with a column per factor and one of counts. In
            a frame, cells that repeat are added and cells that are absent are zero. A column of
            numbers is a factor only if `margins` names it.
        margins: such as [(0, 1), (2,)] or [("sex", "dept"), "admitted"].
        counts: the frame's column of counts, unless it is the only numeric one outside `margins`.
        names: for an array's axes: A, B, ... by default.
        structural_zeros: true for the cells that cannot occur, in the shape of the array or with
            a value for each row of the frame. A count of NaN says the same.

    The other arguments are those of `glm`.
    """
    options = Options(start=start, tol=tol, max_iter=max_iter, on_failure=on_failure)
    margins = [[m] if isinstance(m, str | Integral) else list(m) for m in margins]
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    as_array = not isinstance(frame, nw.DataFrame | Mapping)
    if as_array:
        observed = _cells_of_array(table, names, structural_zeros)
    else:
        used = {factor for margin in margins for factor in margin}
        labels = list(table) if isinstance(table, Mapping) else frame.columns  # may be numbers
        columns = Table(table).to_pandas().set_axis(labels, axis=1)
        observed = _cells_of_frame(columns, used, counts, structural_zeros)
    cells = observed.index
    factors = dict(enumerate(cells.names)) | {name: name for name in cells.names}
    if unknown := [factor for margin in margins for factor in margin if factor not in factors]:
        raise ValueError(f"`margins` names {unknown}, but the factors are {list(cells.names)}.")

    levels = dict(zip(cells.names, cells.levels, strict=True))
    data = {k: pd.Categorical(cells.get_level_values(k), own) for k, own in levels.items()}
    varying = [[factors[f] for f in margin if len(levels[factors[f]]) > 1] for margin in margins]
    terms = [" * ".join(f"`{name}`" for name in margin) for margin in varying if margin]
    formula = f"`{observed.name}` ~ {' + '.join(terms) or 1}"
    data[observed.name] = observed.to_numpy()
    sample = Sample.from_frame(formula, data, Poisson(), options, {})[0]
    zeros = f"; structural zeros: {sample.dropped}" * bool(sample.dropped)
    sample = dataclasses.replace(
        sample, formula=formula.replace("`", ""), index=cells[sample.positions], dropped=0
    )
    poisson = Model.of(sample, Poisson())
    model = LoglinearModel(
        poisson.fit, sample, observed, as_array, _degrees_of_freedom(poisson), plan=poisson.plan
    )
    remark = (
        f"Loglinear model of {observed.sum():,.0f} counts{zeros}. G-squared {model.g_squared:.2f}, "
        f"Pearson's statistic {model.pearson:.2f}, on {model.df} df"
    )
    remark += f"; p = {model.p:.2g}" if model.df else ""
    return dataclasses.replace(model, _sample=dataclasses.replace(sample, remark=remark))


def _degrees_of_freedom(model: Model) -> int:
    """Count the cells with a positive fitted count, less the parameters that they determine.

    Cells under an empty margin are fitted as exactly zero, so they cannot show a lack of fit
    (Fienberg and Rinaldo, 2012, "Maximum likelihood estimation in log-linear models").
    """
    if model.status != Status.SEPARATED:
        return int(model.df_resid)
    if not (positive := model.fitted.to_numpy() > 0).any():
        return 0
    sample = dataclasses.replace(model._sample, options=Options(weights=1.0 * positive, cov=None))
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # of aliased columns
        return int(Model.of(sample, Poisson()).df_resid)


def _cells_of_array(table: Any, names: Sequence[str] | None, structural: Any) -> pd.Series:
    counts = np.array(as_numbers(table, "table"), float)
    names = [chr(ord("A") + axis) for axis in range(counts.ndim)] if names is None else list(names)
    if len(set(names)) != counts.ndim:
        raise ValueError(f"`names` must give a different name to each of the {counts.ndim} axes.")
    cells = pd.MultiIndex.from_product(map(range, counts.shape), names=names)
    response = "cell count" if "count" in names else "count"
    return pd.Series(_marked(counts, structural).ravel(), cells, name=response)


def _cells_of_frame(
    frame: pd.DataFrame, used: set, counts: str | None, structural: Any
) -> pd.Series:
    numeric = [name for name in frame.select_dtypes("number") if name not in used]
    if counts is None and len(numeric) == 1:
        counts = numeric[0]
    if counts not in numeric:
        raise ValueError(f"Say with `counts` which column holds the counts, among {numeric}.")
    factors = [name for name in frame if name in used or name not in numeric]
    if (missing := frame[factors].isna().any()).any():
        raise ValueError(f"`{missing.idxmax()}` has a missing value, so a count has no cell.")
    values = _marked(frame[counts].to_numpy(float, na_value=np.nan, copy=True), structural)
    columns = [_factor(frame[name]) for name in factors]
    cells = pd.MultiIndex.from_product(
        [pd.CategoricalIndex(c.categories, c.categories) for c in columns], names=factors
    )
    position = np.ravel_multi_index([column.codes for column in columns], cells.levshape)
    return pd.Series(np.bincount(position, values, len(cells)), cells, name=counts)


def _factor(column: pd.Series) -> pd.Categorical:
    factor = pd.Categorical(column).remove_unused_categories()
    if column.dtype != "category":
        require_clean(
            factor.categories.tolist(),
            lambda: first_rows(factor.codes, len(factor.categories)),
            repr(column.name),
            "store the column as a categorical",
        )
    return factor


def _marked(counts: np.ndarray, structural: Any) -> np.ndarray:
    if np.any(counts < 0):
        raise ValueError(f"Counts must be zero or more, but one is {np.nanmin(counts):g}.")
    if structural is not None:
        if np.shape(structural) != counts.shape:
            raise ValueError(f"`structural_zeros` must have the shape {counts.shape}.")
        counts[np.asarray(structural, bool)] = np.nan
    return counts
