"""Learn, through a multinomial head, which features let five examples teach a new class."""

import jax
import jax.numpy as jnp
import optax

import jaxglm as jg

WAYS, SHOTS, FEATURES, USEFUL = 5, 5, 64, 8
labels = jnp.tile(jnp.arange(WAYS), SHOTS)


def task(log_scales, key):
    """Draw new classes, which differ in the first features only. Fit some rows and score others."""
    for_means, for_noise = jax.random.split(key)
    means = 1.5 * jax.random.normal(for_means, (WAYS, FEATURES)) * (jnp.arange(FEATURES) < USEFUL)
    noise = 1.5 * jax.random.normal(for_noise, (2, len(labels), FEATURES))
    support, queries = (means[labels] + noise) * jnp.exp(log_scales)
    family = jg.Multinomial(classes=WAYS)
    head = jg.fit(support, labels, family, penalty=jg.Ridge(0.1), cov=None, degenerate="flag")
    chances = head.predict(queries)
    loss = -jnp.log(chances[jnp.arange(len(labels)), labels]).mean()
    return loss, jnp.mean(chances.argmax(axis=1) == labels)


@jax.jit
def step(log_scales, state, key):
    def mean_over_tasks(log_scales):
        found = jax.vmap(task, (None, 0))(log_scales, jax.random.split(key, 8))
        return jax.tree.map(jnp.mean, found)

    gradient, accuracy = jax.grad(mean_over_tasks, has_aux=True)(log_scales)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(log_scales, updates), state, accuracy


log_scales, optimiser = jnp.zeros(FEATURES), optax.adam(0.1)
state = optimiser.init(log_scales)
for count in range(61):
    log_scales, state, accuracy = step(log_scales, state, jax.random.key(count))
    if count % 20 == 0:
        print(f"step {count:2}: accuracy on new classes {accuracy:.2f}")
found = sorted(jnp.argsort(-log_scales)[:USEFUL].tolist())
print(f"the largest scales are those of features {found}; the truth is 0 to {USEFUL - 1}")
assert found == list(range(USEFUL))
