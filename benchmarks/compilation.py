"""Time the first call of `jit(fit)` and of its gradient, beside glmax, each in a new process.

The fit is a logistic one of 1,000 x 10. The times include tracing, but neither the imports nor
the start of JAX. Each is the best of three processes.
"""

import subprocess
import sys

import jax
import numpy as np
import timing
lazy import glmax

import jaxglm as jg

PROCESSES = 3


def first_call(who: str, gradient: bool) -> float:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(1000), rng.normal(size=(1000, 9))])
    X, y = jax.block_until_ready(
        (jax.device_put(X) + 0, jax.device_put(1.0 * (X[:, 1] > rng.logistic(size=1000))))
    )
    family = glmax.Binomial() if who == "glmax" else jg.Binomial()

    def estimates(X, y):
        if who == "glmax":
            fitted = glmax.fit(family, X, y)
            return fitted.params.beta, glmax.infer(fitted).se
        fit = jg.fit(X, y, family, degenerate=who)
        return fit.coef, fit.se

    def loss(X, y):
        return (estimates(X, y)[0] ** 2).sum()

    call = jax.jit(jax.value_and_grad(loss) if gradient else estimates)
    return timing.once(lambda: call(X, y)).seconds


def in_new_processes(who: str, gradient: bool) -> float:
    command = [sys.executable, __file__, "--child", who, str(gradient)]
    return min(float(subprocess.check_output(command)) for _ in range(PROCESSES))


def main() -> None:
    rows = {"fit": False, "gradient": True}
    chosen = timing.parse(__doc__, rows).rows
    print(f"{timing.machine('glmax')}\n")
    timing.print_heading("row", "degenerate", "first call", "glmax", "as long")
    for name in chosen:
        theirs = in_new_processes("glmax", rows[name])
        for who in ("resolve", "flag"):
            ours = in_new_processes(who, rows[name])
            timing.print_row(
                name, who, *map(timing.duration, (ours, theirs)), f"{ours / theirs:.1f}x"
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(first_call(sys.argv[2], sys.argv[3] == "True"))
    else:
        main()
