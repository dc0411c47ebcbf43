"""Train a network whose last layer is a Poisson regression, solved exactly at every step."""

import jax
import jax.numpy as jnp
import optax

import jaxglm as jg

keys = jax.random.split(jax.random.key(0), 4)
inputs = jax.random.uniform(keys[0], (1000, 2), minval=-2, maxval=2)
true_log_rate = 1 + jnp.sin(2 * inputs[:, 0]) * inputs[:, 1] / 2
counts = jax.random.poisson(keys[1], jnp.exp(true_log_rate))


def loss(layer):
    features = jnp.tanh(inputs @ layer["weights"] + layer["bias"])
    head = jg.fit(features, counts, "poisson", intercept=True, penalty=jg.Ridge(1e-3), cov=None)
    return head.deviance / head.nobs, head.predict(features, scale="link")


@jax.jit
def step(layer, state):
    gradient, log_rate = jax.grad(loss, has_aux=True)(layer)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(layer, updates), state, jnp.std(log_rate - true_log_rate)


layer = {
    "weights": 0.5 * jax.random.normal(keys[2], (2, 12)),
    "bias": jax.random.normal(keys[3], 12),
}
optimiser = optax.adam(0.03)
state = optimiser.init(layer)
for count in range(201):
    layer, state, error = step(layer, state)
    if count % 50 == 0:
        print(f"step {count:3}: error in the log rate {error:.3f}")
assert error < 0.25 * true_log_rate.std()
