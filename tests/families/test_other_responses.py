"""Categorical, overdispersed and two-part families, hazards and tables: edges and transforms."""

import functools
from pathlib import Path

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import assert_matches, assert_same, fit_eagerly, irls, quietly, simulate

import jaxglm as jg

RNG = np.random.default_rng(1)
X, COUNTS = simulate("poisson", n=120, p=3)
CLASSES = np.digitize(X[:, 1] + RNG.logistic(size=120), [-0.5, 1])
SPREAD = RNG.negative_binomial(2, 2 / (2 + np.exp(1 + 0.5 * X[:, 1]))) * (RNG.random(120) < 0.7)


@pytest.mark.parametrize(
    ("family", "y"),
    [
        (jg.Multinomial(classes=3), CLASSES),
        (jg.Ordinal(levels=3), CLASSES),
        (jg.ZeroInflated(jg.Poisson()), SPREAD),
    ],
    ids=["multinomial", "ordinal", "zero-inflated"],
)
def test_under_jit_vmap_and_grad(x64, family, y):
    direction = RNG.normal(size=120)

    def results(step):
        fit = jg.fit(
            X[:, 1:],
            y,
            family,
            intercept=True,
            weights=1 + step * direction,
            offset=step * X[:, 2] ** 2,
        )
        total = sum(
            leaf.sum() for leaf in jax.tree.leaves((fit.coef, fit.se, fit.extra, fit.loglik))
        )
        return total + fit.predict(X[:1, 1:], offset=0).ravel()[0]

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(results)))(np.array([-1e-5, 0, 1e-5]))
    assert_same(slopes[1], (values[2] - values[0]) / 2e-5, 1e-6)
    assert_same(values[1], results(0.0))


class TestMultinomial:
    def test_labels_counts_and_reference_agree(self):
        labels = jg.fit(X, np.array(["a", "b", "c"])[CLASSES], jg.Multinomial("c"))
        counts = jg.fit(X, 2 * np.eye(3)[CLASSES], jg.Multinomial())
        assert_same(labels.predict(X), counts.predict(X))
        assert_same(labels.coef[:, 0], -counts.coef[:, 1])
        assert_same(labels.se[:, 0], counts.se[:, 1] * np.sqrt(2))
        assert_same(
            counts.loglik,
            stats.multinomial.logpmf(2 * np.eye(3)[CLASSES], 2, counts.predict(X)).sum(),
        )

    def test_class_that_a_group_never_takes(self):
        with quietly():
            m = jg.glm("y ~ g", {"y": list("abcabcbcc"), "g": list("ppppppqqq")}, "multinomial")
        assert m.status == jg.Status.SEPARATED
        assert_same(m.predict({"g": ["p", "q"]})[["a", "b", "c"]], [[1 / 3] * 3, [0, 1 / 3, 2 / 3]])

    def test_batch_with_padding(self):
        weights = np.stack([np.ones(120), np.arange(120) < 100])
        fits = jg.fit_many(
            X, np.stack([CLASSES + 1] * 2) * weights, jg.Multinomial(), weights=weights
        )
        assert_same(fits.predict(X)[1], jg.fit(X[:100], CLASSES[:100], jg.Multinomial()).predict(X))

    def test_classes_must_be_stated_under_a_transform(self):
        with pytest.raises(ValueError, match="classes=3"):
            jax.jit(lambda y: jg.fit(X, y, jg.Multinomial()))(CLASSES)


