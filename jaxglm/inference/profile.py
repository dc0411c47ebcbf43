"""Profile-likelihood confidence limits, as roots of the signed root deviance.

The profile is that of Venables and Ripley (2002), and the roots are found by Brent's method.
"""

import functools
import itertools

import numpy as np
lazy from scipy import optimize

from jaxglm._status import ConvergenceError
from jaxglm.fitting.result.fit import Fit
from jaxglm.inference.refits import Refitter, Subspace

_STEPS = 4.0 ** np.arange(13)
"""The multiples of the Wald margin at which a bracket of the limit is sought."""
_FURTHEST_OUT = 6
"""A profile that has not fallen after this many of the steps has no limit on that side."""
_NO_COST = 1e-3
"""A root deviance below this is the refit's own error, and counts as zero."""
_OUTSIDE_DOMAIN = 1e3
"""This stands for the infinite root of the deviance at a value that the family does not allow."""
_XTOL = 1e-8
"""A limit is found to this share of the Wald margin."""


def unconstrained(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Return all estimates and standard errors, with the extras on their unconstrained scale."""
    estimates, count = fit.estimates, fit.layout.coef_count
    loose, se = estimates.undetermined, fit._with_extra(fit.se, fit.extra_se)
    free = estimates.read(estimates.finite, estimates.direction, loose, abs(loose))[0]
    se[count:] = estimates.se(estimates.cov.diagonal(), ~np.isnan(se))[count:]
    return np.append(fit.layout.flatten(fit.coef), free[count:]), se


def profile_limits(refitter: Refitter, index: int, critical: float) -> tuple[float, float]:
    """Return the limits of a parameter, or NaN where a refit fails. `critical` is a z or t.

    Those of an extra are on its unconstrained scale.
    """
    fit = refitter.fit
    estimate, se = (values[index] for values in unconstrained(fit))
    if fit.estimates.aliased[index] or np.isnan(critical * fit.dispersion):
        return np.nan, np.nan
    if np.isnan(estimate):  # it could as well diverge to either side
        return -np.inf, np.inf
    if fit.dispersion == 0:
        return estimate, estimate
    # The first step is to the Wald limit, or else moves a linear predictor by about 1.
    unit = critical * se if se > 0 else 1 / refitter.spreads[index]

    def limit(step: float) -> float:
        try:
            return _limit(refitter, index, critical, estimate, step)
        except ConvergenceError:
            return np.nan

    return limit(-unit), limit(unit)


def _limit(refitter: Refitter, index: int, critical: float, estimate: float, step: float) -> float:
    fit, last = refitter.fit, refitter.whole
    # An aliased column stays out, as it does for the estimate; else it would undo every change.
    space = Subspace.holding(fit.layout.size, [index, *np.flatnonzero(fit.estimates.aliased)])
    unit = np.arange(fit.layout.size) == index

    @functools.cache
    def excess(value: float) -> float:
        """The root of the deviance is nearly linear in the value, which the search exploits."""
        nonlocal last
        if value == estimate:
            return -critical
        last = refitter.maximum(space._replace(origin=value * unit), last)
        change = 2 * max(refitter.whole.merit - last.merit, 0) / fit.dispersion
        return min(np.sqrt(change), _OUTSIDE_DOMAIN * critical) - critical

    begin = estimate
    if np.isinf(estimate):
        # If it can be zero at no cost, other columns separate the same rows at any value of it.
        if estimate * step > 0 or excess(0.0) + critical < _NO_COST:
            return np.copysign(np.inf, step)
        begin = 0.0
    # A little beyond the Wald limit, so that one refit usually brackets the root.
    inside = excess(begin) < 0
    steps = 1.1 * step * (_STEPS[:_FURTHEST_OUT] if inside else -_STEPS)
    for before, value in itertools.pairwise([begin, *(begin + steps)]):
        if (excess(value) < 0) != inside:
            return optimize.brentq(excess, before, value, xtol=_XTOL * abs(step))
    return np.copysign(np.inf, step) if inside else np.nan
