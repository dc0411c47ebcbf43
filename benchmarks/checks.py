"""What `check` finds in simulated data, how prediction intervals cover, and what both cost.

    python benchmarks/checks.py [verdicts] [coverage] [speed] [--draws 100] [--rows 1000000]

Everything is seeded. In the first table a row is a way to make data, a column is a check, and an
entry is the percentage of data sets in which that check reports a problem; a dash says that it
never applied. The planted violation is in bold.
"""

import argparse
import io
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy.special import expit

import jaxglm as jg

Generator = np.random.Generator
FORMULA = "y ~ a + b + c"


class Scenario(NamedTuple):
    family: Any
    response: Callable[[Generator, np.ndarray], Any]
    """Of the true linear predictor, whose standard deviation is about 0.6."""
    planted: str | None = None
    rows: int = 1000
    trials: int | None = None
    spoil: Callable[[pd.DataFrame], dict[str, Any]] = lambda data: {}
    """Columns to replace once the response is drawn."""


def counts(random: Generator, eta: np.ndarray) -> np.ndarray:
    return random.poisson(np.exp(1 + eta))


def overdispersed(random: Generator, eta: np.ndarray) -> np.ndarray:
    return random.poisson(np.exp(1 + eta) * random.gamma(5, 1 / 5, len(eta)))


def binary(random: Generator, eta: np.ndarray) -> np.ndarray:
    return random.random(len(eta)) < expit(2 * eta - 1)


def successes(random: Generator, eta: np.ndarray) -> np.ndarray:
    return random.binomial(40, expit(eta))


def amounts(random: Generator, eta: np.ndarray) -> np.ndarray:
    return np.exp(eta) * random.gamma(2, 1 / 2, len(eta))


def inflated(random: Generator, eta: np.ndarray, share: float = 0.2) -> np.ndarray:
    return counts(random, eta) * (random.random(len(eta)) > share)


SCENARIOS = {
    "Poisson": Scenario("poisson", counts),
    "Poisson, 60 rows": Scenario("poisson", counts, rows=60),
    "Poisson, mean 0.1": Scenario("poisson", lambda r, eta: counts(r, eta - 3.5)),
    "Poisson, mean 25": Scenario("poisson", lambda r, eta: counts(r, eta + 2)),
    "binary": Scenario("binomial", binary),
    "binomial of 40": Scenario("binomial", successes, trials=40),
    "Gaussian": Scenario("gaussian", lambda r, eta: r.normal(eta)),
    "Gamma": Scenario(jg.Gamma("log"), amounts),
    "negative binomial": Scenario(jg.NegativeBinomial(), overdispersed),
    "zero-inflated": Scenario(jg.ZeroInflated("poisson"), inflated),
    "ordinal": Scenario(jg.Ordinal(), lambda r, eta: np.digitize(r.logistic(2 * eta), [-1, 1])),
    "Poisson, but theta = 5": Scenario("poisson", overdispersed, "overdispersion"),
    "binomial, but risks vary": Scenario(
        "binomial", lambda r, eta: successes(r, r.normal(eta, 0.25)), "overdispersion", trials=40
    ),
    "Poisson, term missing": Scenario(
        "poisson", lambda r, eta: counts(r, eta + r.choice([1.9, 2.1], len(eta))), "goodness of fit"
    ),
    "binary, with a floor": Scenario(
        "binomial",
        lambda r, eta: binary(r, 3 * eta - 1) | (r.random(len(eta)) < 0.2),
        "goodness of fit",
    ),
    "Poisson, sqrt link": Scenario("poisson", lambda r, eta: r.poisson((2.5 + eta) ** 2), "link"),
    "Gaussian, log link": Scenario("gaussian", lambda r, eta: r.normal(np.exp(eta)), "link"),
    "Poisson, 5% more zeros": Scenario(
        "poisson", lambda r, eta: inflated(r, eta, 0.05), "excess zeros"
    ),
    "negative binomial, 20% more zeros": Scenario(
        jg.NegativeBinomial(),
        lambda r, eta: overdispersed(r, eta + 1) * (r.random(len(eta)) > 0.2),
        "excess zeros",
    ),
    "correlation 0.98": Scenario(
        "poisson", counts, "collinearity", spoil=lambda d: {"c": d.a + d.c / 5}
    ),
    "a level of 3 rows": Scenario("poisson", counts, "spread", spoil=lambda d: {"c": d.index < 3}),
    "one misplaced decimal": Scenario(
        "poisson", counts, "influential rows", spoil=lambda d: {"a": d.a.mask(d.index == 0, 10)}
    ),
    "a level without events": Scenario(
        "binomial", binary, "separation", spoil=lambda d: {"c": ~d.y & (d.c > 1)}
    ),
    "binary, 40 rows": Scenario("binomial", binary, "sample size", rows=40),
}