class TestOrdinal:
    def test_two_levels_are_a_logit(self):
        y = 1.0 * (CLASSES > 0)
        fit, (coef, se) = jg.fit(X[:, 1:], y, jg.Ordinal()), irls("logit", X, y)
        assert_matches(fit, (coef[1:], se[1:]))
        assert_same([fit.extra["thresholds"][0], fit.extra_se["thresholds"][0]], [-coef[0], se[0]])

    def test_constant_and_shifted_columns(self):
        plain, moved = (
            jg.fit(X[:, 1:], CLASSES, "ordinal"),
            jg.fit(X + np.array([0, 1e6, 0]), CLASSES, "ordinal"),
        )
        assert np.isnan(moved.coef[0])
        assert_matches(moved, (plain.coef, plain.se), slice(1, None))
        assert_same(moved.extra["thresholds"], plain.extra["thresholds"] + 1e6 * plain.coef[0])

    def test_order_must_be_known_and_missing_is_no_level(self):
        data = pd.DataFrame(
            {"y": np.array(["low", "mid", "high"], object)[CLASSES], "a": X[:, 1], "b": X[:, 2]}
        )
        data.loc[0, "y"] = None
        with pytest.raises(ValueError, match="no stated order"):
            jg.glm("y ~ a + b", data, jg.Ordinal())
        with pytest.raises(ValueError, match="high"):
            jg.glm("y ~ a + b", data, jg.Ordinal(levels=["low", "mid", "top"]))
        m = jg.glm("y ~ a + b", data, jg.Ordinal(levels=["low", "unused", "mid", "high"]))
        assert_same(m.coef, jg.fit(X[1:, 1:], CLASSES[1:], "ordinal").coef)
        assert list(m.predict(data)) == ["low", "mid", "high"]
        value, se = m.extra["thresholds"][1], m.extra_se["thresholds"][1]
        assert f"Threshold mid | high = {value:.4g} (se {se:.4g})" in m.summary()

    def test_separation(self):
        design = np.column_stack([X[:, 1], np.arange(120) < 10])
        fit = fit_eagerly(design, np.where(design[:, 1], 2, CLASSES), "ordinal")
        rest = jg.fit(design[10:, :1], CLASSES[10:], "ordinal")
        assert_same(fit.coef, [rest.coef[0], np.inf])
        assert_same(fit.extra["thresholds"], rest.extra["thresholds"])
        y = np.digitize(X[:, 1], [-0.5, 0.5])
        assert_same(fit_eagerly(X[:, 1:], y, "ordinal").predict(X[:, 1:]), np.eye(3)[y])

    def test_top_level_that_only_one_group_takes(self):
        design = np.column_stack([X[:, 1], np.arange(120) < 10])
        with pytest.warns(jg.FitWarning, match="penalty=Ridge"):
            fit = jg.fit(design, np.where(design[:, 1], 2, CLASSES > 0), "ordinal")
        coef = irls("logit", X[10:, :2], 1.0 * (CLASSES[10:] > 0))[0]
        assert_same([fit.coef, fit.extra["thresholds"]], [[coef[1], np.inf], [-coef[0], np.inf]])


class TestNegativeBinomial:
    def test_poisson_limit(self):
        y = RNG.binomial(4, special.expit(X[:, 1] / 2))
        with pytest.warns(jg.FitWarning, match="theta"):
            fit = jg.fit(X, y, jg.NegativeBinomial())
        poisson = jg.fit(X, y, "poisson")
        assert (fit.status, fit.extra["theta"]) == (jg.Status.BOUNDARY, np.inf)
        assert_matches(fit, (poisson.coef, poisson.se))
        assert_same([fit.loglik, fit.deviance], [poisson.loglik, poisson.deviance])

    @pytest.mark.parametrize("theta", [1e-3, 0.7, 30, 1e5, 1e15])
    def test_loglik_and_its_derivatives(self, x64, theta):
        def exact(y, eta, theta):
            ways = mpmath.loggamma(y + theta) - mpmath.loggamma(theta) - mpmath.loggamma(y + 1)
            return (
                ways
                + y * eta
                + theta * mpmath.log(theta)
                - (y + theta) * mpmath.log(theta + mpmath.exp(eta))
            )

        for y in (0, 3, 400):
            with mpmath.workdps(80):
                at = mpmath.mpf(1.5), mpmath.mpf(theta)
                expected = [
                    float(mpmath.diff(functools.partial(exact, y), at, order))
                    for order in ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2))
                ]
            assert_same(_negative_binomial(float(y), np.array([1.5, theta])), expected, 1e-9, 0)


