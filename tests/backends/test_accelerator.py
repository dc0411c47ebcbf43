"""Fits that Python drives over rows on another device: a GPU, or else a second CPU device."""

import gc

import jax
import numpy as np
import pandas as pd
import pytest
from support import (
    FAMILIES,
    accelerator,
    assert_matches,
    assert_same,
    irls,
    pinned,
    quietly,
    simulate,
)

import jaxglm as jg
from jaxglm._plan import Plan
from jaxglm.backends import accelerator as backend
from jaxglm.backends import block_sizes


@pytest.fixture
def small_blocks(plan_by):
    """Blocks of 4,096 rows, so that a few thousand rows behave like a few million."""
    plan_by(accelerator_block=2**16)


@pytest.fixture
def sweeps(monkeypatch):
    """The name of each sum that is taken on the accelerator, and whether it is over all rows."""
    seen, take = [], backend.AcceleratorBackend.sum

    def watched(self, function, *arguments, every=1, **how):
        seen.append((function.__name__, every == 1))
        return take(self, function, *arguments, every=every, **how)

    monkeypatch.setattr(backend.AcceleratorBackend, "sum", watched)
    return seen


@pytest.fixture
def uploaded(monkeypatch):
    """The shape of each NumPy matrix of a block's length that is put on the accelerator."""
    shapes, put = [], jax.device_put

    def watched(tree, *arguments):
        arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, np.ndarray)]
        shapes.extend(array.shape for array in arrays if array.ndim == 2 and len(array) >= 1024)
        return put(tree, *arguments)

    monkeypatch.setattr(jax, "device_put", watched)
    return shapes


def on_device(*arrays):
    return jax.device_put(arrays, accelerator())


def test_a_tall_fit_takes_one_exact_product(x64, small_blocks, sweeps):
    X, y = simulate("logit", n=70_001)
    given = on_device(X, y)
    with jax.transfer_guard("disallow"):
        fit = jg.fit(*given, "binomial")
    assert fit.coef.devices() == {accelerator()}
    assert_matches(fit, irls("logit", X, y), rtol=1e-6)
    whole = [name for name, all_rows in sweeps if all_rows]
    assert whole.count("concluding_sums") == 1
    assert len(whole) <= 6


@pytest.mark.parametrize("count", [4095, 4096, 4097, 8192, 12_289])
@pytest.mark.parametrize("resident", [False, True])
def test_every_row_counts_once(x64, small_blocks, count, resident):
    X, y = simulate("logit", n=count)
    given = on_device(X, y) if resident else (X, y)
    with pinned():
        fit = jg.fit(*given, "binomial")
    assert isinstance(fit.coef, jax.Array) == resident
    assert fit.nobs == count
    assert_matches(fit, irls("logit", X, y))


def test_another_row_count_compiles_no_sum(x64, small_blocks, compilations):
    X, y = simulate("logit", n=50_000)
    first, second = on_device(X, y), on_device(X[7:], y[7:])
    with pinned():
        jg.fit(X, y, "binomial")
        jg.fit(*first, "binomial")
        compilations.clear()
        jg.fit(X[9:], y[9:], "binomial")
        assert not compilations
        jg.fit(*second, "binomial")
    assert [event["fun_name"] for event in compilations] == ["jit(_gathered)"]


def test_data_that_do_not_fit_pass_through_the_device(x64, small_blocks, monkeypatch):
    monkeypatch.setattr(backend, "_has_room", lambda rows, device: False)
    X, y = simulate("logit", n=40_000)
    with pinned():
        fits = jg.fit(X, y, "binomial"), jg.fit(*on_device(X, y), "binomial")
    for fit in fits:
        assert_matches(fit, irls("logit", X, y), rtol=1e-6)


def test_scores_read_a_large_device_array_in_place(x64, small_blocks, monkeypatch):
    """Only the sample and the exact product copy their blocks. X is converted a block at a time."""
    monkeypatch.setattr(backend, "_has_room", lambda rows, device: False)
    copies, gather = [], backend._gathered
    monkeypatch.setattr(backend, "_gathered", lambda *given: copies.append(1) or gather(*given))
    X, y = simulate("logit", n=40_000)
    X = X.astype(np.float32)
    with pinned():
        fit = jg.fit(*on_device(X, y), "binomial")
    assert_matches(fit, irls("logit", X.astype(float), y), rtol=1e-6)
    assert len(copies) < 2 * len(X) / 4096


def test_small_work_stays_on_the_cpu_unless_the_device_is_named(x64, sweeps):
    X, y = simulate("logit")
    fit = jg.fit(*on_device(X, y), "binomial")
    assert not sweeps
    assert fit.coef.devices() == {accelerator()}
    assert_matches(fit, irls("logit", X, y))
    with pinned():
        jg.fit(X, y, "binomial")
    assert sweeps


def test_the_cpu_is_obeyed_when_a_gpu_is_the_default(monkeypatch, sweeps):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    X, y = simulate("logit", n=70_001)
    with jax.default_device(jax.devices("cpu")[0]):
        fit = jg.fit(X, y, "binomial")
    assert not sweeps
    assert_matches(fit, irls("logit", X, y), rtol=1e-6)


