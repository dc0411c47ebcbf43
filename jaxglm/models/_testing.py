"""The tests and intervals of a model."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxglm.fitting import (
    Test,
)
from jaxglm.models._fitted import Fitted


class Testing(Fitted):
    def confint(self, level: float = 0.95, method: Literal["wald"] = "wald") -> pd.DataFrame:
        if method != "wald":
            raise ValueError(f"`method` must be 'wald', not {method!r}.")
        return self.table(level)[["lower", "upper"]]

    def wald_test(self, hypothesis: str | Any, r: Any = 0) -> Test:
        """Test constraints jointly: text such as "a = b, c = 0", or `hypothesis @ coef = r`."""
        matrix, values, _ = self._constraints(hypothesis)
        test = self.fit.wald_test(matrix, values + r if isinstance(hypothesis, str) else r)
        if np.isnan(test.statistic):
            raise ValueError(
                "This hypothesis cannot be tested: it contradicts itself, or it involves a "
                "coefficient that is aliased, infinite or otherwise without a standard error."
            )
        return Test(float(test.statistic), int(test.df), float(test.p))