@jax.jit
def _negative_binomial(y, at):
    def loglik(at):
        return jg.NegativeBinomial(at[1]).loglik(y, at[0])

    return [loglik(at), *jax.grad(loglik)(at), *jax.hessian(loglik)(at).ravel()]


@pytest.mark.parametrize(
    ("family", "eta", "extra"),
    [
        (jg.NegativeBinomial(2.0), 1.0, {}),
        (jg.ZeroInflated(jg.Poisson()), [1.0, -0.5], {}),
        (jg.Hurdle(jg.NegativeBinomial()), [-1.0, 0.5], {"theta": 0.5}),
        (jg.Multinomial(1, 3), [0.5, -1.0], {}),
        (jg.Ordinal("probit", 3), 0.3, {"thresholds": np.array([-0.5, 1])}),
    ],
    ids=repr,
)
def test_discrete_samples_follow_the_loglik(x64, family, eta, extra):
    etas = np.broadcast_to(eta, (20_000, *np.shape(eta)))
    draws = jax.jit(lambda: family.sample(jax.random.key(0), etas, extra=extra))()
    chances = np.exp(jax.jit(lambda: family.loglik(np.arange(3.0), np.array(eta), extra=extra))())
    assert_same([np.mean(draws == k) for k in range(3)], chances, 0, 0.012)


@pytest.mark.parametrize(
    ("family", "options", "mean", "variance"),
    [
        (jg.Tweedie(1.5), {"dispersion": 2.0}, 1, 2),
        (jg.Beta(precision=4.0), {}, 0.5, 0.05),
        (jg.StudentT(10.0), {"extra": {"scale": 2.0}}, 0, 5),
    ],
    ids=repr,
)
def test_continuous_samples(family, options, mean, variance):
    draws = jax.jit(lambda: family.sample(jax.random.key(0), np.zeros(40_000), **options))()
    assert abs(draws.mean() - mean) < 4 * (variance / 40_000) ** 0.5
    assert_same(draws.var(), variance, 0.05)


@pytest.mark.parametrize(
    ("power", "dispersion"), [(1.001, 0.1), (1.1, 5.0), (1.5, 0.05), (1.9, 1e-3), (1.9, 1.4)]
)
def test_tweedie_density_against_its_whole_series(x64, power, dispersion):
    y, counts = np.array([0.3, 2.0, 6.0]), np.arange(1, 60_000)[:, None]
    rate, shape = 2 ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    terms = stats.poisson.logpmf(counts, rate) + stats.gamma.logpdf(
        y, counts * shape, scale=2 / (rate * shape)
    )
    found = jax.jit(
        lambda: jg.Tweedie(power).loglik(np.r_[0, y], np.log(2), dispersion=dispersion)
    )()
    assert_same(found, np.r_[-rate, special.logsumexp(terms, axis=0)], 1e-8)


def test_student_t_at_any_scale():
    y = X @ [1, 2, 0] + RNG.standard_t(3, 120)
    plain, scaled = jg.fit(X, y, jg.StudentT(None)), jg.fit(X, 1e8 * y, jg.StudentT(None))
    assert_matches(scaled, (1e8 * plain.coef, 1e8 * plain.se))
    assert_same(
        plain.loglik,
        stats.t.logpdf(y, plain.extra["df"], X @ plain.coef, plain.extra["scale"]).sum(),
    )


def test_zero_inflated_binomial():
    y = RNG.binomial(8, special.expit(X[:, 1])) * (RNG.random(120) < 0.7)
    fit = jg.fit({"count": X, "zero": X[:, :1]}, y, jg.ZeroInflated("binomial"), trials=8)
    zero = special.expit(fit.coef["zero"])
    chances = zero * (y == 0) + (1 - zero) * stats.binom.pmf(
        y, 8, special.expit(X @ fit.coef["count"])
    )
    assert fit.converged
    assert_same(fit.loglik, np.log(chances).sum())


