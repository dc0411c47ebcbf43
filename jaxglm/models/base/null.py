"""The null model: only the intercept, if there is one, the offset and the weights."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxglm._status import FitWarning, Status
from jaxglm.families import Likelihood
from jaxglm.fitting.options import MAX_ITER, Options
from jaxglm.fitting.result.fit import Fit
from jaxglm.objectives.penalties import Ridge

_MANY_PARTS = 50


def null_design(rows: int, has_intercept: Sequence[bool], family: Likelihood) -> Any:
    """Return a constant column for each linear predictor.

    Without an intercept the column is zero, and `null_fit` fixes its coefficient with a ridge.
    """
    constants = [np.full((rows, 1), float(has)) for has in has_intercept]
    if len(constants) == 1 or family.one_design:
        return constants[0]
    return dict(zip(family.parts, constants, strict=True))


def null_deviance(
    fit: Fit,
    has_intercept: Sequence[bool],
    options: Options,
    refit: Callable[[Likelihood, Options], Fit],
) -> float:
    if not fit.family.has_deviance:
        return math.nan
    null = null_fit(fit.family.held_at(fit.extra), has_intercept, options, refit)
    return float(null.deviance) if null.status < Status.NOT_CONVERGED else math.nan


def null_fit(
    family: Likelihood,
    has_intercept: Sequence[bool],
    options: Options,
    refit: Callable[[Likelihood, Options], Fit],
) -> Fit:
    """Fit the null model with `refit`, which fits the rows to their `null_design`."""
    options = options._replace(
        # A ridge leaves intercepts alone, and lets very many classes do without a matrix.
        penalty=None if all(has_intercept) and len(family.parts) < _MANY_PARTS else Ridge(1.0),
        bounds=None,
        cov=None,
        cluster=None,
        method="newton",
        start=None,
        tol=None,
        max_iter=MAX_ITER,
        on_failure="last",
    )
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return refit(family, options)
