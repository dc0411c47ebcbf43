"""The predictions and diagnostics of a model."""

from collections.abc import Mapping
from typing import Any, Literal

import pandas as pd

from jaxglm.models._fitted import Fitted
from jaxglm.models._prediction import NewRows, confidence_band
from jaxglm.models._tables import critical_value


class Checking(Fitted):
    def predict(
        self,
        data: Any = None,
        scale: Literal["response", "link"] = "response",
        *,
        interval: Literal["confidence"] | None = None,
        level: float = 0.95,
        offset: Any = None,
        exposure: Any = None,
        columns: Mapping[str, Any] | None = None,
    ) -> pd.Series | pd.DataFrame:
        """One value for each row of `data`, or of the fitted rows; NaN where an input is missing.

        Per-row values are read from the columns that the fit named, unless they are given here.
        With `interval`, the result has the columns estimate, lower and upper.
        """
        if interval not in ("confidence", None):
            raise ValueError(f"`interval` must be 'confidence' or None, not {interval!r}.")
        if data is not None:
            rows = self._new_rows(data, scale, offset, exposure, columns)
        elif offset is None and exposure is None and columns is None:
            rows = NewRows.of_sample(self._sample)
        else:
            raise ValueError("`offset`, `exposure` and `columns` go with `data`; pass it too.")
        if interval is None:
            return rows.predicted(self.fit, scale)
        return confidence_band(self.fit, rows, scale, critical_value(self.fit, level))
