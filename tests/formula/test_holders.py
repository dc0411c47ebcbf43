"""One table gives one model, whether a dict, pandas, polars, Arrow or Parquet holds it."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet

import jaxglm as jg
from jaxglm.formula.dataset import build
from jaxglm.formula.frames.parquet import ParquetFiles
from jaxglm.formula.streaming.scan import Scan

ROWS = 240
SIZES = ["small", "medium", "large"]
FORMULA = (
    "y ~ real + single + small + nullable + money + flag:real + text + unordered + size + code"
    " + I(day.dt.day_of_week) + I(local.dt.hour >= 12) + I(naive.dt.hour) + I(span.dt.days)"
)


@pytest.fixture(autouse=True)
def _small_blocks(plan_by):
    plan_by(parquet_rows=100)


def random_columns(rng):
    """Lists of plain Python values, each with a few gaps."""

    def pick(values):
        return [values[k] for k in rng.integers(len(values), size=ROWS)]

    hours = pd.date_range("2024-03-01", periods=900, freq="h")  # over a change of the clocks
    zone = rng.choice(["America/New_York", "Asia/Kolkata", "Pacific/Auckland"])
    columns = {
        "y": pick(["Yes", "no"]),
        "real": rng.normal(size=ROWS).tolist(),
        "single": rng.normal(size=ROWS).astype(np.float32).tolist(),
        "small": pick(range(-100, 100)),
        "nullable": pick(range(50)),
        "money": pick([Decimal(k) / 100 for k in range(101, 999, 2)]),
        "flag": pick([False, True]),
        "text": pick(["b", "Ä", "c"]),
        "unordered": pick(["u", "v", "w"]),
        "size": pick(SIZES),
        "code": pick([5, 20, 100]),
        "day": pick([datetime.date(2024, 1, k) for k in range(1, 30)]),
        "local": pick(hours.tz_localize("UTC").tz_convert(str(zone)).to_pydatetime()),
        "naive": pick(hours.to_pydatetime()),
        "span": pick([datetime.timedelta(days=k) for k in range(9)]),
    }
    for values in columns.values():
        values[rng.integers(ROWS)] = None
    return columns


def holders(columns, rng, folder):
    chosen = {
        "size": pd.Categorical(columns["size"], SIZES, ordered=True),
        "code": pd.Categorical(columns["code"]),
    }
    kinds = {"single": "float32", "small": "Int8", "nullable": "UInt16", "flag": "boolean"}
    frame = pd.DataFrame(columns | chosen).astype(kinds | {"unordered": "category"})
    arrow = {name: pa.array(values) for name, values in columns.items()}
    arrow |= {name: arrow[name].dictionary_encode() for name in ("y", "unordered", "code")}
    table = pa.table(arrow | {"size": pa.array(chosen["size"])})
    codes = [None if code is None else str(code) for code in columns["code"]]
    polars = pl.DataFrame(columns | {"code": codes}).cast(
        {
            "y": pl.Categorical,
            "single": pl.Float32,
            "small": pl.Int8,
            "unordered": pl.Categorical,
            "size": pl.Enum(SIZES),
            "code": pl.Enum(["5", "20", "100"]),  # polars has no categorical of numbers
        }
    )
    polars = polars.with_columns(pl.col("local").dt.convert_time_zone(str(frame.local.dt.tz)))
    in_memory = {
        "dict": columns | chosen,
        "pandas": frame,
        "pandas on Arrow": table.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": polars,
        "Arrow": table,
        "Arrow from pandas": pa.table(frame),
        "Arrow from polars": polars.to_arrow(),
    }
    frame.to_parquet(folder / "pandas.parquet", row_group_size=70)
    polars.write_parquet(folder / "polars.parquet")
    parquet.write_table(table, folder / "arrow.parquet")
    in_memory["Arrow from Parquet"] = parquet.read_table(folder / "pandas.parquet")
    (folder / "many").mkdir()
    cuts = [1, 3, *np.sort(rng.choice(np.arange(4, ROWS), 6, replace=False))]
    for k, rows in enumerate(np.split(np.arange(ROWS), cuts)):
        part = frame.iloc[rows]
        used = {name: part[name].cat.remove_unused_categories() for name in (*chosen, "unordered")}
        part.assign(**used).to_parquet(folder / "many" / f"{k}.parquet")
    return in_memory, {path.name: path for path in sorted(folder.iterdir())}


def plain_design(columns):
    """The complete rows, their design and their response, in plain Python."""
    rows = [
        dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)
    ]
    complete = [k for k, row in enumerate(rows) if None not in row.values()]
    levels = {"text": ["c", "Ä"], "unordered": ["v", "w"], "size": SIZES[1:], "code": [20, 100]}
    design = [
        [
            *(1, row["real"], row["single"], row["small"], row["nullable"], row["money"]),
            *(row[name] == level for name, own in levels.items() for level in own),
            *(row["day"].weekday(), row["local"].hour >= 12, row["naive"].hour, row["span"].days),
            row["flag"] * row["real"],
        ]
        for row in (rows[k] for k in complete)
    ]
    return complete, np.array(design, float), np.array([rows[k]["y"] == "Yes" for k in complete])


@pytest.mark.parametrize("seed", range(3))
def test_a_random_table_gives_one_model_in_every_holder(seed, tmp_path):
    rng = np.random.default_rng(seed)
    columns = random_columns(rng)
    in_memory, on_disk = holders(columns, rng, tmp_path)
    complete, X, y = plain_design(columns)
    coef = np.zeros(X.shape[1])
    for _ in range(12):  # Newton's method
        mean = 1 / (1 + np.exp(-X @ coef))
        coef += np.linalg.solve(X.T * (mean * (1 - mean)) @ X, X.T @ (y - mean))

    names = set()
    for kind, data in (in_memory | on_disk).items():
        m = jg.glm(FORMULA, data, "binomial")
        names.add(tuple(m.coef.index))
        assert_allclose(m.coef, coef, 1e-6, 1e-9, err_msg=kind)
        for other, new in in_memory.items():
            if ("polars" in kind) == ("polars" in other):  # whose codes are text
                assert_allclose(m.predict(new)[complete], mean, 1e-6, err_msg=f"{kind}, {other}")
    assert len(names) == 1


def names_of(terms, data):
    if isinstance(data, dict | pd.DataFrame | pl.DataFrame | pa.Table):
        return build(f"y ~ 0 + {terms}", data, {}, {}).encoding.parts[0].names
    return Scan(f"y ~ 0 + {terms}", ParquetFiles(data), {}, {}).encoding.parts[0].names


def in_pieces(folder, orders, ordered, rows=1):
    """The same pieces as files, as a filtered dataset and as the chunks of a table."""
    tables = []
    for k, order in enumerate(orders):
        labels = pd.Categorical(order * rows, order, ordered)
        tables.append(pa.table(pd.DataFrame({"g": labels, "y": 1.0})))
        parquet.write_table(tables[-1], folder / f"{k}.parquet")
    return folder, ds.dataset(folder).filter(ds.field("y") > 0), pa.concat_tables(tables)


@pytest.mark.parametrize("rows", [1, 60], ids=["one block", "several blocks"])
@pytest.mark.parametrize("ordered", [False, True])
def test_pieces_that_each_lack_a_level_keep_the_order(tmp_path, ordered, rows):
    orders = [["large"], ["small", "large"], ["medium", "large"], ["small", "medium"]]
    for data in in_pieces(tmp_path, orders, ordered, rows):
        assert names_of("g", data) == ("g[small]", "g[medium]", "g[large]")


@pytest.mark.parametrize(
    "orders",
    [[SIZES, SIZES[::-1]], [["small", "medium"], ["small", "large"]]],
    ids=["contradictory", "incomplete"],
)
def test_an_order_that_the_pieces_do_not_settle_must_be_given(tmp_path, orders):
    for data in in_pieces(tmp_path, orders, ordered=True):
        with pytest.raises(ValueError, match=r"categories of 'g' differ.*C\(g, levels="):
            names_of("g", data)
        with pytest.raises(ValueError, match=r"no stated order.*Ordinal\(levels="):
            jg.glm("g ~ 1", data, jg.Ordinal())
        found = names_of(f"C(g, levels={SIZES})", data)
        assert [name.rsplit("[")[-1][:-1] for name in found] == SIZES


def test_files_together_may_have_more_levels_than_each_can_index(tmp_path):
    orders = [[f"{letter}{k:03}" for k in range(100)] for letter in "ba"]
    for data in in_pieces(tmp_path, orders, ordered=False):
        assert names_of("g", data) == tuple(f"g[{label}]" for label in orders[1] + orders[0])


def test_a_file_of_plain_text_among_categoricals_loses_no_label(tmp_path):
    in_pieces(tmp_path, [["z", "m"]], ordered=False)
    pd.DataFrame({"g": ["a", "m"], "y": 1.0}).to_parquet(tmp_path / "1.parquet")
    assert names_of("g", tmp_path) == ("g[a]", "g[z]", "g[m]")


def test_numbers_that_replaced_a_categorical_are_numbers():
    table = pa.table(pd.DataFrame({"g": pd.Categorical(["a", "b", "a"]), "y": 1.0}))
    assert names_of("g", table.set_column(0, "g", pa.array([0.1, 0.2, 0.3]))) == ("g",)


@pytest.mark.parametrize("writer", ["pandas", "polars", "pyarrow"])
def test_partition_keys_keep_their_types(tmp_path, writer):
    days = [datetime.date(2024, 1, k) for k in (1, 2, 5, 1)]
    frame = pd.DataFrame(
        {
            "paid": [True, False, False, True],
            "day": days,
            "dose": [0.5, 1.0, 2.5, 4.0],
            "zip": ["07", "7", "7", "07"],
            "kind": pd.Categorical(["a", "b", "a", "b"]),
            "at": pd.to_datetime(days).tz_localize("Asia/Tokyo" if writer != "pyarrow" else "UTC"),
            "y": [0.0, 1, 2, 3],
        }
    )
    keys = list(frame)[:-1]
    if writer == "pandas":
        frame.to_parquet(tmp_path, partition_cols=keys)
    elif writer == "polars":
        pl.from_pandas(frame).write_parquet(tmp_path, partition_by=keys)
    else:
        table = pa.table(frame).replace_schema_metadata()
        parquet.write_to_dataset(table, tmp_path, partition_cols=keys)
    formula = "y ~ paid + I(day.dt.day) + dose + zip + kind + I(at.dt.day)"
    scan = Scan(formula, ParquetFiles(tmp_path), {}, {})
    (chunk,) = scan.chunks()
    rows = [[1, 1, 0.5, 0, 0, 1], [0, 2, 1, 1, 1, 2], [0, 5, 2.5, 1, 0, 5], [1, 1, 4, 0, 1, 1]]
    assert scan.encoding.parts[0].names[1] == "paid"
    assert_array_equal(chunk.designs[0][np.argsort(chunk.response), 1:], rows)


def test_partition_keys_that_look_like_numbers_are_what_pandas_wrote(tmp_path):
    frame = pd.DataFrame({"zip": ["01", "02"], "k": pd.Categorical([3, 10]), "y": [0.0, 1]})
    frame.to_parquet(tmp_path, partition_cols=["zip", "k"])
    assert names_of("zip + k", tmp_path) == ("zip[01]", "zip[02]", "k[T.10]")


@pytest.mark.parametrize("filtered", [False, True])
def test_a_page_that_fails_its_checksum_is_refused(tmp_path, filtered):
    path, x = tmp_path / "d.parquet", np.random.default_rng(0).normal(size=50)
    options = {"compression": None, "use_dictionary": False, "write_statistics": False}
    parquet.write_table(pa.table({"x": x, "y": x**2}), path, write_page_checksum=True, **options)
    path.write_bytes(path.read_bytes().replace(x[20].tobytes(), (2 * x[20]).tobytes()))
    data = ds.dataset(path).filter(ds.field("y") > 0) if filtered else path
    with pytest.raises(OSError, match=r"d\.parquet.*checksum"):
        jg.glm("y ~ x", data, "gaussian")


def test_dates_compare_with_dates_in_every_holder():
    days = [datetime.date(2024, 1, k) for k in (1, 2, 3)]
    columns, context = {"day": days, "y": [1, 2, 3]}, {"start": days[1], "date": datetime.date}
    formula = "y ~ I(day > start) + I(day < date(2024, 1, 2)) + C(day)"
    encoding = build(formula, columns, {}, context).encoding
    for data in (pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)):
        design = encoding.encode(data, {}).designs[0]
        assert_array_equal(design[:, 1:], [[0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 1]])


@pytest.mark.parametrize(
    ("y", "levels"),
    [
        (pl.Series(["b", "c", "a"], dtype=pl.Enum(["c", "b", "a"])), ("c", "b", "a")),
        (pl.Series(["b", "c", "a"], dtype=pl.Categorical), ("a", "b", "c")),
        (pa.array(["b", "c", "a"]).dictionary_encode(), ("a", "b", "c")),
        (pa.array(pd.Categorical(["b", "c", "a"], ["c", "b", "a"], True)), ("c", "b", "a")),
    ],
)
def test_the_classes_of_an_array_are_in_the_same_order_as_a_frames(y, levels):
    X = np.ones((3, 1))
    assert jg.fit(X, y, jg.Multinomial()).family.levels == levels
    assert jg.fit([(X, y)], None, jg.Multinomial()).family.levels == levels
    assert build("y ~ 1", {"y": y}, {}, {}).response.levels == levels


def test_a_categorical_of_times_keeps_its_zone(tmp_path):
    times = pd.Categorical(pd.date_range("2024-01-01", periods=2, freq="h", tz="Asia/Tokyo"))
    frame = pd.DataFrame({"t": times, "y": 1.0})
    frame.to_parquet(tmp_path / "d.parquet")
    for data in (frame, pa.table(frame), tmp_path):
        assert names_of("C(t.dt.hour)", data) == ("C(t.dt.hour)[0]", "C(t.dt.hour)[1]")


def test_a_null_in_a_dictionary_is_missing():
    g = pa.array(["b", None, "a"]).dictionary_encode(null_encoding="encode")
    assert names_of("g", pa.table({"g": g, "y": [1, 2, 3]})) == ("g[a]", "g[b]")