def test_float32_and_columns_far_from_zero(small_blocks):
    X, y = simulate("poisson", n=40_000)
    X = (X + np.array([0, 2000, 0, 0])).astype(np.float32)
    with pinned():
        fit = jg.fit(*on_device(X, y.astype(np.int8)), "poisson")
    assert fit.coef.dtype == np.float32
    coef, se = irls("poisson", X.astype(float), y)
    assert_same((fit.coef - coef) / se, 0, atol=0.01)
    assert_same(fit.se, se, 1e-3)


def test_a_ridge_sees_all_rows(x64, small_blocks):
    """One row keeps the first column from being an intercept, so it is penalised too."""
    X, y = simulate("logit", n=9000)
    X[8001, 0], weights = 2, np.linspace(0, 2, 9000)
    *given, own = on_device(X, y, weights)
    with pinned():
        fit = jg.fit(*given, "binomial", weights=own, penalty=jg.Ridge(0.1))
    assert_matches(fit, irls("logit", X, y, weights, penalty=900 * np.eye(4)))


def test_clusters_are_summed_where_the_rows_are(x64, monkeypatch):
    X, y = simulate("logit")
    ways = np.arange(60) % 7, np.arange(60) // 6 * 1.5
    expected = jg.fit(X, y, "binomial", cluster=ways)
    *given, ways = on_device(X, y, ways)
    monkeypatch.delattr(backend.AcceleratorBackend, "designs")  # it would copy X to the host
    with pinned():
        fit = jg.fit(*given, "binomial", cluster=ways)
    assert fit.clusters == 7
    assert_same(fit.se, expected.se)


def test_methods_and_derivatives_stay_on_the_device(x64):
    X, y = simulate("poisson")
    given = on_device(X, y)
    with jax.transfer_guard("disallow"):
        fit = jg.fit(*given, "poisson")
        slope = jax.jit(jax.grad(lambda X, y: jg.fit(X, y, "poisson").coef[1], 1))(*given)
        found = slope, fit.converged, fit.p, fit.predict(given[0]), fit.wald_test(np.eye(4)).p
    assert all(array.devices() == {accelerator()} for array in found)
    mean = np.exp(X @ irls("poisson", X, y)[0])
    assert_same(found[3], mean)
    assert_same(slope, np.linalg.solve(X.T * mean @ X, X.T)[1])


def test_the_fallback_cuts_a_large_block_into_pieces(x64, plan_by, compilations):
    plan_by(traced_block=2**10)
    X, y = simulate("logit", n=701)
    with pinned(), quietly():
        fit = jg.fit(np.column_stack([X, X[:, 1] - X[:, 2]]), y, "binomial")
    assert "jit(_summed_in_pieces)" in [event["fun_name"] for event in compilations]
    assert np.isnan(fit.coef[4])
    assert_matches(fit, irls("logit", X, y), slice(4))


def test_an_error_names_the_row(x64):
    X, y = simulate("logit")
    X[17, 2] = np.nan
    with pinned(), pytest.raises(ValueError, match="row 17"):
        jg.fit(*on_device(X, y), "binomial")


def test_a_model_and_its_refits(sweeps):
    X, y = simulate("poisson", n=300)
    data = pd.DataFrame(
        {"y": y, "a": X[:, 1], "g": np.arange(300) % 3, "unit": np.arange(300) % 30}
    )

    def analysis():
        m = jg.glm("y ~ a + C(g)", data, "poisson")
        clustered = jg.glm("y ~ a + C(g)", data, "poisson", cluster="unit")
        return m.coef, m.se, m.anova()["statistic"], m.residuals(), clustered.se

    expected = analysis()
    assert not sweeps
    with pinned():
        found = analysis()
    assert sweeps
    for own, other in zip(found, expected, strict=True):
        assert_same(own, other)


def test_a_model_is_uploaded_once_and_its_blocks_go_with_it(uploaded):
    X, y = simulate("logit")
    with pinned():
        m = jg.Model.from_arrays(X, y, "binomial")
        m.anova(), m.confint(), m.residuals(), m.influence(), m.predict()
        assert uploaded == [(1024, 4)]
        X[:, 1] *= 2
        assert_matches(jg.Model.from_arrays(X, y, "binomial"), irls("logit", X, y))
    del m
    gc.collect()
    assert not any(array.shape == (1024, 4) for array in jax.live_arrays())


def test_arrays_that_change_between_fits_are_uploaded_again():
    X, y = simulate("logit")
    with pinned():
        for _ in range(2):
            X[:, 1] *= 2
            assert_matches(jg.fit(X, y, "binomial"), irls("logit", X, y))


def test_a_path_takes_few_round_trips_and_its_folds_no_upload(uploaded, fetches):
    X, y = simulate("logit", n=1000)
    expected = jg.path(X, y, "binomial", folds=3).table()
    with pinned():
        jg.path(X, y, "binomial")
        assert len(fetches) < 70  # for 100 strengths
        uploaded.clear()
        path = jg.path(X, y, "binomial", folds=3)
        path.model()
    assert uploaded == [(1024, 4)]
    assert_same(path.table()["cv_loss"], expected["cv_loss"], 1e-6)


