"""A dense design matrix, and the products that a fit needs of it."""

from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._arrays import Array, Node, namespace, stop_gradient
from jaxglm.design._products import times_vector, weighted_product

_CENTRE_SAMPLE = 64


class Dense(Node):
    """Panels of columns side by side, after an optional intercept. They are never joined."""

    _static = ("intercept", "has_constant")

    def __init__(
        self, panels: Sequence[Array], intercept: bool = False, has_constant: bool = False
    ) -> None:
        """`has_constant` says that the model has a constant of its own, outside the design."""
        self.panels, self.intercept, self.has_constant = tuple(panels), intercept, has_constant

    @property
    def width(self) -> int:
        return self.intercept + sum(panel.shape[-1] for panel in self.panels)

    def _all_panels(self) -> tuple[Array, ...]:
        first = self.panels[0]
        ones = namespace(first).ones((first.shape[0], 1), first.dtype) if self.intercept else None
        return tuple(
            panel for panel in (ones, *self.panels) if panel is not None and panel.shape[1]
        )

    def _pieces(self, vector: Array) -> list[tuple[Array, Array]]:
        """Each panel with its part of `vector`, which has an entry for each column."""
        panels = self._all_panels()
        ends = np.cumsum([panel.shape[1] for panel in panels])
        return [(p, vector[end - p.shape[1] : end]) for p, end in zip(panels, ends, strict=True)]

    def _each(self, function: Callable[[Array], Array]) -> Array:
        return namespace(self).concatenate([function(panel) for panel in self._all_panels()], -1)

    @property
    def first_column(self) -> Array:
        return self._all_panels()[0][:, 0]

    def joined(self) -> Array:
        return self._each(lambda panel: panel)

    def times(self, coef: Array, idle_panels: int = 0) -> Array:
        """`X @ coef`, without the last `idle_panels`."""
        pieces = self._pieces(coef)
        return sum(
            panel[:, 0] * part[0] if panel.shape[1] == 1 else times_vector(panel, part)
            for panel, part in pieces[: len(pieces) - idle_panels]
        )

    def weighted_sums(self, weights: Array) -> Array:
        """`weights @ X`."""
        return self._each(lambda panel: weights @ panel)

    def weighted_squares(self, weights: Array) -> Array:
        return self._each(lambda panel: weights @ panel**2)

    def gram(self, weights: Array, other: Self) -> Array:
        """`X' diag(weights) other`."""
        left, right = self._all_panels(), other._all_panels()
        blocks: dict[tuple[int, int], Array] = {}
        for i, a in enumerate(left):
            for j, b in enumerate(right):
                if other is self and j <= i:
                    blocks[i, j] = blocks[j, i].T if j < i else weighted_product(a, weights)
                else:
                    blocks[i, j] = weighted_product(a, weights, b)
        return jnp.block([[blocks[i, j] for j in range(len(right))] for i in range(len(left))])

    def quadratic(self, matrix: Array, other: Self) -> Array:
        """The diagonal of `X matrix other'`."""
        left = sum(panel @ part for panel, part in self._pieces(matrix))
        return jnp.sum(left * other.joined(), axis=1)

    def grouped_sums(self, weights: Array, codes: Array) -> Array:
        """`weighted_sums` for each group. Under JAX there is room for a group per row."""
        count = len(codes)
        if namespace(self, weights) is jnp:
            return self._each(lambda p: jax.ops.segment_sum(weights[:, None] * p, codes, count))
        from scipy import sparse  # slow to import

        members = sparse.csc_array((weights, codes, np.arange(count + 1)), copy=True)
        members.eliminate_zeros()  # a row of weight zero may hold anything
        return self._each(lambda panel: members @ panel)

    def finite(self) -> tuple[Self, Array]:
        """The design with zeros in place of what is not finite, and the rows that had none."""
        masks = [jnp.isfinite(panel) for panel in self.panels]
        panels = tuple(jnp.where(m, panel, 0) for m, panel in zip(masks, self.panels, strict=True))
        return self.replace(panels=panels), jnp.stack([m.all(axis=1) for m in masks]).all(axis=0)

    def centres(self, active: Array | None, cast: Callable[[Array], Array]) -> tuple[Array, ...]:
        """For each panel, the multiples of the first column that are worth taking off its columns.

        With an intercept first, that centres them. Any multiples give the same model, so a few
        rows are enough. A column is left alone unless it lies far from zero for its spread, which
        keeps exact zeros, and keeps a stray value from doing harm. Only `active` rows are used.
        """
        xp = namespace(self)
        every = max(1, self.panels[0].shape[0] // _CENTRE_SAMPLE)
        panels = [stop_gradient(cast(panel[::every])) for panel in self.panels]
        kept = True if active is None else active[::every, None]
        sample = self.replace(panels=[xp.where(xp.isfinite(p) & kept, p, 0) for p in panels])
        if self.has_constant:  # all are centred, so that a dependence on it shows as aliasing
            count = xp.maximum(xp.sum(xp.ones_like(panels[0][:, :1]) * kept), 1)
            return tuple(xp.sum(panel, axis=0) / count for panel in sample.panels)
        first, centres = sample.first_column, []
        for index, panel in enumerate(sample.panels):
            centre = first @ panel / (first @ first)
            left = xp.sum((panel - first[:, None] * centre) ** 2, axis=0)
            far = 16 * left < xp.sum(panel**2, axis=0)
            if index == 0 and not self.intercept:
                far &= np.arange(centre.size) > 0
            centres.append(xp.where(far & xp.isfinite(centre), centre, 0))
        return tuple(centres)

    def centred(self, centres: tuple[Array, ...]) -> Self:
        first = 1 if self.intercept or self.has_constant else self.panels[0][:, :1]
        panels = tuple(p - first * centre for p, centre in zip(self.panels, centres, strict=True))
        return self.replace(panels=panels)
