"""The options that depend on a model's columns and their names, in the form that `fit` takes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxglm.backends.placement import Placement
from jaxglm.families import Likelihood
from jaxglm.fitting.arguments import as_numbers
from jaxglm.fitting.options import require_pair
from jaxglm.models.data.sample import Rowless, Sample
from jaxglm.objectives.penalties import GroupLasso
from jaxglm.objectives.priors import Prior


def with_settled_options[Rows: Sample](sample: Rows, family: Likelihood) -> Rows:
    """Resolve names in the bounds, and a formula's groups.

    A prior is traced now, so that the model does not change with the values that it closes over.
    """
    penalty, bounds = sample.options.penalty, sample.options.bounds
    if isinstance(penalty, Prior) and not isinstance(sample, Rowless):
        widths = tuple(map(len, sample.names if isinstance(sample.X, dict) else sample.names[:1]))
        with (placement := Placement.of(None)).scope():
            penalty = jax.tree.map(np.asarray, penalty.staged(family, widths, placement.dtype))
    if isinstance(penalty, GroupLasso) and sample.encoding is not None:
        penalty = penalty.replace(groups=_groups(penalty.groups, sample, family))
    if bounds is not None:
        lower, upper = require_pair(bounds)
        bounds = _bound(lower, -np.inf, sample, family), _bound(upper, np.inf, sample, family)
    options = sample.options._replace(penalty=penalty, bounds=bounds)
    return dataclasses.replace(sample, options=options)


def _terms(sample: Sample, family: Likelihood) -> list[list[str | None]]:
    """For each linear predictor, each coefficient's term. An intercept has none."""
    parts, found = sample.encoding.parts if sample.encoding else (), []
    for k, names in enumerate(sample.names):
        own, terms = 0 if family.one_design else k, {}
        if own < len(parts):
            terms = {parts[own].names[j]: t for t, at in parts[own].terms.items() for j in at}
        found.append([None if name == "Intercept" else terms.get(name) for name in names])
    return found


def _groups(given: tuple[int, ...] | None, sample: Sample, family: Likelihood) -> tuple[int, ...]:
    """Number the terms in the formula's order, or make room for the intercept in given groups."""
    terms = _terms(sample, family)[: 1 if family.one_design else None]
    labels = [term and (k, term) for k, own in enumerate(terms) for term in own]
    if given is None:
        order = list(dict.fromkeys(filter(None, labels)))
        given = tuple(order.index(label) for label in labels if label)
    if len(given) != sum(map(bool, labels)):
        return given
    remaining = iter(given)
    return tuple(next(remaining) if label else -1 for label in labels)


def _bound(given: Any, none: float, sample: Sample, family: Likelihood) -> Any:
    """A name is that of a coefficient, or else of a term. It may have its part in front."""
    if given is None:
        return None
    short = [name for own in sample.names for name in own]
    if not isinstance(given, Mapping):
        given = np.array(as_numbers(given, "bounds"), float)
        lacks_intercept = given.shape == (len(short) - 1,) and short[0] == "Intercept"
        return np.append(none, given) if lacks_intercept and len(family.parts) == 1 else given
    parts = [part for part, own in zip(family.parts, sample.names, strict=True) for _ in own]
    terms = [term for own in _terms(sample, family) for term in own]
    keys = [
        (f"{part}:{name}", name, f"{part}:{term}", term)
        for part, name, term in zip(parts, short, terms, strict=True)
    ]
    if unknown := set(given).difference(*keys):
        names = sample.flat_names(family)[:20]
        raise ValueError(f"`bounds` names {sorted(unknown)}, which are not among {names}.")
    chosen: list[Any] = [next((given[key] for key in own if key in given), None) for own in keys]
    if any(map(np.ndim, chosen)):
        raise ValueError("In `bounds`, give one number for each name.")
    return as_numbers([none if value is None else value for value in chosen], "bounds")
