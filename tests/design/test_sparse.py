"""Factors as codes and SciPy sparse matrices, against plain NumPy on the written-out design."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from support import assert_matches, assert_same, irls, quietly

import jaxglm as jg
from jaxglm._plan import planning
from jaxglm.backends.cpu.threads import CPUBackend
from jaxglm.design import Columns

N = 600
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "g": RNG.choice(list("abcdefghijkl"), N),
        "h": RNG.choice(list("uvwxy"), N),
        "x": RNG.normal(size=N),
        "z": RNG.normal(size=N) + 1e4,
        "pair": RNG.integers(0, 40, N),
        "w": RNG.uniform(0.5, 2, N),
    }
)
DATA["y"] = RNG.poisson(np.exp(0.5 + 0.3 * DATA.x + 0.4 * (DATA.g > "e")))
FORMULA = "y ~ z + g + h + h:x"


@pytest.fixture(params=["codes", "eliminated"])
def coded(request):
    """`coded(call)` gives its results with the factors as codes, and then written out."""

    sizes = {"large_factor": 10} if request.param == "eliminated" else {}

    def both(call):
        with planning(written_out=0, **sizes), quietly():
            found = call()
        with quietly():
            return found, call()

    return both


@pytest.fixture
def eliminating(plan_by):
    plan_by(written_out=0, large_factor=10)


def poisson(data=DATA, formula=FORMULA, **options):
    return jg.glm(formula, data, "poisson", weights="w", **options)


def assert_same_model(found, expected):
    assert isinstance(found._sample.X, Columns)
    assert found.status == expected.status
    assert list(found.coef.index) == list(expected.coef.index)
    assert_same([found.coef, found.se], [expected.coef, expected.se], 1e-6)
    assert_same([found.deviance, found.df_resid], [expected.deviance, expected.df_resid])
    assert_same(found.fitted, expected.fitted, 1e-6)


def test_codes_give_the_numbers_of_dummy_columns(coded):
    new = DATA.assign(x=DATA.x.mask(DATA.index % 7 == 0))

    def analysis():
        model = poisson()
        return model, model.cov, model.predict(new, interval="confidence"), model.anova()

    (found, *tables), (expected, *expected_tables) = coded(analysis)
    assert_same_model(found, expected)
    X = expected._sample.X - np.eye(1, found.coef.size, 1) * 1e4
    coef, se = irls("poisson", X, DATA.y.to_numpy(), DATA.w.to_numpy())
    assert_matches(found.fit, (coef[1:], se[1:]), slice(1, None))
    for table, expected_table in zip(tables, expected_tables, strict=True):
        pd.testing.assert_frame_equal(table, expected_table, rtol=1e-5, atol=1e-9)
    assert_same(*(m.wald_test("g[T.b] = g[T.c], z = 0") for m in (found, expected)), 1e-6)


def test_contrasts_need_no_dummy_columns(plan_by):
    data = DATA.assign(k=DATA.pair % 4)
    formula = "y ~ C(g, contr.sum) + k + C(h, contr.poly) + C(h, contr.poly):C(k):x"
    with quietly():
        expected = poisson(data, formula, cov="HC3")
        plan_by(written_out=0)
        found = poisson(data, formula, cov="HC3")
    assert_same_model(found, expected)
    X, dense = found._sample.X, expected._sample.X
    assert {leaf.shape for leaf in jax.tree.leaves(X)} == {(N, 1)}
    assert_same([np.asarray(X), abs(X) @ np.eye(X.shape[1])], [dense, abs(dense)])


@pytest.mark.parametrize(
    "options",
    [
        {"cov": "HC3"},
        {"cluster": "pair"},
        {"cluster": ("g", "pair")},
        {"penalty": jg.Ridge(0.1)},
        {"penalty": jg.Lasso(0.01)},
    ],
    ids=str,
)
def test_options(coded, options):
    assert_same_model(*coded(lambda: poisson(**options)))


CHANGES = {
    "a level of zeros": {"y": DATA.y * (DATA.g != "c")},
    "the reference too": {"y": DATA.y * ~DATA.g.isin(["a", "c"])},
    "zeros in both factors": {"y": DATA.y * (DATA.g != "c") * (DATA.h != "u")},
    "zeros in a level and in its slope": {"y": DATA.y * (DATA.h != "w"), "x": DATA.pair % 2.0},
    "constant within levels": {"z": DATA.g.map(ord) ** 0.5},
    "nested and separated": {
        "h": DATA.g.map(dict(zip("abcdefghijkl", "uuuvvvwwxxyy", strict=True))),
        "y": DATA.y * (DATA.g != "e"),
    },
    "an unused level and an unusable x": {
        "w": DATA.w * (DATA.g != "d"),
        "x": DATA.x.mask(DATA.g == "d", np.inf),
    },
}


@pytest.mark.parametrize("change", CHANGES)
def test_hard_data_needs_no_dense_rows(coded, change):
    data = DATA.assign(**CHANGES[change])
    found, expected = coded(lambda: poisson(data))
    assert expected.status == jg.Status.SEPARATED or expected.coef.isna().any()
    assert found.fit.iterations < 15
    assert_same_model(found, expected)


@pytest.mark.parametrize(
    "change", [{}, {"y": DATA.y * (DATA.g != "c")}, {"x": DATA.g.map(ord) ** 0.5}]
)
def test_nearly_collinear_numbers_beside_an_eliminated_factor(eliminating, change):
    data = DATA.assign(**change)
    with quietly():
        raw, centred = (
            poisson(data.assign(t=DATA.pair / 2 + shift), "y ~ x + t + I(t**2) + I(t**3) + g")
            for shift in (2000, -10)
        )
    assert raw.status == centred.status
    same = raw.coef.index.drop(["Intercept", "t", "I(t ** 2)"])  # whatever the shift
    assert_same([raw.coef[same], raw.se[same]], [centred.coef[same], centred.se[same]], 1e-6)
    assert_same(raw.fitted, centred.fitted, 1e-6)
    assert_same(raw.anova(1).to_numpy(), centred.anova(1).to_numpy(), 1e-5)


def test_an_aliased_power_does_not_take_a_collinear_one_with_it(eliminating):
    data, formula = DATA.assign(t=DATA.pair / 2 + 2000), "y ~ x + t + I(t**2) + I(t**3) + g"
    model = poisson(data.assign(x=2 * data.t**3), formula)
    assert list(model.coef.index[model.coef.isna()]) == ["I(t ** 3)"]
    assert_same(model.deviance, poisson(data.assign(t=data.t - 2010, x=0.0), formula).deviance)


def test_tall_designs_are_sampled_and_repeated_rows_counted(monkeypatch):
    seen, add = [], CPUBackend.sum

    def watched(backend, *arguments, every=1, **how):
        seen.append((backend.rows, every))
        return add(backend, *arguments, every=every, **how)

    monkeypatch.setattr(CPUBackend, "sum", watched)
    tall, model = DATA.iloc[np.arange(450 * N) % N], poisson(DATA, "y ~ g + h + x")
    counted = poisson(tall, "y ~ g + h + x")
    assert max(seen) == (N, 1)
    distinct = tall.assign(x=tall.x + 1e-14 * np.arange(len(tall)))
    sampled = poisson(distinct, "y ~ g + h + x")
    assert max(seen) == (len(tall), 4)
    for found in (counted, sampled):
        assert_same([found.coef, found.se * 450**0.5], [model.coef, model.se], 1e-6)
        assert_same([found.deviance, found.nobs], [450 * model.deviance, len(tall)])


def test_fitted_means_on_an_edge_beside_a_large_factor(eliminating):
    data = DATA.assign(y=DATA.y * (DATA.g != "c"))
    with quietly():
        model = jg.glm("y ~ 0 + g", data, jg.Poisson("identity"))
    levels = data.y.groupby(data.g)
    assert model.status == jg.Status.BOUNDARY
    assert_same(model.coef, levels.mean(), 1e-6)
    assert_same(model.se, np.sqrt(levels.mean() / levels.size()).replace(0, np.nan), 1e-6)


@pytest.mark.parametrize("zeros", [DATA.g == "a", DATA.h == "v"])
def test_errors_on_an_edge_do_not_depend_on_the_elimination(zeros):
    data = DATA.assign(y=DATA.y * ~zeros)
    with quietly():
        with planning(written_out=0, large_factor=10):
            found = jg.glm("y ~ x + g + h", data, jg.Poisson("identity"))
        expected = jg.glm("y ~ x + g + h", data, jg.Poisson("identity"))
    assert found.status == expected.status == jg.Status.BOUNDARY
    assert_same([found.coef, found.se], [expected.coef, expected.se], 1e-3, 1e-6)


@pytest.mark.parametrize("change", ["", "the reference too", "nested and separated"])
def test_refits_beside_a_large_factor(change):
    def analysis():
        with quietly():
            model = poisson(DATA.assign(**CHANGES.get(change, {})))
            limits = model.confint(method="profile", names=["h[w]:x"])
            return model.anova(1), model.anova(2), model.anova(2, test="score"), limits

    with planning(written_out=0, large_factor=10):
        found = analysis()
    for table, expected in zip(found, analysis(), strict=True):
        pd.testing.assert_frame_equal(table, expected, rtol=1e-5, atol=1e-6)


def test_bad_values_are_named(coded):
    def refused():
        with pytest.raises(ValueError, match=r"in row 3, column `h\[.*:x`") as caught:
            poisson(DATA.assign(x=DATA.x.mask(DATA.index == 3, np.inf)))
        return caught

    assert all(coded(refused))


def test_an_estimated_extra_beside_splines_by_level(coded):
    data = DATA.assign(y=np.random.default_rng(1).negative_binomial(2, 0.4, N))
    found, expected = coded(lambda: jg.glm("y ~ 0 + g + h:ns(x, 2)", data, "negativebinomial"))
    assert_same_model(found, expected)
    assert_same(found.extra_se["theta"], expected.extra_se["theta"], 1e-6)


@pytest.mark.parametrize("zeros", ["", "c"])
def test_counts_without_overdispersion_reach_the_poisson_limit(coded, zeros):
    data = DATA.assign(y=np.random.default_rng(1).binomial(6, 0.4, N) * (DATA.g != zeros))
    formula = "y ~ 0 + g + h:ns(x, 2)"
    found = coded(lambda: jg.glm(formula, data, "negativebinomial"))[0]
    with quietly():
        limit = jg.glm(formula, data, "poisson")
    assert found.status == (jg.Status.SEPARATED if zeros else jg.Status.BOUNDARY)
    assert found.extra["theta"] == np.inf
    assert_same([found.coef, found.se], [limit.coef, limit.se], 1e-6)


def test_a_factor_of_many_levels_needs_no_square_matrix():
    levels, rng = 60_000, np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(np.arange(levels), 3), "y": rng.poisson(1, 3 * levels)})
    with quietly():
        model = jg.glm("y ~ 0 + C(g)", data, "poisson")
    totals = data.y.to_numpy().reshape(levels, 3).sum(axis=1)
    with np.errstate(divide="ignore"):
        assert_same(model.coef, np.log(totals / 3))
        assert_same(model.se, np.where(totals > 0, totals**-0.5, np.nan), 1e-6)
    null = 2 * np.sum(special.xlogy(data.y, data.y) - data.y + 1)  # every mean is 1
    assert_same(model.anova().loc["C(g)", ["statistic", "df"]], [null - model.deviance, levels])
    with pytest.raises(MemoryError, match="all pairs"):
        _ = model.cov


def uneven_matrix():
    """A few full rows among short and empty ones, over several tiles and blocks."""
    X = sparse.random_array((9000, 30), density=0.05, rng=np.random.default_rng(0)).toarray()
    X[::500] = np.random.default_rng(1).normal(size=(18, 30))
    return X, np.random.default_rng(2).binomial(1, 1 / (1 + np.exp(X[:, 0] - X[:, 1]))) * 1.0


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_scipy_matrices(kind):
    X, y = uneven_matrix()
    ones = np.column_stack([np.ones(len(X)), X])
    fit, expected = jg.fit(kind(X), y, "binomial", intercept=True), irls("logit", ones, y)
    assert_matches(fit, expected)
    assert_same(fit.predict(kind(X), scale="link"), ones @ expected[0])

    model = jg.Model.from_arrays(kind(X), y, "binomial", intercept=True, cov="HC2")
    assert_same(model.se, jg.fit(X, y, "binomial", intercept=True, cov="HC2").se)


def test_scipy_matrix_with_hard_and_bad_values():
    X, y = uneven_matrix()
    X[:, 4], X[:, 9] = 0, X[:, 2] + X[:, 3]
    X[:, 7] = np.abs(X[:, 7]) * y
    with quietly():
        fit = jg.fit(sparse.csr_array(X), y, "binomial", intercept=True)
    kept, rest = X[:, 7] == 0, np.setdiff1d(np.arange(31), [5, 8, 10])
    assert_same(fit.coef[[5, 8, 10]], [np.nan, np.inf, np.nan])
    assert_matches(fit, irls("logit", np.c_[np.ones(len(X)), X][kept][:, rest], y[kept]), rest)
    X[11, 3] = np.nan
    with pytest.raises(ValueError, match="nan in row 11, column 3"):
        jg.fit(sparse.csr_array(X), y, "binomial", intercept=True)


def test_scipy_matrix_under_grad(x64):
    X, y = (array[:300] for array in uneven_matrix())
    X = X[:, :4]

    def total(strength):
        fit = jg.fit(sparse.csr_array(X), y, "binomial", penalty=jg.Ridge(strength))
        return fit.coef[0] + fit.se[1]

    def expected(strength):
        coef, se = irls("logit", X, y, penalty=300 * strength * np.eye(4))
        return coef[0] + se[1]

    assert_same(jax.grad(total)(0.01), (expected(0.01001) - expected(0.00999)) / 2e-5, 1e-5)
