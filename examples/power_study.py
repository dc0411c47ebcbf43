"""The power of a two-arm trial with a count outcome, as one vmap."""

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

import jaxglm as jg

per_arm, base_rate, trials = 100, 2.0, 2000
treated = jnp.repeat(jnp.array([[0.0], [1.0]]), per_arm, axis=0)
family = jg.Poisson()


def rejects(key, rate_ratio):
    y = family.sample(key, jnp.log(base_rate * rate_ratio ** treated[:, 0]))
    return jg.fit(treated, y, family, intercept=True).p[1] < 0.05


ratios = jnp.array([1.0, 1.1, 1.2, 1.3, 1.4])
keys = jax.random.split(jax.random.key(0), ratios.size * trials)
power = jax.jit(jax.vmap(rejects))(keys, ratios.repeat(trials)).reshape(-1, trials).mean(axis=1)

z = jnp.log(ratios) / jnp.sqrt((1 + 1 / ratios) / (per_arm * base_rate))
theory = norm.cdf(z - 1.96) + norm.cdf(-z - 1.96)
for ratio, simulated, expected in zip(ratios, power, theory, strict=True):
    print(f"rate ratio {ratio:.1f}: power {simulated:.3f}; large-sample theory {expected:.3f}")
assert jnp.abs(power - theory).max() < 0.04
