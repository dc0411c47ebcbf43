"""Generalized linear models on JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxglm.families import (
    Binomial,
    Family,
    Gamma,
    Gaussian,
    InverseGaussian,
    Link,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
    between,
    positive,
    power_link,
    real,
)
from jaxglm.fitting import (
    ConvergenceError,
    Fit,
    FitWarning,
    Ridge,
    Status,
    batched,
    fit,
    fit_many,
)

if TYPE_CHECKING:
    from jaxglm.models import Model, glm

__all__ = [
    "Binomial",
    "ConvergenceError",
    "Family",
    "Fit",
    "FitWarning",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "Link",
    "Model",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "Ridge",
    "Status",
    "batched",
    "between",
    "fit",
    "fit_many",
    "glm",
    "positive",
    "power_link",
    "real",
]


def __getattr__(name: str) -> Any:
    """Load pandas and formulaic only for those who use data frames."""
    if name in ("Model", "glm"):
        return getattr(importlib.import_module("jaxglm.models"), name)
    raise AttributeError(f"module 'jaxglm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
