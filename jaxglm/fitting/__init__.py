"""Fitting from arrays: the sweep over rows, the routes through the solver, and the result."""

from jaxglm.fitting._complaints import Names, limit_note
from jaxglm.fitting._fit import fit, fit_named
from jaxglm.fitting._inputs import as_designs, as_numbers
from jaxglm.fitting._many import batched, fit_many
from jaxglm.fitting._options import MAX_ITER, PER_ROW, Cov, Information, Method, OnFailure, Options
from jaxglm.fitting._penalties import Ridge
from jaxglm.fitting._predict import confidence_limits
from jaxglm.fitting._response import bind
from jaxglm.fitting._result import Contrast, Fit, Test
from jaxglm.fitting._status import ConvergenceError, FitWarning, Status

__all__ = [
    "MAX_ITER",
    "PER_ROW",
    "Contrast",
    "ConvergenceError",
    "Cov",
    "Fit",
    "FitWarning",
    "Information",
    "Method",
    "Names",
    "OnFailure",
    "Options",
    "Ridge",
    "Status",
    "Test",
    "as_designs",
    "as_numbers",
    "batched",
    "bind",
    "confidence_limits",
    "fit",
    "fit_many",
    "fit_named",
    "limit_note",
]
