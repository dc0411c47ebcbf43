"""Generalized linear models on JAX."""

from jaxglm._status import ConvergenceError, FitWarning, Status
from jaxglm.families import (
    Beta,
    Binomial,
    Family,
    Gamma,
    Gaussian,
    Hurdle,
    InverseGaussian,
    Link,
    Multinomial,
    NegativeBinomial,
    Ordinal,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
    StudentT,
    Tweedie,
    ZeroInflated,
    aranda_ordaz_link,
    between,
    box_cox_link,
    positive,
    power_link,
    real,
)
from jaxglm.fitting.fit import fit
from jaxglm.fitting.fit_many import batched, fit_many
from jaxglm.fitting.result.fit import Fit
from jaxglm.objectives.penalties import ElasticNet, Firth, GroupLasso, Lasso, Ridge
from jaxglm.objectives.priors import Prior

# These need pandas and formulaic, which are loaded only for those who use them.
lazy from jaxglm.inference.multiplicity import adjust_p
lazy from jaxglm.inference.ratio_test import lr_test
lazy from jaxglm.inference.score_test import score_test
lazy from jaxglm.models.base.model import Model
lazy from jaxglm.models.base.nesting import compare
lazy from jaxglm.models.conditional_logit import conditional_logit
lazy from jaxglm.models.gee import gee
lazy from jaxglm.models.glm import glm
lazy from jaxglm.models.glmm import glmm
lazy from jaxglm.models.hazard import hazard
lazy from jaxglm.models.lasso_path import Path, path
lazy from jaxglm.models.loglinear import loglinear
lazy from jaxglm.storage.files import load

__all__ = [
    "Beta",
    "Binomial",
    "ConvergenceError",
    "ElasticNet",
    "Family",
    "Firth",
    "Fit",
    "FitWarning",
    "Gamma",
    "Gaussian",
    "GroupLasso",
    "Hurdle",
    "InverseGaussian",
    "Lasso",
    "Link",
    "Model",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Path",
    "Poisson",
    "Prior",
    "QuasiBinomial",
    "QuasiPoisson",
    "Ridge",
    "Status",
    "StudentT",
    "Tweedie",
    "ZeroInflated",
    "adjust_p",
    "aranda_ordaz_link",
    "batched",
    "between",
    "box_cox_link",
    "compare",
    "conditional_logit",
    "fit",
    "fit_many",
    "gee",
    "glm",
    "glmm",
    "hazard",
    "load",
    "loglinear",
    "lr_test",
    "path",
    "positive",
    "power_link",
    "real",
    "score_test",
]
