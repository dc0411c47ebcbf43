"""Predictions of a model for new rows, and their confidence limits."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxglm.families import Likelihood
from jaxglm.fitting import Fit, confidence_limits
from jaxglm.models._sample import Sample, added, by_part, column_keys, columns_among


class NewRows(NamedTuple):
    X: Any
    per_row: dict[str, Any]
    """The keyword arguments of `Fit.predict`."""
    labels: pd.Index | None

    @classmethod
    def of_sample(cls, sample: Sample) -> Self:
        names = ("offset", "exposure", "columns")
        return cls(sample.X, {name: getattr(sample.options, name) for name in names}, sample.index)

    @classmethod
    def of_data(
        cls,
        data: Any,
        sample: Sample,
        family: Likelihood,
        scale: str,
        offset: Any,
        exposure: Any,
        columns: Mapping[str, Any] | None,
    ) -> Self:
        if sample.encoding is None:
            for name, value in (("offset", offset), ("exposure", exposure)):
                if value is None and getattr(sample.options, name) is not None:
                    raise ValueError(f"The fit had `{name}`, so a prediction needs it too.")
            per_row = {"offset": offset, "exposure": exposure, "columns": columns}
            return cls(_in_fitted_order(data, sample), per_row, _labels(data))
        needed = (
            family.mean_arguments & set(sample.options.columns or ()) if scale != "link" else ()
        )
        columns = dict.fromkeys(needed) | dict(columns or {})
        found = sample.encoding.encode(
            data, {"offset": offset, "exposure": exposure} | column_keys(columns)
        )
        per_row = {
            "offset": added(found.per_row.get("offset"), found.offset),
            "exposure": found.per_row.get("exposure"),
            "columns": columns_among(found.per_row, columns),
        }
        return cls(by_part(found.designs, family, sample.drops_intercept), per_row, found.index)

    def predicted(self, fit: Fit, scale: Any) -> pd.Series | pd.DataFrame:
        values = fit.predict(_to_numpy(self.X), **_to_numpy(self.per_row), scale=scale)
        if values.ndim == 2:
            return pd.DataFrame(
                values,
                self.labels,
                list(fit.family.parts if scale == "link" else fit.family.levels or ()),
            )
        return pd.Series(values, self.labels)


def confidence_band(fit: Fit, rows: NewRows, scale: Any, critical: float) -> pd.DataFrame:
    estimate = rows.predicted(fit, scale).to_numpy()
    if estimate.ndim == 2:
        raise ValueError("Intervals are for predictions with one value per row; this has several.")
    lower, upper = confidence_limits(
        fit, _to_numpy(rows.X), critical, scale, **_to_numpy(rows.per_row)
    )
    return pd.DataFrame({"estimate": estimate, "lower": lower, "upper": upper}, rows.labels)


def _to_numpy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _to_numpy(entry) for name, entry in value.items()}
    return None if value is None else np.asanyarray(value)


def _labels(data: Any) -> pd.Index | None:
    return data.index if isinstance(data, pd.DataFrame) else None


def _in_fitted_order(data: Any, sample: Sample) -> Any:
    """A frame that has the model's column names is read by name, not by position."""
    names = list(sample.names[0][sample.add_intercept :])
    found = set(getattr(data, "columns", ()))
    if found & set(names) and (missing := [name for name in names if name not in found]):
        raise ValueError(f"The new data lack the columns {missing}.")
    return data[names] if found & set(names) else data
