"""What the solvers ask of an objective. A new one starts here; `grouped/` has three of them.

A GLM needs no class: `fitting/algorithms/newton.py` makes its `evaluate` from `block_sums.py`,
which sums over the rows, and `glm.py`, which adds the penalty.
"""

from typing import Protocol

from jaxglm.optimize.newton import Evaluation
from jaxglm.runtime.arrays import Array, namespace


class Objective(Protocol):
    """A function that `optimize.newton.maximise` can maximise."""

    def evaluate(self, params: Array) -> Evaluation: ...


class LogLikelihood(Objective, Protocol):
    """An objective whose maximum may be at infinity, where `optimize.homotopy` follows it."""

    def evaluate(self, params: Array, basis: Array | None = None) -> Evaluation:
        """Give the score and information along the columns of `basis`, if there is one.

        They must be summed in that basis. Rotating them afterwards would lose a faint curvature.
        """
        ...


def loglik_evaluation(loglik: Array, score: Array, information: Array) -> Evaluation:
    """Give a log-likelihood the scales of parameters whose information is about 1."""
    xp = namespace(score)
    return Evaluation(loglik, score, information, xp.ones_like(score), xp.ones(()), xp.zeros(()))
