"""Residuals, influence, effects, checks and plots; `reference/checking.R` has R's calls."""

import functools
import io
import json
import re

import jax
import numpy as np
import pandas as pd
import pytest
from firms import FIRMS, FULL, TESTS
from matplotlib import pyplot
from scipy import sparse, special, stats
from support import assert_same, quietly

import jaxglm as jg

R = json.loads((TESTS / "reference" / "checking.json").read_text())
CATS, SNAILS = (pd.read_csv(TESTS / "data" / f"{name}.csv") for name in ("cats", "snails"))
KINDS = ("response", "working", "pearson", "deviance", "standardised", "standardised_pearson")
SMALL = "interlocks ~ log(assets) + size"  # as wide as most models here, to share their programs
DEATHS = "cbind(deaths, n - deaths) ~ exposure + rel_hum"


@functools.cache
def fitted(name):
    return {
        "poisson": lambda: jg.glm(FULL, FIRMS, "poisson"),
        "logit": lambda: jg.glm(DEATHS, SNAILS, "binomial"),
        "gamma": lambda: jg.glm("hwt ~ bwt + sex", CATS, jg.Gamma("log"), weights="bwt"),
    }[name]()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", ["poisson", "logit", "gamma"])
def test_against_r(name):
    model, r = fitted(name), R[name]
    for kind in KINDS:
        assert_same(model.residuals(kind)[r["rows"]], r[kind], 1e-6)
    influence = model.influence().iloc[r["rows"]]
    for column in ("leverage", "cooks_distance", "dfbetas"):
        assert_same(influence[column], r[column], 1e-6)
    assert list(influence["dfbetas"]) == list(model.coef.index)
    assert_same(model.vif(), r["vif"], 1e-6)
    assert_same(model.check()["link"].value, r["link"], 1e-6)


def test_quantile_residuals():
    gamma, poisson = fitted("gamma"), fitted("poisson")
    assert_same(gamma.residuals("quantile")[:12], R["gamma_quantile"], 1e-6)
    found, counts = poisson.residuals("quantile"), stats.poisson(poisson.fitted)
    low, high = (stats.norm.isf(counts.sf(FIRMS["interlocks"] - step)) for step in (1, 0))
    assert found.max() > 6.5  # where the cdf is within 1e-10 of 1
    assert np.all((low - 1e-6 <= found) & (found <= high + 1e-6))
    assert not found.equals(poisson.residuals("quantile", seed=1))


def test_linear_model_against_r():
    model = jg.glm("hwt ~ bwt + sex", CATS, "gaussian", weights="bwt")
    band = model.predict({"bwt": [2.5, 40], "sex": ["F", "M"]}, interval="prediction", level=0.9)
    assert_same(band, R["prediction"])
    explained = model.pseudo_r_squared()
    assert_same(explained[["deviance", "cox_snell", "efron"]], R["r_squared"])
    assert explained[["mcfadden", "nagelkerke"]].isna().all()


def test_binomial_counts():
    model, null = fitted("logit"), R["logit"]["null_loglik"]
    cox_snell = 1 - np.exp(2 * (null - model.loglik) / 96)
    expected = 1 - model.loglik / null, cox_snell, cox_snell / (1 - np.exp(2 * null / 96))
    assert_same(model.pseudo_r_squared()[["mcfadden", "cox_snell", "nagelkerke"]], expected)
    drawn = model.simulate(0)
    assert (drawn.sum(axis=1) == 20).all()
    assert abs(drawn["successes"].sum() - SNAILS["deaths"].sum()) < 50
    with pytest.raises(ValueError, match="`trials`"):
        model.predict(SNAILS, interval="prediction")


def test_repeats_equal_repeated_rows_and_absent_rows_count_nowhere():
    repeats = np.resize([2, 0, 1, 3], len(FIRMS))
    short = jg.glm(SMALL, FIRMS, "poisson", weights=1, freq_weights=repeats)
    long = jg.glm(SMALL, FIRMS.loc[FIRMS.index.repeat(repeats)], "poisson")
    assert_same(short.influence().loc[long.fitted.index], long.influence(), 1e-6)
    assert (short.influence()[repeats == 0] == 0).all(axis=None)
    assert_same(short.marginal_effects(), long.marginal_effects(), 1e-6)
    assert_same(*(m.check().table()[["value", "p"]] for m in (short, long)), 1e-6)


