"""Fits with names: formulas, tables, summaries."""

from jaxglm.models._glm import glm
from jaxglm.models._hazard import hazard
from jaxglm.models._loglinear import loglinear
from jaxglm.models._model import Model

__all__ = ["Model", "glm", "hazard", "loglinear"]
