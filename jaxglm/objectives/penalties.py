"""Penalties on the coefficients."""

from typing import Any, ClassVar

import numpy as np

from jaxglm.linalg.centred import Centred, centring
from jaxglm.linalg.dense import invert
from jaxglm.linalg.low_rank import LowRank
from jaxglm.objectives.layout import Layout
from jaxglm.runtime.arrays import Array, ArrayLike, Node, as_leaf, namespace, stop_gradient


class Penalty(Node):
    remark: ClassVar[str]
    """What a summary says of the standard errors."""
    rule: ClassVar[str] = ""
    """What `valid` asks for."""

    @property
    def valid(self) -> Array:
        return True

    def terms(self, layout: Layout, penalised: Array, weight: Array) -> tuple[Any, Array | None]:
        """The Hessian of the quadratic part, NaN unless `valid`, and the strengths of `|b|`.

        Both are on the scale of a log-likelihood whose rows have this total `weight`.
        """
        return None, None


class Ridge(Penalty):
    """Adds `b' S b / 2` to the deviance over twice the total weight (Hoerl and Kennard, 1970).

    The intercept, declared or a first column of ones, is never penalised.

    Args:
        strength: `S`, as a number, a value for each column of X, or a positive semidefinite
            matrix. A vector or matrix may also have an entry for every coefficient.
    """

    remark = "standard errors are from the penalised information"
    rule = "The ridge strength must be finite and not negative; a matrix, semidefinite."

    def __init__(self, strength: ArrayLike) -> None:
        self.strength = as_leaf(strength)

    def __repr__(self) -> str:
        return f"Ridge({_shown(self.strength)})"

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

    def terms(self, layout: Layout, penalised: Array, weight: Array) -> tuple[Any, Array | None]:
        xp = namespace(self, penalised, weight)
        strength = _per_parameter(xp.where(self.valid, self.strength, 0), layout, penalised)
        strength = xp.where(self.valid, weight * (strength + strength.T) / 2, xp.nan)
        width, logits = layout.widths[0], len(layout.parts)
        if not (layout.classes and is_by_column(self.strength, width)):
            return LowRank(strength) if strength.ndim == 1 else strength, None
        if strength.ndim == 2:
            among = centring(logits, layout.classes).astype(strength.dtype)
            return xp.kron(among, strength[:width, :width]), None
        centred = Centred(strength, width, layout.classes)
        return LowRank(centred.diagonal()) if logits == 1 else centred, None


class ElasticNet(Penalty):
    """Adds `strength * (l1_ratio * |b| + (1 - l1_ratio) * b^2 / 2)` for each coefficient.

    This is the elastic net of Zou and Hastie (2005). The scale and the free intercept are those of
    `Ridge`. Coefficients can be exactly zero, and there are no standard errors.

    Args:
        strength: a number, or a value for each column of X.
        l1_ratio: from 0, a ridge, to 1, a lasso.
    """

    remark = "there are no standard errors, since the data chose which terms to keep"
    rule = "The strength must be finite and not negative, and `l1_ratio` between 0 and 1."

    def __init__(self, strength: ArrayLike, l1_ratio: ArrayLike = 0.5) -> None:
        self.strength, self.l1_ratio = as_leaf(strength), l1_ratio

    def __repr__(self) -> str:
        return f"ElasticNet({_shown(self.strength)}, l1_ratio={_shown(self.l1_ratio)})"

    @property
    def valid(self) -> Array:
        xp, strength, ratio = namespace(self), self.strength, self.l1_ratio
        return xp.all((strength >= 0) & xp.isfinite(strength) & (ratio >= 0) & (ratio <= 1))

    def terms(self, layout: Layout, penalised: Array, weight: Array) -> tuple[Any, Array | None]:
        if self.strength.ndim > 1 or self.l1_ratio.ndim > 0:
            raise ValueError("`strength` must be a number or a vector, and `l1_ratio` a number.")
        xp = namespace(self, penalised, weight)
        strength, ratio = (xp.where(self.valid, v, 0) for v in (self.strength, self.l1_ratio))
        strength = weight * _per_parameter(strength, layout, penalised)
        if layout.classes == len(layout.parts):
            # A column that is free in all classes has no level. Any strength sets the last to zero.
            free = xp.all(strength.reshape(layout.classes, -1) == 0, axis=0)
            strength += weight * xp.pad(free, (layout.size - free.size, 0))
        return LowRank(xp.where(self.valid, (1 - ratio) * strength, xp.nan)), ratio * strength


class Lasso(ElasticNet):
    """Adds `strength * |b|` for each coefficient (Tibshirani, 1996), as in `ElasticNet`."""

    def __init__(self, strength: ArrayLike) -> None:
        super().__init__(strength, 1.0)

    def __repr__(self) -> str:
        return f"Lasso({_shown(self.strength)})"