class TestTables:
    admissions = pd.read_csv(Path(__file__).parents[2] / "examples" / "data" / "admissions.csv")

    def test_homogeneous_association_is_the_logit_model(self):
        pairs = [("outcome", "gender"), ("outcome", "department"), ("gender", "department")]
        table = jg.loglinear(self.admissions, pairs)
        logit = jg.glm(
            "outcome ~ gender + department", self.admissions, "binomial", freq_weights="applicants"
        )
        names = [f"outcome[T.Rejected]:{name}" for name in logit.coef.index[1:]]
        assert_same(table.table().loc[names], logit.table().iloc[1:], 1e-6)
        assert table.df == 5

    def test_independence(self):
        counts = np.array([[10, 20, 5], [7, 3, 15]])
        m = jg.loglinear(counts, np.arange(2), names=["count", "other"])
        pearson, ratio = (stats.chi2_contingency(counts, lambda_=power) for power in (1, 0))
        assert_same(
            [m.pearson, m.g_squared, m.df, m.p],
            [pearson.statistic, ratio.statistic, 2, ratio.pvalue],
        )
        assert_same(m.fitted_table, pearson.expected_freq)

    def test_structural_zeros_against_proportional_fitting(self):
        counts, fitted = RNG.poisson(20, (4, 4)) * (1 - np.eye(4)), 1 - np.eye(4)
        for axis in (0, 1) * 100:
            fitted *= counts.sum(axis, keepdims=True) / fitted.sum(axis, keepdims=True)
        m = jg.loglinear(counts, ["from", "to"], names=["from", "to"], structural_zeros=np.eye(4))
        assert_same(m.fitted_table, fitted)
        assert m.df == 5
        assert_same(m.residuals("response")[2, 1], counts[2, 1] - fitted[2, 1])
        assert f"structural zeros: 4. G-squared {m.g_squared:.2f}" in m.summary()
        assert not hasattr(m, "marginal_effects")
        with pytest.raises(ValueError, match="Use"):
            m.bootstrap(method="rows")

    def test_absent_cells_are_zeros(self):
        frame = {"a": list("xxyy"), "b": list("uvuu"), "n": [4, 6, 2, 3]}
        assert_same(
            jg.loglinear(pd.DataFrame(frame), ["a", "b"]).fitted_table["y", "v"], 5 * 6 / 15
        )


def test_hazard_intervals_are_closed_on_the_right():
    data = {"t": [1, 2, 2, 3, 5], "d": [1, 1, 0, 1, 0]}
    with quietly():
        m = jg.hazard("d ~ 1", data, time="t", breaks=[2, 4, 9])
    assert_same(m.baseline_hazard()["estimate"], [2 / 9, 1 / 3, 0, np.nan])
    with pytest.warns(jg.FitWarning, match=r"not estimable.*time\(9, inf\]"):
        assert_same(m.survival({"t": [0]}, [6, 10]), [[np.exp(-4 / 9 - 2 / 3), np.nan]])
    with pytest.raises(ValueError, match="row 1 runs from 2 to 2"):
        jg.hazard("d ~ 1", data, time="t", entry=[0, 2, 0, 0, 0], breaks=[2])
    with pytest.raises(ValueError, match="1 for an event"):
        jg.hazard("t ~ 1", data, time="t", breaks=[2])


