"""The report of `check`, and its verdicts on the family and the link."""

import numpy as np

import jaxglm.diagnostics.lack_of_fit as tests
import jaxglm.diagnostics.support_checks as support
from jaxglm._status import Status
from jaxglm.diagnostics.inspection import Inspection
from jaxglm.diagnostics.residuals import holds_counts, why_undefined
from jaxglm.diagnostics.verdicts import Finding, ReportNames, judged, skipped
from jaxglm.families import Family
from jaxglm.families.two_part import TwoPart

_LEVEL = 0.01
"""A report makes up to five tests, so this level flags a true model about 5% of times at most."""
_MATERIAL_VARIANCE, _MATERIAL_ZEROS = 0.1, 0.02
"""With enough rows any departure is significant, so it must also exceed these relative sizes."""
_MATERIAL_DISTANCE = 0.02
"""Likewise, the Kolmogorov distance must exceed this."""
_GROSS_DISPERSION = 2
"""Beyond this variance ratio, ordinary rows would look influential at the family's variance."""
_DISTANCE_PER_LEVERAGE = 0.25
"""Fitting shrinks the residuals, which opens a gap of up to this times their mean leverage."""


@np.errstate(all="ignore")
def run_checks(
    inspection: Inspection, labels: ReportNames, clusters: tuple[np.ndarray, ...]
) -> dict[str, Finding]:
    """Run every check. `clusters` holds each way of clustering, as integer codes."""
    inspection.require_whole_inverse()
    no_maximum = None
    if inspection.fit.status == Status.NOT_CONVERGED:
        no_maximum = skipped("the fit is not a maximum")
    elif inspection.fit.df_resid < 1:
        no_maximum = skipped("no residual degrees of freedom are left")
    no_sampling_model = skipped(inspection.not_sampled) if inspection.not_sampled else no_maximum
    no_distribution = no_sampling_model or _skip_distribution(inspection, bool(clusters))
    dispersion = no_sampling_model or _overdispersion(inspection)
    gross = dispersion.verdict == "problem" and dispersion.value > _GROSS_DISPERSION
    trusted = inspection.trusts_variance and not gross
    return {
        "overdispersion": dispersion,
        "goodness of fit": no_sampling_model or _goodness_of_fit(inspection, bool(clusters)),
        "link": no_maximum or _link(inspection, clusters),
        "excess zeros": no_distribution or _zeros(inspection),
        "distribution": no_distribution or _distribution(inspection),
        "collinearity": support.collinearity(inspection, labels),
        "spread": support.spread(inspection, labels),
        "influential rows": no_maximum or support.influential(inspection, labels, trusted),
        "separation": support.separation(inspection, labels),
        "sample size": support.sample_size(inspection, labels),
    }


def _skip_distribution(inspection: Inspection, clustered: bool) -> Finding | None:
    """Say why the zeros and the distribution are not tested, if they are not."""
    # A family with a variance function estimates a correct mean under any distribution.
    if inspection.fit.robust and inspection.family.has_variance:
        return skipped("with a robust covariance, the inference rests on the mean alone")
    return (
        skipped("the test needs independent rows, and these are clustered") if clustered else None
    )


def _overdispersion(inspection: Inspection) -> Finding:
    family = inspection.family
    spreads = [name for name in family.estimated if not family.shapes_mean(name)]
    if inspection.fit.known_dispersion:
        return skipped("the dispersion was given")
    if family.estimates_dispersion or spreads:
        return skipped(f"the model estimates it, by its {' and '.join(spreads) or 'dispersion'}")
    if family.levels is not None and not family.has_cdf:
        return skipped("for counts of classes, see the goodness of fit")
    if family.levels is not None or inspection.is_binary:
        return skipped("a single outcome per row cannot show it")
    if family.has_variance:
        pearson = tests.pearson_statistic(inspection) / inspection.fit.df_resid
        if inspection.fit.robust:
            text = f"Pearson dispersion {pearson:,.3g}, for which the robust covariance allows"
            return judged(False, pearson, text, "")
        excess, p = tests.dispersion_test(inspection)
        text = f"variance {1 + excess:,.2f} times the family's (Pearson {pearson:,.2f})"
    elif inspection.fit.robust:
        return skipped("the robust covariance allows for it")
    elif why_undefined(inspection, "quantile") is None:
        excess, p = tests.quantile_dispersion_test(inspection)
        text = f"variance of the quantile residuals {1 + excess:.2f}"
    else:
        return skipped("the family has neither one predictor and a `variance`, nor a `cdf`")

    if isinstance(family, Family):
        remedy = "Give the family a parameter for its spread, or pass cov='HC3'."
    elif isinstance(family, TwoPart):
        remedy = "Take NegativeBinomial() for the counts, or pass cov='HC3'."
    elif family.takes_trials:
        remedy = "Use QuasiBinomial(), or pass cov='HC3'."
    else:
        wider = "NegativeBinomial() or " if excess > 0 and family.weights_are_trials else ""
        remedy = f"Use {wider}QuasiPoisson(), or pass cov='HC3'."
    how, errors = ("more", "small") if excess > 0 else ("less", "large")
    advice = f"The response varies {how} than the family allows, so model-based standard errors "
    advice += f"are too {errors}. {remedy}"
    return judged(p < _LEVEL and abs(excess) > _MATERIAL_VARIANCE, 1 + excess, text, advice, p)


