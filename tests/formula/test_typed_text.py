"""Slips of typing are named, and never become levels, classes or groups."""

import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxglm as jg
from jaxglm.formula.dataset import build
from jaxglm.formula.frames.parquet import ParquetFiles
from jaxglm.formula.frames.table import Grouping
from jaxglm.formula.streaming.scan import Scan

WORDS, NUMBERS = ["north", "São Paulo"], ["1", "2", "3"]
SLIPS = [
    *((WORDS, cell) for cell in ("North", "north ", " NORTH", "north\xa0", "\ufeffnorth")),
    *(
        (WORDS, cell)
        for cell in ("São  Paulo", "Sa\u0303o Paulo", "north.", "\uff4eorth", "", " ", "#N/A")
    ),
    *((NUMBERS, cell) for cell in (".", "-", "?", "--", "…", "#DIV/0!", "#WERT!", "Err:502", "NA")),
    (["M", "F"], "m"),
    (["AA", "Aa", "aa"], "Aa "),
    (["0.5", "1.5"], "*"),
    ([str(k) for k in range(60)], "?"),
]


def typed(labels, cell):
    """Row 0 is incomplete, so that positions among the fitted rows are not those of the data."""
    v = (labels * 120)[:120]
    v[97] = cell
    return pd.DataFrame({"v": v, "x": [None, *range(119)], "y": np.arange(120) % 7})


def quoting(cell):
    return pytest.raises(ValueError, match=re.escape(f"{cell!r} in row 97"))


@pytest.fixture
def as_files(tmp_path, plan_by):
    """The slip is alone in its file and block, away from any other spelling."""
    plan_by(parquet_rows=2)

    def write(frame):
        for k, part in enumerate([frame[:6], frame[6:97], frame[97:98]]):
            part.to_parquet(tmp_path / f"{k}.parquet")
        return tmp_path

    return write


@pytest.mark.parametrize(("labels", "cell"), SLIPS)
def test_a_slip_is_quoted_unless_it_is_said_to_be_meant(labels, cell):
    frame = typed(labels, cell)
    for formula in ("y ~ x + v", "v ~ x", f"y ~ x + relevel(v, {labels[0]!r})"):
        with quoting(cell) as error:
            build(formula, frame, {}, {})
        assert "write C(v)" in str(error.value)
    with quoting(cell):
        build("y ~ x", frame, {"cluster": Grouping("v")}, {})

    count, stored = len(labels) + 1, frame.astype({"v": "category"})
    for term, data in [("C(v)", frame), ("v", stored), ("v", pl.from_pandas(stored))]:
        assert build(f"y ~ {term}", data, {}, {}).designs[0].shape[1] == count
        assert len(build(f"{term} ~ 1", data, {}, {}).response.levels) == count
    assert (
        build("y ~ 1", stored, {"cluster": Grouping("v")}, {}).per_row["cluster"].max() == count - 1
    )


@pytest.mark.parametrize(
    "labels",
    [
        ["AA", "Aa", "aa"],
        ["A/A", "A/a", "a/a"],
        ["AaBb", "aabb", "AABB"],
        ["0", "1", "2", "3+"],
        ["none", "1", "2"],
        ["-", "0", "+"],
        ["0", "+", "++", "+++"],
        ["EU", "NA", "SA"],
        ["private", "state", "?"],
        ["#1", "#2", "#fff"],
        ["a\0b", "a", "b"],
    ],
)
def test_real_levels_are_accepted(labels):
    assert build("y ~ v", typed(labels, labels[0]), {}, {}).designs[0].shape[1] == len(labels)


@pytest.mark.parametrize("cell", [".", " ", "#DIV/0!"])
def test_the_remedy_for_a_mark_works(cell):
    text = typed(NUMBERS, cell).to_csv(index=False)
    by_pandas = pd.read_csv(io.StringIO(text), na_values=[cell])
    for frame in (by_pandas, pl.read_csv(text.encode(), null_values=[cell])):
        found = build("y ~ v", frame, {}, {})
        assert (found.encoding.parts[0].names, found.dropped) == (("Intercept", "v"), 1)


def test_a_slip_in_a_row_that_is_left_out_does_no_harm():
    frame = typed(WORDS, "North")
    frame.loc[97, "x"] = None
    assert build("y ~ x + v", frame, {"cluster": Grouping("v")}, {}).dropped == 2


