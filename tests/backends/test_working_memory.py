"""The temporary bytes of programs that are traced for an accelerator. None of them is run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxglm as jg


@pytest.fixture(autouse=True)
def tuned_for_gpu(monkeypatch, x64):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def assert_little_memory(function, X, y):
    """Under a quarter of X or 1 GB, whichever is more."""
    memory = jax.jit(function).lower(X, y).compile().memory_analysis()
    assert memory.temp_size_in_bytes < max(X.size * X.dtype.itemsize / 4, 1e9)


def shapes(*shape, dtype=np.float64):
    return jax.ShapeDtypeStruct(shape, dtype), jax.ShapeDtypeStruct(shape[:-1], dtype)


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        (jg.Multinomial(classes=10), (10**6, 50)),
        (jg.Ordinal(levels=10), (10**7, 20)),
        (jg.ZeroInflated("poisson"), (10**7, 20)),
    ],
    ids=["multinomial", "ordinal", "two-part"],
)
def test_families_with_several_arguments(family, shape):
    assert_little_memory(lambda X, y: jg.fit(X, y, family), *shapes(*shape))


def test_the_gradient_of_a_tall_fit_in_its_design():
    gradient = jax.grad(lambda X, y: jg.fit(X, y, "binomial").coef.sum())
    assert_little_memory(gradient, *shapes(10**7, 100))


def test_the_gradient_of_clustered_errors_in_the_response():
    def loss(X, y):
        return jg.fit(X, y, "poisson", cluster=jnp.arange(len(y)) % 1000).se.sum()

    assert_little_memory(jax.grad(loss, 1), *shapes(10**7, 100))


def test_vmap_takes_few_copies_of_a_shared_design():
    def fits(X, y):
        return jax.vmap(lambda scale: jg.fit(X, scale * y, "poisson").se)(jnp.arange(64.0))

    assert_little_memory(fits, *shapes(100_000, 50))