def _goodness_of_fit(inspection: Inspection, clustered: bool) -> Finding:
    family, rows = inspection.family, inspection.rows
    binary = isinstance(family, Family) and len(family.parts) == 1 and inspection.is_binary
    binary = binary and bool(np.all(np.abs(inspection.moments.mean[rows.active] - 0.5) <= 0.5))
    binomial = binary or (family.takes_trials and family.weights_are_trials)
    if not family.has_loglik or not (binomial or family.weights_are_trials or family.levels):
        return skipped("its chi-square holds for Poisson, binomial and class counts only")
    if clustered:
        return skipped("its chi-square needs independent rows, and these are clustered")
    single = inspection.is_binary if binomial else bool(family.levels) and family.has_cdf
    if inspection.fit.robust and not single:
        return skipped("its chi-square needs the family's variance, which a robust fit does not")
    if not single and (
        inspection.has_case_weights or not (family.levels or holds_counts(inspection))
    ):
        return skipped("its chi-square needs counts, which this response is not, given any weights")
    name, found = "Pearson chi-square", None if single else tests.chi_square_test(inspection)
    if found is None and (binomial or family.levels):
        name, found = "Hosmer-Lemeshow", tests.hosmer_lemeshow_test(inspection)
    if found is None:
        return skipped("too many expected counts are small for the chi-square to hold")
    text = f"{name} {found.observed:,.1f} on {found.expected:,.0f} df"
    advice = "The fitted means miss the data by more than chance. Look for a missing predictor, "
    advice += "interaction or curve, or for overdispersion."
    return judged(found.p < _LEVEL, found.observed, text, advice, found.p)


def _link(inspection: Inspection, clusters: tuple[np.ndarray, ...]) -> Finding:
    if inspection.fit.penalised or inspection.fit.status != Status.CONVERGED:
        return skipped("the test needs a finite, unpenalised maximum inside the allowed range")
    if (found := tests.link_test(inspection, clusters)) is None:
        return skipped("these terms fit the same under any link")
    z, df, p = found
    figure = f"z = {z:.2f}" if np.isinf(df) else f"t = {z:.2f} on {df:,.1f} df"
    advice = "The squared linear predictor improves the fit. Try another link, a curve in a "
    advice += "predictor such as ns(x, 3), or an interaction."
    return judged(p < _LEVEL, z, f"Pregibon's test {figure}", advice, p)


def _zeros(inspection: Inspection) -> Finding:
    family = inspection.family
    if isinstance(family, TwoPart):
        return skipped("the zeros have a model of their own")
    if isinstance(family, Family) and not family.has_cdf:
        return skipped("the family defines no `cdf`")
    if not family.may_count:
        return skipped("the family is not a distribution of counts")
    if inspection.is_binary:
        return skipped("a single outcome per row cannot show it")
    if np.any(inspection.rows.y < 0) or (found := tests.zeros_test(inspection)) is None:
        return skipped("the response is not counts")
    ratio = found.observed / found.expected if found.observed else 0
    text = f"{ratio:.2f} times the expected zeros ({found.observed:,.0f} for {found.expected:,.1f})"
    advice = "Wrap the family in ZeroInflated(...) or Hurdle(...). Overdispersion adds zeros too, "
    advice += "so mend that first."
    if ratio < 1:
        advice = "There are too few zeros. Try Hurdle(...), or truncate the family at zero."
    return judged(
        found.p < _LEVEL and abs(ratio - 1) > _MATERIAL_ZEROS, ratio, text, advice, found.p
    )


def _distribution(inspection: Inspection) -> Finding:
    if inspection.family.levels is not None or inspection.is_binary:
        return skipped("for classes and single outcomes, see the goodness of fit")
    if reason := why_undefined(inspection, "quantile"):
        return skipped(reason)
    distance, p = tests.distribution_test(inspection)
    material = _MATERIAL_DISTANCE + _DISTANCE_PER_LEVERAGE * inspection.rank / inspection.fit.nobs
    text = f"Kolmogorov distance of the quantile residuals {distance:.3f}"
    advice = "The response does not follow the family, so prediction intervals, simulate() and AIC "
    advice += "mislead. See how in plot(), and try another family."
    if inspection.family.has_variance:
        advice += " If only the mean matters, pass cov='HC3'."
    return judged(p < _LEVEL and distance > material, distance, text, advice, p)
