"""The options that depend on a model's columns, in the form that `fit` takes."""

import dataclasses

import jax
import numpy as np

from jaxglm.backends.placement import Placement
from jaxglm.families import Likelihood
from jaxglm.models.data.sample import Rowless, Sample
from jaxglm.objectives.priors import Prior


def with_settled_options[Rows: Sample](sample: Rows, family: Likelihood) -> Rows:
    """Trace a prior now, so that the model does not change with the values that it closes over."""
    penalty = sample.options.penalty
    if isinstance(penalty, Prior) and not isinstance(sample, Rowless):
        widths = tuple(map(len, sample.names if isinstance(sample.X, dict) else sample.names[:1]))
        with (placement := Placement.of(None)).scope():
            penalty = jax.tree.map(np.asarray, penalty.staged(family, widths, placement.dtype))
    return dataclasses.replace(sample, options=sample.options._replace(penalty=penalty))