def test_marginal_effects_of_plain_columns_ignore_rows_of_weight_zero():
    firms = FIRMS.assign(x=np.log(FIRMS["assets"]), w=np.resize([0, 1, 1], len(FIRMS)))
    firms = firms.assign(assets=firms["assets"] * firms["w"], small=firms["size"] == "small")
    plain, logged = (
        jg.glm(f"interlocks ~ {term} + small", firms, "poisson", weights="w")
        for term in ("x", "log(assets)")
    )
    kept, coef = firms[firms["w"] > 0], plain.coef.to_numpy()

    def effects(b):
        without = np.exp(b[0] + b[1] * kept["x"].to_numpy())
        slopes = without * np.exp(b[2] * kept["small"].to_numpy()) * b[1]
        return np.mean([slopes, without * np.expm1(b[2]), slopes / kept["assets"].to_numpy()], 1)

    gradient = np.array([effects(coef + 1e-20j * step).imag * 1e20 for step in np.eye(3)])
    expected = np.c_[effects(coef), np.sqrt(np.diag(gradient.T @ plain.cov.to_numpy() @ gradient))]
    found = pd.concat([plain.marginal_effects(), logged.marginal_effects("assets")])
    assert_same(found[["estimate", "se"]], expected, 1e-7, 0)


def test_sparse_design_gives_the_same():
    X = np.c_[np.ones(248), np.log(FIRMS["assets"]), FIRMS["size"] == "small"]
    dense, compact = (
        jg.Model.from_arrays(matrix, FIRMS["interlocks"], "poisson")
        for matrix in (X, sparse.csr_array(X))
    )
    assert_same(compact.influence(), dense.influence(), 1e-6)
    assert_same(compact.marginal_effects(), dense.marginal_effects(), 1e-6)
    assert str(compact.check()) == str(dense.check())


def test_leverage_keeps_its_digits_in_a_collinear_design():
    year = np.linspace(2004, 2006, 60)
    model = jg.glm("y ~ t + I(t^2)", {"t": year, "y": np.sin(year)}, "gaussian", weights=1)
    basis = np.linalg.qr(np.vander(year - 2005, 3)).Q
    assert_same(model.influence()["leverage"], np.sum(basis**2, axis=1), 1e-7)
    assert model.vif().min() > 1e6
    assert model.check()["collinearity"].verdict == "n/a"  # one predictor, however it is coded


def test_marginal_effects_through_transforms_and_interactions():
    model = fitted("poisson")
    coef, found = model.coef.to_numpy(), model.marginal_effects()

    def mean(coef, nation):
        nation = pd.Series(nation, FIRMS.index)
        others = np.column_stack([nation == level for level in ("OTH", "UK", "US")])
        small = (FIRMS[["size"]] == "small").to_numpy()
        X = np.c_[np.ones(len(FIRMS)), np.log(FIRMS["assets"]), others, small, others & small]
        return np.exp(X @ coef)

    effects = {
        "assets": lambda b: np.mean(mean(b, FIRMS["nation"]) * b[1] / FIRMS["assets"].to_numpy()),
        "nation[T.UK]": lambda b: np.mean(mean(b, "UK") - mean(b, "CAN")),
    }
    for name, effect in effects.items():
        gradient = np.array([effect(coef + 1e-20j * step).imag * 1e20 for step in np.eye(9)])
        expected = effect(coef), np.sqrt(gradient @ model.cov @ gradient)
        assert_same(found.loc[name, ["estimate", "se"]], expected, 1e-8, 0)
    assert list(found) == list(model.table())
    assert len(found) == 5
    with pytest.raises(ValueError, match="Did you mean 'assets'"):
        model.marginal_effects("asets")


@pytest.mark.parametrize(
    ("term", "message"), [("I(assets > 1500)", "through steps"), ("sqrt(batch)", "no derivative")]
)
def test_a_slope_that_does_not_exist_is_refused(term, message):
    with pytest.raises(ValueError, match=message):
        jg.glm(f"interlocks ~ {term} + size", FIRMS, "poisson").marginal_effects()


