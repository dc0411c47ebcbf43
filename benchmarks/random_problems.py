"""Small random problems over every family and link, against an optimiser that shares no code.

    python benchmarks/random_problems.py [--each 50] [--only binomial/log ...]

The problems are meant to be awkward: few rows, strong effects, sparse factors, a link that is not
the one that made the data. SciPy's SLSQP maximises a NumPy log-likelihood under explicit
constraints, from a constant predictor and again from jaxglm's answer. A fit is *short* if that
gains more than 1e-6; from the constant start this counts only if the likelihood is concave.
"""

import argparse
import collections
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

import jaxglm as jg

SHORTFALL = 1e-6


class Link(NamedTuple):
    inverse: Callable[[np.ndarray], np.ndarray]
    at_zero: float | None = None  # the eta that bounds the positive means from below, if any
    below_one: tuple[float, float] = (-np.inf, np.inf)  # the etas that give a mean under 1


LINKS = {
    "identity": Link(lambda eta: eta, 0, (-np.inf, 1)),
    "log": Link(np.exp, None, (-np.inf, 0)),
    "logit": Link(special.expit),
    "probit": Link(special.ndtr),
    "cloglog": Link(lambda eta: -np.expm1(-np.exp(eta))),
    "loglog": Link(lambda eta: np.exp(-np.exp(-eta))),
    "cauchit": Link(lambda eta: 0.5 + np.arctan(eta) / np.pi),
    "inverse": Link(lambda eta: 1 / eta, 0, (1, np.inf)),
    "inverse_square": Link(lambda eta: eta**-0.5, 0, (1, np.inf)),
    "sqrt": Link(np.square, 0, (-np.inf, 1)),
    "power": Link(lambda eta: eta**3, 0, (-np.inf, 1)),
    "softplus": Link(lambda eta: np.logaddexp(0, eta), None, (-np.inf, np.log(np.e - 1))),
}
UNIT_LINKS = {"logit", "probit", "cloglog", "loglog", "cauchit"}

DEVIANCES = {
    "gaussian": lambda y, mu: (y - mu) ** 2,
    "binomial": lambda y, mu: 2 * (special.rel_entr(y, mu) + special.rel_entr(1 - y, 1 - mu)),
    "poisson": lambda y, mu: 2 * special.kl_div(y, mu),
    "gamma": lambda y, mu: 2 * (y / mu - 1 - np.log(y / mu)),
    "inversegaussian": lambda y, mu: (y / mu - 1) ** 2 / y,
}
FAMILIES = dict(
    zip(
        DEVIANCES, (jg.Gaussian, jg.Binomial, jg.Poisson, jg.Gamma, jg.InverseGaussian), strict=True
    )
)
CONCAVE = {
    "gaussian": {"identity"},
    "binomial": {"identity", "log", "logit", "probit", "cloglog", "loglog", "sqrt", "power"},
    "poisson": {"identity", "log", "sqrt", "power", "softplus"},
    "gamma": {"log", "inverse", "inverse_square"},
    "inversegaussian": {"inverse", "inverse_square"},
}


def simulate(family: str, link: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    n = int(rng.choice([8, 15, 30, 100]))
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 2)), rng.random(n) < 0.25])
    X[:, 2] = X[:, 2] > 0 if rng.random() < 0.5 else X[:, 2]
    signal = X @ rng.normal(size=4) * rng.choice([0.2, 0.6, 1.5])
    bounded = family == "binomial" or link in UNIT_LINKS
    mu = special.expit(signal) if bounded else np.exp(signal / 2)
    y = {
        "gaussian": lambda: mu + 0.1 * rng.normal(size=n),
        "binomial": lambda: rng.random(n) < mu,
        "poisson": lambda: rng.poisson(mu),
        "gamma": lambda: mu * rng.gamma(10, 0.1, n),
        "inversegaussian": lambda: rng.wald(mu, 10),
    }[family]()
    X[:, 1] = X[:, 1] * 10.0 ** rng.integers(-3, 4) + rng.choice([0, 0, 10])
    return X, y.astype(float)