def test_a_word_where_numbers_are_needed_is_quoted():
    frame = typed([str(k) for k in range(60)], "n.d.")
    encoding = build("y ~ v", frame.assign(v=1.0), {}, {}).encoding
    with quoting("n.d."):
        build("y ~ v", frame, {}, {})
    with quoting("n.d."):
        build("y ~ x", frame, {"weights": "v"}, {})
    with quoting("n.d."):
        encoding.encode(frame, {})


def test_slips_are_found_across_files(as_files):
    frame = typed(WORDS, "North ")
    for formula in ("y ~ x + v", "v ~ x"):
        with quoting("North "):
            Scan(formula, ParquetFiles(as_files(frame)), {}, {})
    with quoting("North "):
        jg.glm("y ~ x", as_files(frame), "poisson", cluster="v")


def test_every_model_checks_its_labels():
    frame = typed(WORDS, "North").assign(x=np.arange(120.0), case=lambda d: d.y > 3)
    X, labels = frame[["x"]].to_numpy(), frame.v.to_numpy()
    blocks = [{"X": X[at], "y": labels[at]} for at in (slice(97), slice(97, None))]
    for call in (
        lambda: jg.glm("y ~ x", frame, "poisson", cluster="v"),
        lambda: jg.gee("y ~ x", frame, "poisson", group="v"),
        lambda: jg.glmm("y ~ x", frame, "poisson", group=labels),
        lambda: jg.conditional_logit("case ~ x", frame, group="v"),
        lambda: jg.hazard("case ~ v", frame, time=1, breaks=[]),
        lambda: jg.loglinear(frame[["v", "case", "y"]], ["v", "case"]),
        lambda: jg.fit(X, frame.y, "poisson", cluster=labels),
        lambda: jg.fit(X, labels, jg.Multinomial()),
        lambda: jg.fit(blocks, None, jg.Multinomial()),
    ):
        with quoting("North"):
            call()


@pytest.mark.parametrize("labels", [("no", "Yes"), ("No", "yes"), ("alive", "Dead")])
def test_case_does_not_choose_the_success(labels, tmp_path):
    y = [labels[1], labels[0], labels[1]]
    coded = pl.DataFrame({"y": y}, {"y": pl.Categorical})
    for left, data in [("y", {"y": y}), ("C(y)", {"y": y}), ("y", coded), ("y", coded.to_arrow())]:
        response = build(f"{left} ~ 1", data, {}, {}).response
        assert (response.levels, list(response.codes)) == (labels, [1, 0, 1])
    coded.write_parquet(tmp_path / "d.parquet")
    assert_allclose(jg.glm("y ~ 1", tmp_path, "binomial").coef, np.log(2))
    assert_allclose(jg.fit(np.ones((3, 1)), y, jg.Multinomial()).coef, np.log(2))


def test_a_chosen_order_still_chooses_the_success():
    y = pd.Categorical(["Yes", "no"], ["Yes", "no"])
    assert build("y ~ 1", {"y": y}, {}, {}).response.levels == ("Yes", "no")
    assert (
        build("C(y, levels=['Yes', 'no']) ~ 1", {"y": list(y)}, {}, {}).response.levels[1] == "no"
    )


@pytest.mark.parametrize(
    ("labels", "same", "refused", "new"),
    [
        (list(range(8)), 3.0, ["3"], 99),
        ([f"s{k}" for k in range(8)], "s3", [3, "S3", "s3 ", " ", b"s3"], "s99"),
        (
            list(pd.date_range("2024-01-01", periods=8).date),
            pd.Timestamp("2024-01-04"),
            ["2024-01-04", pd.Timestamp("2024-01-04", tz="UTC")],
            pd.Timestamp("2025-01-01"),
        ),
    ],
)
def test_a_known_group_in_another_form_is_no_new_group(labels, same, refused, new, tmp_path):
    rng = np.random.default_rng(0)
    frame = {"id": labels * 10, "y": rng.poisson(np.tile(np.arange(1, 9), 10))}
    fitted = jg.glmm("y ~ 1", frame, "poisson", group="id")
    fitted.save(tmp_path / "m")
    for m in (fitted, jg.load(tmp_path / "m")):
        shifts = m.predict({"id": [same, new, None]}, "link") - m.coef.iloc[0]
        assert_allclose(shifts, [m.group_effects["mode"].iloc[3], 0, np.nan], atol=1e-12)
        assert_array_equal(m.predict({"id": [None]}), np.nan)
        for label in refused:
            with pytest.raises(ValueError, match=f"'id' has .*{re.escape(repr(label))} in row 1"):
                m.predict({"id": [None, label]})
