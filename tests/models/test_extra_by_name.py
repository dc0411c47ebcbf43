"""Intervals and tests for estimated extras, against a likelihood that SciPy maximises."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import assert_same, quietly

import jaxglm as jg

RANDOM = np.random.default_rng(3)
x = RANDOM.normal(size=400)
MEAN = np.exp(1 + 0.5 * x)
DATA = pd.DataFrame(
    {
        "x": x,
        "count": RANDOM.negative_binomial(2, 2 / (2 + MEAN)),
        "hits": RANDOM.binomial(20, 1 - (1 + 0.4 * np.exp(x)) ** -2.5),
        "grade": np.digitize(x + RANDOM.logistic(size=400), [-1, 1]),
        "size": RANDOM.gamma(20, (3 + 0.6 * x) ** 2 / 20),
    }
)


def nb_loglik(intercept, slope, theta):
    mean = np.exp(intercept + slope * x)
    return stats.nbinom.logpmf(DATA["count"], theta, theta / (theta + mean)).sum()


def ordinal_loglik(slope, low, high):
    cuts = np.array([-np.inf, low, high, np.inf])
    upper, lower = (special.expit(cuts[DATA["grade"] + k] - slope * x) for k in (1, 0))
    return np.log(upper - lower).sum()


def maximum(loglik, start):
    options = {"xatol": 1e-8, "fatol": 1e-10, "maxfev": 5000}
    return -optimize.minimize(
        lambda p: -loglik(*p), start, method="Nelder-Mead", options=options
    ).fun


@pytest.fixture(scope="module")
def counts():
    return jg.glm("count ~ x", DATA, jg.NegativeBinomial(), information="observed")


def test_profile_limits_of_theta_cost_the_critical_ratio(counts):
    for theta in counts.confint(method="profile", names=["theta"]).loc["theta"]:
        held = maximum(lambda a, b, theta=theta: nb_loglik(a, b, theta), counts.coef)
        assert_same(2 * (counts.loglik - held), stats.chi2.ppf(0.95, 1), rtol=1e-5)


def test_profile_limits_of_thresholds_beside_a_centred_column():
    m = jg.glm("grade ~ x", DATA, jg.Ordinal())
    limits = m.confint(method="profile", names=["x", "thresholds"])
    assert list(limits.index) == ["x", "thresholds[0]", "thresholds[1]"]
    for low in limits.loc["thresholds[0]"]:
        held = maximum(lambda b, high, low=low: ordinal_loglik(b, low, high), [1, 1])
        assert_same(2 * (m.loglik - held), stats.chi2.ppf(0.95, 1), rtol=1e-5)


def test_theta_at_infinity_has_a_lower_limit():
    data = pd.DataFrame({"y": np.arange(60) % 3 + 2})
    with quietly():
        m = jg.glm("y ~ 1", data, jg.NegativeBinomial())
    lower, upper = m.confint(method="profile", names="theta").loc["theta"]
    held = stats.nbinom.logpmf(data["y"], lower, lower / (lower + 3)).sum()
    assert_same(2 * (m.loglik - held), stats.chi2.ppf(0.95, 1), rtol=1e-5)
    assert upper == np.inf
    assert m.contrast("theta").isna().all(axis=None)


def test_wald_limits_of_theta_are_symmetric_in_its_log(counts):
    theta, se = counts.extra["theta"], counts.extra_se["theta"]
    expected = theta * np.exp(stats.norm.ppf([0.025, 0.975]) * se / theta)
    assert_same(counts.confint(names="theta").loc["theta"], expected)


def test_contrasts_use_the_joint_covariance(counts):
    at, steps = np.append(counts.coef, counts.extra["theta"]), 1e-3 * np.eye(3)

    def curvature(u, v):
        corners = [s * t * nb_loglik(*(at + s * u + t * v)) for s in (1, -1) for t in (1, -1)]
        return -sum(corners) / 4e-6

    cov = np.linalg.inv([[curvature(u, v) for u in steps] for v in steps])
    row = np.array([0, 4, -1])
    expected = [row @ at, np.sqrt(row @ cov @ row)]
    for given in ("4 * x - theta", row, lambda b, theta: 4 * b["x"] - theta):
        assert_same(counts.contrast(given).iloc[0, :2], expected, rtol=1e-5)
    gap = at[1:] - [0.5, 2]
    test = counts.wald_test("x = 0.5, theta = 2")
    assert_same(test[:2], [gap @ np.linalg.solve(cov[1:, 1:], gap), 2], rtol=1e-5)


def test_a_batch_takes_an_extra_by_name():
    Y = np.stack([DATA["count"], DATA["count"][::-1]])
    fits = jg.fit_many(x[:, None], Y, jg.NegativeBinomial(), intercept=True)
    assert_same(fits.contrast("theta")[:2], [fits.extra["theta"], fits.extra_se["theta"]])
    with pytest.raises(ValueError, match=r"takes \['shape'\]"):
        fits.contrast(lambda coef, shape: shape)
    with pytest.raises(ValueError, match="Drop the default"):
        fits.contrast(lambda coef, theta=1.0: theta)


@pytest.mark.parametrize(("link", "share"), [("logit", 1), ("cloglog", 0.5)])
def test_a_link_within_a_family_of_links(link, share):
    """The cloglog lies at the end of the range of alpha, which halves the p-value."""
    small, large = (
        jg.glm("hits ~ x", DATA, jg.Binomial(each), trials=20)
        for each in (link, jg.aranda_ordaz_link())
    )
    ratio = 2 * (large.loglik - small.loglik)
    assert_same(jg.compare(small, large), [ratio, 1, share * stats.chi2.sf(ratio, 1)], atol=0)


def test_a_link_that_differs_by_a_shift_and_scale_is_nested():
    small, large = (jg.glm("size ~ x", DATA, jg.Gamma(k)) for k in ("sqrt", jg.box_cox_link()))
    ratio = (small.deviance - large.deviance) / large.dispersion
    assert_same(jg.compare(small, large)[:2], [ratio, 1])


def test_a_link_outside_the_family_is_refused():
    small, large = (
        jg.glm("hits ~ x", DATA, jg.Binomial(each), trials=20)
        for each in ("probit", jg.aranda_ordaz_link())
    )
    with pytest.raises(ValueError, match="not nested"):
        jg.compare(small, large)
