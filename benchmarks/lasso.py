"""Time lasso paths and single fits beside glum, scikit-learn and R's glmnet, warm.

    python benchmarks/lasso.py [case ...] [--only CONTENDER ...]

The cases are path, tall, wide and wide_path. Every contender gets the same strengths, and columns
as they are. A peer runs at the loosest tolerance at which no objective value lies more than
`GAP_LIMIT` above jaxglm's, or else at the tightest tried. glmnet is timed inside R.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from glum import GeneralizedLinearRegressor
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression

import jaxglm as jg

GAP_LIMIT = 1e-8
"""Relative to the objective."""

GLMNET = """
a <- commandArgs(TRUE); suppressMessages(library(glmnet))
read <- function(x) readBin(file.path(a[1], x), "double", file.size(file.path(a[1], x)) / 8)
y <- read("y"); X <- matrix(read("X"), length(y)); strengths <- read("strengths")
run <- function(rows) glmnet(X[rows, ], y[rows], a[2], lambda = strengths[1])
invisible(run(1:100))
seconds <- system.time(fit <- glmnet(
  X, y, a[2], lambda = strengths, standardize = FALSE, thresh = as.numeric(a[3])))[["elapsed"]]
writeBin(c(seconds, as.matrix(coef(fit))), file.path(a[1], "out"))
"""


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    family: str
    strengths: np.ndarray

    def objective(self, coef: np.ndarray) -> np.ndarray:
        """`coef` has a row for each strength, with the intercept first."""
        eta = coef[:, :1] + coef[:, 1:] @ self.X.T
        if self.family == "gaussian":
            loss = (self.y - eta) ** 2 / 2
        else:
            loss = np.logaddexp(0, eta) - self.y * eta
        return loss.mean(axis=1) + self.strengths * np.abs(coef[:, 1:]).sum(axis=1)


def simulated(rows: int, columns: int, family: str, fractions: np.ndarray) -> Case:
    """Neighbouring columns are correlated, and 20 matter. Strengths are parts of the largest."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    X[:, 1:] += 0.7 * X[:, :-1]
    eta = X[:, rng.choice(columns, 20, replace=False)] @ rng.normal(0, 0.3, 20)
    y = rng.normal(eta) if family == "gaussian" else rng.binomial(1, expit(eta)).astype(float)
    return Case(X, y, family, fractions * np.abs((y - y.mean()) @ X).max() / rows)


CASES = {
    "path": (100_000, 200, "binomial", np.geomspace(1, 1e-4, 100)),
    "tall": (100_000, 200, "binomial", np.array([0.01])),
    "wide": (200, 20_000, "gaussian", np.array([0.1])),
    "wide_path": (200, 20_000, "gaussian", np.geomspace(1, 1e-2, 100)),
}
Timed = tuple[float, np.ndarray]


def best_time(call: Callable[[], np.ndarray], at_least: int = 1) -> Timed:
    times: list[float] = []
    while len(times) < at_least or (len(times) < 5 and sum(times) < 2):
        begin = time.perf_counter()
        coef = call()
        times.append(time.perf_counter() - begin)
    return min(times), np.atleast_2d(coef)


def jaxglm(case: Case, tol: None) -> Timed:
    X, y, family, strengths = case

    def call() -> np.ndarray:
        if len(strengths) > 1:
            return jg.path(X, y, family, intercept=True, strengths=strengths).coef.to_numpy()
        return jg.fit(X, y, family, intercept=True, penalty=jg.Lasso(strengths[0])).coef

    return best_time(call, 3)


def glum(case: Case, tol: float) -> Timed:
    X, y, family, strengths = case
    several = len(strengths) > 1
    model = GeneralizedLinearRegressor(
        family=family,
        l1_ratio=1,
        alpha=list(strengths) if several else strengths[0],
        alpha_search=several,
        gradient_tol=tol,
    )

    def call() -> np.ndarray:
        model.fit(X, y)
        if several:
            return np.column_stack([model.intercept_path_, model.coef_path_])
        return np.append(model.intercept_, model.coef_)

    return best_time(call)


def scikit_learn(case: Case, tol: float) -> Timed:
    X, y, family, strengths = case

    def call() -> np.ndarray:
        model = Lasso(strengths[0], tol=tol, max_iter=10_000)
        if family == "binomial":  # liblinear penalises the intercept, unless it is scaled up
            options = {"solver": "liblinear", "intercept_scaling": 100, "tol": tol}
            model = LogisticRegression(C=1 / (len(y) * strengths[0]), l1_ratio=1, **options)
        model.fit(X, y)
        return np.append(model.intercept_, model.coef_)

    return best_time(call)


def glmnet(case: Case, tol: float) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"X": case.X.T, "y": case.y, "strengths": case.strengths}.items():
            np.ascontiguousarray(values).tofile(Path(folder, name))
        Path(folder, "run.R").write_text(GLMNET)
        subprocess.run(["Rscript", f"{folder}/run.R", folder, case.family, str(tol)], check=True)
        found = np.fromfile(Path(folder, "out"))
    return found[0], found[1:].reshape(len(case.strengths), -1)


PEERS = {
    "glmnet": (glmnet, (1e-7, 1e-8, 1e-9, 1e-10, 1e-12), CASES),
    # On the wide cases, glum would form a matrix for all pairs of columns.
    "glum": (glum, (1e-4, 1e-5, 1e-6), ("path", "tall")),
    "scikit-learn": (scikit_learn, (1e-3, 1e-4, 1e-5, 1e-6), ("tall", "wide")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--only", nargs="*", default=list(PEERS), choices=list(PEERS))
    chosen = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        "| case | contender | tolerance | warm | over jaxglm | worst gap |\n" + "| --- " * 6 + "|"
    )
    for name in chosen.cases:
        case = simulated(*CASES[name])
        our_seconds, coef = jaxglm(case, None)
        ours = case.objective(coef)
        print(f"| {name} | jaxglm | default | {our_seconds:.3g} s | | |", flush=True)
        for peer in chosen.only:
            run, tolerances, served = PEERS[peer]
            for tol in tolerances if name in served else ():
                seconds, coef = run(case, tol)
                gap = np.max(case.objective(coef) / ours - 1)
                if tol == tolerances[0] or tol == tolerances[-1] or gap <= GAP_LIMIT:
                    ratio = seconds / our_seconds
                    row = f"{peer} | {tol:g} | {seconds:.3g} s | {ratio:.2g}x | {gap:.0e}"
                    print(f"| {name} | {row} |", flush=True)
                if gap <= GAP_LIMIT:
                    break


if __name__ == "__main__":
    main()
