"""`jg.glm` against R's answers, which reference/make.R writes, and against NIST's."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import pinned

import jaxglm as jg

TESTS = Path(__file__).parents[1]
R_VALUES = json.loads((TESTS / "reference" / "values.json").read_text())
TOLERANCE = 1e-6


def load(name):
    return pd.read_csv(TESTS / "data" / f"{name}.csv")


air = load("airquality").assign(quarter=lambda d: d.day % 4)
cats, cowles, lung, ornstein = map(load, ["cats", "cowles", "lung", "ornstein"])
ships = load("ships").assign(log_service=lambda d: np.log(d.service))
snails = load("snails").assign(alive=lambda d: d.n - d.deaths, share=lambda d: d.deaths / d.n)
titanic = pd.read_csv(TESTS.parent / "examples" / "data" / "titanic.csv")

SNAIL_TERMS = "species + exposure + rel_hum + temp"
VOLUNTEER = ("volunteer ~ sex + neuroticism + extraversion", cowles)
HEART = ("hwt ~ sex + bwt", cats)
OZONE = ("ozone ~ solar_r + wind + temp", air)
INTERLOCKS = ("interlocks ~ nation + log(assets)", ornstein)
DEATHS = (f"deaths ~ {SNAIL_TERMS}", snails)
SURVIVED = ("survived ~ sex + age + passenger_class", titanic)
INCIDENTS = ("incidents ~ type + year + period", ships)


def censored_weibull(y, mu, shape, event):
    return event * (jnp.log(shape / y) + shape * jnp.log(y / mu)) - (y / mu) ** shape


def case(name, formula, data, family, **options):
    """A name is that of R's fit, and after a slash the spelling that must give the same."""
    return pytest.param(R_VALUES[name.split("/")[0]], formula, data, family, options, id=name)


FAMILIES_AND_LINKS = [
    case("gaussian", "hwt ~ sex * bwt", cats, jg.Gaussian()),
    case("gaussian_log", *HEART, jg.Gaussian(link="log")),
    case("gaussian_inverse", *HEART, jg.Gaussian(link="inverse")),
    case("binomial", *VOLUNTEER, jg.Binomial()),
    case("titanic", *SURVIVED, jg.Binomial()),
    case("binomial_probit", *VOLUNTEER, jg.Binomial(link="probit")),
    case("binomial_cloglog", *VOLUNTEER, jg.Binomial(link="cloglog")),
    case("binomial_loglog", *VOLUNTEER, jg.Binomial(link="loglog")),
    case("binomial_cauchit", *VOLUNTEER, jg.Binomial(link="cauchit")),
    case("binomial_log", *VOLUNTEER, jg.Binomial(link="log")),
    case("poisson", *INTERLOCKS, jg.Poisson()),
    case("poisson_identity", "interlocks ~ nation + assets", ornstein, jg.Poisson(link="identity")),
    case("poisson_sqrt", *OZONE, jg.Poisson(link="sqrt")),
    case("poisson_softplus", *INTERLOCKS, jg.Poisson(link="softplus")),
    case("gamma", *HEART, jg.Gamma()),
    case("gamma_power", *HEART, jg.Gamma(link=jg.power_link(1 / 3))),
    case("inverse_gaussian", *HEART, jg.InverseGaussian()),
    case("inverse_gaussian/named_link", *HEART, jg.InverseGaussian(link="inverse_square")),
    case("quasipoisson", *INTERLOCKS, jg.QuasiPoisson()),
    case("quasibinomial", *DEATHS, jg.QuasiBinomial(), trials="n"),
]

ROW_OPTIONS = [
    case("gaussian_weights", *HEART, jg.Gaussian(), weights="bwt"),
    case("gamma_weights", *HEART, jg.Gamma(link="log"), weights="bwt"),
    case("inverse_gaussian_weights", *HEART, jg.InverseGaussian(link="log"), weights="bwt"),
    case("poisson_weights", *OZONE, jg.Poisson(), weights="month"),
    case("zero_weights", *OZONE, jg.Gamma(link="log"), weights="quarter"),
    case("gamma_frequencies", *OZONE, jg.Gamma(link="log"), freq_weights="month"),
    case("binomial_frequencies", *DEATHS, jg.Binomial(), trials="n", freq_weights="exposure"),
    case("grouped/trials", *DEATHS, jg.Binomial(link="logit"), trials="n"),
    case("grouped/cbind", f"cbind(deaths, n - deaths) ~ {SNAIL_TERMS}", snails, jg.Binomial()),
    case("grouped/proportions", f"share ~ {SNAIL_TERMS}", snails, jg.Binomial(), weights="n"),
    case("grouped_weights", *DEATHS, jg.Binomial(), trials="n", weights="exposure"),
    case("rates/exposure", *INCIDENTS, jg.Poisson(), exposure="service"),
    case("rates/offset", *INCIDENTS, "poisson", offset="log_service"),
    case("gaussian_offset", "ozone ~ solar_r + wind", air, jg.Gaussian(), offset="temp"),
    case("missing_rows", *OZONE, jg.Gaussian()),
]

