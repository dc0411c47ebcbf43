"""Time what follows a logistic fit, warm: refits beside R, and robust covariances beside the fit.

    python benchmarks/inference.py [refits] [robust] [--rows N] [--profiled K]

`refits` needs Rscript with MASS. The gap is the largest difference from R's result: relative for
the statistics, and in standard errors for the limits, which R interpolates.
"""

import argparse
import functools
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

import jaxglm as jg

R_SCRIPT = """
given <- commandArgs(TRUE)
rows <- as.integer(given[2])
data <- as.data.frame(matrix(readBin(given[1], "double", rows * 20), rows, byrow = TRUE))
fit <- glm(V1 ~ ., binomial, data)
seconds <- function(call) system.time(call)[["elapsed"]]
first <- seconds(table <- drop1(fit, test = "LRT"))
second <- seconds(limits <- suppressMessages(confint(fit, seq_len(as.integer(given[3])))))
cat(jsonlite::toJSON(list(first, table$LRT[-1], second, limits), digits = NA))
"""
rng = np.random.default_rng(0)


def logistic(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """X leaves the intercept out."""
    X = rng.standard_normal((rows, columns - 1))
    X[:, 1:] += 0.7 * X[:, :-1]
    effects = rng.standard_normal(columns - 1) * 0.6 / np.sqrt(columns)
    return X, (rng.random(rows) < expit(X @ effects)).astype(float)


def warm(call: Callable[[], Any]) -> tuple[float, Any]:
    times = []
    for _ in range(3):
        begin = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - begin)
    return min(times), result


def refits(rows: int, profiled: int) -> None:
    X, y = logistic(rows, 20)
    with tempfile.NamedTemporaryFile() as file:
        np.column_stack([y, X]).tofile(file.name)
        command = ["Rscript", "-e", R_SCRIPT, file.name, str(rows), str(profiled)]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    (r_anova,), statistics, (r_profile,), limits = json.loads(output)

    m = jg.Model.from_arrays(X, y, jg.Binomial(), intercept=True)
    anova, table = warm(m.anova)
    profile, found = warm(lambda: m.confint(method="profile", names=m.coef.index[:profiled]))
    gaps = (
        np.max(np.abs(table["statistic"] / statistics - 1)),
        np.max(np.abs(found - np.reshape(limits, (-1, 2))).div(m.se[:profiled], axis=0)),
    )
    print(f"\n| {rows:,} x 20 | jaxglm | R | speed-up | gap |\n" + "| --- " * 5 + "|")
    names = "`anova()`; `drop1`", f"profile limits of {profiled} coefficients; `confint`"
    for name, ours, r, gap in zip(names, (anova, profile), (r_anova, r_profile), gaps, strict=True):
        print(f"| {name} | {ours:.3g} s | {r:.3g} s | {r / ours:.3g}x | {gap:.0e} |")


def robust(rows: int) -> None:
    X, y = logistic(rows, 50)
    firms, days = rng.integers(0, rows // 100, rows), rng.integers(0, 1000, rows)
    options = {
        "model": {},
        "HC0": {"cov": "HC0"},
        "HC3": {"cov": "HC3"},
        f"{rows // 100:,} clusters": {"cluster": firms},
        "the same, crossed with 1,000": {"cluster": (firms, days)},
    }
    fit = functools.partial(jg.fit, X, y, jg.Binomial(), intercept=True)
    seconds = {name: warm(functools.partial(fit, **own))[0] for name, own in options.items()}
    print(f"\n| {rows:,} x 50 | fit and covariance | over the plain fit |\n" + "| --- " * 3 + "|")
    for name, taken in seconds.items():
        print(f"| {name} | {taken:.3g} s | {taken / seconds['model']:.2f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["refits", "robust"])
    parser.add_argument("--rows", type=int, help="100,000 for refits and 1,000,000 for robust")
    parser.add_argument("--profiled", type=int, default=20, help="how many coefficients")
    arguments = parser.parse_args()
    if "refits" in arguments.parts:
        refits(arguments.rows or 100_000, arguments.profiled)
    if "robust" in arguments.parts:
        robust(arguments.rows or 1_000_000)


if __name__ == "__main__":
    main()
