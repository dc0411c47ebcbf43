"""Fitting from arrays: the sweep over rows, the routes through the solver, and the result."""

from jaxglm.fitting._complaints import Names, limit_note
from jaxglm.fitting._fit import fit, fit_named
from jaxglm.fitting._many import batched, fit_many
from jaxglm.fitting._options import Options
from jaxglm.fitting._penalties import Ridge
from jaxglm.fitting._result import Contrast, Fit, Test
from jaxglm.fitting._status import ConvergenceError, FitWarning, Status

__all__ = [
    "Contrast",
    "ConvergenceError",
    "Fit",
    "FitWarning",
    "Names",
    "Options",
    "Ridge",
    "Status",
    "Test",
    "batched",
    "fit",
    "fit_many",
    "fit_named",
    "limit_note",
]
