"""Counts of articles: from a Poisson fit, through `check`, to a better model.

Give a file name to save the diagnostic plots of that model.
"""

import sys
from pathlib import Path

import pandas as pd

import jaxglm as jg

students = pd.read_csv(Path(__file__).parent / "data" / "biochemists.csv")
formula = "articles ~ gender + married + children + mentor"

poisson = jg.glm(formula, students, jg.Poisson())
print(poisson.check())

# Overdispersion comes first, since it makes zeros too. The link is borderline, and a mentor's
# fiftieth article is unlikely to count as much as the first, so that term gets a log.
better = jg.glm(formula.replace("mentor", "log1p(mentor)"), students, jg.NegativeBinomial())
print(f"\n{better.check()}")
print(f"\nAIC {better.aic:.0f}, against {poisson.aic:.0f} for the first model")

print("\nArticles gained, on average over the students:")
print(better.marginal_effects().round(3))
if len(sys.argv) > 1:
    better.plot().savefig(sys.argv[1])

assert {"overdispersion", "excess zeros"} <= set(poisson.check().problems)
assert not better.check().problems
