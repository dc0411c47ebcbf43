"""Time GEE, the conditional logit and the random intercept beside statsmodels and R, warm.

    python benchmarks/correlated.py [--groups 20000] [--glmer-groups 1000] [case ...]

Groups have 10 rows, the design 10 columns, and the response is binary. Each contender starts from a
data frame and ends with standard errors. R, which needs geepack, survival and lme4, is timed inside
`Rscript`, and is left out if there is none. A peer that takes over a second is timed once.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from models import best_time, design, effects, rng
from reference import Estimates
from scipy.special import expit

import jaxglm as jg

SIZE = COLUMNS = 10
TERMS = [f"x{j}" for j in range(1, COLUMNS + 1)]
FORMULA = f"y ~ {' + '.join(TERMS[:-1])}"
MATCHED = f"y ~ {' + '.join(TERMS)}"  # with no intercept, it takes one more term
Timed = tuple[float, Estimates]


def simulate(groups: int, size: int = SIZE) -> pd.DataFrame:
    X = design(groups * size, COLUMNS + 1)[:, 1:]
    group = np.repeat(np.arange(groups), size)
    chance = expit(X[:, :-1] @ effects(COLUMNS - 1) + rng.standard_normal(groups)[group])
    return pd.DataFrame(X, columns=TERMS).assign(y=rng.binomial(1, chance), g=group)


def ours(fit: Callable[[], jg.Model]) -> Timed:
    return best_time(lambda: Estimates(*(lambda m: (m.coef.to_numpy(), m.se.to_numpy()))(fit())))


def in_r(data: pd.DataFrame, package: str, call: str) -> dict[str, Timed]:
    if not shutil.which("Rscript"):
        return {}
    with tempfile.TemporaryDirectory() as folder:
        data.to_numpy(float).T.tofile(path := Path(folder) / "data")
        script = f"""
            suppressMessages(library({package}))
            d <- as.data.frame(matrix(readBin("{path}", "double", {data.size}), {len(data)}))
            names(d) <- c{tuple(data.columns)}
            run <- function() system.time({{m <<- {call}; v <<- as.matrix(vcov(m))}})[["elapsed"]]
            seconds <- run()
            if (seconds < 1) seconds <- min(run(), run())
            cat(sprintf("%.12g", c(seconds, coef(summary(m))[, 1], sqrt(diag(v)))))
        """
        done = subprocess.run(["Rscript", "-"], input=script, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, *numbers = map(float, done.stdout.split())
    return {f"R {package}": (seconds, Estimates(*np.reshape(numbers, (2, -1))))}


def gee(groups: int, correlation: str = "exchangeable") -> dict[str, Timed]:
    data = simulate(groups)
    timed = {
        "jaxglm": ours(
            lambda: jg.gee(FORMULA, data, "binomial", group="g", correlation=correlation)
        )
    }
    if correlation == "exchangeable":  # its other structures use other estimators, and are slower
        begin = time.perf_counter()
        structure, family = sm.cov_struct.Exchangeable(), sm.families.Binomial()
        fit = sm.GEE.from_formula(FORMULA, "g", data, family=family, cov_struct=structure).fit()
        timed["statsmodels"] = time.perf_counter() - begin, Estimates(fit.params, fit.bse)
    call = f"geeglm({FORMULA}, binomial, d, id = g, corstr = '{correlation}')"
    return timed | in_r(data, "geepack", call)


def conditional_logit(groups: int, one_case: bool = False) -> dict[str, Timed]:
    data = simulate(groups)
    if one_case:
        utility = data[TERMS] @ effects(COLUMNS) + rng.gumbel(size=len(data))
        data["y"] = 1 * (utility == utility.groupby(data["g"]).transform("max"))
    # With one case to a set, Breslow's likelihood is the exact one, and R's faster.
    call = f"clogit({MATCHED} + strata(g), d, method = '{'breslow' if one_case else 'exact'}')"
    timed = {"jaxglm": ours(lambda: jg.conditional_logit(MATCHED, data, group="g"))}
    return timed | in_r(data, "survival", call)


def glmm(groups: int, nodes: int) -> dict[str, Timed]:
    data = simulate(groups)
    timed = {"jaxglm": ours(lambda: jg.glmm(FORMULA, data, "binomial", group="g", nodes=nodes))}
    return timed | in_r(data, "lme4", f"glmer({FORMULA} + (1 | g), d, binomial, nAGQ = {nodes})")


def main() -> None:
    cases = {
        "gee_exchangeable": gee,
        "gee_ar1": lambda groups: gee(groups, "ar1"),
        "conditional_logit": conditional_logit,
        "conditional_logit_1_to_9": lambda groups: conditional_logit(groups, True),
        "glmm_1_node": lambda groups: glmm(groups, 1),
        "glmm_15_nodes": lambda groups: glmm(groups, 15),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"among {', '.join(cases)}; by default all")
    parser.add_argument("--groups", type=int, default=20_000)
    parser.add_argument(
        "--glmer-groups", type=int, default=1_000, help="glmer takes minutes on 20,000"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        "| case | rows | contender | warm | over jaxglm | largest gap, SE |\n" + "| --- " * 6 + "|"
    )
    for case in arguments.cases or cases:
        groups = arguments.glmer_groups if case.startswith("glmm") else arguments.groups
        timed = cases[case](groups)
        our_seconds, best = timed["jaxglm"]
        for name, (seconds, found) in timed.items():
            gap = np.max(np.abs(np.subtract(found, best)) / best.se)
            print(
                f"| {case} | {groups * SIZE:,} | {name} | {seconds:.3g} s | "
                f"{seconds / our_seconds:.3g}x | {gap:.0e} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
