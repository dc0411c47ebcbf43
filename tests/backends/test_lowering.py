"""The programs that are traced for an accelerator, checked without one."""

import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.extend.core import jaxprs_in_params
from support import accelerator, assert_matches, assert_same, irls, simulate

import jaxglm as jg
from jaxglm.design import Coded

X, Y = simulate("logit", n=5000)


@pytest.fixture
def tuned_for_gpu(monkeypatch, plan_by):
    """Programs are cached by shape and not by this, so each test that uses it has odd shapes."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    plan_by(traced_block=3 * 2**16)


def test_lowers_for_cuda_without_host_callbacks(tuned_for_gpu):
    def loss(X, Y):
        return jg.fit_many(X, Y, jg.Binomial("probit")).se.sum()

    arguments = X[:4999].astype(np.float32), np.ones((3, 4999), np.float32)
    text = jax.export.export(jax.jit(jax.value_and_grad(loss)), platforms=["cuda"])(
        *arguments
    ).mlir_module()
    calls = " ".join(re.findall(r"custom_call @(\w+)", text))
    assert "callback" not in calls
    assert "lapack" not in calls
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)


def test_grouped_branch_of_a_gpu_gives_the_same_results(monkeypatch, x64):
    design = np.column_stack([X[:50], np.arange(50) < 5])
    batch = np.stack([Y[:50], np.where(design[:, -1], 1, Y[:50]), Y[50:100], -Y[:50]])
    expected = jg.fit_many(design, batch, "binomial")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    found = jax.vmap(lambda y: jg.fit(design, y, "binomial"))(batch)
    assert_same(found.status, expected.status)
    assert_same(found.coef, expected.coef)


def test_a_gpus_lanes_fit_every_member(monkeypatch, plan_by, x64):
    for module in ("fitting.fit_many", "runtime.batching", "linalg.dense"):
        monkeypatch.setattr(sys.modules[f"jaxglm.{module}"], "tuned_for_cpu", lambda: False)
    plan_by(least_lanes=1, side_by_side=1)
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(2 + rng.normal(size=(23, 4)) @ X[:51].T / 2))
    fits = jg.fit_many(*jax.device_put((X[:51], counts), accelerator()), "poisson")
    assert np.ptp(fits.iterations) > 1
    assert_same(fits.coef, [irls("poisson", X[:51], y)[0] for y in counts])


@pytest.mark.parametrize("width", [4, 20])
def test_a_scan_keeps_int8_and_has_no_loop_over_columns_or_fits(tuned_for_gpu, width):
    def scan(X, y, varying):
        return jg.fit_many(X, y, "binomial", varying=varying, start=np.zeros(width + 1))

    shapes = ((103, width), np.float32), ((103,), np.float32), ((37, 103), np.int8)
    traced = jax.make_jaxpr(scan)(*(jax.ShapeDtypeStruct(*each) for each in shapes))
    loops = list(loops_in(traced.jaxpr))
    lengths = {loop.params.get("length") for loop in loops if loop.params.get("unroll") == 1}
    assert not lengths & {width + 1, 37}
    carried = {v.aval.dtype for loop in loops for v in loop.invars if v.aval.shape == (37, 103, 1)}
    assert carried == {np.dtype(np.int8)}


def loops_in(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("while", "scan"):
            yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from loops_in(inner)


def test_a_gpus_blocks_count_every_row_once(tuned_for_gpu, x64):
    X, y = simulate("logit", n=41_003)
    fit = jax.jit(lambda X, y: jg.fit(X, y, "binomial"))(X, y)
    assert fit.nobs == len(y)
    assert_matches(fit, irls("logit", X, y), rtol=1e-6)


def test_a_gpus_scatters_add_to_copies(tuned_for_gpu, x64):
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(6, size=(1001, 2), dtype=np.int32), rng.random((3, 1001))
    first, second = (Coded(codes[:, k, None], None, 5) for k in range(2))
    a, b = (np.eye(6)[codes[:, k], :5] for k in range(2))

    def products(first, second, weights):
        return weights @ first, first.gram(weights[0], second)

    assert "reduce_sum" in str(jax.make_jaxpr(products)(first, second, weights))
    sums, gram = jax.jit(products)(first, second, weights)
    assert_same(sums, weights @ a)
    assert_same(gram, a.T * weights[0] @ b)


def test_derivatives_and_clusters_across_blocks(tuned_for_gpu, x64):
    X, y = simulate("logit", n=9001)
    rng = np.random.default_rng(0)
    weights, direction = rng.uniform(0.5, 2, 9001), rng.normal(size=X.shape)
    # One cluster fills more than a block, and most others have a single row.
    clusters = rng.permutation(np.maximum(np.arange(9001) // 1.2, 4000)).astype(int)

    def result(X):
        fit = jg.fit(X, y, "binomial", weights=weights, cluster=clusters, tol=1e-10)
        return fit.coef.sum() + 100 * fit.se.sum()

    value, gradient = jax.jit(jax.value_and_grad(result))(X)
    assert_same(value, result(X))
    change = result(X + 1e-5 * direction) - result(X - 1e-5 * direction)
    assert_same(np.sum(gradient * direction), change / 2e-5, 1e-5)


def inference(X, y):
    null, clusters = jg.fit(X[:, :3], y, "binomial"), jnp.arange(len(y)) % 9
    robust = jg.fit(X, y, "binomial", cluster=(clusters, clusters // 3))
    return (
        robust.predict(X),
        robust.contrast(np.eye(4)[1]).p,
        robust.wald_test(np.eye(4)[1:]).p,
        jg.score_test(null, X[:, :3], y, X[:, 3]).p,
    )


TRACED_CALLS = {
    "inference": inference,
    "lasso": lambda X, y: jg.fit(X, y, "binomial", penalty=jg.Lasso(0.1)).coef,
    "firth": lambda X, y: jg.fit(X, y, "binomial", penalty=jg.Firth()).coef,
    "optax": lambda X, y: jg.fit(X, y, "binomial", method=optax.lbfgs()).coef,
    "scan": lambda X, y: jg.fit_many(X[:, :3], y, "binomial", varying=X.T.astype(np.int8)).p,
    "multinomial": lambda X, y: jg.fit(X, y, jg.Multinomial(classes=4), cov="HC3").se,
    "ordinal": lambda X, y: jg.fit(X[:, 1:], y, jg.Ordinal("probit", 3)).predict(X[:, 1:]),
    "two-part": lambda X, y: jg.fit(X, y, jg.Hurdle(jg.NegativeBinomial())).loglik,
    "tweedie": lambda X, y: jg.fit(X, y, jg.Tweedie(1.5)).loglik,
    "gradient": jax.grad(lambda X, y: jg.fit(X, y + 1, "gamma").log_p.sum()),
}


@pytest.mark.parametrize("name", TRACED_CALLS)
def test_lowers_for_cuda_and_tpu(tuned_for_gpu, name):
    arguments = X[:101].astype(np.float32), Y[:101].astype(np.float32)
    exported = jax.export.export(jax.jit(TRACED_CALLS[name]), platforms=["cuda", "tpu"])(*arguments)
    calls = " ".join(re.findall(r"custom_call @(\w+)", exported.mlir_module()))
    assert "callback" not in calls
    assert "lapack" not in calls