def drawn(scenario: Scenario, random: Generator, rows: int) -> pd.DataFrame:
    data = pd.DataFrame(random.standard_normal((rows, 3)), columns=["a", "b", "c"])
    data["y"] = scenario.response(random, (0.5 * data["a"] - 0.3 * data["b"]).to_numpy())
    return data.assign(**scenario.spoil(data))


def print_table(table: pd.DataFrame) -> None:
    lines = [["", *table.columns], ["---"] * (table.shape[1] + 1), *table.itertuples()]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)


def verdicts(draws: int) -> None:
    table = {}
    for seed, (name, scenario) in enumerate(SCENARIOS.items()):
        random, reports = np.random.default_rng(seed), []
        for _ in range(draws):
            data = drawn(scenario, random, scenario.rows)
            model = jg.glm(FORMULA, data, scenario.family, trials=scenario.trials)
            reports.append(
                {check: found.verdict for check, found in model.check().findings.items()}
            )
        found = pd.DataFrame(reports)
        problems = (found == "problem").assign(any=lambda flags: flags.any(axis=1))
        row = problems.mean().map(lambda share: f"{100 * share:.0f}")
        row[found.columns[(found == "n/a").all()]] = "-"
        if scenario.planted:
            row[scenario.planted] = f"**{row[scenario.planted]}**"
        table[name] = row
    print_table(pd.DataFrame(table).T)


def coverage(draws: int) -> None:
    """Of 95% intervals from 60 rows. A discrete response cannot help being covered more often."""
    table = {}
    for name in (
        "Gaussian",
        "Gamma",
        "Poisson",
        "Poisson, mean 25",
        "binomial of 40",
        "negative binomial",
    ):
        scenario, random, covered = SCENARIOS[name], np.random.default_rng(0), []
        for _ in range(draws // 2):
            old, new = drawn(scenario, random, 60), drawn(scenario, random, 250)
            model = jg.glm(FORMULA, old, scenario.family, trials=scenario.trials)
            band = model.predict(new, interval="prediction")
            covered.append(
                (new["y"] / (scenario.trials or 1)).between(band["lower"], band["upper"])
            )
        table[name] = f"{np.mean(covered):.1%}"
    print_table(pd.DataFrame({"covered": table}))


def best_time(call: Callable[[], Any]) -> float:
    times = []
    for _ in range(3):
        begin = time.perf_counter()
        call()
        times.append(time.perf_counter() - begin)
    return min(times)


def speed(rows: int) -> None:
    """Warm, on 50 columns, beside `fit` on the same arrays."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, 50))
    X[:, 0] = 1
    eta = X @ random.standard_normal(50) * 0.6 / np.sqrt(50)
    table = {}
    for family, y in (("binomial", binary(random, eta)), ("poisson", counts(random, eta))):
        model = jg.Model.from_arrays(X, y, family)
        calls = {
            "fit": lambda y=y, family=family: jg.fit(X, y, family),
            "influence()": model.influence,
            "check()": model.check,
            "plot(), saved": lambda model=model: model.plot().savefig(io.BytesIO()),
        }
        seconds = {name: best_time(call) for name, call in calls.items()}
        table[family] = {k: f"{s:.2f} s ({s / seconds['fit']:.1f}x)" for k, s in seconds.items()}
        pyplot.close("all")
    print_table(pd.DataFrame(table).T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["verdicts", "coverage", "speed"])
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", jg.FitWarning)
    parts = {
        "verdicts": lambda: verdicts(options.draws),
        "coverage": lambda: coverage(options.draws),
        "speed": lambda: speed(options.rows),
    }
    for part in options.parts:
        parts[part]()


if __name__ == "__main__":
    main()
