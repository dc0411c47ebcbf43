"""Rao's (1948) score test of further columns, from the fit without them.

With scores s and information W in each row's arguments, let r be what is left of a candidate once
the null model's columns are projected out of it under W. The statistic is (r's)^2 / r'Wr.
For a skewed response its tail is taken from a saddlepoint where the chi-square is in doubt.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._status import Status
from jaxglm.backends.placement import Placement
from jaxglm.fitting.arguments import as_designs, as_numbers, gather, rows_of
from jaxglm.fitting.options import Information, Options
from jaxglm.fitting.plan import placement_of_program
from jaxglm.fitting.problems import problem_of
from jaxglm.fitting.response import bind
from jaxglm.fitting.result.fit import Fit, Test
from jaxglm.fitting.result.tails import wald_p
from jaxglm.inference.cumulants import has_score_distribution
from jaxglm.inference.saddlepoint import RowScores, saddlepoint_p
from jaxglm.linalg.dense import invert
from jaxglm.objectives import row_terms
from jaxglm.objectives.block_sums import Block, Point
from jaxglm.objectives.information import reported_terms
from jaxglm.runtime.arrays import Array, ArrayLike, is_traced
from jaxglm.runtime.devices import tuned_for_cpu
from jaxglm.runtime.programs import jit

_CPU_GROUP, _GPU_GROUP = 2**19, 2**24
"""Candidates are tested side by side in groups of about this many values, to bound the memory."""
_UPLOADED = 2**26
"""So many values of NumPy candidates go to an accelerator at a time."""
_TESTS_PER_FIT = 20
"""So many tests take about as long as one fit."""
_MAX_DISTANCE = 0.01
"""A null fit whose squared distance from the maximum exceeds this belongs to other data."""
_ALIASED_POWER = 0.75
"""A candidate adds nothing if the model leaves under eps to this power of its squared length."""
_RIDGE_ULPS = 100
"""A ridge of so many roundings keeps the information invertible along a diverging direction."""


def score_test(
    null: Fit,
    X: ArrayLike | Mapping[str, ArrayLike],
    y: ArrayLike,
    candidates: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    freq_weights: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    columns: Mapping[str, ArrayLike] | None = None,
    information: Information = None,
) -> Test:
    """Test columns that might join the (first) linear predictor, without fitting any of them.

    It works under `jit` and `vmap`. The variance is the model's, at the dispersion of `null`.

    For counts, classes, and Gamma, inverse Gaussian and Tweedie responses, `p` comes from a
    saddlepoint approximation wherever the chi-square is in doubt, as it is for a rare variant.

    Args:
        null: one unpenalised fit, without a robust covariance.
        X: its design, as `fit` was given it. So are `y` and the per-row options.
        candidates: (n,) for one column, (batch, n) for a test of each of many, or (batch, n, k)
            for tests of k columns at a time. They may be of a small integer type.

    Returns:
        `statistic`, `df` and `p` for each candidate; NaN for one that adds nothing to X.
    """
    if np.ndim(null.status):
        raise ValueError("`null` is a batch of fits. Pass one, or map `score_test` with `vmap`.")
    null.family.require_reference()
    if null.robust:
        raise ValueError(
            "`null` has a robust covariance, which the score test would ignore. Use the Wald tests "
            "of `fit_many(..., varying=candidates)`, or fit with cov='model' and without `cluster`."
        )
    options = Options(
        weights, freq_weights, trials, offset, exposure, columns, information=information
    )
    family, y = bind(null.family, y, options)
    designs = as_designs(X, family, null.layout.intercept)
    candidates = as_numbers(candidates, "candidates")
    placement = Placement.of((designs, y, options, null, candidates))
    inputs = gather(designs, y, family, options, "score test")[0]
    if candidates.ndim not in (1, 2, 3) or candidates.shape[candidates.ndim > 1] != len(inputs.y):
        raise ValueError(
            f"`candidates` has shape {candidates.shape}, but must be (batch, {len(inputs.y)}), "
            "with a row for each candidate. If they are in columns, pass the transpose."
        )
    fits = 1 + candidates.size // (_TESTS_PER_FIT * len(inputs.y))
    placement = placement_of_program(designs, family, placement, (designs, candidates), fits)
    with placement.scope():
        batch = candidates.reshape(-1, len(inputs.y), (*candidates.shape[2:], 1)[0])
        tests = _tests_in_pieces if placement.numpy and not placement.on_host else _tests
        statistic, df, p, distance = tests(null, inputs, batch, placement.dtype)
        if not is_traced(distance) and null.status < Status.NOT_CONVERGED and np.isnan(distance):
            raise ValueError(
                "`null` is not the maximum for these data. Pass the X, y and per-row options that "
                "it was fitted to, and fit it without a penalty."
            )
        found = jax.device_get((statistic, df, p)) if placement.numpy else (statistic, df, p)
        return Test(*(values[0] if candidates.ndim == 1 else values for values in found))


def _tests_in_pieces(
    null: Fit, inputs: Any, batch: np.ndarray, dtype: np.dtype
) -> tuple[Array, ...]:
    """Upload the candidates in equal pieces, which share a program. The last repeats a few."""
    count = min(len(batch), -(-batch.size // _UPLOADED))
    size, (null, inputs) = -(-len(batch) // count), jax.device_put((null, inputs))
    pieces = (
        np.resize(batch[at : at + size], (size, *batch.shape[1:]))
        for at in range(0, len(batch), size)
    )
    *results, distances = zip(
        *(jax.device_get(_tests(null, inputs, piece, dtype)) for piece in pieces), strict=True
    )
    return *(np.concatenate(parts)[: len(batch)] for parts in results), distances[0]


@functools.partial(jit, static_argnums=3)
def _tests(null: Fit, inputs: Any, batch: Array, dtype: np.dtype) -> tuple[Array, ...]:
    """Return each statistic, df and p, and the null's distance from the maximum, or NaN if far."""
    placement, eps = Placement.tracing(dtype), jnp.finfo(dtype).eps
    rows = rows_of(inputs, placement)
    problem = problem_of(inputs, rows, placement)
    layout, estimates = problem.model.layout, null.estimates
    if (layout.widths, layout.options) != (null.layout.widths, null.layout.options):
        raise ValueError(
            f"`null` was fitted to {null.layout.coef_count} columns with the options "
            f"{list(null.layout.options)}, but this call has {layout.coef_count} and "
            f"{list(layout.options)}."
        )
    params = problem.model.uncentred(placement.cast(estimates.finite), back=True)
    block = Block(rows, problem.model, Point(params, differentiable=~estimates.failed))
    score, curvature = reported_terms(block, problem.choices)
    scores, weights, count = score.joined(), curvature.joined(), len(layout.parts)

    information, free = block.matrix(curvature), ~estimates.aliased
    diagonal = jnp.abs(jnp.diag(information))
    ridge = jnp.where(free & (diagonal > 0), _RIDGE_ULPS * eps * diagonal, 1)
    inverse = invert(information * jnp.outer(free, free) + jnp.diag(ridge)) * free
    dispersion = placement.cast(null.dispersion)
    distance = block.vector(score) @ inverse @ block.vector(score) / dispersion
    on_edge = (null.status == Status.BOUNDARY) & null.family.has_bounded_domain
    distance = jnp.where(on_edge | (distance < _MAX_DISTANCE), distance, jnp.nan)

    def residualised(column: Array) -> tuple[Array, Array]:
        """Return the column less its projection on the model, (D, n), and its squared length."""
        column = block.counted(column.astype(dtype))
        products = row_terms.Slopes(weights[:count, 0] * column, weights[count:, 0] * column)
        explained = block.along(inverse @ block.vector(products))
        return (-explained).at[0].add(column), jnp.abs(weights[0, 0]) @ column**2

    skewed = RowScores.of(block, dispersion) if has_score_distribution(null.family) else None
    usable = ~(on_edge | jnp.isnan(distance))
    df = jnp.asarray(batch.shape[-1], dtype)

    def test_of(candidate: Array) -> tuple[Array, Array, Array]:
        left, squares = jax.vmap(residualised, 1)(candidate)
        weighted = jnp.sum(weights * left[:, None], axis=2)
        total = jnp.sum(left * scores, axis=(1, 2))
        inverse = invert(jnp.sum(left[:, None] * weighted, axis=(2, 3)))
        adds = jnp.all(jnp.diag(inverse) * squares * eps**_ALIASED_POWER < 1)
        statistic = total @ inverse @ total / dispersion
        statistic = jnp.where(adds & usable, statistic, jnp.nan)
        p = wald_p(statistic, df, None)
        if skewed is not None:
            p = saddlepoint_p(skewed, left, inverse @ total, statistic, p)
        return statistic, df, p

    size = max(1, (_CPU_GROUP if tuned_for_cpu() else _GPU_GROUP) // batch[0].size)
    return *jax.lax.map(test_of, batch, batch_size=size), distance
