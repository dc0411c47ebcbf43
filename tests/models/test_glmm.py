"""The random intercept against lme4, and against integration on a grid."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import assert_matches, assert_same
from visits import VISITS, R

import jaxglm as jg

GRID = np.linspace(-9, 9, 721)
CHANCES = stats.norm.pdf(GRID) * (GRID[1] - GRID[0])


def glmm(data=VISITS, formula="cured ~ dose + arm", family="binomial", **options):
    return jg.glmm(formula, data, family, **{"group": "id"} | options)


def design(data):
    return np.column_stack([np.ones(len(data)), data["dose"], data["arm"] == "treated"])


def assert_is_the_maximum(m, data, log_density, extras=()):
    """By finite differences of the likelihood on a grid, in steps of a hundredth of an SE."""
    names = ["group_sd", *extras]
    found, se = (
        np.array([*c, *(e[k] for k in names)]) for c, e in ((m.coef, m.extra), (m.se, m.extra_se))
    )
    X, members = design(data), pd.get_dummies(data["id"]).to_numpy(float).T

    def loglik(step):
        params = found + 0.01 * se * step
        logs = members @ log_density((X @ params[:3])[:, None] + params[3] * GRID, *params[4:])
        return special.logsumexp(logs, b=CHANCES, axis=1).sum()

    eye = np.eye(len(found))
    assert_same(m.loglik, loglik(0), 0, 1e-5)
    assert_same([(loglik(a) - loglik(-a)) / 0.02 for a in eye], 0, atol=2e-4)
    information = np.zeros_like(eye)
    for i, j in zip(*np.triu_indices(len(eye)), strict=True):
        plus, minus = eye[i] + eye[j], eye[i] - eye[j]
        second = loglik(plus) + loglik(-plus) - loglik(minus) - loglik(-minus)
        information[i, j] = information[j, i] = -second / 4e-4
    assert_same(np.diag(np.linalg.inv(information)), 1, 1e-3)


@pytest.fixture(scope="module")
def binary():
    return glmm()


# lme4 takes its Hessian by finite differences.
@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("binary", {}),
        (
            "cloglog",
            {
                "formula": "good ~ dose + arm",
                "family": jg.Binomial("cloglog"),
                "trials": "days",
                "nodes": 1,
            },
        ),
        ("linear", {"formula": "score ~ dose + arm", "family": "gaussian"}),
    ],
)
def test_against_lme4(case, options):
    m, r = glmm(**options), R["glmm"][case]
    assert_matches(m, (np.array(r["coef"]), np.array(r["se"])), rtol=1e-4)
    assert_same([m.extra["group_sd"], m.dispersion], [r["group_sd"], r.get("dispersion", 1)], 1e-5)
    assert_same([m.loglik, m.aic], [r["loglik"], r["aic"]])
    assert_same(m.group_effects["mode"].sort_index(), r["modes"], 0, 1e-5)
    if case != "cloglog":  # lme4 takes the expected curvature, and we the observed
        assert_same(m.group_effects["sd"].sort_index(), r["mode_sd"], 1e-5)
    assert_same(m.table()["p"], 2 * stats.norm.sf(abs(m.coef / m.se)))


def test_the_default_takes_more_nodes_where_it_must(binary):
    rng = np.random.default_rng(0)
    eta = VISITS["dose"] + 3 * rng.normal(size=51)[VISITS["id"]]
    data = VISITS.assign(cured=rng.binomial(1, special.expit(eta)))
    m = glmm(data)
    assert m.nodes > binary.nodes
    sign = 2 * data[["cured"]].to_numpy() - 1
    assert_is_the_maximum(m, data, lambda eta: special.log_expit(sign * eta))


def test_a_custom_family_with_a_further_parameter():
    def weibull(y, mu, shape):
        return jnp.log(shape / y) + shape * jnp.log(y / mu) - (y / mu) ** shape

    data = VISITS.assign(y=np.exp(VISITS["score"]))
    family = jg.Family(weibull, "log", extra={"shape": jg.positive(1.0)})
    m, y = glmm(data, "y ~ dose + arm", family, nodes=31), data[["y"]].to_numpy()
    assert_is_the_maximum(
        m,
        data,
        lambda eta, k: np.log(k / y) + k * (np.log(y) - eta) - (y / np.exp(eta)) ** k,
        ["shape"],
    )


def test_predictions(binary):
    m, new = binary, VISITS.head(3).assign(id=[7, 999, np.nan])
    eta, sd = design(new) @ m.coef, m.extra["group_sd"]
    assert_same(m.predict(new, "link"), np.add(eta, [m.group_effects["mode"][7], 0, np.nan]))
    assert_same(m.fitted, m.predict(VISITS.drop(columns="id"), group=VISITS["id"]))
    assert_same(m.residuals("response"), VISITS["cured"] - m.fitted)
    assert_same(pickle.loads(pickle.dumps(m)).fitted, m.fitted)
    assert_same(m.predict(new, kind="typical"), special.expit(eta))

    band = m.predict(new, kind="population", interval="confidence")
    means = special.expit(eta[:, None] + sd * GRID)
    assert_same(band["estimate"], means @ CHANCES)
    slopes = means * (1 - means) * CHANCES
    gradients = np.column_stack([design(new), slopes @ GRID / slopes.sum(axis=1)])
    margin = stats.norm.ppf(0.975) * np.sqrt(
        np.sum(gradients @ m.fit.estimates.cov * gradients, axis=1)
    )
    assert_same(band["upper"], special.expit((eta + margin)[:, None] + sd * GRID) @ CHANCES)

    with pytest.raises(ValueError, match="needs each row's group"):
        m.predict(new.drop(columns="id"))
    with pytest.raises(ValueError, match="error in the groups' modes"):
        m.predict(new, interval="confidence")


def test_likelihood_ratios(binary):
    assert_same(binary.anova()["statistic"], R["glmm"]["binary"]["ratios"], 1e-5)
    plain = jg.glm("cured ~ dose + arm", VISITS, "binomial")
    statistic = 2 * (binary.loglik - plain.loglik)
    assert_same(jg.compare(plain, binary), [statistic, 1, stats.chi2.sf(statistic, 1) / 2])
    with pytest.raises(ValueError, match="group the rows differently"):
        jg.compare(glmm(formula="cured ~ dose", group=VISITS["id"].clip(3)), binary)


def test_groups_that_do_not_differ():
    data = pd.concat([VISITS.head(60).assign(id=k) for k in range(4)])
    with pytest.warns(jg.FitWarning, match="group_sd is 0"):
        m = glmm(data)
    plain = jg.glm("cured ~ dose + arm", data, "binomial")
    assert (m.status, m.converged, m.extra["group_sd"]) == (jg.Status.BOUNDARY, True, 0)
    assert np.isnan(m.extra_se["group_sd"])
    assert_matches(m, (plain.coef, plain.se), rtol=1e-6)
    assert_same([m.loglik, *m.fitted], [plain.loglik, *plain.fitted], 1e-6)


def test_separation_gives_the_limit():
    data = VISITS.assign(rare=(VISITS["cured"] == 1) & (VISITS["week"] == 2))
    with pytest.warns(jg.FitWarning, match="Separation.*rare"):
        m = glmm(data, "cured ~ dose + rare")
    rest = glmm(data[~data["rare"]], "cured ~ dose + I(0 * dose)")
    assert (m.status, m.coef.iloc[2]) == (jg.Status.SEPARATED, np.inf)
    assert_matches(m, (rest.coef[:2], rest.se[:2]), slice(2), 1e-6)
    assert_same([m.loglik, m.extra["group_sd"]], [rest.loglik, rest.extra["group_sd"]])


def test_many_blocks(binary):
    m = glmm(pd.concat([VISITS.assign(id=VISITS["id"] + 50 * k) for k in range(9)]))
    assert_matches(m, (binary.coef, binary.se / 3), rtol=1e-6)
    assert_same(m.group_effects, np.tile(binary.group_effects, (9, 1)), 0, 1e-6)


def test_a_group_too_large_for_a_block():
    repeats = np.where(VISITS["id"] == VISITS["id"].mode()[0], 500, 1)
    written_out, weighted = (
        glmm(VISITS.loc[VISITS.index.repeat(repeats)]),
        glmm(freq_weights=repeats),
    )
    assert_matches(written_out, (weighted.coef, weighted.se), rtol=1e-6)
    assert_same(written_out.group_effects, weighted.group_effects, 0, 1e-6)


def test_what_assumes_independent_rows_is_refused(binary):
    offered = """aic anova bic coef confint contrast converged cov deviance df_resid
        dispersion extra extra_se fit fitted group_effects loglik n_groups nobs nodes null_deviance
        plan plot_coefficients predict residuals save se status summary table wald_test"""
    assert [name for name in dir(binary) if not name.startswith("_")] == offered.split()
    for name in ("bootstrap", "influence", "marginal_effects"):
        with pytest.raises(AttributeError, match=f"'{name}': that is for a `glm`"):
            getattr(binary, name)
    with pytest.raises(ValueError, match="only for independent rows"):
        binary.confint(method="profile")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"nodes": 0}, ValueError, "`nodes` must be"),
        ({"family": "quasibinomial"}, ValueError, "no likelihood to integrate"),
        ({"family": jg.ZeroInflated("poisson")}, ValueError, "one linear predictor"),
        ({"formula": "good ~ dose + arm"}, ValueError, "between 0 and 1"),
        ({"formula": "cured ~ dose + (1 | id)"}, ValueError, "group"),
        ({"group": "cured"}, jg.ConvergenceError, "same throughout each group"),
        (
            {"formula": "I(2 * dose) ~ dose + arm", "family": "gaussian"},
            ValueError,
            "dispersion is 0",
        ),
        ({"group": VISITS.index, "family": "gaussian"}, ValueError, "Every group has one row"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        glmm(**options)
