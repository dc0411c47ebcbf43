"""Where each coefficient and each further parameter stands in the parameter vector."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxglm.families import Likelihood
from jaxglm.families.categorical import FEW_CLASSES
from jaxglm.runtime.arrays import Array, namespace


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Layout:
    """The parameter vector: each predictor's coefficients in turn, then the estimated extras."""

    parts: tuple[str, ...]
    widths: tuple[int, ...]
    one_design: bool
    intercept: bool
    options: tuple[str, ...]
    """The per-row options that were given."""
    bounded: tuple[bool, ...]
    """For each estimated number in `extra`, whether it has a restricted range."""

    thresholds: tuple[bool, ...]
    """And whether it stands in for the intercept."""
    classes: int = 0
    """Their number, if the predictors are the logits of a multinomial on one design."""

    @classmethod
    def of(
        cls, family: Likelihood, widths: tuple[int, ...], intercept: bool, options: Iterable[str]
    ) -> Layout:
        """`widths` has an entry for each design."""
        numbers = [(name, p) for name, p in family.estimated.items() for _ in range(p.size)]
        return cls(
            parts=family.parts,
            widths=widths * (len(family.parts) // len(widths)),
            one_design=len(widths) == 1,
            intercept=intercept,
            options=tuple(sorted(options)),
            bounded=tuple(p.bounded for _, p in numbers),
            thresholds=tuple(name == family.holds_intercept for name, _ in numbers),
            classes=len(family.levels or ()) if family.one_design and len(widths) == 1 else 0,
        )

    @property
    def constants(self) -> tuple[np.ndarray, np.ndarray]:
        """Two (P, K) factors of the matrix of how parameter i takes up a constant in column j."""
        members = (self.owner[:, None] == np.arange(len(self.parts))).astype(np.int8)
        if any(self.thresholds):
            return -np.array((0,) * self.coef_count + self.thresholds, np.int8)[:, None], members
        return members * self.is_first[:, None], members

    @property
    def coef_count(self) -> int:
        return sum(self.widths)

    @property
    def size(self) -> int:
        return self.coef_count + len(self.bounded)

    @property
    def slices(self) -> list[slice]:
        ends = itertools.accumulate(self.widths, initial=0)
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    @property
    def stacked(self) -> bool:
        """Whether the predictors are so many that they are computed as one array."""
        return self.classes > FEW_CLASSES

    @property
    def is_weighted(self) -> bool:
        return not {"weights", "freq_weights", "trials"}.isdisjoint(self.options)

    @property
    def owner(self) -> np.ndarray:
        """For each parameter, the argument of the row's log-likelihood through which it acts."""
        counts = self.widths + (1,) * len(self.bounded)
        return np.repeat(np.arange(len(counts)), counts)

    @property
    def is_coef(self) -> np.ndarray:
        return np.arange(self.size) < self.coef_count

    @property
    def is_first(self) -> np.ndarray:
        """Whether a parameter is the first coefficient of a linear predictor."""
        return self.is_coef & (np.diff(self.owner, prepend=-1) > 0)

    @property
    def is_bounded(self) -> np.ndarray:
        return np.array((False,) * self.coef_count + self.bounded)

    @property
    def threshold_shares(self) -> np.ndarray:
        """The weights that give the thresholds' mean; zeros if there are none."""
        marks = np.array((False,) * self.coef_count + self.thresholds)
        return marks / max(1, marks.sum())

    def arrange(self, flat: Array) -> Any:
        """Values for all coefficients, along the last axis, as `Fit.coef` has them."""
        if len(self.parts) == 1:
            return flat
        if self.one_design:
            by_part = flat[..., : self.coef_count].reshape(*flat.shape[:-1], -1, self.widths[0])
            return by_part.swapaxes(-1, -2).copy()
        return {part: flat[..., at] for part, at in zip(self.parts, self.slices, strict=True)}

    def flatten(self, arranged: Any) -> Array:
        """The inverse of `arrange`."""
        if len(self.parts) == 1:
            return arranged
        if self.one_design:
            return arranged.swapaxes(-1, -2).reshape(*arranged.shape[:-2], self.coef_count)
        return namespace(arranged).concatenate([arranged[part] for part in self.parts], axis=-1)

    def per_predictor[Item](self, per_design: tuple[Item, ...]) -> tuple[Item, ...]:
        return per_design * len(self.parts) if self.one_design else per_design
