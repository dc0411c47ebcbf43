"""Pseudo R-squared: McFadden (1974), Efron (1978), Cox and Snell (1989) and Nagelkerke (1991)."""

import numpy as np

from jaxglm._status import Status
from jaxglm.diagnostics.inspection import Inspection
from jaxglm.families import Family
from jaxglm.families.two_part import TwoPart
from jaxglm.fitting.result.fit import Fit


@np.errstate(all="ignore")
def pseudo_r_squared(inspection: Inspection, null: Fit, null_deviance: float) -> dict[str, float]:
    """Return each measure. `null` estimates the extras anew, whereas `null_deviance` holds them."""
    fit, family, rows = inspection.fit, inspection.family, inspection.rows
    gain = fit.loglik - null.loglik if null.status < Status.NOT_CONVERGED else np.nan
    if family.unit_scale and family.has_deviance and not family.estimated:
        gain = (null_deviance - fit.deviance) / 2  # the same, whatever constant `loglik` leaves out
    null_loglik = fit.loglik - gain
    # Case weights multiply the log-likelihood, and so must multiply the count that divides it.
    count = fit.nobs
    if inspection.has_case_weights and rows.weights is not None:
        count = inspection.repeats @ rows.weights
    cox_snell = -np.expm1(-2 * gain / count)

    # A density has units, so only a log-probability can serve as a baseline.
    discrete = family.may_count or family.levels is not None or isinstance(family, TwoPart)
    if isinstance(family, Family):
        discrete = null_loglik < 0 and not np.any(rows.y[rows.active] % 1)
    baseline = null_loglik if discrete else np.nan

    moments, weight = inspection.moments, rows.weight[rows.active]
    observed, mean = moments.observed[rows.active], moments.mean[rows.active]
    left, whole = (
        np.sum(weight @ (observed - centre) ** 2)
        for centre in (mean, weight @ observed / weight.sum())
    )
    return {
        "deviance": 1 - fit.deviance / null_deviance,
        "mcfadden": -gain / baseline,
        "cox_snell": cox_snell,
        "nagelkerke": cox_snell / -np.expm1(2 * baseline / count),
        "efron": 1 - left / whole,
    }
