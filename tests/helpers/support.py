"""Simulated data, and an oracle in plain NumPy that shares nothing with the package."""

import contextlib
import functools
import warnings

import jax
import numpy as np
from scipy import sparse, special

import jaxglm as jg
from jaxglm._plan import planning
from jaxglm.design import Coded, Columns, Design

# Mean, its slope in eta, and the variance function.
MODELS = {
    "logit": (
        special.expit,
        lambda eta: special.expit(eta) * special.expit(-eta),
        lambda m: m * (1 - m),
    ),
    "poisson": (np.exp, np.exp, lambda m: m),
    "gaussian": (lambda eta: eta, np.ones_like, np.ones_like),
}
FAMILIES = {"logit": jg.Binomial(), "poisson": jg.Poisson(), "gaussian": jg.Gaussian()}


def simulate(model, n=60, p=4, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    mean = MODELS[model][0](X @ (rng.normal(size=p) * 0.7 / np.sqrt(p)))
    draw = {"logit": lambda m: rng.binomial(1, m), "poisson": rng.poisson, "gaussian": rng.normal}
    return X, draw[model](mean).astype(float)


def irls(model, X, y, weights=1.0, offset=0.0, penalty=0.0, steps=40):
    """Coefficients and standard errors. `penalty` is a matrix on the log-likelihood's scale."""
    mean, slope, variance = MODELS[model]
    eta = np.log(y + 0.5) if model == "poisson" else np.zeros(len(y))
    for _ in range(steps):
        spread = np.maximum(variance(mean(eta)), 1e-300)
        w = weights * slope(eta) ** 2 / spread
        information = X.T @ (w[:, None] * X) + penalty
        working = w * (eta - offset) + weights * (y - mean(eta)) * slope(eta) / spread
        coef = np.linalg.solve(information, X.T @ working)
        eta = X @ coef + offset
    variances = np.diag(np.linalg.inv(information))
    if model == "gaussian":
        variances = variances * np.sum(weights * (y - eta) ** 2) / (len(y) - X.shape[1])
    return coef, np.sqrt(variances)


def assert_same(actual, expected, rtol=1e-7, atol=1e-9):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def assert_matches(fit, expected, columns=slice(None), rtol=1e-7):
    """Coefficients to `rtol` of their size or standard error, and standard errors to `rtol`."""
    coef, se = (np.asarray(values)[columns] for values in (fit.coef, fit.se))
    assert_same(coef / expected[1], expected[0] / expected[1], rtol, rtol)
    assert_same(se, expected[1], rtol, 0)


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings(action="ignore", category=jg.FitWarning):
        yield


def _fit(family, X, y, options):
    return jg.fit(X, y, family, **options)


_jitted = jax.jit(_fit)
_mapped = jax.jit(jax.vmap(_fit, (None, 0, 0, 0)))
ROWS = 64


def _padded(X, y, options):
    """With rows of weight zero up to one size, so that many cases share a compiled program."""
    per_row = {"weights": np.ones(len(y)), "offset": np.zeros(len(y))} | options
    pad = functools.partial(np.pad, pad_width=(0, ROWS - len(y)))
    return np.pad(X, ((0, ROWS - len(y)), (0, 0))), pad(y), {k: pad(v) for k, v in per_row.items()}


def fit_eagerly(X, y, family, **options):
    with quietly():
        return jg.fit(X, y, family, **options)


def fit_from_frame(X, y, family, **options):
    data = {f"x{j}": column for j, column in enumerate(X.T)}
    with quietly():
        return jg.glm(f"y ~ 0 + {' + '.join(data)}", data | {"y": y}, family, **options).fit


def fit_sparsely(X, y, family, **options):
    X, y, options = _padded(X, y, options)
    with quietly():
        return jg.fit(sparse.csr_array(X), y, family, **options)


def fit_with_elimination(X, y, family, **options):
    """The last column is given as a factor of one level, which the plan eliminates."""
    X, y, options = _padded(X, y, options)
    factor = Coded((X[:, -1:] == 0).astype(np.int32), X[:, -1:], 1)
    coded = Columns([X[:, :-1], factor] if X.shape[1] > 1 else [factor])
    with planning(large_factor=1), quietly():
        assert Design([coded]).large_factor
        return jg.fit(coded, y, family, **options)


def fit_from_blocks(X, y, family, **options):
    arrays = {"X": X, "y": y} | options
    blocks = [{name: array[k::2] for name, array in arrays.items()} for k in range(2)]
    with quietly():
        return jg.fit(blocks, None, family)


def fit_under_jit(X, y, family, **options):
    with jax.enable_x64(True):
        return jax.device_get(_jitted(family, *_padded(X, y, options)))


def fit_under_vmap(X, y, family, **options):
    """Beside a neighbour that is invalid."""
    member = _padded(X, y, options)
    with jax.enable_x64(True):
        batch = jax.tree.map(lambda array: np.stack([np.nan * array, array]), member)
        fits = jax.device_get(_mapped(family, *batch))
    assert fits.status[0] == jg.Status.INVALID_INPUT
    return jax.tree.map(lambda leaf: leaf[1], fits)


def accelerator():
    """A GPU if there is one. Any device but the first CPU is driven in the same way."""
    return jax.devices()[-1]


@contextlib.contextmanager
def pinned():
    """Send data of any size to the accelerator, and refuse any transfer that is not explicit."""
    with jax.default_device(accelerator()), jax.transfer_guard("disallow"):
        yield


def fit_on_accelerator(X, y, family, **options):
    with jax.enable_x64(True), jax.default_device(accelerator()), quietly():
        X, y, options = jax.device_put(_padded(X, y, options), accelerator())
        with jax.transfer_guard("disallow"):
            fit = jg.fit(X, y, family, **options)
    assert fit.coef.devices() == {accelerator()}
    return jax.device_get(fit)


ROUTES = (
    fit_eagerly,
    fit_from_frame,
    fit_sparsely,
    fit_with_elimination,
    fit_from_blocks,
    fit_under_jit,
    fit_under_vmap,
    fit_on_accelerator,
)
