"""Berkeley's graduate admissions of 1973, as a loglinear table and as a logistic regression."""

from pathlib import Path

import pandas as pd

import jaxglm as jg

table = pd.read_csv(Path(__file__).parent / "data" / "admissions.csv")
pairs = [("outcome", "gender"), ("outcome", "department"), ("gender", "department")]
loglinear = jg.loglinear(table, pairs)
logit = jg.glm("outcome ~ gender + department", table, jg.Binomial(), freq_weights="applicants")

print(f"G-squared {loglinear.g_squared:.2f} on {loglinear.df} df, p = {loglinear.p:.4f}")
association = loglinear.table().loc["outcome[T.Rejected]:gender[T.Male]"]
effect = logit.table().loc["gender[T.Male]"]
print(pd.DataFrame({"loglinear": association, "logit": effect}).T)
assert (association - effect).abs().max() < 1e-8
