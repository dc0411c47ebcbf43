"""Every model takes the solver's options, and has only the methods that it supports."""

import functools
import inspect

import pytest
from support import assert_same

import jaxglm as jg

SPELLS = {"died": [1, 0, 1, 1, 1, 0, 1, 1], "t": [1, 9, 2, 7, 3, 8, 1, 5], "x": [1, 0, 0, 1] * 2}
FITS = {
    "hazard": functools.partial(jg.hazard, "died ~ x", SPELLS, time="t", breaks=[4]),
    "loglinear": functools.partial(jg.loglinear, [[90, 5], [12, 3]], [0, 1]),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_start_and_max_iter(fit):
    best = fit(tol=1e-9)
    again = fit(start=best.coef)
    assert again.fit.iterations <= 1 < best.fit.iterations
    assert_same(again.coef, best.coef, 1e-6)
    with pytest.raises(jg.ConvergenceError, match="max_iter"):
        fit(max_iter=1)
    assert fit(max_iter=1, on_failure="last").status == jg.Status.NOT_CONVERGED


@pytest.mark.parametrize("name", ["gee", "glmm", "conditional_logit", "hazard", "loglinear"])
def test_the_solver_options_have_the_defaults_of_glm(name):
    own, usual = (inspect.signature(f).parameters for f in (getattr(jg, name), jg.glm))
    for option in ("start", "tol", "max_iter", "on_failure"):
        assert own[option] == usual[option]


@pytest.mark.parametrize(
    ("kind", "absent", "why"),
    [
        ("hazard", "simulate plot pseudo_r_squared marginal_effects plot_effect", "episodes"),
        ("loglinear", "marginal_effects", "freq_weights"),
    ],
)
def test_a_method_without_meaning_is_absent(kind, absent, why):
    m = FITS[kind]()
    assert isinstance(m, jg.Model)
    assert set(dir(jg.Model)) - set(dir(m)) == {"from_arrays", *absent.split()}
    for name in absent.split():
        with pytest.raises(AttributeError, match=f"{name}.*{why}"):
            getattr(m, name)