def test_a_wide_lasso_is_screened_where_its_columns_are(x64, fetches):
    X, y = simulate("logit", n=200, p=700)
    X[5, 9], weights = np.nan, 1.0 * (np.arange(200) != 5)
    expected = jg.fit(X, y, "binomial", weights=weights, penalty=jg.Lasso(0.06))
    *given, weights = on_device(X, y, weights)
    with pinned():
        fit = jg.fit(*given, "binomial", weights=weights, penalty=jg.Lasso(0.06))
    assert max(fetches) < X.size / 3
    assert 5 < np.count_nonzero(expected.coef) < 100
    assert_same(fit.coef, expected.coef, 1e-6, 1e-8)


def test_score_tests_obey_the_named_device(fetches):
    X, y = simulate("gaussian")
    null, candidates = jg.fit(X, y, "gaussian"), np.random.default_rng(1).normal(size=(5, 60))
    with pinned():
        found = jg.score_test(null, X, y, candidates)
    assert fetches
    left = candidates - np.linalg.lstsq(X, candidates.T)[0].T @ X.T
    assert_same(found.statistic, (left @ y) ** 2 / np.sum(left**2, axis=1) / null.dispersion)


def test_a_stream_passes_through_the_named_device(sweeps):
    X, y = simulate("logit")
    clusters = np.arange(60) % 7
    blocks = [{"X": X[k::2], "y": y[k::2], "cluster": clusters[k::2]} for k in range(2)]
    with pinned():
        fit = jg.fit(blocks, None, "binomial")
    assert sweeps
    assert_same(fit.coef, irls("logit", X, y)[0])
    assert_same(fit.se, jg.fit(X, y, "binomial", cluster=clusters).se)


def test_a_large_factor_is_eliminated(sweeps):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": pd.Categorical(np.arange(9000) % 1200), "x": rng.normal(size=9000)})
    data["y"] = rng.poisson(np.exp(0.3 * data["x"] - 1))
    with quietly():
        expected = jg.glm("y ~ x + g", data, "poisson")
        with pinned():
            found = jg.glm("y ~ x + g", data, "poisson")
    assert sweeps
    assert (found.plan.hessian, found.plan.backend) == ("block arrow", "accelerator")
    assert found.fit.status == expected.fit.status == jg.Status.SEPARATED
    assert_same(found.coef, expected.coef, 1e-6, 1e-7)
    assert_same(found.se, expected.se, 1e-6)


def test_a_batch_compiles_the_fallback_only_if_a_member_needs_it(x64, compilations, fetches):
    X, y = simulate("logit")
    Y = np.stack([y, 1 - y, X[:, 1] > 0])
    healthy, mixed = on_device(X, Y[[0, 1, 0]]), on_device(X, Y)
    with jax.transfer_guard("disallow"):
        jg.fit_many(*healthy, FAMILIES["logit"])
        assert "jit(_refitted)" not in [event["fun_name"] for event in compilations]
        compilations.clear()
        fits = jg.fit_many(*mixed, FAMILIES["logit"])
    assert [event["fun_name"] for event in compilations] == ["jit(_refitted)"]
    assert fetches == [3, 3]  # the statuses, once in each call
    assert fits.coef.devices() == {accelerator()}
    assert fits.status.tolist() == [jg.Status.CONVERGED] * 2 + [jg.Status.SEPARATED]
    assert_same(fits.coef[1], -irls("logit", X, y)[0])
    assert fits.coef[2, 1] == np.inf


def test_a_memory_map_beside_device_arrays_is_read_in_chunks(x64, tmp_path, monkeypatch):
    X, y = simulate("logit")
    varying = np.memmap(tmp_path / "variants", np.int8, "w+", shape=(3, len(y)))
    varying[:] = np.random.default_rng(0).integers(3, size=varying.shape)
    monkeypatch.delattr("jaxglm.fitting.fit_many._on_accelerator")  # it would upload them all
    fits = jg.fit_many(*on_device(X, y), "binomial", varying=varying)
    assert fits.coef.devices() == {accelerator()}
    assert_same(fits.coef[2], irls("logit", np.column_stack([X, varying[2]]), y)[0], 1e-6)


def test_blocks_allow_for_a_large_factor_that_is_not_eliminated():
    shape = block_sizes.Shape(10**6, 5010, 11, True, 5000)
    dense, arrow = (
        block_sizes.accelerator_block_rows(
            shape, Plan("lax", "device", hessian, "newton"), jg.Poisson()
        )
        for hessian in ("dense", "block arrow")
    )
    assert dense * shape.width <= 2**26
    assert arrow >= shape.rows


def test_running_out_of_memory_says_what_to_do(x64, monkeypatch):
    def exhausted(*arguments):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 3GiB.")

    monkeypatch.setattr(backend, "_summed", exhausted)
    with pinned(), pytest.raises(MemoryError, match=r"3GiB.*NumPy arrays"):
        jg.fit(*simulate("logit"), "binomial")
