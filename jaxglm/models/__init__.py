"""Fits with names: formulas, tables, summaries."""

from jaxglm.models._glm import callers_names, glm
from jaxglm.models._hazard import hazard
from jaxglm.models._loglinear import loglinear
from jaxglm.models._model import Model
from jaxglm.models._predicting import Predicting
from jaxglm.models._prediction import NewRows
from jaxglm.models._sample import Sample, added
from jaxglm.models._summary import Summary, report
from jaxglm.models._testing import Testing

__all__ = [
    "Model",
    "NewRows",
    "Predicting",
    "Sample",
    "Summary",
    "Testing",
    "added",
    "callers_names",
    "glm",
    "hazard",
    "loglinear",
    "report",
]
