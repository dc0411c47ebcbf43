"""Which float type and array kind a call works in, and when it compiles."""

import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_matches, assert_same, irls, simulate

import jaxglm as jg

X, Y = simulate("poisson")
EXPECTED = irls("poisson", X, Y)


def scaled_log(factor):
    return jg.Poisson(jg.Link(inverse=lambda eta: jnp.exp(factor * eta)))


def test_numpy_gives_float64_numpy_and_leaves_everything_alone():
    before = X.copy(), Y.copy()
    fit = jg.fit(X, Y, "poisson")
    assert all(isinstance(leaf, np.ndarray | np.generic | int) for leaf in jax.tree.leaves(fit))
    assert fit.coef.dtype == fit.predict(X).dtype == np.float64
    assert fit.status is jg.Status.CONVERGED
    assert_matches(fit, EXPECTED, rtol=1e-9)
    assert not jax.config.jax_enable_x64
    assert jax.jit(jnp.sum)(X).dtype == jnp.float32
    assert_matches(jg.fit(X, Y, "poisson"), EXPECTED, rtol=1e-9)
    np.testing.assert_equal((X, Y), before)


@pytest.mark.parametrize(
    "call",
    [
        lambda: jg.fit(jnp.asarray(X), Y, "poisson"),
        lambda: jg.fit(X, jnp.asarray(Y, int), "poisson"),
        lambda: jg.fit(X, Y, "poisson", penalty=jg.Ridge(jnp.zeros(()))),
        lambda: jg.fit(X, Y, scaled_log(jnp.ones(()))),
    ],
    ids=["X", "integer y", "penalty", "closure"],
)
def test_a_jax_array_anywhere_decides(call):
    fit = call()
    assert isinstance(fit.coef, jax.Array)
    assert fit.coef.dtype == fit.predict(X).dtype == fit.p.dtype == jnp.float32
    assert_matches(fit, EXPECTED, rtol=1e-4)


def test_float32_stays_float32_in_x64_mode(x64):
    arguments = jnp.asarray(X, jnp.float32), Y, scaled_log(np.float64(1))
    for fit in (jg.fit(*arguments), jax.jit(lambda X: jg.fit(X, *arguments[1:]))(arguments[0])):
        assert fit.coef.dtype == fit.loglik.dtype == jnp.float32
        assert_matches(fit, EXPECTED, rtol=1e-4)


def test_formulas_are_float64_whatever_the_family_holds():
    model = jg.Model.from_arrays(jnp.asarray(X), Y, scaled_log(jnp.ones(())))
    assert model.coef.dtype == model.fitted.dtype == np.float64


def test_numpy_input_inside_a_callers_jit():
    seen = []

    @jax.jit
    def outer(scale):
        seen.append(jg.fit(X, Y, "poisson"))
        return scale * seen[0].coef

    assert outer(1.0).dtype == jnp.float32
    assert_matches(seen[0], EXPECTED, rtol=1e-9)


def test_numpy_fit_predicts_under_a_float32_transform():
    fit = jg.fit(
        X, Y, jg.Poisson(jg.Link(inverse=lambda eta: jnp.exp(np.full(2, 0.5) * eta).prod()))
    )
    gradient = jax.jit(jax.grad(lambda X: fit.predict(X).sum()))(X)
    assert gradient.dtype == jnp.float32
    assert_same(gradient, np.outer(fit.predict(X), fit.coef), 1e-5)


def test_closed_over_numpy_array_still_serves_float32_programs():
    factor = np.array([1 + 1e-9])
    family = jg.Poisson(jg.Link(inverse=lambda eta: jnp.exp((factor * eta)[0])))
    assert_same(jg.fit(X, Y, family).coef * factor, EXPECTED[0], 1e-11, 0)
    assert jax.jit(lambda x: x + factor)(1.0).dtype == jnp.float32


def test_import_is_light():
    heavy = "{'pandas', 'formulaic', 'scipy', 'tqdm', 'optax', 'narwhals'}"
    code = "import jax, sys; known = set(sys.modules); import jaxglm; "
    code += f"print({heavy} & set(sys.modules) - known)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("family", [lambda: jg.Poisson("log"), lambda: scaled_log(1.0)])
def test_fresh_family_and_other_row_counts_compile_nothing(compilations, family):
    jg.fit(X, Y, family())
    compilations.clear()
    for n in (60, 37, 5000):
        jg.fit(*simulate("poisson", n), family())
    assert compilations == []


def test_changed_array_is_seen_without_compiling(compilations):
    factor = np.ones(1)
    family = jg.Poisson(jg.Link(inverse=lambda eta: jnp.exp((factor * eta)[0])))
    first = jg.fit(X, Y, family)
    compilations.clear()
    factor[0] = 2
    assert_same(2 * jg.fit(X, Y, family).coef, first.coef)
    assert compilations == []
    assert_same(first.predict(X), np.exp(X @ EXPECTED[0]))


def in_nested_jit(factor):
    array = np.array([factor])
    return jax.jit(lambda eta: jnp.exp((array * eta)[0]))


def in_derivative_rule(factor):
    """Its slope is off by the factor, which the standard errors show."""
    inverse = jax.custom_jvp(lambda eta: jnp.exp(eta))
    inverse.defjvps(lambda change, value, eta: factor * change * value)
    return inverse


@pytest.mark.parametrize(
    "hide", [lambda k: lambda eta: jnp.exp(k * eta), in_nested_jit, in_derivative_rule]
)
def test_never_stale(hide):
    for factor in (1.0, 1.01):
        fit = jg.fit(X, Y, jg.Poisson(jg.Link(inverse=hide(factor))))
        assert_same(fit.se * factor, EXPECTED[1], 1e-6)


def test_a_family_from_the_same_code_does_not_retrace_a_jit():
    traces, table = [], np.array([2.0])

    @jax.jit
    def at_one(family):
        traces.append(family.name)
        return family.loglik(1.0, 2.0)

    def built(scale):
        return jg.Family(lambda y, mu: -scale * table[0] * jnp.square(y - mu))

    assert [at_one(built(3.0)), at_one(built(3.0)), len(traces)] == [-6, -6, 1]
    assert at_one(built(4.0)) == -8
    table[0] = 5
    assert at_one(built(4.0)) == -20


@pytest.mark.parametrize("settings", [types.SimpleNamespace(), lambda: None], ids=type)
def test_a_family_that_reads_an_attribute_retraces_a_jit(settings):
    at_one = jax.jit(lambda family: family.loglik(1.0, 2.0))
    for settings.scale in (3.0, 4.0):
        assert at_one(jg.Family(lambda y, mu: -settings.scale * (y - mu) ** 2)) == -settings.scale


def test_a_family_that_reads_a_file_retraces_a_jit(tmp_path):
    at_one, path = jax.jit(lambda family: family.loglik(1.0, 2.0)), str(tmp_path / "scale.npy")
    for scale in (3.0, 4.0):
        np.save(path, scale)
        assert at_one(jg.Family(lambda y, mu: -np.load(path) * (y - mu) ** 2)) == -scale
