"""The names by which a user asks for coefficients and for estimated extras."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.backends.placement import Placement
from jaxglm.families import Likelihood


def extra_labels(family: Likelihood) -> list[str]:
    """Return a label for each estimated number, such as "theta" or "thresholds[0]"."""
    return [
        f"{name}[{k}]" if np.ndim(parameter.start) else name
        for name, parameter in family.estimated.items()
        for k in range(parameter.size)
    ]


def positions_of(names: str | Sequence[Any] | None, index: pd.Index, family: Likelihood) -> Any:
    """Return a Series of positions among the parameters. A coefficient's name hides an extra's."""
    coefs = pd.Series(range(len(index)), index)
    if names is None:
        return coefs
    labels = extra_labels(family)
    extras = pd.Series(range(len(labels)), labels) + len(index)

    def of_name(name: Any) -> pd.Series:
        if name in index:
            return coefs.loc[[name]]
        return extras[[name in pair for pair in zip(labels, family.estimated_names, strict=True)]]

    names = [names] if isinstance(names, str) else list(names)
    if not names or any(of_name(name).empty for name in names):
        raise ValueError(
            f"`names` must be one or more labels of `coef` or of estimated `extra`, but is {names}."
        )
    return pd.concat(map(of_name, names))


def constrained(family: Likelihood, free: np.ndarray) -> np.ndarray:
    """Take each row of estimated extras from their unconstrained scale to their own."""
    with Placement.of(None).scope():
        rows = map(family.values, free)
        return np.array([np.hstack([np.ravel(row[k]) for k in family.estimated]) for row in rows])
