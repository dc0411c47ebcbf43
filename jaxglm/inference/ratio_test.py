"""The likelihood-ratio test of two fits."""

import numpy as np

from jaxglm._status import Status
from jaxglm.families import Likelihood, NegativeBinomial, Poisson
from jaxglm.fitting.result.fit import Fit, Test
from jaxglm.fitting.result.tails import wald_p
from jaxglm.runtime.arrays import Array, is_traced, namespace

_ROUNDING_ULPS = 2
"""The error in a difference of two totals, in units of their size times epsilon, as measured."""
_ABSOLUTE_ERROR, _RELATIVE_ERROR = 0.05, 0.01
"""A statistic must be good to one of these. The first moves a small p-value by under 3%."""
_SOLVER_ERROR_POWER = 0.4
"""Equal maxima may differ by eps to this power, since on an edge the solver leaves over eps."""


def lr_test(smaller: Fit, larger: Fit) -> Test:
    """The likelihood-ratio test of two unpenalised fits, or batches of them; also under `vmap`.

    Where the dispersion is estimated, the statistic is the fall in deviance over the dispersion of
    `larger`. Poisson against the negative binomial allows for theta's lying on its edge.

    A `Fit` holds no data, so nesting is taken on trust; `compare` checks it. The result is NaN
    where a fit has not converged, the fits differ in their number of rows, or `larger` has no more
    parameters or fits worse.

    Raises:
        ValueError: if a fit is penalised, `larger` has a robust covariance, or float32 cannot
            resolve the statistic. Under a JAX transform, the last gives NaN instead.
    """
    on_edge = require_nested_families(smaller.family, larger.family)
    xp = namespace(smaller.loglik, larger.loglik)
    _require_likelihood(smaller, larger)
    with np.errstate(all="ignore"):
        if larger.family.estimates_dispersion:
            worse, better = (fit.deviance / larger.dispersion for fit in (smaller, larger))
        else:
            worse, better = (-2 * fit.loglik / larger.dispersion for fit in (smaller, larger))
        statistic = xp.asarray(worse - better)
        few, many = (xp.sum(~fit.estimates.aliased, axis=-1) for fit in (smaller, larger))
        df = (many - few).astype(statistic.dtype) + xp.zeros_like(statistic)
        converged = xp.maximum(smaller.status, larger.status) < int(Status.NOT_CONVERGED)
        usable = converged & (df > 0) & xp.isclose(smaller.nobs, larger.nobs)

        eps = max(np.finfo(fit.loglik.dtype).eps.item() for fit in (smaller, larger))
        allowed = xp.maximum(_ABSOLUTE_ERROR, _RELATIVE_ERROR * xp.abs(statistic))
        coarse = usable & (_ROUNDING_ULPS * eps * xp.abs(better) > allowed)
        if not is_traced(coarse) and np.any(coarse):
            raise ValueError(
                "In float32, the log-likelihoods of so many rows are too coarse for their "
                "difference. Fit in float64, from NumPy arrays, or use `score_test` or `wald_test`."
            )
        zero = xp.minimum(eps**_SOLVER_ERROR_POWER * (1 + xp.abs(better)), _ABSOLUTE_ERROR)
        usable = usable & ~coarse & (statistic > -zero)
        statistic = xp.where(usable, xp.maximum(statistic, 0), xp.nan)
        p = edge_p(statistic, df, zero) if on_edge else wald_p(statistic, df, None)
    return Test(statistic[()], df[()], p[()])


def _require_likelihood(smaller: Fit, larger: Fit) -> None:
    if smaller.penalised or larger.penalised:
        raise ValueError(
            "A penalised fit is no maximum of the likelihood, so `lr_test` cannot compare it. For "
            "Firth's penalised ratio, fit with `glm` or `Model.from_arrays` and use `compare` or "
            "`anova`, which take both maxima under one penalty. Otherwise fit without the penalty."
        )
    if larger.robust:
        raise ValueError(
            "The larger fit has a robust covariance, which a likelihood ratio would ignore. Use "
            "its `wald_test`, or fit with cov='model' and without `cluster`."
        )


def edge_p(statistic: Array, df: Array, rounding: Array) -> Array:
    """Return the p-value when the null puts one parameter on the edge of its range.

    The statistic then follows an equal mixture of chi-squares on `df` and `df - 1` degrees of
    freedom (Self and Liang, 1987). A statistic below `rounding` counts as zero.
    """
    xp = namespace(statistic)
    without = xp.where(
        df > 1, wald_p(statistic, xp.maximum(df - 1, 1), None), statistic <= rounding
    )
    return (wald_p(statistic, df, None) + without) / 2


def require_nested_families(smaller: Likelihood, larger: Likelihood) -> bool:
    """Whether `smaller` lies on the edge of `larger`. An error if it is no case of it at all."""
    on_edge = (type(smaller), type(larger)) == (Poisson, NegativeBinomial)
    same = on_edge or (type(smaller) is type(larger) and smaller.name == larger.name)
    forms = [
        (family.parts, [link.name for link in family.links], [f.function for f in family.functions])
        for family in (smaller, larger)
    ]
    needed = {"theta"} if on_edge else set(smaller.estimated)
    if not (same and forms[0] == forms[1]):
        raise ValueError(
            f"The models are not nested: {smaller} is no special case of {larger}. Give both the "
            "same family and link, or compare them by AIC."
        )
    if lacking := sorted(needed - set(larger.estimated)):
        raise ValueError(
            f"The models are not nested: the larger does not estimate {', '.join(lacking)}. Pass "
            "the smaller model first, or compare them by AIC."
        )
    return on_edge
