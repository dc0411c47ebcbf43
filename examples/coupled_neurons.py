"""Find which neurons of a population drive which, by a group lasso on their coupling filters."""

import numpy as np

import jaxglm as jg

rng, neurons, lags, steps = np.random.default_rng(0), 12, 4, 6000
connected = rng.random((neurons, neurons)) < 0.15
signs = rng.choice([1.0, -1.0], connected.shape)
filters = (connected * signs)[..., None] * 0.7 ** np.arange(lags)  # target, source, lag

spikes, history = np.zeros((steps, neurons)), np.zeros((steps + 1, neurons, lags))
for t in range(steps):
    spikes[t] = rng.logistic(size=neurons) < np.tensordot(filters, history[t]) - 1.5
    history[t + 1] = np.column_stack([spikes[t], history[t, :, :-1]])

# One group for each source: all lags of its filter enter or leave together.
X, sources = history[:-1].reshape(steps, -1), np.repeat(np.arange(neurons), lags)
penalty = jg.GroupLasso(0.004, sources)
fits = jg.fit_many(X, spikes.T, "binomial", intercept=True, penalty=penalty)

estimated = fits.coef[:, 1:].reshape(filters.shape)
found = estimated.any(axis=-1)
correlation = np.corrcoef(estimated.ravel(), filters.ravel())[0, 1]
print(f"found {np.sum(found & connected)} of {connected.sum()} connections,", end=" ")
print(f"and {np.sum(found & ~connected)} false ones among {np.sum(~connected)} other pairs")
print(f"the filters correlate with the true ones at {correlation:.2f}")
assert np.mean(found == connected) > 0.95
