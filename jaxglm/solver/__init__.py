"""Maximisation over `evaluate(params) -> (merit, score, information)`. It knows no GLM."""

from jaxglm.solver._drivers import loop, rarely, select
from jaxglm.solver._implicit import Optimum, differentiable
from jaxglm.solver._linalg import absolute_spectrum, identity_like, invert, orthogonalise
from jaxglm.solver._newton import Evaluation, Limits, maximise
from jaxglm.solver._path import Origin, Path, follow
from jaxglm.solver._quasi_newton import approach

__all__ = [
    "Evaluation",
    "Limits",
    "Optimum",
    "Origin",
    "Path",
    "absolute_spectrum",
    "approach",
    "differentiable",
    "follow",
    "identity_like",
    "invert",
    "loop",
    "maximise",
    "orthogonalise",
    "rarely",
    "select",
]
