"""Differential expression: a negative binomial fit for each of 3,000 genes."""

import numpy as np

import jaxglm as jg

rng = np.random.default_rng(0)
genes, changed = 3000, 300
X = np.eye(2)[np.repeat([0, 1], 12)]  # a mean for each of two conditions
size_factors = rng.lognormal(0, 0.3, len(X))
log_fold = np.where(np.arange(genes) < changed, rng.choice([-1.0, 1.0], genes), 0)
log_means = rng.normal(4.5, 0.8, (genes, 1)) + np.outer(log_fold, X[:, 1])
theta = rng.lognormal(np.log(6), 0.3, (genes, 1))
counts = rng.negative_binomial(theta, theta / (theta + size_factors * np.exp(log_means)))

each = jg.fit_many(X, counts, jg.NegativeBinomial(), exposure=size_factors)

# A gene's own theta is noisy, so shrink it toward that of the rest, and hold it there.
own = np.log(each.extra["theta"].clip(max=100))
shrunk = np.exp(np.median(own) + 0.5 * (own - np.median(own)))
fits = jg.fit_many(X, counts, jg.NegativeBinomial(jg.batched(shrunk)), exposure=size_factors)

found = fits.contrast([-1, 1]).p < 0.001
print(f"median theta {np.median(shrunk):.1f}; the truth is 6")
print(f"at p < 0.001: {found[:changed].sum()} of {changed} changed, {found[changed:].sum()} others")
assert found[:changed].mean() > 0.9
assert found[changed:].mean() < 0.01
