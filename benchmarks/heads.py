"""Times the multinomial as the head of a network: with few rows, and with many classes.

python benchmarks/heads.py
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from timing import Work, installed, main, named

import jaxglm as jg

WAYS, SHOTS, QUERIES, TASKS, FEATURES = 5, 5, 15, 4, 256
FEW_SHOT_STRENGTH, DUAL_STEPS = 0.04, 6
"""So many of Newton's steps bring the hand-written fit to the accuracy of float32."""
ROWS, COLUMNS, CLASSES, STRENGTH = 30_000, 200, 100, 1e-4


def by_jaxglm(X, y, queries):
    family, ridge = jg.Multinomial(classes=WAYS, symmetric=True), jg.Ridge(FEW_SHOT_STRENGTH)
    return jg.fit(X, y, family, penalty=ridge, cov=None).predict(queries, scale="link")


def by_hand(X, y, queries):
    """Newton's method on the dual variables, with an implicit derivative."""
    targets, ridge = jax.nn.one_hot(y, WAYS), FEW_SHOT_STRENGTH * len(X)
    gram = X @ X.T

    def residual(dual):
        return ridge * dual + jax.nn.softmax(gram @ dual) - targets

    def solve(dual, right):
        p = jax.nn.softmax(gram @ dual)
        weights = p[:, :, None] * (jnp.eye(WAYS) - p[:, None])
        jacobian = jnp.einsum("iab,ij->iajb", weights, gram).reshape(dual.size, -1)
        step = jnp.linalg.solve(jacobian + ridge * jnp.eye(dual.size), right.ravel())
        return step.reshape(dual.shape)

    def newton(_, dual):
        return dual - solve(dual, residual(dual))

    dual = jax.lax.stop_gradient(jax.lax.fori_loop(0, DUAL_STEPS, newton, jnp.zeros_like(targets)))
    # At the root, one more step has the root's first derivative.
    return queries @ X.T @ newton(None, dual)


def few_shot(shrink: int) -> Work:
    """The value and gradient of the queries' loss, in the features of 4 tasks, in float32."""
    jax.config.update("jax_enable_x64", False)
    rng, width = np.random.default_rng(0), max(FEATURES // shrink, 40)
    labels = [np.tile(np.arange(WAYS), count) for count in (SHOTS, QUERIES)]
    means = rng.normal(size=(TASKS, WAYS, width))
    features = [
        jnp.asarray(means[:, y] + 3 * rng.normal(size=(TASKS, len(y), width)), jnp.float32) / 8
        for y in labels
    ]

    def timed(head):
        def loss(features):
            logits = jax.vmap(lambda X, queries: head(X, labels[0], queries))(*features)
            return -jax.nn.log_softmax(logits)[:, np.arange(len(labels[1])), labels[1]].mean()

        compiled = jax.jit(jax.value_and_grad(loss))
        return lambda: compiled(features)

    def gap(ours, theirs):
        return float(abs(ours[1][0] - theirs[1][0]).max() / abs(theirs[1][0]).max())

    return Work(timed(by_jaxglm), lambda _: {"dual Newton by hand": timed(by_hand)}, gap)


def many_classes(shrink: int) -> Work:
    """Neighbouring columns have a correlation of 0.9. The gap is in the probabilities.

    At these tolerances, jaxglm's and those of newton-cg are each right to about 1e-6.
    """
    rng, rows = np.random.default_rng(0), ROWS // shrink
    columns, classes = max(COLUMNS // shrink, 5), max(CLASSES // shrink, 3)
    correlation = 0.9 ** abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    X = rng.normal(size=(rows, columns)) @ np.linalg.cholesky(correlation).T
    logits = X @ rng.normal(size=(columns, classes)) * 2 / columns**0.5
    y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)

    def ours():
        options = {"intercept": True, "penalty": jg.Ridge(STRENGTH), "cov": None}
        return jg.fit(X, y, jg.Multinomial(), tol=1e-3, **options)

    def peers(_):
        if not installed("sklearn"):
            return {}
        from sklearn.linear_model import LogisticRegression

        def by(solver):
            options = {"solver": solver, "tol": 1e-7, "max_iter": 10_000}
            return lambda: LogisticRegression(alpha=STRENGTH * rows, **options).fit(X, y)

        return {f"scikit-learn, {solver}": by(solver) for solver in ("lbfgs", "newton-cg")}

    return Work(ours, peers, lambda a, b: abs(a.predict(X) - b.predict_proba(X)).max())


if __name__ == "__main__":
    sys.exit(main(__doc__, named(few_shot, many_classes)))