def test_hazard_of_subjects_not_episodes(plan_by):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": X[:, 1], "t": rng.exponential(size=120), "d": rng.random(120) < 0.8})
    data = data.assign(w=rng.integers(1, 3, 120), site=rng.choice(list("abcdef"), 120))
    fit = functools.partial(jg.hazard, time="t", breaks=[0.5])
    m = fit("d ~ x", data, freq_weights="w", cov="HC0")
    assert_same(m.predict(), np.exp(m.coef["x"] * data["x"]))

    rows = data.loc[data.index.repeat(data["w"])]
    t, d = rows["t"].to_numpy(), rows["d"].to_numpy()
    scores, information = 0, 0
    for k, span in enumerate([np.minimum(t, 0.5), np.maximum(t - 0.5, 0)]):
        Z = np.column_stack([np.tile(np.eye(2)[k], (len(t), 1)), rows["x"]])
        expected = span * np.exp(Z @ m.coef)
        scores += Z * (d * ((t > 0.5) == k) - expected)[:, None]
        information += Z.T * expected @ Z
    by_site = fit("d ~ x", data, freq_weights="w", cluster="site")
    sites = pd.DataFrame(scores).groupby(rows["site"].to_numpy()).sum().to_numpy()
    for model, sums in ((m, scores), (by_site, sites)):
        moves = sums @ np.linalg.inv(information)
        assert_same(model.cov, moves.T @ moves * len(sums) / (len(sums) - 1))

    with pytest.raises(ValueError, match="episodes"):
        m.bootstrap(method="parametric")

    by_level = fit("d ~ site", data)
    plan_by(written_out=0)  # as for a large design
    assert list(by_level.predict({"site": ["b", None]}).isna()) == [False, True]


class TestHurdle:
    group = np.arange(120) < 30
    design = np.column_stack([X[:, :2], group])

    def fit(self, y):
        with quietly():
            return jg.fit({"count": self.design, "zero": X[:, :1]}, y, jg.Hurdle("poisson"))

    def test_group_without_a_count_above_zero_or_one(self):
        zeros, ones = (self.fit(np.where(self.group, v, SPREAD)) for v in (0, SPREAD > 0))
        assert (zeros.status, ones.status) == (jg.Status.CONVERGED, jg.Status.SEPARATED)
        assert_same(ones.coef["count"], [*zeros.coef["count"][:2], -np.inf])
        assert np.isnan(zeros.coef["count"][2])
        used = ~self.group & (SPREAD > 0)
        rate = np.exp(X[used, :2] @ zeros.coef["count"][:2])
        assert_same((SPREAD[used] + rate / np.expm1(-rate)) @ X[used, :2], 0, atol=1e-7)

    def test_large_counts_need_no_truncation(self):
        y = (SPREAD > 0) * (2000 + COUNTS)
        fit, expected = self.fit(y), irls("poisson", self.design[y > 0], y[y > 0])
        assert_same([fit.coef["count"], fit.se["count"]], expected)

    def test_mean_takes_the_columns_of_a_custom_count(self):
        count = jg.Family(lambda y, mu, days: jax.scipy.stats.poisson.logpmf(y, mu * days), "log")
        assert jg.Hurdle(count).mean_arguments == {"days"}
        assert not jg.ZeroInflated(count).mean_arguments

    def test_binomial_counts(self):
        rng = np.random.default_rng(2)
        data = pd.DataFrame({"x": X[:, 1], "n": rng.integers(1, 9, 120)})
        data["y"] = rng.binomial(data["n"], special.expit(data["x"])) * (SPREAD > 0)
        m = jg.glm("y ~ x", data, jg.Hurdle("binomial"), trials="n")
        p, positive = special.expit(X[:, :2] @ m.coef["count"]), np.mean(data["y"] > 0)
        scale = positive / stats.binom.sf(0, data["n"], p)
        chances = scale * stats.binom.pmf(data["y"], data["n"], p)
        assert_same(m.loglik, np.log(np.where(data["y"] > 0, chances, 1 - positive)).sum())
        assert_same([m.fitted, m.predict(data)], [scale * p] * 2)
        # In one trial the mean is the chance of a positive count, and as uncertain.
        limits = m.predict(data.head(1), trials=1, interval="confidence")
        assert_same(limits, special.expit(m.table().loc["zero", list(limits)]))
        with pytest.raises(ValueError, match="depends on `trials`"):
            m.fit.predict({"count": X[:, :2], "zero": X[:, :1]})
