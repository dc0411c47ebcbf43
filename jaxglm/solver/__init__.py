"""Maximisation over `evaluate(params) -> (merit, score, information)`. It knows no GLM."""

from jaxglm.solver._drivers import loop, rarely, select
from jaxglm.solver._implicit import Optimum, differentiable, newton_solve
from jaxglm.solver._linalg import (
    absolute_spectrum,
    identity_like,
    invert,
    orthogonalise,
    solve_among,
    solve_definite,
)
from jaxglm.solver._newton import Evaluation, Limits, maximise
from jaxglm.solver._path import Origin, Path, follow
from jaxglm.solver._proximal import Pursuit, damped, proximal_step
from jaxglm.solver._quasi_newton import approach
from jaxglm.solver._structured import LowRank, trace_of_product, written_out

__all__ = [
    "Evaluation",
    "Limits",
    "LowRank",
    "Optimum",
    "Origin",
    "Path",
    "Pursuit",
    "absolute_spectrum",
    "approach",
    "damped",
    "differentiable",
    "follow",
    "identity_like",
    "invert",
    "loop",
    "maximise",
    "newton_solve",
    "orthogonalise",
    "proximal_step",
    "rarely",
    "select",
    "solve_among",
    "solve_definite",
    "trace_of_product",
    "written_out",
]
