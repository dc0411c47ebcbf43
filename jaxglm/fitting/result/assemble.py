"""From the engine's optimum to a `Fit`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._status import Cause, Status
from jaxglm.backends.placement import compiled
from jaxglm.backends.protocol import Backend
from jaxglm.families import Likelihood
from jaxglm.fitting.algorithms.solution import Diagnostics, code, effective_rank
from jaxglm.fitting.result.classes import restated
from jaxglm.fitting.result.estimates import Directions, Estimates
from jaxglm.fitting.result.evidence import log_evidence
from jaxglm.fitting.result.fit import Fit
from jaxglm.fitting.result.sandwich import Sandwich, sandwich
from jaxglm.linalg.dense import identity_like
from jaxglm.linalg.low_rank import LowRank
from jaxglm.linalg.rank import generic_weights
from jaxglm.objectives.layout import Layout
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.optimize.implicit import Optimum
from jaxglm.runtime.arrays import Array, namespace, stop_gradient

_DF_ROUNDING = 0.01
"""Frequency weights may fall short of the rank by this much, from rounding in their sum."""


def assemble(
    backend: Backend,
    optimum: Optimum,
    problem: Problem,
    inverted: tuple[Backend, Problem, Optimum] | None = None,
) -> tuple[Fit, Array]:
    """Return the fit, and the `Cause` if it failed.

    A fit in the rows' space brings the dense problem whose information it has `inverted`.
    """
    xp, model, choices = namespace(optimum), problem.model, problem.choices
    family, layout = model.family, model.layout
    params, diagnostics, totals = optimum.params, optimum.diagnostics, optimum.values
    problem = problem.at_dispersion(totals.prior_dispersion)
    dense = inverted or (backend, problem, optimum)
    rank = effective_rank(dense[2], dense[1])
    if not (has_inverse := optimum.inverse is not None and not (inverted and choices.cov is None)):
        optimum = optimum._replace(inverse=LowRank(xp.zeros_like(params)))
    df_resid = totals.nobs * family.responses_per_row - rank
    repeated = "freq_weights" in layout.options
    too_few = repeated & (df_resid < -_DF_ROUNDING) & (diagnostics.status < Status.NOT_CONVERGED)
    status = code(too_few, Status.INVALID_INPUT, diagnostics.status)
    on_bound = None
    if (box := problem.box) is not None:
        status = code(box.valid, status, Status.INVALID_INPUT)
        marks = box.touches(params) & ~diagnostics.aliased & (status < Status.NOT_CONVERGED)
        diagnostics = diagnostics._replace(constrained=diagnostics.constrained | marks)
        on_bound = layout.arrange(marks[: layout.coef_count])
    if (known := problem.dispersion) is not None:
        status = code((known > 0) & (known < xp.inf), status, Status.INVALID_INPUT)
    failed = (status >= Status.NOT_CONVERGED) & (not choices.keep_last)

    dispersion, has_dispersion = xp.ones_like(rank), ~failed
    if known is not None:
        dispersion = xp.where(status == Status.INVALID_INPUT, dispersion, known)
    elif family.estimates_dispersion:
        has_dispersion &= (df_resid > 0) & xp.isfinite(totals.pearson)
        dispersion = xp.where(has_dispersion, totals.pearson, 1) / xp.where(
            has_dispersion, df_resid, 1
        )

    inverse = optimum.inverse
    if has_inverse or not layout.stacked:  # zeros need no factors with a column for each class
        inverse = _for_user(inverse, diagnostics.axes, model)
    has_cov = has_dispersion & (status < Status.NOT_CONVERGED) & (choices.cov is not None)
    clusters = unreplicated = None
    if choices.robust:
        robust = sandwich(backend, problem, optimum, rank)
        has_cov &= (df_resid > 0) & xp.all(xp.isfinite(robust.cov.diagonal()))
        cov = jax.tree.map(lambda part: xp.where(has_cov, part, 0), robust.cov)
        cov, clusters = _for_user(cov, robust.axes, model), robust.clusters
        noise = dispersion if totals.deviance is None else totals.deviance / totals.nobs
        noise = dispersion if family.estimates_dispersion else xp.minimum(noise, 1)
        unreplicated = _unreplicated(*stop_gradient((robust, cov, inverse, noise, model)))
    else:
        cov = inverse * dispersion

    def reported(total: Array | None) -> Array:
        return xp.full_like(rank, xp.nan) if total is None else xp.where(failed, xp.nan, total)

    params = model.uncentred(params)
    if choices.symmetric is not None:
        found = restated(params, cov, unreplicated, diagnostics, problem)
        params, cov, unreplicated, diagnostics, model = found
    fit = build_fit(
        params,
        cov,
        diagnostics._replace(status=status),
        model,
        failed=failed,
        has_cov=has_cov,
        unreplicated=unreplicated,
        loglik=reported(totals.loglik),
        deviance=reported(totals.deviance),
        dispersion=xp.where(has_dispersion, dispersion, xp.nan),
        df_resid=df_resid,
        nobs=totals.nobs,
        clusters=clusters,
        ml_dispersion=jax.tree.map(reported, totals.ml_dispersion),
        log_evidence=jax.tree.map(reported, log_evidence(*dense, dispersion)),
        on_bound=on_bound,
        penalised=choices.penalised,
        robust=choices.robust,
        known_dispersion=known is not None,
    )
    return fit, code(too_few, Cause.FEW_REPEATS, diagnostics.cause)


def build_fit(
    params: Array,
    cov: LowRank,
    diagnostics: Diagnostics,
    model: RowModel,
    *,
    failed: Array,
    has_cov: Array,
    unreplicated: Directions | None = None,
    **totals: Any,
) -> Fit:
    """Build the `Fit` of any objective, from the user's parameters and its other fields."""
    xp, status = namespace(params), diagnostics.status

    def if_found(vector: Array) -> Array:
        return xp.where(status < Status.NOT_CONVERGED, vector, 0)

    estimates = Estimates(
        finite=params,
        cov=cov,
        direction=if_found(diagnostics.direction),
        undetermined=if_found(diagnostics.undetermined),
        aliased=diagnostics.aliased & (status != Status.INVALID_INPUT),
        unsigned=diagnostics.unsigned,
        failed=failed,
        has_cov=has_cov,
        null=jax.tree.map(if_found, diagnostics.null),
        unreplicated=jax.tree.map(if_found, unreplicated),
    )
    return Fit(
        **_read_off(estimates, diagnostics.constrained, model.family, model.layout),
        **totals,
        iterations=diagnostics.iterations,
        status=status,
        family=model.family.untabulated(),
        layout=model.layout,
        estimates=estimates,
    )