def test_custom_family_with_two_predictors_and_a_column():
    def loglik(y, mean, sd, unit):
        return jax.scipy.stats.norm.logpdf(y, mean, sd * unit)

    def cdf(y, mean, sd, unit):
        return jax.scipy.stats.norm.cdf(y, mean, sd * unit)

    family = jg.Family(loglik, {"mean": "identity", "sd": "log"}, cdf=cdf)

    def fit(data):
        return jg.glm("hwt ~ bwt | bwt", data, family, columns={"unit": "unit"})

    cats = CATS.assign(unit=np.where(CATS["sex"] == "F", 1, 1.2))
    model = fit(cats)
    mean, log_sd = model.predict(scale="link").to_numpy().T
    sd = np.exp(log_sd) * cats["unit"]
    assert_same(model.residuals("quantile"), (cats["hwt"] - mean) / sd)
    assert_same(model.predict(cats, interval="prediction")["upper"], mean + 1.96 * sd, 0.01)
    influence = model.influence()
    assert_same(influence["leverage"].sum(), 4)
    change = (model.coef - fit(cats.drop(index=60)).coef) / model.se
    assert_same(influence["dfbetas"].loc[60], change, 0, 1e-3)  # one step is not quite a refit
    assert_same(model.marginal_effects().loc["bwt"], model.table().loc["mean", "bwt"])
    for kind, lacking in (
        ("deviance", "`deviance`"),
        ("pearson", "`variance`"),
        ("working", "one"),
    ):
        with pytest.raises(ValueError, match=f"no {kind} residuals.*{lacking}"):
            model.residuals(kind)
    with pytest.raises(ValueError, match="no `sample`"):
        model.simulate(0)


def test_classes():
    model = jg.glm("nation ~ log(assets)", FIRMS, jg.Multinomial())
    chances, slopes = model.fitted.to_numpy(), np.r_[0, model.coef.to_numpy()[1::2]]
    expected = (chances * (slopes - (chances @ slopes)[:, None])).T @ (1 / FIRMS["assets"]) / 248
    assert_same(model.marginal_effects()["estimate"], expected, 1e-8, 0)
    assert_same(model.residuals("response"), pd.get_dummies(FIRMS["nation"]) - chances)

    def logits(coef):
        return special.logit(special.softmax(np.r_[0, coef.reshape(3, 2) @ [1, np.log(900)]]))

    coef, steps = model.coef.to_numpy(), 1e-6 * np.eye(6)
    gradients = np.array([logits(coef + step) - logits(coef - step) for step in steps]) / 2e-6
    margin = stats.norm.ppf(0.975) * np.sqrt(np.diag(gradients.T @ model.cov @ gradients))
    upper = model.predict({"assets": [900]}, interval="confidence")["upper"].iloc[0]
    assert_same(upper, special.expit(logits(coef) + margin), 1e-6)


def test_ordered_classes():
    labels = ["few", "some", "many"]
    firms = FIRMS.assign(band=pd.cut(FIRMS["interlocks"], [-1, 3, 15, np.inf], labels=labels))
    model = jg.glm("band ~ log(assets) + nation", firms, jg.Ordinal())
    assert_same(model.residuals("response"), pd.get_dummies(firms["band"]) - model.fitted)
    ends, codes = np.c_[np.zeros(248), model.fitted.cumsum(axis=1)], firms["band"].cat.codes
    uniform, rows = special.ndtr(model.residuals("quantile")), np.arange(248)
    assert np.all((ends[rows, codes] < uniform) & (uniform < ends[rows, codes + 1]))
    shares = model.simulate(0, draws=20).melt()["value"].value_counts(normalize=True)
    assert_same(shares[labels], model.fitted.mean(), 0, 0.025)


def planted(violation):
    random = np.random.default_rng(1)
    x, z = random.normal(size=(2, 30 if violation == "sample size" else 600))
    z = {"collinearity": x + z / 10, "spread": 1.0 * (np.arange(len(x)) < 2)}.get(violation, z)
    mean = {"link": 8 + 7 * np.tanh(x), "sample size": 0.4 + 0 * x}.get(
        violation, np.exp(1 + x / 2)
    )
    y = random.poisson(mean * (random.gamma(3, 1 / 3, 600) if violation == "overdispersion" else 1))
    if violation == "excess zeros":
        y *= random.random(600) > 0.1
    if violation == "influential rows":
        x[7], y[7] = 3, 90
    if violation == "separation":
        z = 1.0 * (y == 0) * (z > 0)
    with quietly():
        return jg.glm("y ~ x + z", {"x": x, "z": z, "y": y}, "poisson").check()


