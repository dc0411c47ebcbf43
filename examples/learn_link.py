"""Learn a monotone link, which is an Equinox module, by gradient descent through the fit."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import jaxglm as jg

keys = jax.random.split(jax.random.key(0), 2)
X = jax.random.normal(keys[0], (5000, 2))
eta = X @ jnp.array([1.6, -0.8])
truth = 0.5 * jax.nn.sigmoid(4 * (eta + 1.5)) + 0.5 * jax.nn.sigmoid(4 * (eta - 1.5))  # two steps
y = jax.random.bernoulli(keys[1], truth)


class RisingCurve(eqx.Module):
    """A mixture of logistic curves, which rises whatever its parameters are."""

    position: jax.Array
    steepness: jax.Array
    share: jax.Array

    def __call__(self, eta):
        curves = jax.nn.sigmoid(jnp.exp(self.steepness) * (eta - self.position))
        return curves @ jax.nn.softmax(self.share)


def loss(curve):
    fit = jg.fit(X, y, jg.Binomial(jg.Link(inverse=curve)), cov=None, on_failure="last")
    return -fit.loglik / fit.nobs, fit


@jax.jit
def step(curve, state):
    gradient, fit = jax.grad(loss, has_aux=True)(curve)
    updates, state = optimiser.update(gradient, state)
    error = jnp.abs(fit.predict(X) - truth).mean()
    return eqx.apply_updates(curve, updates), state, fit.coef, error


curve = RisingCurve(position=jnp.linspace(-1, 1, 4), steepness=jnp.zeros(4), share=jnp.zeros(4))
optimiser = optax.adam(0.05)
state = optimiser.init(curve)
for count in range(151):
    curve, state, coef, error = step(curve, state)
    if count % 50 == 0:
        print(f"step {count:3}: mean error in the probabilities {error:.3f}")
print(f"ratio of the coefficients {coef[0] / coef[1]:.2f}; the truth is -2")
assert error < 0.02
