"""Penalties on the coefficients."""

from typing import TypeAlias

import numpy as np

from jaxglm._arrays import Array, Node, as_leaf, namespace, stop_gradient
from jaxglm.fitting._problem import Model, Rows
from jaxglm.solver import invert


class Ridge(Node):
    """Adds `b' S b / 2` to the deviance over twice the total weight.

    The intercept, declared or a first column of ones, is never penalised.

    Args:
        strength: `S`, as a number, a value for each column of X, or a positive semidefinite
            matrix. A vector or matrix may also have an entry for every coefficient.
    """

    remark = "standard errors are from the penalised information"

    def __init__(self, strength: Array) -> None:
        self.strength = as_leaf(strength)

    def __repr__(self) -> str:
        return f"Ridge({self.strength if np.ndim(self.strength) == 0 else '...'})"

    @property
    def valid(self) -> Array:
        xp, strength = namespace(self), self.strength
        if np.ndim(strength) != 2:
            return xp.all((strength >= 0) & xp.isfinite(strength))
        info = xp.finfo(xp.result_type(strength, float))
        slack = len(strength) * info.eps * 10 * xp.abs(xp.diag(strength)) + info.tiny**0.5
        return xp.all(
            xp.isfinite(invert(stop_gradient((strength + strength.T) / 2 + xp.diag(slack))))
        )

    def hessian(self, rows: Rows, model: Model, total_weight: Array) -> Array:
        """On the scale of the log-likelihood; NaN if a strength is negative or not finite."""
        xp, strength, layout = namespace(self, rows), self.strength, model.layout
        if strength.ndim == 0:
            strength = xp.full(layout.coef_count, strength)
        matrix = xp.diag(strength) if strength.ndim == 1 else strength
        is_first = np.diff(layout.owner, prepend=-1) > 0
        columns = layout.is_coef & ~(is_first & layout.intercept)
        covered = layout.is_coef if len(matrix) == layout.coef_count else columns
        copies = len(layout.parts) if layout.one_design and len(matrix) < covered.sum() else 1
        if matrix.shape != (covered.sum() / copies,) * 2:
            raise ValueError(
                f"The ridge strength has shape {strength.shape}. Give a number, a vector with a "
                f"value for each of the {columns.sum()} columns, or a square matrix of that size."
            )
        placed = np.eye(layout.size, dtype=matrix.dtype)[:, covered]
        matrix = placed @ xp.kron(xp.eye(copies, dtype=matrix.dtype), matrix + matrix.T) @ placed.T

        ones = [xp.all((design.first_column == 1) | ~rows.active) for design in rows.designs]
        has_ones = xp.asarray([*layout.per_predictor(tuple(ones)), *[False] * len(layout.bounded)])
        charged = ~(is_first & has_ones[layout.owner])
        uncentring = model.uncentred(xp.eye(layout.size, dtype=matrix.dtype)) * charged[:, None]
        matrix = uncentring.T @ xp.where(self.valid, matrix / 2, 0) @ uncentring
        return xp.where(
            self.valid,
            (rows.total_weight if total_weight is None else total_weight) * matrix,
            xp.nan,
        )


Penalty: TypeAlias = Ridge