def best_deviance(family: str, name: str, X: np.ndarray, y: np.ndarray, eta: np.ndarray) -> float:
    """The least deviance that SLSQP reaches from the linear predictor `eta`."""
    link, left, values = LINKS[name], *np.linalg.svd(X, full_matrices=False)[:2]
    Q = left[:, values > 1e-10 * values[0]] * np.sqrt(len(X))
    low, high = link.below_one if family == "binomial" else (-np.inf, np.inf)
    if link.at_zero is not None and (family != "gaussian" or name not in ("identity", "inverse")):
        low = max(low, link.at_zero)

    def deviance(coef: np.ndarray) -> float:
        inside = np.clip(Q @ coef, low + 1e-13, high - 1e-13)
        return np.nan_to_num(DEVIANCES[family](y, link.inverse(inside)).sum(), nan=1e9, posinf=1e9)

    walls = optimize.LinearConstraint(Q, low, high) if np.isfinite([low, high]).any() else ()
    options = {"ftol": 1e-13, "maxiter": 300}
    start = Q.T @ eta / len(X)
    found = optimize.minimize(deviance, start, method="SLSQP", constraints=walls, options=options)
    reached = Q @ found.x
    return found.fun if low - 1e-10 <= reached.min() and reached.max() <= high + 1e-10 else np.inf


def is_separated(family: str, X: np.ndarray, y: np.ndarray) -> bool:
    """By linear programming: for a binomial with an unbounded link, or a log-linear Poisson."""
    X = X / np.abs(X).max(axis=0).clip(1e-300)
    sign = 2 * y - 1 if family == "binomial" else -1.0 * (y == 0)
    signed, fixed = X * sign[:, None], X[sign == 0]
    found = optimize.linprog(
        -signed.sum(axis=0), -signed, np.zeros(len(X)), fixed, np.zeros(len(fixed)), (-1, 1)
    )
    return -found.fun > 1e-7


def judge(family: str, name: str, seed: int) -> str:
    X, y = simulate(family, name, np.random.default_rng([seed, *map(ord, family + name)]))
    link = jg.power_link(1 / 3) if name == "power" else name
    fit = jg.fit(X, y, FAMILIES[family](link), on_failure="last")
    concave = name in CONCAVE[family]
    if fit.status == jg.Status.NOT_CONVERGED:
        return "failed" if concave else "not converged"
    decidable = name in UNIT_LINKS if family == "binomial" else (family, name) == ("poisson", "log")
    if decidable and is_separated(family, X, y) != (fit.status == jg.Status.SEPARATED):
        return "misjudged"
    constant = 0.5 if name not in ("inverse", "inverse_square", "log") else 2 - 3 * (name == "log")
    starts = [np.full(len(y), constant)] if concave else []
    if fit.converged and np.isfinite(eta := fit.predict(X, scale="link")).all():
        starts.append(eta)
        if not concave:  # a local maximum is enough, and SLSQP might jump to another
            starts = [] if _is_local_minimum(family, name, X, y, eta, fit.deviance) else starts
    best = min((best_deviance(family, name, X, y, eta) for eta in starts), default=np.inf)
    return "short" if fit.deviance - best > 2 * SHORTFALL else fit.status.name.lower()


def _is_local_minimum(family, name, X, y, eta, deviance) -> bool:
    moves = np.random.default_rng(0).normal(size=(200, X.shape[1])) @ (X / X.std(axis=0).clip(1)).T
    nearby = DEVIANCES[family](y, LINKS[name].inverse(eta + 1e-4 * moves)).sum(axis=1)
    return bool(np.all(np.isfinite(nearby)) and nearby.min() > deviance - 1e-9)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--each", type=int, default=50, help="problems per family and link")
    parser.add_argument("--only", nargs="*", help="such as binomial/log, or binomial")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    totals, faults = collections.Counter(), ("short", "misjudged", "failed")
    for family in FAMILIES:
        for name in LINKS:
            if args.only and not {family, f"{family}/{name}"} & set(args.only):
                continue
            verdicts = [judge(family, name, seed) for seed in range(args.each)]
            totals.update(verdicts)
            bad = {s: v for s, v in enumerate(verdicts) if v in (*faults, "not converged")}
            print(f"{family}/{name}: {dict(collections.Counter(verdicts))}", bad or "", flush=True)
    print(f"{totals.total()} problems: {dict(totals)}")
    return int(any(totals[fault] for fault in faults))


if __name__ == "__main__":
    sys.exit(main())
