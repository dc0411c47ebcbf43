"""Tests of one subspace of a model's parameters within another."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
from scipy import special

from jaxglm.fitting.result.fit import Fit, Test
from jaxglm.fitting.result.tails import wald_p
from jaxglm.inference.refits import Refit, Refitter, Subspace
from jaxglm.runtime.arrays import Array

TestKind = Literal["lr", "wald", "score", "F"]


class NestedTests:
    """One kind of test, with the dispersion and covariance of the whole `fit`."""

    def __init__(
        self, fit: Fit, kind: TestKind | None, robust: bool, refitter: Callable[[], Refitter]
    ) -> None:
        """Choose the test. `refitter` is called at most once, and only if a test needs the rows."""
        self.fit, self.kind = fit, ("wald" if robust else "lr") if kind is None else kind
        if self.kind not in get_args(TestKind):
            raise ValueError(f"`test` must be one of {get_args(TestKind)}, not {kind!r}.")
        if self.kind == "F" and fit.t_df is None:
            raise ValueError(
                f"An F test is for an estimated dispersion, and this {fit.family.name} model "
                f"fixes it at {fit.dispersion:g}. Use test='lr', or a quasi-family."
            )
        self.by_wald = self.kind == "wald" or (self.kind == "F" and robust)
        self._refitter = functools.cache(refitter)
        self._last: tuple[Subspace, Refit] | None = None

    def __call__(self, smaller: Subspace, larger: Subspace) -> Test:
        if self.by_wald:
            return self.referred(*_wald(self.fit, smaller, larger))
        refitter = self._refitter()
        if (df := refitter.rank(larger) - refitter.rank(smaller)) == 0:
            return self.referred(np.nan, 0)
        null = self._maximum(smaller)
        if self.kind == "score":
            change = refitter.score_statistic(null, larger)
        else:
            change = np.maximum(2 * (self._maximum(larger).merit - null.merit), 0)
        with np.errstate(all="ignore"):  # a perfect fit has dispersion zero
            return self.referred(change / self.fit.dispersion, df)

    def referred(self, statistic: float, df: int) -> Test:
        """Refer a chi-square `statistic` to its distribution, or to F where the test takes that."""
        if df == 0:
            return Test(np.nan, 0, np.nan)
        if self.kind in ("wald", "F") and self.fit.t_df is not None:
            p = wald_p(np.float64(statistic), df, self.fit.t_df)
        else:
            p = special.chdtrc(df, statistic)
        return Test(float(statistic / df if self.kind == "F" else statistic), int(df), float(p))

    def _maximum(self, space: Subspace) -> Refit:
        """Refit in `space`. The last refit is kept, since sequential tests need each one twice."""
        if self._last is None or not self._last[0].equals(space):
            self._last = space, self._refitter().maximum(space)
        return self._last[1]


def _wald(fit: Fit, smaller: Subspace, larger: Subspace) -> tuple[float, int]:
    """Return Wald's statistic and df for the constraints of `smaller`, given those of `larger`."""
    count, estimated = fit.layout.coef_count, ~fit.estimates.aliased
    if not (tested := smaller.held & ~larger.held & estimated).any():
        return np.nan, 0
    R, r = _constraints(smaller, tested, count)
    if (given := larger.held & estimated).any():
        G, g = _constraints(larger, given, count)
        cov = fit.estimates.cov[:count, :count]
        variance = np.sum(G @ cov * G, axis=1)
        scale = np.where(variance > 0, variance, 1) ** -0.5
        G, g = G * scale[:, None], g * scale
        weights = R @ cov @ G.T @ np.linalg.pinv(G @ cov @ G.T, hermitian=True)
        R, r = R - weights @ G, r - weights @ g
    reduced = dataclasses.replace(fit, estimates=fit.estimates.without_aliased())
    return reduced.wald_test(R, r).statistic, len(R)


def _constraints(space: Subspace, held: Array, count: int) -> tuple[Array, Array]:
    matrix = (np.eye(len(held)) - space.axes)[held]
    return matrix[:, :count], matrix @ space.origin
