"""A boolean is a factor where that changes the model, and one 0/1 column elsewhere."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxglm as jg
from jaxglm.formula.dataset import build
from jaxglm.formula.frames.parquet import ParquetFiles
from jaxglm.formula.streaming.scan import Scan
from jaxglm.storage.encoding_record import encoding_from, encoding_record


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 120
    found = pd.DataFrame({"x": rng.normal(1, 1, n), "g": rng.choice(list("abc"), n)})
    found = found.assign(flag=rng.random(n) < 0.3, other=rng.random(n) < 0.6)
    return found.assign(y=found.x * (1 + found.flag) + rng.normal(size=n))


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("flag * x", "Intercept flag x flag:x"),
        ("x + x:flag", "Intercept x x:flag"),
        ("flag * other", "Intercept flag other flag:other"),
        ("0 + flag + g", "flag g[a] g[b] g[c]"),
        ("flag:x", "Intercept flag[False]:x flag[True]:x"),
        ("flag / x", "Intercept flag flag[False]:x flag[True]:x"),
        ("0 + flag", "flag[False] flag[True]"),
        ("0 + flag + other", "flag[False] flag[True] other"),
        ("flag:other", None),
        ("flag:g", None),
        ("flag / g", None),
        ("flag:other:x", None),
    ],
)
def test_a_boolean_spans_what_a_factor_spans(frame, terms, names, tmp_path):
    found = build(f"y ~ {terms}", frame, {}, {})
    as_text = frame.astype({"flag": str, "other": str})
    X, wanted = found.designs[0], build(f"y ~ {terms}", as_text, {}, {}).designs[0]
    assert X.shape[1] == wanted.shape[1] == np.linalg.matrix_rank(X)
    assert X.shape[1] == np.linalg.matrix_rank(np.hstack([X, wanted]))
    assert names is None or found.encoding.parts[0].names == tuple(names.split())

    loaded = encoding_from(encoding_record(found.encoding), {})
    for new in (frame, frame.astype({"flag": int})):
        assert_array_equal(loaded.encode(new, {}).designs[0], X)
    frame.to_parquet(tmp_path / "d.parquet")
    (chunk,) = Scan(f"y ~ {terms}", ParquetFiles(tmp_path), {}, {}).chunks()
    assert_array_equal(chunk.designs[0], X)


def test_a_comparison_is_a_boolean_too(frame, plan_by):
    plan_by(written_out=0)  # the factors are kept as codes
    X = build("y ~ 0 + I(x > 1):g", frame, {}, {}).designs[0].to_scipy().toarray()
    assert_array_equal(X, np.eye(6)[(frame.x > 1) + 2 * pd.factorize(frame.g, sort=True)[0]])


def test_type_3_tests_average_over_both_levels(frame, tmp_path):
    sign = frame.flag - 0.5
    X = np.column_stack([np.ones(len(frame)), sign, frame.x, sign * frame.x])
    coef, squares = np.linalg.lstsq(X, frame.y)[:2]
    F = coef**2 / (np.diag(np.linalg.inv(X.T @ X)) * squares / (len(X) - 4))

    m = jg.glm("y ~ flag * x", frame, "gaussian")
    assert_allclose(m.anova(type=3, test="F")["statistic"], F[1:])
    m.save(tmp_path / "m")
    wald = [each.anova(type=3, test="wald") for each in (m, jg.load(tmp_path / "m"))]
    assert_allclose(*wald)


def test_thresholds_and_strata_count_as_an_intercept(frame):
    data = frame.assign(k=np.digitize(frame.y, [0, 2]), t=np.exp(frame.x), case=frame.y > 1)
    for m in (
        jg.glm("k ~ 0 + flag", data, jg.Ordinal()),
        jg.hazard("case ~ 0 + flag", data, time="t", breaks=[2]),
        jg.conditional_logit("case ~ 0 + flag", data, group=np.arange(len(data)) // 4),
    ):
        assert m.coef.index[-1] == "flag"


def test_a_record_without_the_mark_of_a_boolean_keeps_its_one_column(frame):
    """Earlier releases stored a boolean exactly as they stored numbers."""
    record = encoding_record(build("y ~ flag:x", frame.astype({"flag": int}), {}, {}).encoding)
    design = encoding_from(record, {}).encode(frame, {}).designs[0]
    assert_array_equal(design[:, 1:], (frame.flag * frame.x).to_frame())
