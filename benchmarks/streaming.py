"""Time and memory of a logistic fit with standard errors, on 20 columns of a Parquet file.

    python benchmarks/streaming.py [MILLIONS OF ROWS ...]

The default, 5 and 50, needs 8 GB in the temporary folder. Each fit is the first call of a new
process, and its memory is the peak of that whole process. Needs Linux.

The file repeats one block of rows, so the exact answer is that block's, with smaller errors.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cases import Data
from measure import in_fresh_process, status_bytes
from reference import newton
from scipy.special import expit

BLOCK, COLUMNS = 500_000, 20


def simulate() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((BLOCK, COLUMNS))
    X[:, 1:] += 0.7 * X[:, :-1]
    return X, rng.random(BLOCK) < expit(X @ rng.normal(0, COLUMNS**-0.5, COLUMNS) - 1)


def write(path: Path, X: np.ndarray, y: np.ndarray, repeats: int) -> None:
    table = pa.table({f"x{j}": column for j, column in enumerate(X.T)} | {"y": y})
    with pq.ParquetWriter(path, table.schema, use_dictionary=False) as writer:
        for _ in range(repeats):
            writer.write_table(table)


def fit(path: Path) -> tuple[np.ndarray, np.ndarray, float, float, int]:
    import jaxglm as jg

    glm = jg.glm  # loads pandas and formulaic, off the clock
    wall, cpu = time.perf_counter(), time.process_time()
    model = glm("y ~ .", path, jg.Binomial())
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return model.fit.coef, model.fit.se, wall, cpu, status_bytes("VmHWM")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=float, default=[5, 50])
    X, y = simulate()
    best, block_se = newton(Data(np.column_stack([np.ones(BLOCK), X]), y * 1.0), "logistic")
    print("| rows | file | time | CPU time | per million rows | peak resident | gap, SE |")
    print("| --- " * 7 + "|")
    for millions in parser.parse_args().millions:
        repeats = max(1, round(millions * 1e6 / BLOCK))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rows.parquet")
            write(path, X, y, repeats)
            size = path.stat().st_size
            coef, se, wall, cpu, peak = in_fresh_process(fit, path)
        rows, best_se = repeats * BLOCK / 1e6, block_se / np.sqrt(repeats)
        gap = np.max(np.abs([coef - best, se - best_se]) / best_se)
        print(
            f"| {rows:g}M | {size / 1e9:.1f} GB | {wall:.1f} s | {cpu:.1f} s | {wall / rows:.2f} s "
            f"| {peak / 1e9:.2f} GB | {gap:.0e} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
