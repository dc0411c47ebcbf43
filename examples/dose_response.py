"""Fixed and estimated links on dose-response data. Give a file name to save the plot."""

import sys

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxglm as jg

rng = np.random.default_rng(0)
data = pd.DataFrame({"dose": np.linspace(0, 6, 13), "exposed": 400})
true_alpha = 4.0  # a slow approach to 1, which none of the usual links has
risk = 1 - (1 + true_alpha * np.exp(-5 + 2.5 * data["dose"])) ** (-1 / true_alpha)
data["killed"] = rng.binomial(data["exposed"], risk)

figure = Figure((6.5, 6), layout="constrained")
curves, misses = figure.subplots(2, sharex=True, height_ratios=[2, 1])
grid = {"dose": np.linspace(0, 6, 200)}
models = {}
for link in ("logit", "cloglog", "aranda_ordaz"):
    m = models[link] = jg.glm("killed ~ dose", data, jg.Binomial(link), trials="exposed")
    curves.plot(grid["dose"], m.predict(grid), label=f"{link}, AIC {m.aic:.0f}")
    misses.plot(data["dose"], m.residuals("deviance"), ".-")
    print(f"{link:13} AIC {m.aic:6.1f}")
curves.plot(data["dose"], data["killed"] / data["exposed"], "ko", markersize=4, label="observed")
curves.set(ylabel="share killed", title="Only the estimated link follows the data")
curves.legend(frameon=False)
misses.axhspan(-2, 2, color="0.9", zorder=0)  # where most residuals of a true model lie
misses.set(xlabel="dose", ylabel="deviance residual")
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])

alpha, se = m.extra["alpha"], m.extra_se["alpha"]
print(f"alpha = {alpha:.2f} (se {se:.2f}); the truth is {true_alpha}")
assert min(models, key=lambda link: models[link].aic) == "aranda_ordaz"
assert abs(alpha - true_alpha) < 3 * se
