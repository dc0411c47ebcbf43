"""Estimate a neuron's receptive field under a smoothness prior that is learnt from the evidence."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.stats import multivariate_normal, norm

import jaxglm as jg

rng, lags = np.random.default_rng(0), np.arange(40.0)
truth = 0.3 * np.exp(-(((lags - 10) / 4) ** 2)) - 0.2 * np.exp(-(((lags - 22) / 6) ** 2))
stimulus = rng.normal(size=(500, lags.size))
spikes = rng.poisson(np.exp(stimulus @ truth - 1))


def fit_under(log_scales):
    """The prior is a Gaussian process over the lags, with a height and a length scale."""
    height, length = jnp.exp(log_scales)
    kernel = jnp.exp(-(((lags - lags[:, None]) / length) ** 2) / 2) + 1e-3 * jnp.eye(lags.size)

    def logpdf(coef):
        field = multivariate_normal.logpdf(coef[1:], 0 * lags, height**2 * kernel)
        return norm.logpdf(coef[0], 0, 10) + field

    prior = jg.Prior(logpdf)
    return jg.fit(stimulus, spikes, "poisson", intercept=True, penalty=prior, degenerate="flag")


@jax.jit
def loss_and_gradient(log_scales):
    def loss(log_scales):
        fit = fit_under(log_scales)
        return -fit.log_evidence, fit.coef[1:]

    return jax.value_and_grad(loss, has_aux=True)(log_scales)


log_scales, optimiser = jnp.zeros(2), optax.adam(0.1)
state = optimiser.init(log_scales)
for _ in range(100):
    (loss, field), gradient = loss_and_gradient(log_scales)
    update, state = optimiser.update(gradient, state)
    log_scales += update

plain = jg.fit(stimulus, spikes, "poisson", intercept=True).coef[1:]
errors = [np.linalg.norm(found - truth) / np.linalg.norm(truth) for found in (plain, field)]
height, length = np.exp(log_scales)
print(f"learnt height {height:.2f} and length scale {length:.1f} lags; log evidence {-loss:.1f}")
print(f"relative error of the field: {errors[0]:.2f} without a prior, {errors[1]:.2f} with it")
assert errors[1] < 0.7 * errors[0]