DESIGNS_AND_INFORMATION = [
    case("no_intercept", "volunteer ~ 0 + neuroticism + extraversion", cowles, jg.Binomial()),
    case("no_intercept_gaussian", "hwt ~ 0 + sex + bwt", cats, jg.Gaussian()),
    case(
        "no_intercept_rates", "incidents ~ 0 + year + period", ships, "poisson", exposure="service"
    ),
    case("aliased", "ozone ~ wind + temp + I(wind + temp) + solar_r", air, jg.Poisson()),
    case("observed_probit", *VOLUNTEER, jg.Binomial(link="probit"), information="observed"),
    case("observed_gamma", *OZONE, jg.Gamma(link="log"), information="observed"),
]

CUSTOM = [
    case(
        "link_with_column",
        "alive ~ species + rel_hum + temp",
        snails,
        jg.Binomial(link=jg.Link(inverse=lambda eta, weeks: jax.nn.sigmoid(eta) ** weeks)),
        trials="n",
        columns={"weeks": "exposure"},
    ),
    case(
        "weibull",
        "time ~ sex + age + ph_ecog",
        lung,
        jg.Family(censored_weibull, link="log", extra={"shape": jg.positive(1.0)}),
        columns={"event": "died"},
    ),
]


def assert_close(actual, expected, what, scale=0.0):
    """`scale` is the unit for values that may lie near zero. R's NA, read as None, is NaN."""
    actual, expected = np.ravel(actual), np.ravel(np.array(expected, float))
    unit = np.ravel(scale) + np.abs(np.nan_to_num(expected, nan=1.0))
    assert_allclose(actual / unit, expected / unit, rtol=0, atol=TOLERANCE, err_msg=what)


def assert_same_p(actual, expected, what):
    """On the log scale, where a tail probability is as accurate as its statistic."""
    actual, expected = (np.log(np.maximum(np.ravel(p), 1e-300)) for p in (actual, expected))
    assert_allclose(actual, expected, rtol=4 * TOLERANCE, atol=4 * TOLERANCE, err_msg=what)


def check_estimates(model, r):
    names, aliased = r["names"], r.get("aliased", [])
    assert sorted(model.coef.index) == sorted(names + aliased)
    assert model.coef[aliased].isna().all()
    assert model.se[aliased].isna().all()
    assert_close(model.coef[names], r["coef"], "coef", scale=r["se"])
    assert_close(model.se[names], r["se"], "se")
    place = model.coef.index.get_indexer(names)
    cov = np.asarray(model.cov)[np.ix_(place, place)]
    assert_close(cov, r["cov"], "cov", scale=np.outer(r["se"], r["se"]))
    for name, expected in r["scalars"].items():
        assert_close(getattr(model, name), expected, name)
    for name, expected in r.get("extra", {}).items():
        assert_close([model.extra[name], model.extra_se[name]], expected, name)


def check_wald_inference(model, r):
    table, interval = model.table().loc[r["names"]], model.confint(level=0.9).loc[r["names"]]
    assert_same_p(table["p"], r["p"], "p")
    for end in ("lower", "upper"):
        assert_close(table[end], r[end], end, scale=r["se"])
        assert_close(interval[end], r[f"{end}_90"], f"{end} at 90%", scale=r["se"])

    hypothesis, expression = r["wald"]["hypothesis"], r["contrast"]["expression"]
    if "aliased" in r:  # R drops I(wind + temp), so its `temp` is the estimable sum of the two
        with pytest.raises(ValueError, match="not estimable"):
            model.wald_test(hypothesis)
        hypothesis, expression = (f"I(wind + temp) + {text}" for text in (hypothesis, expression))
    test = model.wald_test(hypothesis)
    assert test.df == r["wald"]["df"]
    assert_close(test.statistic, r["wald"]["statistic"], "Wald statistic", scale=1.0)
    assert_same_p(test.p, r["wald"]["p"], "Wald p")

    contrast, expected = model.contrast(expression), r["contrast"]
    assert_close(contrast["estimate"], expected["estimate"], "contrast", scale=expected["se"])
    assert_close(contrast["se"], expected["se"], "contrast se")
    assert_close(contrast["statistic"], expected["statistic"], "contrast statistic", scale=1.0)
    assert_same_p(contrast["p"], expected["p"], "contrast p")


