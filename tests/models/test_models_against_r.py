"""The further models against R; `tests/reference/models.R` has the calls."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import assert_same, pinned

import jaxglm as jg

TESTS = Path(__file__).parents[1]
R = json.loads((TESTS / "reference" / "models.json").read_text())
CATS, LUNG, FIRMS = (
    pd.read_csv(TESTS / "data" / f"{name}.csv") for name in ("cats", "lung", "ornstein")
)
FIRMS["band"] = pd.cut(
    FIRMS["interlocks"], [-1, 2, 10, 25, np.inf], labels=["none", "few", "some", "many"]
)
COUNTS = "interlocks ~ log(assets) + nation"


def lung_hazard():
    entry = np.minimum(LUNG["age"], LUNG["time"] - 1)
    return jg.hazard("died ~ age + sex", LUNG, time="time", entry=entry, breaks=[180, 365])


# pscl's standard errors come from finite differences, and nnet stops near the maximum.
CASES = {
    "negative_binomial": (lambda: jg.glm(COUNTS, FIRMS, jg.NegativeBinomial()), 1e-6),
    "tweedie": (lambda: jg.glm(COUNTS, FIRMS, jg.Tweedie(1.4)), 1e-6),
    "multinomial": (lambda: jg.glm("nation ~ log(assets)", FIRMS, jg.Multinomial()), 1e-5),
    "ordered_logit": (lambda: jg.glm("band ~ log(assets) + nation", FIRMS, jg.Ordinal()), 1e-6),
    "ordered_cloglog": (
        lambda: jg.glm("band ~ log(assets) + nation", FIRMS, jg.Ordinal("cloglog")),
        1e-6,
    ),
    "zero_inflated": (
        lambda: jg.glm(COUNTS + " | log(assets)", FIRMS, jg.ZeroInflated("poisson")),
        1e-4,
    ),
    "hurdle": (
        lambda: jg.glm(COUNTS + " | log(assets)", FIRMS, jg.Hurdle(jg.NegativeBinomial())),
        1e-4,
    ),
    "beta": (lambda: jg.glm("I(hwt / bwt / 10) ~ bwt", CATS, jg.Beta()), 1e-6),
    "student": (lambda: jg.glm("hwt ~ bwt", CATS, jg.StudentT(4)), 1e-6),
    "box_cox": (
        lambda: jg.glm(
            "interlocks ~ log(assets)", FIRMS, jg.Poisson("box_cox"), information="observed"
        ),
        1e-6,
    ),
    "hazard": (lung_hazard, 1e-6),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_r(name):
    (call, tolerance), r = CASES[name], dict(R[name])
    m = call()
    assert m.status == jg.Status.CONVERGED
    coef = np.hstack([m.coef, *(m.extra[k] for k in m.fit.family.estimated)])
    se = np.hstack([m.se, *(m.extra_se[k] for k in m.fit.family.estimated)])
    assert_same((coef - r.pop("coef")) / se, 0, atol=tolerance)
    assert_same(se, r.pop("se"), tolerance)
    if "fitted" in r:
        assert_same(m.fitted.iloc[0], r.pop("fitted"), tolerance)
    for quantity, expected in r.items():
        assert_same(getattr(m, quantity), expected, 1e-7)
    assert "Converged" in m.summary()


@pytest.mark.parametrize("name", ["tweedie", "multinomial", "ordered_logit", "zero_inflated"])
def test_agrees_with_r_on_an_accelerator(name):
    with pinned():
        test_agrees_with_r(name)


def test_survival_curve():
    m = lung_hazard()
    hazards, ratio = (
        np.exp(R["hazard"]["coef"][:3]),
        np.exp(np.dot(R["hazard"]["coef"][3:], [60, 1])),
    )
    new = pd.DataFrame({"age": [60, None], "sex": "male"}, index=["a", "b"])
    spans = np.array([[0, 0, 0], [100, 0, 0], [180, 185, 35]])
    curves = m.survival(new, times=[0, 100, 400])
    assert_same(curves.loc["a"], np.exp(-ratio * spans @ hazards), 1e-6)
    assert curves.loc["b", 100:].isna().all()
    assert_same(m.predict(new)["a"], ratio, 1e-6)
    assert_same(m.baseline_hazard()["estimate"], hazards, 1e-6)
    assert list(m.hazard_ratios().index) == ["age", "sex[T.male]"]
