"""Tune a ridge strength by the gradient of the validation loss."""

import jax
import jax.numpy as jnp
import optax

import jaxglm as jg

rows, columns, spread = 300, 60, 0.2
keys = jax.random.split(jax.random.key(0), 3)
X = jax.random.normal(keys[0], (rows + 5000, columns))
family = jg.Binomial()
y = family.sample(keys[1], X @ (spread * jax.random.normal(keys[2], columns)))


@jax.jit
@jax.value_and_grad
def validation_loss(log_strength):
    fit = jg.fit(X[:rows], y[:rows], family, penalty=jg.Ridge(jnp.exp(log_strength)), cov=None)
    return -family.loglik(y[rows:], fit.predict(X[rows:], scale="link")).mean()


log_strength, optimiser = jnp.log(1e-3), optax.adam(0.2)
state = optimiser.init(log_strength)
for _ in range(120):
    loss, gradient = validation_loss(log_strength)
    update, state = optimiser.update(gradient, state)
    log_strength += update

# Coefficients drawn from a normal distribution make the best ridge the one that matches it.
ideal = 1 / (rows * spread**2)
print(f"tuned strength {jnp.exp(log_strength):.3f}, at loss {loss:.4f}; theory says {ideal:.3f}")
assert abs(log_strength - jnp.log(ideal)) < 0.7
