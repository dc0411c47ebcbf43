"""Each row's influence as a derivative in its weight, against leaving the row out."""

import jax
import jax.numpy as jnp

import jaxglm as jg

rows, planted = 300, 17
keys = jax.random.split(jax.random.key(0), 2)
X = jax.random.normal(keys[0], (rows, 2)).at[planted, 0].set(-2.0)
y = jg.Poisson().sample(keys[1], 1 + X @ jnp.array([0.5, -0.2])).at[planted].add(15)


def slope(weights):
    return jg.fit(X, y, "poisson", intercept=True, weights=weights).coef[1]


full, derivative = jax.jit(jax.value_and_grad(slope))(jnp.ones(rows))
without_each = jg.fit_many(X, y, "poisson", intercept=True, weights=1 - jnp.eye(rows))
exact = full - without_each.coef[:, 1]

most = jnp.argmax(jnp.abs(derivative))
agreement = jnp.corrcoef(derivative, exact)[0, 1]
print(f"most influential: row {most}; the outlier was planted in row {planted}")
print(f"its effect on the slope: {derivative[most]:.4f} by derivative, {exact[most]:.4f} by refit")
print(f"correlation of the two over all rows: {agreement:.4f}")
assert most == planted
assert agreement > 0.99
