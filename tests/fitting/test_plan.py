"""Which plan a fit gets, and that every plan reaches the same maximum."""

import dataclasses

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import sparse
from support import accelerator, assert_matches, irls, quietly, simulate

import jaxglm as jg
from jaxglm.fitting.arguments import as_designs, gather
from jaxglm.fitting.drivers import fit_inputs
from jaxglm.fitting.options import Options
from jaxglm.fitting.plan import plan_of_blocks


def gathered(X, y, task="fit", **options):
    family = jg.Poisson()
    return gather(as_designs(X, family, False), y, family, Options(**options), task)


def plan_of(X, task="fit", **options):
    plan = gathered(X, np.zeros(X.shape[0]), task, **options)[0].plan
    return plan.driver, plan.backend, plan.hessian, plan.algorithm


def blank(rows, columns):
    return np.broadcast_to(0.0, (rows, columns))


@pytest.mark.parametrize(
    ("X", "options", "expected"),
    [
        (blank(1000, 10), {}, ("lax", "cpu", "dense", "newton")),
        (blank(1000, 10), {"task": "model"}, ("python", "cpu", "dense", "newton")),
        (blank(1000, 10), {"task": "batch"}, ("lax", "device", "dense", "newton")),
        (blank(1000, 10), {"task": "scan"}, ("lax", "device", "dense", "scan")),
        (blank(1000, 10), {"task": "mesh"}, ("lax", "mesh", "dense", "newton")),
        (blank(10**6, 10), {}, ("python", "cpu", "dense", "newton")),
        (blank(10**6, 10), {"task": "stream"}, ("python", "stream", "dense", "newton")),
        (blank(10**6, 10), {"penalty": jg.Firth()}, ("python", "cpu", "dense", "firth")),
        (blank(99, 999), {"penalty": jg.Lasso(1)}, ("python", "cpu", "matrix-free", "working set")),
        (blank(99, 999), {"method": optax.lbfgs()}, ("lax", "device", "matrix-free", "optax")),
        (sparse.csr_array(np.ones((9, 2))), {}, ("python", "cpu", "dense", "deflation")),
    ],
)
def test_the_plan_follows_shapes_and_options(X, options, expected):
    assert plan_of(X, **options) == expected


def test_a_transform_takes_the_lax_driver():
    plans = []
    jax.eval_shape(lambda X: plans.append(plan_of(X)), np.zeros((99, 3), np.float32))
    assert plans == [("lax", "device", "dense", "newton")]


@pytest.mark.parametrize(
    ("shape", "expected"), [((800, 5), "cpu"), ((10**6, 10), "cpu"), ((10**6, 2000), "accelerator")]
)
def test_numpy_data_are_uploaded_only_if_that_pays(monkeypatch, shape, expected):
    """The accelerator is JAX's own default here, which a caller cannot make of a second CPU."""
    monkeypatch.setattr("jaxglm.backends.placement.default_device", accelerator)
    assert plan_of(blank(*shape))[1] == expected
    inputs, placement = gathered(blank(99, shape[1]), np.zeros(99), "stream")
    streamed = plan_of_blocks(inputs.plan, inputs.designs, inputs.family, placement, shape[0])
    assert streamed.backend == expected


@pytest.mark.parametrize(
    "changes",
    [
        {"driver": "lax", "backend": "cpu", "fallback": False},
        {"driver": "python", "backend": "cpu", "fallback": False},
        {"driver": "python", "backend": "cpu", "fallback": True},
        {"driver": "python", "backend": "accelerator", "fallback": True},
        {"driver": "python", "algorithm": "fisher", "fallback": True},
        {"driver": "python", "algorithm": "deflation", "fallback": True},
    ],
    ids=lambda changes: "-".join(map(str, changes.values())),
)
def test_every_plan_reaches_the_maximum(changes):
    X, y = simulate("poisson")
    inputs, placement = gathered(X, y)
    inputs = inputs._replace(plan=dataclasses.replace(inputs.plan, **changes))
    with placement.scope():
        fit, _, plan = fit_inputs(inputs, placement._replace(accelerator=accelerator()))
    assert plan == inputs.plan
    assert_matches(fit, irls("poisson", X, y))


def test_a_model_tells_the_plan_that_settled_it():
    data = pd.DataFrame({"x": [0, 1, 2, 3.0], "mixed": [0, 1, 0, 1], "sorted": [0, 0, 1, 1]})
    with quietly():
        healthy, separated = (jg.glm(f"{y} ~ x", data, "binomial") for y in ("mixed", "sorted"))
    assert str(healthy.plan) == "newton with a dense Hessian, driven by python on the cpu back end"
    assert not healthy.plan.fallback
    assert separated.plan.fallback
