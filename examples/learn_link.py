"""Learn a monotone link by gradient descent on the profile log-likelihood."""

import jax
import jax.numpy as jnp
import optax

import jaxglm as jg

keys = jax.random.split(jax.random.key(0), 2)
X = jax.random.normal(keys[0], (5000, 2))
eta = X @ jnp.array([1.6, -0.8])
truth = 0.5 * jax.nn.sigmoid(4 * (eta + 1.5)) + 0.5 * jax.nn.sigmoid(4 * (eta - 1.5))  # two steps
y = jax.random.bernoulli(keys[1], truth)


def fit_with(shape):
    def inverse(eta):  # a mixture of rising curves rises
        curves = jax.nn.sigmoid(jnp.exp(shape["steepness"]) * (eta - shape["position"]))
        return curves @ jax.nn.softmax(shape["share"])

    return jg.fit(X, y, jg.Binomial(jg.Link(inverse=inverse)), cov=None, on_failure="last")


@jax.jit
def step(shape, state):
    def loss(shape):
        fit = fit_with(shape)
        return -fit.loglik / fit.nobs, fit

    gradient, fit = jax.grad(loss, has_aux=True)(shape)
    updates, state = optimiser.update(gradient, state)
    return (
        optax.apply_updates(shape, updates),
        state,
        fit.coef,
        jnp.abs(fit.predict(X) - truth).mean(),
    )


shape = {"position": jnp.linspace(-1, 1, 4), "steepness": jnp.zeros(4), "share": jnp.zeros(4)}
optimiser = optax.adam(0.05)
state = optimiser.init(shape)
for count in range(151):
    shape, state, coef, error = step(shape, state)
    if count % 50 == 0:
        print(f"step {count:3}: mean error in the probabilities {error:.3f}")
print(f"ratio of the coefficients {coef[0] / coef[1]:.2f}; the truth is -2")
assert error < 0.02