def _for_user(cov: Array | LowRank, axes: Array | None, model: RowModel) -> LowRank:
    """Restate a covariance along the solver's axes as that of the user's parameters.

    It stays in factors. Written out, its entries would cancel in the variance of a prediction
    whenever columns are nearly collinear, or far from zero.
    """
    if isinstance(cov, LowRank):
        return model.uncentred(model.uncentred(cov).T)
    left, right = (cov, identity_like(cov)) if axes is None else (axes @ cov, axes)
    return LowRank(namespace(cov).zeros_like(cov[0]), *map(model.uncentred, (left, right)))


def _unreplicated(
    robust: Sandwich, cov: LowRank, inverse: LowRank, noise: Array, model: RowModel
) -> Directions:
    """Find where a sandwich has no residuals to go by, and would give a variance of zero.

    That is so for what a row of leverage 1 moves, and for a parameter whose robust variance is
    only rounding beside the model's, such as the mean of one whole cluster.
    """
    xp, eps = namespace(cov), float(np.finfo(noise.dtype).eps)
    variances = xp.abs(inverse.diagonal())
    vanishing = xp.abs(cov.diagonal()) < eps * noise * variances
    spreads = xp.sqrt(variances)
    vector = vanishing * generic_weights(spreads.size, spreads) * spreads
    if robust.unit_leverage is None:
        return Directions(vector, xp.zeros_like(vector))
    move, length = robust.unit_leverage
    return Directions(vector + model.uncentred(move), eps**0.5 * length * spreads)


def _read_off(
    estimates: Estimates, constrained: Array, family: Likelihood, layout: Layout
) -> dict[str, Array]:
    """Return `coef`, `se`, `extra` and `extra_se`. What is `constrained` has no standard error."""
    xp, count = namespace(estimates), layout.coef_count
    loose = estimates.undetermined
    params, finite = estimates.read(estimates.finite, estimates.direction, loose, xp.abs(loose))
    params = xp.where(estimates.aliased | estimates.unsigned, xp.nan, params)
    defined = finite & ~estimates.aliased & ~constrained
    if estimates.unreplicated is not None:
        defined &= ~estimates.unreplicated.moved_parameters
    se = estimates.se(estimates.cov.diagonal(), defined)
    extra, extra_se = family.fixed, jax.tree.map(xp.zeros_like, family.fixed)
    if family.estimated:
        found, found_se = _constrained(family, params[count:], se[count:])
        extra, extra_se = extra | found, extra_se | found_se
    coef, se = layout.arrange(params[:count]), layout.arrange(se[:count])
    return {"coef": coef, "se": se, "extra": extra, "extra_se": extra_se}


@compiled
def _constrained(family: Likelihood, free: Array, free_se: Array) -> tuple[dict, dict]:
    """Put the estimated extras on their own scale, with standard errors by the delta method."""

    def constrain(free: Array) -> Array:
        values = family.values(free)
        return jnp.concatenate([values[name].ravel() for name in family.estimated])

    finite, has_se = jnp.isfinite(free), ~jnp.isnan(free_se)
    value, slope = jax.jvp(constrain, (jnp.where(finite, free, 0),), (jnp.ones_like(free),))
    value = jnp.where(finite, value, jax.lax.stop_gradient(constrain(jax.lax.stop_gradient(free))))
    se = jnp.where(has_se, slope * jnp.where(has_se, free_se, 0), jnp.nan)
    return family.split(value), family.split(se)