@pytest.mark.parametrize(
    "violation",
    [
        "overdispersion",
        "link",
        "excess zeros",
        "collinearity",
        "spread",
        "influential rows",
        "separation",
        "sample size",
    ],
)
def test_check_catches(violation):
    report = planted(violation)
    assert violation in report.problems
    assert report[violation].advice
    assert re.search(f"PROBLEM +{violation}", str(report))


def test_check_is_quiet_on_a_true_model():
    report = planted(None)
    assert report.problems == []
    assert report["goodness of fit"].verdict == "n/a"  # the counts are too small
    assert list(report.table()["verdict"]).count("ok") == 9


def test_hosmer_lemeshow():
    people = pd.read_csv(TESTS / "data" / "cowles.csv")
    formula = "cbind(volunteer == 'yes', volunteer == 'no') ~ neuroticism + extraversion"
    model = jg.glm(formula, people, "binomial")
    risk, y = model.fitted, people["volunteer"] == "yes"
    tenth = np.searchsorted(np.quantile(risk, np.arange(1, 10) / 10, method="inverted_cdf"), risk)
    observed, expected, size = (np.bincount(tenth, values) for values in (y, risk, None))
    statistic = np.sum((observed - expected) ** 2 / (expected * (1 - expected / size)))
    found = model.check()["goodness of fit"]
    assert_same([found.value, found.p], [statistic, stats.chi2.sf(statistic, 8)])


def test_hazard_episodes_are_not_taken_for_counts():
    lung = pd.read_csv(TESTS / "data" / "lung.csv")
    model = jg.hazard("died ~ age", lung, time="time", breaks=[300])
    for call in (
        lambda: model.residuals("quantile"),
        lambda: model.predict(interval="prediction"),
    ):
        with pytest.raises(ValueError, match="not Poisson counts"):
            call()
    assert "not Poisson counts" in model.check()["goodness of fit"].finding


def test_plots_show_the_models_numbers_and_leave_names_as_text():
    name = r"<b>$\nosuch$"
    firms = FIRMS.rename(columns={"assets": name}).rename(index=lambda row: f"{name} {row}")
    model = jg.glm(f"interlocks ~ log(`{name}`) + size", firms, "poisson")
    panels, coefficients, effect = (
        model.plot(),
        model.plot_coefficients(),
        model.plot_effect(name, at={"size": "small"}),
    )
    points = panels.axes[3].collections[0].get_offsets()
    assert_same(points, model.influence().iloc[:, :2])
    assert_same(coefficients.axes[0].lines[1].get_xdata(), model.coef.iloc[1:])
    grid, curve = effect.axes[0].lines[0].get_data()
    assert_same(curve, model.predict({name: grid, "size": "small"}))
    for figure in (panels, coefficients, effect):
        figure.savefig(io.BytesIO(), dpi=20)  # as mathematics, the name would not parse
    assert "<b>" not in model.check()._repr_html_()


def test_a_separated_level_spoils_neither_the_plot_nor_the_other_effects():
    firms = FIRMS[FIRMS["nation"] != "OTH"]
    firms = firms.assign(interlocks=firms["interlocks"].mask(firms["nation"] == "UK", 0))
    with quietly():
        model = jg.glm("interlocks ~ nation", firms, "poisson")
    groups = firms.groupby("nation")["interlocks"]
    mean, variance = groups.mean(), groups.mean() / groups.size()

    effects = model.marginal_effects()
    assert_same(effects["estimate"], mean[["UK", "US"]] - mean["CAN"])
    assert_same(effects["se"], [np.nan, np.sqrt(variance["US"] + variance["CAN"])])
    drawn = model.plot().axes[0].collections[0].get_offsets()[:, 0]
    assert_same(drawn, np.log(mean[firms["nation"][firms["nation"] != "UK"]]))


def test_plot_of_many_rows_draws_few_marks():
    model = jg.glm(SMALL, FIRMS.sample(12_000, replace=True, random_state=0), "poisson")
    marks = [len(part.get_offsets()) for axes in model.plot().axes for part in axes.collections]
    assert 100 < max(marks) < 3000
