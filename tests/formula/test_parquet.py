"""Fits from Parquet files. The fit of the same rows in memory is checked against R elsewhere."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from pyarrow import parquet
from support import assert_matches, assert_same, irls

import jaxglm as jg
from jaxglm.design import Columns
from jaxglm.formula.dataset import build
from jaxglm.formula.frames.parquet import ParquetFiles
from jaxglm.formula.streaming import statistics
from jaxglm.formula.streaming.scan import Scan


@pytest.fixture(autouse=True)
def _small_blocks(plan_by):
    plan_by(parquet_rows=150)


@pytest.fixture(scope="module")
def frame():
    """Sorted, so that no block has the levels, mean or quantiles of the whole."""
    rng, n = np.random.default_rng(0), 500
    found = pd.DataFrame(
        {
            "x": np.sort(rng.normal(1, 1, n)),
            "g": np.repeat(["c", "a", "b"], [200, 290, 10]),
            "k": np.repeat([10, 2, 1, 7], n // 4),
            "size": pd.Categorical(rng.choice(["S", "M", "L"], n), ["S", "M", "L", "XL"], True),
            "t": rng.uniform(1, 2, n),
            "flag": pd.array(rng.random(n) < 0.5),
        }
    )
    found["y"] = rng.poisson(found.t * np.exp(0.3 * found.x))
    found.loc[[3, 160, 499], "x"] = np.nan
    found.loc[[7, 300], ["g", "flag"]] = None
    found.loc[8, "t"] = np.nan
    return found.set_axis(np.arange(n) ** 2)


@pytest.fixture
def folder(frame, tmp_path):
    for name, rows in {"a": slice(0, 90), "b": slice(90, 400), "c": slice(400, None)}.items():
        frame.iloc[rows].to_parquet(tmp_path / f"{name}.parquet", row_group_size=70)
    return tmp_path


def test_the_model_is_that_of_all_rows(frame, folder):
    m = jg.glm("y ~ scale(x) + g", folder, "poisson", exposure="t")
    kept = frame.dropna(subset=["x", "g", "t"])
    scaled = (kept.x - kept.x.mean()) / kept.x.std()
    X = np.column_stack([np.ones(len(kept)), scaled, kept.g == "b", kept.g == "c"])
    y, t = kept.y.to_numpy(), kept.t.to_numpy()
    assert_matches(m.fit, irls("poisson", X, y, offset=np.log(t)))
    assert_same(m.predict(kept), t * np.exp(X @ m.coef))

    whole = jg.glm("y ~ scale(x) + g", frame, "poisson", exposure="t")
    assert m.summary() == whole.summary()
    assert_same(m.null_deviance, whole.null_deviance)
    assert_same(m.wald_test("g[T.b] = g[T.c]"), whole.wald_test("g[T.b] = g[T.c]"))
    with pytest.raises(ValueError, match="a model fitted from files does not hold"):
        m.predict()


@pytest.mark.parametrize("as_codes", [False, True])
def test_clusters_run_through_the_blocks(frame, tmp_path, plan_by, as_codes):
    if as_codes:
        plan_by(written_out=0, large_factor=10)
    rng = np.random.default_rng(1)
    firm = pd.array(2**60 + rng.integers(0, 30, len(frame)))  # too large for floats
    firm[5] = None
    data = frame.assign(firm=firm, shop=rng.choice(list("abcdefghijkl"), len(frame)))
    data["week"] = pd.Categorical([f"w{k // 10}" for k in range(len(data))])
    data.to_parquet(path := tmp_path / "a.parquet", row_group_size=70)
    m = jg.glm("y ~ x + shop", path, "poisson", cluster=("firm", "week"), cov="HC1")
    (design,) = next(Scan("y ~ x + shop", ParquetFiles(path), {}, {}).chunks()).designs
    assert isinstance(design, Columns) == as_codes
    assert "robust to 30 and 50 clusters" in m.summary()

    whole = jg.glm("y ~ x + shop", pa.table(data), "poisson", cluster=("firm", "week"), cov="HC1")
    assert_same(whole.se, m.se, 1e-6)

    kept = data.dropna(subset=["x", "firm"])
    X = np.c_[np.ones(len(kept)), kept.x, pd.get_dummies(kept.shop, drop_first=True)]
    coef = irls("poisson", X, kept.y.to_numpy())[0]
    mean = np.exp(X @ coef)
    moves = pd.DataFrame(np.linalg.solve(X.T * mean @ X, X.T * (kept.y.to_numpy() - mean)).T)
    cov = 0
    for sign, keys in [(1, ["firm"]), (1, ["week"]), (-1, ["firm", "week"])]:
        sums = moves.groupby([kept[key].array for key in keys], observed=True).sum()
        cov += sign * sums.T @ sums * len(sums) / (len(sums) - 1)
    assert_same(m.coef, coef)
    assert_same(m.cov, cov * (len(X) - 1) / (len(X) - 13), 1e-6)


def test_classes_keep_their_order_and_a_dataset_its_filter(frame, folder):
    m = jg.glm("size ~ 1", ds.dataset(folder).filter(ds.field("k") > 1), jg.Multinomial())
    counts = frame["size"][frame.k > 1].value_counts()
    assert m.fit.family.levels == ("S", "M", "L")
    assert_same(m.coef, np.log(counts[["M", "L"]] / counts["S"]))


@pytest.mark.parametrize(
    "terms",
    [
        ".",
        "C(k) * g + flag + relevel(size, 'M') + ifelse(x > 3, 'far', 'near') + offset(log(t))",
        "poly(x, 3) + ns(t, 3) + bs(center(x), 5) + standardize(t) + cr(x, knots=[0, 1])",
        "bs(x, 4, lower_bound=0, extrapolation='clip') + scale(t, center=FALSE) + poly(k, 2)",
        "I((x - x.mean()) / np.std(x)) + I(t > t.median()) + I(k / max(k) + log(2) / len(k))",
        "center(log(x)) + ns(t, 2) + g",
    ],
)
@pytest.mark.filterwarnings("ignore:center.* is not defined")
def test_terms_are_coded_as_in_memory(frame, folder, terms):
    scan = Scan(f"y ~ {terms}", ParquetFiles(folder), {}, {})
    whole, chunks = build(f"y ~ {terms}", frame, {}, {}), list(scan.chunks())
    assert scan.encoding.parts[0].names == whole.encoding.parts[0].names
    assert scan.dropped == whole.dropped
    assert_same(np.concatenate([chunk.rows for chunk in chunks]), whole.rows)
    assert_same(np.vstack([chunk.designs[0] for chunk in chunks]), whole.designs[0], 1e-12, 1e-13)
    if whole.offset is not None:
        assert_same(np.concatenate([chunk.offset for chunk in chunks]), whole.offset)


def test_quantiles_are_exact_with_ties_and_signs():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.standard_cauchy(500), np.zeros(200), [-0.0, 1e-300, -1e300]])
    shares = [0, 0.1, 0.5, 0.77, 1]
    found = statistics.quantiles(lambda: iter(np.array_split(x, 7)), shares)
    assert_same(found, np.quantile(x, shares), 1e-15, 0)


def trimmed(x):
    return x.clip(*np.quantile(x, [0.01, 0.99]))


def test_what_cannot_be_learnt_is_refused(folder):
    for term, reason in {
        "I(t.rank())": "depends on the other rows",
        "trimmed(t)": "depends on the other rows",
        "I(t - t.sem())": "only the built-in transforms",
        "I(t - t[k > 2].mean())": "only the built-in transforms",
        "ns(t, knots=t.quantile([0.5]))": "Write them as numbers",
        "cr(t, 4)": "Give `knots`",
    }.items():
        with pytest.raises(ValueError, match=f"cannot be learnt.*{reason}"):
            jg.glm(f"y ~ {term}", folder, "poisson")


def test_bad_input_is_named(frame, folder):
    for formula, options, message in [
        ("y ~ x", {"weights": frame.t}, "weights must be a column's name or a number"),
        ("y ~ x", {"offset": "u"}, "no column 'u', which offset needs"),
        ("y ~ x", {"cluster": frame.k}, "`cluster` must be a column's name"),
        ("y ~ scale(x)", {"weights": 0}, "Every row has weight zero"),
        ("y ~ poly(k, 4)", {}, "less than the 4 distinct values"),
        ("I(y - 100 * (k == 7)) ~ x + g", {}, r"but is -9\d in row 375"),
        ("y ~ log(-t)", {}, "No rows are left"),
    ]:
        with pytest.raises(ValueError, match=message):
            jg.glm(formula, folder, "poisson", **options)
    with pytest.warns(UserWarning, match=r"log\(k - 2\) is not defined in 125 .* first in row 250"):
        Scan("y ~ log(k - 2)", ParquetFiles(folder), {}, {})
    with pytest.raises(FileNotFoundError, match=r"absent\.parquet"):
        jg.glm("y ~ x", folder / "absent.parquet", "poisson")


@pytest.mark.parametrize("damage", [slice(4, 200), slice(-8, None)], ids=["pages", "footer"])
def test_an_unreadable_file_is_named(folder, damage):
    path = folder / "b.parquet"
    content = np.fromfile(path, np.uint8)
    content[damage] = 255
    content.tofile(path)
    with pytest.raises(OSError, match=f"Cannot read {re.escape(repr(str(path)))}"):
        jg.glm("y ~ x", folder, "poisson")


@pytest.mark.parametrize("removed", [False, True])
def test_a_file_that_changes_is_named(frame, folder, removed):
    path, calls = folder / "c.parquet", []

    def meddle(x):
        calls.append(None)
        if len(calls) == 10:
            path.unlink() if removed else frame.iloc[:50].to_parquet(path)
        return x

    with pytest.raises(OSError, match=f"{re.escape(repr(str(path)))} was changed or removed"):
        jg.glm("y ~ meddle(x) + g", folder, "poisson")


def test_files_of_different_types_lose_no_values(tmp_path):
    first = {"y": [0, 1], "x": pa.array([1, 2], pa.float32()), "k": [1, 2], "g": [None, None]}
    second = {"y": [2, 3], "x": [1e8 + 1, 0.1], "k": [0.5, 1.5], "g": ["u", "v"], "part": ["b"] * 2}
    second["part"] = pa.array(second["part"], pa.large_string())  # as polars writes its folders
    for name, columns in {"a": first, "b": second}.items():
        (tmp_path / f"part={name}").mkdir()
        parquet.write_table(pa.table(columns), tmp_path / f"part={name}" / "0.parquet")
    (chunk,) = Scan("y ~ 0 + x + k + part", ParquetFiles(tmp_path), {}, {}).chunks()
    rows = [[1, 1, 1, 0], [2, 2, 1, 0], [1e8 + 1, 0.5, 0, 1], [0.1, 1.5, 0, 1]]
    assert chunk.designs[0].tolist() == rows
    assert Scan("y ~ g", ParquetFiles(tmp_path), {}, {}).dropped == 2


def test_partitions_are_columns(frame, tmp_path):
    table = pa.Table.from_pandas(frame.dropna(), preserve_index=False)
    ds.write_dataset(
        table, tmp_path, format="parquet", partitioning=["g"], partitioning_flavor="hive"
    )
    whole = jg.glm("y ~ x + g", table, "poisson", exposure="t").coef
    assert_same(jg.glm("y ~ x + g", str(tmp_path), "poisson", exposure="t").coef, whole)
    as_categories = ds.HivePartitioning.discover(infer_dictionary=True)
    scan = Scan("y ~ x + g", ParquetFiles(ds.dataset(tmp_path, partitioning=as_categories)), {}, {})
    assert scan.encoding.parts[0].names == tuple(whole.index)
