"""Time the further models beside statsmodels and scikit-learn, warm, with standard errors.

    python benchmarks/models.py [case ...]

Each peer runs at its fastest setting found to reach jaxglm's optimum; the table shows the gap.
"""

import sys
import time
import warnings
from collections.abc import Callable

import numpy as np
from reference import Estimates
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from statsmodels.discrete.discrete_model import MNLogit, NegativeBinomial
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxglm as jg

LOOPED_FITS = 100
rng = np.random.default_rng(0)
Contenders = dict[str, Callable[[], Estimates]]


def design(rows: int, columns: int) -> np.ndarray:
    X = rng.standard_normal((rows, columns))
    X[:, 1:] += 0.7 * X[:, :-1]
    X[:, 0] = 1
    return X


def effects(columns: int, *shape: int) -> np.ndarray:
    return rng.standard_normal((columns, *shape)) * 0.6 / np.sqrt(columns)


def overdispersed(eta: np.ndarray) -> np.ndarray:
    return rng.negative_binomial(2, 2 / (2 + np.exp(1 + eta))).astype(float)


def ours(fit: jg.Fit) -> Estimates:
    return Estimates(fit.coef, fit.se)


def statsmodels_negative_binomial(X: np.ndarray, y: np.ndarray) -> Estimates:
    model = NegativeBinomial(y, X, check_rank=False)
    fit = model.fit(method="newton", tol=1e-4, disp=False)
    return Estimates(fit.params[:-1], fit.bse[:-1])


def multinomial() -> Contenders:
    X = design(200_000, 20)
    y = np.argmax(X @ effects(20, 5) + rng.gumbel(size=(len(X), 5)), axis=1)

    def scikit_learn(solver: str, tol: float) -> Estimates:
        model = LogisticRegression(C=np.inf, solver=solver, tol=tol, fit_intercept=False)
        coef = model.fit(X, y).coef_.T
        chances = softmax(X @ coef, axis=1)[:, 1:]
        blocks = np.empty((4, 20, 4, 20))
        for j, k in zip(*np.triu_indices(4), strict=True):
            weight = chances[:, j] * ((j == k) - chances[:, k])
            blocks[j, :, k] = blocks[k, :, j] = (X.T * weight) @ X
        se = np.sqrt(np.diag(np.linalg.inv(blocks.reshape(80, 80))))
        return Estimates(coef[:, 1:] - coef[:, :1], se.reshape(4, 20).T)

    def statsmodels() -> Estimates:
        fit = MNLogit(y, X, check_rank=False).fit(tol=1e-3, disp=False)
        return Estimates(fit.params, fit.bse)

    return {
        "jaxglm": lambda: ours(jg.fit(X, y, jg.Multinomial())),
        "scikit-learn newton-cholesky": lambda: scikit_learn("newton-cholesky", 1e-6),
        "scikit-learn lbfgs": lambda: scikit_learn("lbfgs", 1e-7),
        "statsmodels": statsmodels,
    }


def negative_binomial() -> Contenders:
    X = design(200_000, 20)
    y = overdispersed(X @ effects(20))
    return {
        "jaxglm": lambda: ours(jg.fit(X, y, jg.NegativeBinomial())),
        "statsmodels": lambda: statsmodels_negative_binomial(X, y),
    }


def ordered_logit() -> Contenders:
    X = design(20_000, 20)[:, 1:].copy()
    y = np.digitize(X @ effects(19) + rng.logistic(size=len(X)), [-1.5, -0.5, 0.5, 1.5])

    def statsmodels() -> Estimates:
        fit = OrderedModel(y, X, distr="logit").fit(method="bfgs", gtol=1e-6, disp=False)
        return Estimates(fit.params[:19], fit.bse[:19])

    return {"jaxglm": lambda: ours(jg.fit(X, y, jg.Ordinal())), "statsmodels": statsmodels}


def negative_binomial_batch() -> Contenders:
    X = design(200, 5)
    Y = overdispersed(effects(5, 20_000).T @ X.T)

    def loop() -> Estimates:
        fits = [statsmodels_negative_binomial(X, y) for y in Y[:LOOPED_FITS]]
        return Estimates(*map(np.stack, zip(*fits, strict=True)))

    return {
        "jaxglm": lambda: ours(jg.fit_many(X, Y, jg.NegativeBinomial())),
        "statsmodels loop": loop,
    }


def best_time(call: Callable[[], Estimates]) -> tuple[float, Estimates]:
    times: list[float] = []
    while len(times) < 2 or (len(times) < 6 and sum(times[1:]) < 3):
        begin = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - begin)
    return min(times), result


def main() -> None:
    warnings.simplefilter("ignore")
    print("| case | contender | warm | over jaxglm | median gap, SE |\n" + "| --- " * 5 + "|")
    for case in (multinomial, negative_binomial, ordered_logit, negative_binomial_batch):
        if sys.argv[1:] and case.__name__ not in sys.argv[1:]:
            continue
        timed = {name: best_time(call) for name, call in case().items()}
        our_seconds, best = timed["jaxglm"]
        for name, (seconds, found) in timed.items():
            count = len(found.coef)
            seconds *= len(best.coef) / count  # a loop is timed on its first fits, and scaled
            gap = np.nanmedian(np.abs(found.coef - best.coef[:count]) / best.se[:count])
            print(
                f"| {case.__name__} | {name} | {seconds:.3g} s | "
                f"{seconds / our_seconds:.3g}x | {gap:.0e} |"
            )


if __name__ == "__main__":
    main()
