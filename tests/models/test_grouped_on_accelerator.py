"""Grouped models give on an accelerator, or a second CPU device, what they give on the CPU."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from support import accelerator, assert_same
from visits import VISITS

import jaxglm as jg
from jaxglm.backends.whole_groups import GroupBackend

PAIRS = pd.DataFrame(
    {"case": [0, 1] * 30, "x": np.sin(np.arange(60.0) ** 2), "id": np.arange(60) // 2}
)
gee = functools.partial(jg.gee, "cured ~ dose + arm", VISITS, "binomial", group="id", time="week")
FITS = {
    "exchangeable": functools.partial(gee, cov="corrected"),
    "ar1": functools.partial(gee, correlation="ar1"),
    "unstructured": functools.partial(gee, correlation="unstructured"),
    "glmm": functools.partial(jg.glmm, "cured ~ dose + arm", VISITS, "binomial", group="id"),
    "sets": functools.partial(jg.conditional_logit, "cured ~ dose + score", VISITS, group="id"),
    "pairs": functools.partial(jg.conditional_logit, "case ~ x", PAIRS, group="id"),
}


@pytest.fixture
def devices(monkeypatch):
    """The devices on which the blocks' results were computed."""
    seen, each = set(), GroupBackend.map

    def watched(self, *call):
        found = each(self, *call)
        seen.update(getattr(leaf, "device", "cpu") for leaf in jax.tree.leaves(found))
        return found

    monkeypatch.setattr(GroupBackend, "map", watched)
    return seen


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_the_plan_names_the_device_that_did_the_sums(fit, devices):
    expected = fit()
    assert (expected.plan.backend, devices) == ("cpu", {"cpu"})
    devices.clear()
    with jax.default_device(accelerator()), jax.transfer_guard("disallow"):
        found = fit()
    assert (found.plan.backend, devices) == ("accelerator", {accelerator()})
    assert found.status == expected.status == jg.Status.CONVERGED
    for name in ("coef", "se", "fitted", "loglik", "correlation", "qic", "group_effects"):
        assert_same(getattr(found, name, 0), getattr(expected, name, 0))
