"""Fits from blocks of arrays and from memory maps."""

import gc
import signal
import weakref

import numpy as np
import pytest
from scipy import sparse
from support import assert_matches, assert_same, irls, simulate

import jaxglm as jg
from jaxglm.fitting.options import Options
from jaxglm.fitting.streaming import sources


def blocks_of(size, **arrays):
    starts = range(0, len(arrays["y"]), size)
    return [{name: array[at : at + size] for name, array in arrays.items()} for at in starts]


def test_tall_blocks_in_any_order_give_the_exact_fit_in_few_passes(plan_by):
    plan_by(stream_sample=20_000)
    X, y = simulate("poisson", 60_001)
    order = np.argsort(y)  # so that no block is typical
    X, y = X[order], y[order]
    rng, passes = np.random.default_rng(0), []

    def source():
        passes.append(None)
        yield X[:0], y[:0]
        for at in rng.permutation(np.arange(0, len(y), 7000)):
            yield X[at : at + 7000], y[at : at + 7000]

    fit = jg.fit(source, None, "poisson")
    assert_matches(fit, irls("poisson", X, y))
    assert (fit.nobs, fit.status) == (60_001, jg.Status.CONVERGED)
    assert len(passes) <= 10


def test_options_come_with_the_blocks_and_a_penalty_sees_all_rows(plan_by):
    plan_by(stream_sample=4)
    X, y = simulate("poisson", 2000)
    X[-1, 0] = 0.5  # so the first column is no intercept, though it is in all blocks but one
    weights = np.random.default_rng(1).integers(0, 3, 2000).astype(float)
    weights[:300], weights[-1] = 0, 1
    blocks = blocks_of(300, X=X, y=y, weights=weights)
    fit = jg.fit(blocks, None, "poisson", penalty=jg.Ridge(0.1))
    assert_matches(fit, irls("poisson", X, y, weights, penalty=0.1 * weights.sum() * np.eye(4)))


def test_robust_errors_and_an_aliased_column():
    X, y = simulate("poisson", 500)
    X[:, 3] = X[:, 1] - X[:, 2]
    fit = jg.fit(blocks_of(200, X=X, y=y), None, "poisson", cov="HC0")
    X = X[:, :3]
    coef = irls("poisson", X, y)[0]
    mean = np.exp(X @ coef)
    scores = np.linalg.solve(X.T * mean @ X, X.T * (y - mean))
    assert_matches(fit, (coef, np.linalg.norm(scores, axis=1)), slice(3))
    assert np.isnan(fit.coef[3])


def test_classes_come_from_all_blocks():
    y = np.repeat(["c", "b", "a", "never"], [30, 20, 10, 1])
    blocks = blocks_of(10, X=np.ones((61, 1)), y=y, weights=1.0 * (y != "never"))
    fit = jg.fit(blocks, None, jg.Multinomial())
    assert fit.family.levels == ("a", "b", "c")
    assert_same(fit.coef, np.log([[2, 3]]))


@pytest.mark.parametrize("mode", ["r", "c"])
def test_a_memory_map_is_read_in_blocks(tmp_path, plan_by, mode):
    plan_by(mapped_block=1000)
    X, y = simulate("poisson", 1001)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mode)
    if mode == "c":  # changes that live in memory alone must survive the passes
        mapped[:, 1] = X[:, 1] = 2 * X[:, 1]
    assert sources.Source.of_map(mapped, y, "poisson", Options()) is not None
    assert_matches(jg.fit(mapped, list(y), "poisson"), irls("poisson", X, y))
    with pytest.raises(ValueError, match=r"`y` has shape \(1002,\)"):
        jg.fit(mapped, np.append(y, 0), "poisson")


def test_bad_sources_are_named():
    X, y = simulate("poisson", 100)
    pairs = [(X[:50], y[:50]), (X[50:], y[50:])]
    rng, shrinking = np.random.default_rng(0), iter([pairs, pairs[:1]])
    spoilt = X.copy()
    spoilt[77, 2] = np.inf
    gap = np.where(np.arange(100) == 77, np.nan, y)
    for source, options, error, message in [
        (iter(pairs), {}, TypeError, "several times"),
        (X, {}, ValueError, "Pass `y`"),
        ([], {}, ValueError, "has no rows"),
        ([X], {}, TypeError, "Each block must be a pair"),
        ([{"X": X, "y": y, "weight": y}], {}, ValueError, "has the keys"),
        ([{"X": X, "y": y, "offset": y}], {"offset": 1}, ValueError, "given both"),
        ([(sparse.csr_array(X), y)], {}, TypeError, "must be dense"),
        (pairs, {"weights": y}, ValueError, "must come with the rows"),
        (pairs, {"cluster": y}, ValueError, "`cluster` has a value per row"),
        ([{"X": X, "y": y, "cluster": 0 * y}], {}, ValueError, "every row in one cluster"),
        (blocks_of(30, X=X, y=y, cluster=gap), {}, ValueError, "missing in row 77"),
        ([{"X": X, "y": y, "cluster": y}, (X, y)], {}, ValueError, "but the first had"),
        ([*pairs, (X[:, :2], y)], {}, ValueError, r"(?s)but the first had.*block 2"),
        (blocks_of(30, X=spoilt, y=y), {}, ValueError, "is inf in row 77, column 2"),
        (lambda: [(X, rng.poisson(2, 100))], {}, OSError, "changed during the fit"),
        (lambda: next(shrinking), {}, OSError, "found 100 rows, and pass 2 found 50"),
        (pairs, {"weights": 0}, ValueError, "weight zero"),
    ]:
        with pytest.raises(error, match=message):
            jg.fit(source, None, "poisson", **options)


def test_blocks_are_let_go_without_the_garbage_collector():
    X, y = simulate("poisson", 100)
    alive, most = weakref.WeakValueDictionary(), []

    def source():
        for _ in range(8):
            alive[len(most)] = block = X.copy()
            most.append(len(alive))
            yield block, y

    gc.disable()
    try:
        jg.fit(source, None, "poisson")
    finally:
        gc.enable()
    assert max(most) <= 3


def test_an_interrupt_ends_the_fit_within_a_block():
    X, y = simulate("poisson", 100)
    read = []

    def source():
        for _ in range(4):
            read.append(None)
            if len(read) == 10:
                signal.raise_signal(signal.SIGINT)
            yield X, y

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        jg.fit(source, None, "poisson")
    signal.signal(signal.SIGINT, before)
    assert len(read) == 10
    assert_matches(jg.fit([(X, y)], None, "poisson"), irls("poisson", X, y))