class GroupLasso(ElasticNet):
    """Adds `strength * sqrt(size) * |b|_2` for each group of coefficients (Yuan and Lin, 2006).

    A group is either exactly zero or wholly in the model. The scale and the free intercept are
    those of `Lasso`, which this is if each column is a group by itself.

    Args:
        strength: a number, or a value for each group in the order of their sorted labels.
        groups: a label for each column of X. In a formula the groups are by default its terms.
    """

    _static = ("groups",)
    rule = "The strength must be finite and not negative."

    def __init__(self, strength: ArrayLike, groups: ArrayLike | None = None) -> None:
        super().__init__(strength, 1.0)
        self.groups = None if groups is None else _numbered(groups)

    def __repr__(self) -> str:
        return f"GroupLasso({_shown(self.strength)})"

    def members(self, layout: Layout, penalised: Array) -> tuple[Array, Array]:
        """Return a row of zeros and ones for each group, and its strength per unit of weight."""
        xp, dtype, marks = namespace(self, penalised), self.strength.dtype, self._marks(layout)
        if self.strength.shape not in ((), marks.shape[:1]):
            raise ValueError(
                f"The penalty's strength has shape {self.strength.shape}. Give a number, or a "
                f"value for each of the {len(marks)} groups."
            )
        strength = xp.where(self.valid, self.strength, 0)
        members = (marks & penalised & (strength[..., None] > 0)).astype(dtype)
        strength = strength * xp.sqrt(members.sum(axis=1))
        if layout.classes != len(layout.parts):
            return members, strength
        # A column that is free in all classes has no level. One more group sets the last to zero.
        free = xp.all(members.sum(axis=0).reshape(layout.classes, -1) == 0, axis=0)
        last = xp.pad(free, (layout.size - free.size, 0)).astype(dtype)
        return xp.vstack([members, last]), xp.append(strength, np.ones(1, dtype))

    def terms(self, layout: Layout, penalised: Array, weight: Array) -> tuple[Any, Array | None]:
        members, strength = self.members(layout, penalised)
        xp, strength = namespace(members, weight), weight * strength @ members
        return LowRank(xp.where(self.valid, 0 * strength, xp.nan)), strength

    def _marks(self, layout: Layout) -> np.ndarray:
        if self.groups is None:
            raise ValueError("Without a formula, GroupLasso needs `groups`: a label per column.")
        try:
            codes = _per_parameter(np.array(self.groups) + 1, layout, layout.is_coef) - 1
        except ValueError:
            widths = layout.widths[: 1 if layout.one_design else None]
            raise ValueError(
                f"`groups` has {len(self.groups)} labels, but needs one for each of the "
                f"{sum(widths) - layout.intercept * len(widths)} columns."
            ) from None
        return codes == np.arange(max(self.groups) + 1)[:, None]


class Firth(Penalty):
    """Adds half the log determinant of the expected information to the log-likelihood.

    The estimates are finite under separation, and with a canonical link lose their first-order
    bias (Firth, 1993). It serves the families that have no dispersion or `extra` to estimate.
    """

    remark = "standard errors and the log-likelihood are the unpenalised ones at these estimates"

    def __repr__(self) -> str:
        return "Firth()"


def is_by_column(strength: ArrayLike, width: int) -> bool:
    """Tell whether all linear predictors on a design of this `width` share the strength."""
    return all(length <= width for length in np.shape(strength))


def _numbered(labels: ArrayLike) -> tuple[int, ...]:
    try:
        array = np.asarray(labels)
        known, codes = np.unique(array, return_inverse=True)
    except (TypeError, ValueError) as error:
        raise TypeError(
            "`groups` must be a list of numbers or of strings, with a label for each column, and "
            "cannot be traced."
        ) from error
    if array.ndim != 1 or not array.size or np.any(known != known):
        raise ValueError("`groups` must be a flat list with a label for each column, none missing.")
    return tuple(codes.tolist())


def _shown(value: Array) -> str:
    if isinstance(value, float):
        return str(float(f"{value:.6g}"))
    return str(value) if np.ndim(value) == 0 else "..."


def _per_parameter(strength: Array, layout: Layout, penalised: Array) -> Array:
    """A vector or matrix with an entry for each parameter, zero unless that is `penalised`."""
    if strength.ndim == 0:
        return strength * penalised
    columns = layout.is_coef & ~(layout.is_first & layout.intercept)
    covered = layout.is_coef if len(strength) == layout.coef_count else columns
    copies = len(layout.parts) if layout.one_design and len(strength) < covered.sum() else 1
    if strength.shape != (covered.sum() / copies,) * min(strength.ndim, 2):
        raise ValueError(
            f"The penalty's strength has shape {strength.shape}. Give a number, a vector with a "
            f"value for each of the {columns.sum()} columns or, for a ridge, a square matrix."
        )
    copy, source = np.divmod(np.cumsum(covered) - 1, len(strength))
    penalised = penalised & covered
    if strength.ndim == 1:
        return strength[source] * penalised
    return strength[np.ix_(source, source)] * (
        penalised & penalised[:, None] & (copy == copy[:, None])
    )
