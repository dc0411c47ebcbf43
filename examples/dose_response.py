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

figure = Figure(layout="constrained")
axes = figure.subplots()
axes.plot(data["dose"], data["killed"] / data["exposed"], "ko", label="observed")
grid = {"dose": np.linspace(0, 6, 200)}
models = {}
for link in ("logit", "cloglog", "aranda_ordaz"):
    m = models[link] = jg.glm("killed ~ dose", data, jg.Binomial(link), trials="exposed")
    axes.plot(grid["dose"], m.predict(grid), label=f"{link}, AIC {m.aic:.0f}")
    print(f"{link:13} AIC {m.aic:6.1f}")
axes.set(xlabel="dose", ylabel="share killed")
axes.legend()
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])

alpha, se = m.extra["alpha"], m.extra_se["alpha"]
print(f"alpha = {alpha:.2f} (se {se:.2f}); the truth is {true_alpha}")
assert min(models, key=lambda link: models[link].aic) == "aranda_ordaz"
assert abs(alpha - true_alpha) < 3 * se