def check_predictions(model, r, data):
    rows, expected = data.loc[r["rows"]], r["prediction"]
    link_unit, unit = (np.abs(expected[name]).mean() for name in ("link", "estimate"))
    assert_close(model.fitted.loc[rows.index], expected["estimate"], "fitted", scale=unit)
    assert_close(model.predict(rows), expected["estimate"], "response", scale=unit)
    assert_close(model.predict(rows, scale="link"), expected["link"], "link", scale=link_unit)
    interval = model.predict(rows, interval="confidence")
    for column in ("estimate", "lower", "upper"):
        assert_close(interval[column], expected[column], f"predicted {column}", scale=unit)


CASES = FAMILIES_AND_LINKS + ROW_OPTIONS + DESIGNS_AND_INFORMATION + CUSTOM
ON_ACCELERATOR = (
    "titanic",
    "binomial_log",
    "zero_weights",
    "grouped/cbind",
    "rates/exposure",
    "aliased",
    "weibull",
)


@pytest.mark.parametrize(("r", "formula", "data", "family", "options"), CASES)
def test_agrees_with_r(r, formula, data, family, options):
    model = jg.glm(formula, data, family, **options)
    assert model.status == jg.Status.CONVERGED
    check_estimates(model, r)
    check_wald_inference(model, r)
    check_predictions(model, r, data)


@pytest.mark.parametrize(
    ("r", "formula", "data", "family", "options"), [c for c in CASES if c.id in ON_ACCELERATOR]
)
def test_agrees_with_r_on_an_accelerator(r, formula, data, family, options):
    with pinned():
        model = jg.glm(formula, data, family, **options)
        check_estimates(model, r)
        check_predictions(model, r, data)
    assert model.plan.backend == "accelerator"


def test_a_tall_fit_on_an_accelerator_agrees_with_r(plan_by):
    """A hundred copies of the rows have the same coefficients, and a tenth of the errors."""
    plan_by(accelerator_block=2**16)
    tall, r = pd.concat([titanic] * 100).sample(frac=1, random_state=0), R_VALUES["titanic"]
    with pinned():
        model = jg.glm(SURVIVED[0], tall, "binomial")
    assert model.plan.backend == "accelerator"
    assert_close(model.coef[r["names"]], r["coef"], "coef", scale=r["se"])
    assert_close(10 * model.se[r["names"]], r["se"], "se")
    assert_close(model.deviance / 100, r["scalars"]["deviance"], "deviance")


# Estimates and standard deviations certified in NIST's Statistical Reference Datasets.
LONGLEY = {
    "Intercept": (-3482258.63459582, 890420.383607373),
    "gnp_deflator": (15.0618722713733, 84.9149257747669),
    "gnp": (-0.358191792925910e-01, 0.334910077722432e-01),
    "unemployed": (-2.02022980381683, 0.488399681651699),
    "armed_forces": (-1.03322686717359, 0.214274163161675),
    "population": (-0.511041056535807e-01, 0.226073200069370),
    "year": (1829.15146461355, 455.478499142212),
}
LONGLEY_RESIDUAL_SD = 304.854073561965


def test_longley_has_ten_of_nists_digits():
    names = list(LONGLEY)
    coef, se = zip(*LONGLEY.values(), strict=True)
    model = jg.glm(f"employed ~ {' + '.join(names[1:])}", load("longley"), jg.Gaussian())
    assert_allclose(model.coef[names], coef, rtol=1e-10)
    assert_allclose(model.se[names], se, rtol=1e-10)
    assert_allclose(np.sqrt(model.dispersion), LONGLEY_RESIDUAL_SD, rtol=1e-10)
