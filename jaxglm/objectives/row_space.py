"""A ridge with more columns than rows, stated as one with a column for each row.

The maximum lies in the span of the rows (Hastie and Tibshirani, 2004). Divide each column by the
root of its strength, and let `X' = QR`. Then the coefficients are `Q g`, where g solves the same
problem for the design `R'` under a ridge of 1. Outside that span the Hessian is the ridge alone, so
the whole of it is solved by

    H^-1 = Q (narrow H)^-1 Q' + (I - QQ') (ridge)^-1.

Q is orthonormal even if rows repeat or have no weight, and is never differentiated.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from jaxglm.design.rows import Rows
from jaxglm.linalg.centred import Centred
from jaxglm.linalg.dense import orthonormal_columns
from jaxglm.linalg.hessian import Solvable
from jaxglm.objectives.layout import Layout
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.runtime.arrays import Array, namespace


class RowSpace(NamedTuple):
    """The first column of the design, which may be an intercept, stays as it is."""

    layout: Layout
    ridge: Any
    """The wide problem's penalty."""
    span: Array
    """Q, with a row for each of the other columns."""

    @classmethod
    def of(cls, rows: Rows, problem: Problem) -> Self:
        space = cls(problem.model.layout, problem.penalty, None)  # type: ignore[arg-type]
        return space._replace(span=orthonormal_columns(space._scaled(rows, problem)[1].T))

    @property
    def strengths(self) -> Array:
        return self.ridge.base[1 : self.layout.widths[0]]

    @property
    def _width(self) -> int:
        return 1 + self.span.shape[1]

    @property
    def _roots(self) -> Array:
        return namespace(self).sqrt(namespace(self).where(self.strengths > 0, self.strengths, 1))

    def _scaled(self, rows: Rows, problem: Problem) -> tuple[Array, Array, Array]:
        """Return the first column unless it is implicit, the others, and the usable rows."""
        assert problem.model.centres is not None
        xp, design = namespace(rows, self), rows.in_one_float_type().designs[0]
        (X,) = design.centred(problem.model.centres[0]).panels
        finite = xp.isfinite(xp.sum(X**2, axis=1))
        # A row without weight stays in the span, for the derivative in that weight.
        X, lead = xp.where(finite[:, None], X, 0), 1 - design.intercept
        return X[:, :lead], X[:, lead:] / self._roots, finite | ~rows.active

    def narrow_rows(self, rows: Rows, problem: Problem) -> Rows:
        first, others, usable = self._scaled(rows, problem)
        xp = namespace(others)
        X = xp.where(usable[:, None], xp.hstack([first, others @ self.span]), xp.nan)
        return rows._replace(designs=(rows.designs[0].replace(panels=(X,)),))

    def narrow_problem(self, problem: Problem) -> Problem:
        xp, wide, width = namespace(self), self.layout, self._width
        layout = dataclasses.replace(wide, widths=(width,) * len(wide.parts))
        unit = 1 + 0 * self.strengths.sum()  # an invalid strength is NaN, and must stay so
        base = xp.where(layout.is_coef & ~layout.is_first, unit, self.cut(self.ridge.base))
        if isinstance(self.ridge, Centred):
            penalty = Centred(base, width, wide.classes).written_out()
        else:
            penalty = xp.diag(base)
        start = dict(problem.start)
        if "coef" in start:
            given = xp.where(xp.isfinite(start["coef"]), start["coef"], 0)
            centred = problem.model.uncentred(xp.pad(given, (0, len(wide.bounded))), back=True)
            start["coef"] = self.narrow_params(centred)[: layout.coef_count]
        return problem._replace(
            model=RowModel(problem.model.family, layout),
            plan=dataclasses.replace(problem.plan, row_space=False),
            penalty=penalty,
            start=start,
        )

    def narrow_params(self, params: Array) -> Array:
        return self._mapped(
            params, self.layout.widths[0], lambda own: own * self._roots @ self.span
        )

    def cut(self, vector: Array) -> Array:
        """Narrow a vector in which only the first columns and the extras matter."""
        return self._mapped(vector, self.layout.widths[0], lambda own: own[:, : self._width - 1])

    def narrow_score(self, score: Array) -> Array:
        return self._mapped(score, self.layout.widths[0], lambda own: own / self._roots @ self.span)

    def widened(self, narrow: Array) -> Array:
        """Take narrow parameters, along the last axis, to the wide problem's."""
        return self._mapped(narrow, self._width, lambda g: g @ self.span.T / self._roots)

    def unpenalised(self, narrow: Array) -> Array:
        """Widen a vector that is zero, or false, for whatever the ridge holds."""
        xp, shape = namespace(narrow), (len(self.layout.parts), len(self.span))
        return self._mapped(narrow, self._width, lambda g: xp.zeros(shape, g.dtype))

    def solved_outside(self, right: Array) -> Array:
        """Return `(I - QQ') (ridge)^-1 right`, along the last axis."""

        def solved(own: Array) -> Array:
            own = own / self._roots
            own = (own - own @ self.span @ self.span.T) / self._roots
            # The inverse of `I - 11' / classes` is `I + 11'`.
            return own + own.sum(axis=-2, keepdims=True) if isinstance(self.ridge, Centred) else own

        width = self.layout.widths[0]
        return self._mapped(right, width, solved) * (self.layout.is_coef & ~self.layout.is_first)

    def wide_inverse(self, narrow: Array) -> Array:
        identity = namespace(narrow).eye(self.layout.size, dtype=narrow.dtype)
        return self.widened(self.widened(narrow).T) + self.solved_outside(identity)

    def _mapped(self, array: Array, width: int, function: Callable[[Array], Array]) -> Array:
        """Apply a function to each predictor's entries after the first, as (..., K, width - 1)."""
        xp, count, axes = namespace(array, self), len(self.layout.parts), array.shape[:-1]
        coef = array[..., : count * width].reshape(*axes, count, width)
        coef = xp.concatenate([coef[..., :1], function(coef[..., 1:])], -1)
        return xp.concatenate([coef.reshape(*axes, -1), array[..., count * width :]], -1)


class WideHessian(NamedTuple):
    """The observed information of the wide problem."""

    narrow: Solvable
    space: RowSpace

    def solver(self) -> Callable[[Array], Array]:
        solve, space = self.narrow.solver(), self.space
        return lambda b: space.widened(solve(space.narrow_score(b))) + space.solved_outside(b)
