"""Ordinal and hazard models with their factors as codes, against the same written out."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import assert_same, quietly

import jaxglm as jg
from jaxglm._plan import planning
from jaxglm.design import Columns
from jaxglm.linalg.low_rank import LowRank

N = 400
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"g": RNG.choice(list("abcdefghijkl"), N), "x": RNG.normal(3, 1, N)})
DATA["y"] = np.digitize(DATA.x + (DATA.g > "e") + RNG.logistic(size=N), [3, 4.5])
DATA["t"] = RNG.exponential(3, N)
NEW = DATA.assign(x=DATA.x.mask(DATA.index == 2))[:5]


@pytest.fixture
def both():
    """`both(call)` gives its result with the largest factor eliminated, and written out."""

    def results(call):
        with quietly():
            with planning(written_out=0, large_factor=10):
                found = call()
            return found, call()

    return results


@pytest.mark.parametrize(
    "change",
    [
        {"x": DATA.g.map(ord) ** 0.5},
        {"y": DATA.y * (DATA.g != "a")},
        {"y": np.where(DATA.g == "c", 2, DATA.y.clip(0, 1))},
    ],
    ids=["aliased with the thresholds", "the reference separates", "a threshold diverges"],
)
def test_ordinal_on_hard_data(both, change):
    data = DATA.assign(**change)
    found, expected = both(lambda: jg.glm("y ~ x + g", data, jg.Ordinal()))
    assert isinstance(found._sample.X, Columns)
    assert not np.isfinite(expected.coef).all()
    assert (found.status, found.df_resid) == (expected.status, expected.df_resid)
    for name in ("coef", "se", "loglik", "fitted"):
        assert_same(getattr(found, name), getattr(expected, name), 1e-6, 1e-8)
    assert_same(found.extra["thresholds"], expected.extra["thresholds"], 1e-6)
    if "x" in change:
        assert found.anova().df.tolist() == [0, 10]


def test_ordinal_with_a_number_that_is_nearly_constant_within_levels(both):
    data = DATA.assign(x=DATA.g.map(ord) ** 0.5 + 1e-6 * DATA.x)
    found, expected = both(lambda: jg.glm("y ~ x + g", data, jg.Ordinal()))
    assert isinstance(found.fit.estimates.cov, LowRank)
    assert_same([found.coef, found.se], [expected.coef, expected.se], 1e-5)
    assert_same(found.extra["thresholds"], expected.extra["thresholds"], 1e-5)


def test_ordinal_hc3_is_the_spread_of_one_step_without_each_row(both):
    def fitted():
        m = jg.glm("y ~ x + g", DATA, jg.Ordinal(), cov="HC3")
        return m, m.predict(NEW)

    (found, chances), (dense, dense_chances) = both(fitted)
    assert_same(chances, dense_chances, 1e-6)

    X, y = dense._sample.X, DATA.y.to_numpy()
    cuts = np.r_[-np.inf, dense.extra["thresholds"], np.inf]
    F = expit(cuts[[y + 1, y]] - X @ dense.coef.to_numpy())
    J = np.array([np.c_[-X, np.eye(4)[k][:, 1:3]] for k in (y + 1, y)])
    slopes = [[1], [-1]] * F * (1 - F) / (F[0] - F[1])
    scores = np.einsum("kn,knp->np", slopes, J)
    own = scores[:, None] * scores[..., None]
    own -= np.einsum("kn,knp,knq->npq", slopes * (1 - 2 * F), J, J)
    steps = np.linalg.solve(own.sum(axis=0) - own, scores[..., None])[..., 0]
    for m in (found, dense):
        assert_same(np.r_[m.se, m.extra_se["thresholds"]], np.linalg.norm(steps, axis=0), 1e-6)


def test_hazard(both, tmp_path):
    def analysis():
        m = jg.hazard("I(y > 0) ~ x + g", DATA, time="t", breaks=[1, 2, 4, 100])
        m.save(tmp_path / "m")
        curves = jg.load(tmp_path / "m").survival(NEW, [1, 5, 200])
        return m._sample.X, m.table(), m.predict(), m.predict(NEW, interval="confidence"), curves

    (X, *found), (dense, *expected) = both(analysis)
    assert isinstance(X, Columns)
    assert_same(np.asarray(X), dense)
    for own, other in zip(found, expected, strict=True):
        assert_same(own, other, 1e-6, 1e-9)
