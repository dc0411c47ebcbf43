"""What a model is: families, links and their further parameters."""

from jaxglm.families._custom import Family
from jaxglm.families._exponential import (
    Binomial,
    Gamma,
    Gaussian,
    InverseGaussian,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
    as_family,
)
from jaxglm.families._extra import Estimated, between, positive, real
from jaxglm.families._functions import Values
from jaxglm.families._likelihood import Likelihood
from jaxglm.families._links import Link, power_link

__all__ = [
    "Binomial",
    "Estimated",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "Likelihood",
    "Link",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "Values",
    "as_family",
    "between",
    "positive",
    "power_link",
    "real",
]
