"""From the user's `bounds` to a bound on either side of each parameter."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxglm.objectives.layout import Layout
from jaxglm.optimize.proximal import Box
from jaxglm.runtime.arrays import Array, namespace

type Bounds = tuple[Any, Any]
"""Below and above: None, a number, an array, or a dict by part or by name."""

BOUNDS_RULE = (
    "In `bounds`, each lower bound must be at most its upper one, and neither may be NaN. "
    "Use -inf and inf where a coefficient has none."
)


def box_of(bounds: Bounds, layout: Layout, not_intercept: Array, dtype: np.dtype) -> Box:
    """A number bounds the coefficients that are `not_intercept`. An array says what it bounds."""
    xp = namespace(bounds, not_intercept)

    def side(given: Any, none: float) -> Array:
        if not isinstance(given, Mapping) and np.shape(given) == (layout.coef_count,):
            return xp.pad(given, (0, len(layout.bounded)), constant_values=none)
        pieces = [
            _for_predictor(own, not_intercept[at], layout.intercept, none)
            for own, at in zip(_by_predictor(given, layout), layout.slices, strict=True)
        ]
        return xp.concatenate([*pieces, xp.full(len(layout.bounded), none)]).astype(dtype)

    return Box(side(bounds[0], -np.inf), side(bounds[1], np.inf))


def _by_predictor(given: Any, layout: Layout) -> list[Any]:
    parts = layout.parts
    if isinstance(given, Mapping):
        if len(parts) == 1 or not set(given) <= set(parts):
            raise ValueError(
                f"`bounds` names {list(given)}. Only `glm` and `Model.from_arrays` know the "
                "coefficients by name. Here a dict is for the parts of a family that has several."
            )
        return [given.get(part) for part in parts]
    if len(parts) > 1 and np.shape(given)[1:] == (len(parts),):
        return list(given.T)
    return [given] * len(parts)


def _for_predictor(given: Any, not_intercept: Array, intercept: bool, none: float) -> Array:
    xp, width = namespace(given, not_intercept), len(not_intercept)
    if np.ndim(given) == 0:
        return xp.where(not_intercept, none if given is None else given, none)
    if given.shape not in ((width,), (width - intercept,)):
        raise ValueError(
            f"A bound has shape {given.shape}. Give a number, a value for each of the "
            f"{width - intercept} columns, or an array that is laid out as `coef` is."
        )
    return xp.pad(given, (width - len(given), 0), constant_values=none)
