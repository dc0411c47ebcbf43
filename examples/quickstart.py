"""Who survived the Titanic: a logistic regression, a link of your own, and a batch of fits."""

from pathlib import Path

import jax
import jax.numpy as jnp
import pandas as pd

import jaxglm as jg

passengers = pd.read_csv(Path(__file__).parent / "data" / "titanic.csv")
formula = "survived ~ sex + age + passenger_class"

logit = jg.glm(formula, passengers, jg.Binomial())
print(logit.summary())

# A link is its inverse. This one lets some passengers survive whatever their odds.
lucky = jg.Link(
    inverse=lambda eta, floor: floor + (1 - floor) * jax.nn.sigmoid(eta),
    extra={"floor": jg.between(0, 1, start=0.05)},
)
floored = jg.glm(formula, passengers, jg.Binomial(lucky))
print(f"\nFloor on survival: {floored.extra['floor']:.3f} (se {floored.extra_se['floor']:.3f})")
print(f"AIC {floored.aic:.1f}, against {logit.aic:.1f} without it")

# A fit is a JAX function, so a bootstrap is one vmap over random weights.
known = passengers.dropna()
classes = known["passenger_class"]
X = jnp.column_stack(
    [c.to_numpy() for c in (known.sex == "male", known.age, classes == "2nd", classes == "3rd")]
)
y = jnp.asarray((known.survived == "yes").to_numpy())
weights = jax.random.exponential(jax.random.key(0), (1000, len(y)))
fits = jax.vmap(lambda w: jg.fit(X, y, jg.Binomial(), intercept=True, weights=w))(weights)
print(f"\nSE of age from 1,000 bootstrap fits: {fits.coef[:, 2].std():.5f}")
print(f"SE of age from the information:      {logit.se['age']:.5f}")
