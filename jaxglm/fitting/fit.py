"""`fit`: one model from arrays."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxglm._plan import Plan
from jaxglm._status import Cause, Status
from jaxglm.backends.placement import Placement
from jaxglm.design.batched import batches
from jaxglm.families import Likelihood
from jaxglm.fitting.arguments import Inputs, as_designs, gather, rows_of
from jaxglm.fitting.drivers import fit_from_host, fit_inputs, fit_on_device
from jaxglm.fitting.messages import Names, fault_in, raise_for_status
from jaxglm.fitting.options import (
    MAX_ITER,
    MODEL_COV,
    Cov,
    Degenerate,
    Information,
    Method,
    OnFailure,
    Options,
)
from jaxglm.fitting.plan import Task
from jaxglm.fitting.problems import PenaltySums, problem_of
from jaxglm.fitting.processes import automatic, bind_together, is_local, spread_rows, together
from jaxglm.fitting.response import bind
from jaxglm.fitting.result.fit import Fit
from jaxglm.fitting.streaming.passes import StreamBackend
from jaxglm.fitting.streaming.sources import Source
from jaxglm.objectives.bounds import Bounds
from jaxglm.objectives.penalties import Penalty
from jaxglm.runtime.arrays import Array, ArrayLike


def fit(
    X: ArrayLike | Mapping[str, ArrayLike],
    y: ArrayLike | None,
    family: Likelihood | str,
    *,
    intercept: bool = False,
    weights: ArrayLike | None = None,
    freq_weights: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    columns: Mapping[str, ArrayLike] | None = None,
    penalty: Penalty | None = None,
    bounds: Bounds | None = None,
    dispersion: ArrayLike | None = None,
    cov: Cov = MODEL_COV,
    cluster: Any = None,
    information: Information = None,
    method: Method = "newton",
    start: ArrayLike | Mapping[str, ArrayLike] | None = None,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike = MAX_ITER,
    on_failure: OnFailure = "error",
    degenerate: Degenerate = "resolve",
    mesh: Mesh | None = None,
) -> Fit:
    """Fit a generalized linear model by maximum likelihood, also under `jit`, `vmap` and `grad`.

    NumPy input is fitted in float64 and gives NumPy results. A JAX array anywhere decides the
    float type and the device, and gives JAX results.

    Args:
        X: the design, (n, p), dense or SciPy sparse. For a family with several linear predictors
            it may be a dict with a design for each part. With `y=None` it is a source of blocks
            that can be read many times, each a pair (X, y) or a dict that also has per-row options.
        y: the response, (n,). A binomial family also takes (n, 2), successes and failures, and a
            multinomial one a count for each class.
        family: a family object, or a name such as "poisson".
        intercept: put an intercept before the columns of X.
        weights: precision weights, which divide the dispersion. A row of weight zero is left out.
        freq_weights: how many times each row occurs.
        trials: the number of trials of which a binomial `y` counts the successes.
        offset: added to the (first) linear predictor.
        exposure: its log is added to the offset. It needs a log or cloglog link.
        columns: values per row, by name, for the functions of the family or link that name them.
        penalty: a `Ridge`, `Lasso`, `ElasticNet`, `GroupLasso`, `Firth` or `Prior`.
        bounds: (lower, upper) for the coefficients. Each is None, a number for all but the
            intercept, a value for each column of X, or an array that is laid out as `coef` is.
        dispersion: a known dispersion, such as a Gaussian's variance, in place of an estimate.
            Tests then refer to the normal and chi-square distributions.
        cov: "model", the robust "HC0" to "HC3", or None for no standard errors.
        cluster: a label for each row, or a pair of such arrays, for cluster-robust covariance.
        information: "expected" or "observed", for the covariance. The default is expected for the
            exponential dispersion families and the negative binomial, and else observed.
        method: "newton", "fisher" for Fisher scoring, or an optax optimiser for a design too wide
            for a square matrix. All reach the same maximum. With an optimiser there are standard
            errors only if `cov` or `information` is given.
        start: the coefficients to start from, or a dict with them under "coef" and with starts
            for `extra` under their names.
        tol: the length of the last step, in standard errors. The default is 1e-7 in float64 and
            1e-4 in float32; no more than 1e-3 is used.
        max_iter: the most Newton steps to take.
        on_failure: "last" returns the last iterate if no maximum is found.
        degenerate: "flag" makes a fit fail if it is aliased, separated or on an edge. Under a
            transform that compiles in a fraction of the time that it takes to "resolve" those.
        mesh: devices over which to divide the rows. If they belong to several processes, each
            passes its own rows. Arrays that are sharded already need no `mesh`.

    Raises:
        ValueError: for invalid input. Under a transform, that of values is a status instead.
        ConvergenceError: if no maximum is found. Under a transform it is a status instead.
    """
    options = Options.among(locals())
    if mesh is not None:
        return _fit_on_mesh(X, y, family, intercept, options, automatic(mesh))
    source = Source.of_blocks(X, options) if y is None else Source.of_map(X, y, family, options)
    if source is not None:
        return fit_stream(StreamBackend(source, source.bound(family), intercept, options, Names()))
    return fit_named(X, y, family, intercept, options, Names(), "fit")[0]


def fit_named(
    X: ArrayLike,
    y: ArrayLike,
    family: Likelihood | str,
    intercept: bool,
    options: Options,
    names: Names,
    task: Task = "model",
) -> tuple[Fit, Plan]:
    """`fit`, with errors and warnings in the user's own names.

    For a model it works in float64 and returns NumPy, whatever the family closes over.
    """
    family, y = bind(family, y, options)
    inputs, placement = _gather_one(X, y, family, intercept, options, task)
    with placement.scope():
        result, cause, plan = fit_inputs(inputs, placement)
        if not placement.traced:
            result = _checked(result, cause, inputs, placement, names)
        return result, plan


def _gather_one(
    X: ArrayLike, y: ArrayLike, family: Likelihood, intercept: bool, options: Options, task: Task
) -> tuple[Inputs, Placement]:
    inputs, placement = gather(as_designs(X, family, intercept), y, family, options, task)
    if batches((options, inputs.family.extra)):
        raise ValueError("`batched` values are for `fit_many`; `fit` takes those of one fit.")
    return inputs, placement


def _checked(result: Fit, cause: Array, inputs: Inputs, placement: Placement, names: Names) -> Fit:
    if result.status == Status.INVALID_INPUT and not is_local(inputs):
        raise ValueError(
            "Some value is not finite, or outside its range. To have it named, pass each "
            "process's own rows with `mesh`."
        )
    if result.status != Status.CONVERGED:
        raise_for_status(result, Cause(int(cause)), inputs, rows_of(inputs, placement), names)
    return _delivered(result, placement)


def _fit_on_mesh(
    X: ArrayLike,
    y: ArrayLike,
    family: Likelihood | str,
    intercept: bool,
    options: Options,
    mesh: Mesh,
) -> Fit:
    if y is None:
        raise ValueError("With `mesh`, the rows stay on the devices, so pass arrays, not blocks.")
    family, y = bind_together(family, y, options, mesh)
    with together(mesh):
        inputs, placement = _gather_one(X, y, family, intercept, options, "mesh")
        if any(design.is_sparse for design in inputs.designs):
            raise TypeError("A sparse X cannot be divided over a `mesh`. Leave `mesh` out.")
        with placement.scope():
            rows = rows_of(inputs, placement)
    with placement.scope():
        spread = spread_rows(inputs, placement, mesh)
        with jax.default_device(mesh.local_devices[0]):  # the program is tuned for that kind
            result, cause = fit_on_device(spread, placement.dtype)
        if placement.traced:
            return result
        if placement.numpy or placement.on_host:
            result, cause = jax.tree.map(lambda leaf: np.asarray(leaf)[()], (result, cause))
        if result.status == Status.INVALID_INPUT and is_local(inputs):
            with together(mesh):
                rows, given, fitted = jax.device_get((rows, inputs, result.family))
                if fault := fault_in(rows, given, fitted, result.layout, Names()):
                    raise ValueError(fault)
        return _checked(result, cause, inputs, placement, Names())


def fit_stream(backend: StreamBackend) -> Fit:
    """`fit_named` for rows that come in blocks, in float64."""
    with backend.placement.scope():
        of_all = PenaltySums.of(backend.sample)._replace(total_weight=backend.total_weight)
        problem = problem_of(backend.inputs, backend.sample, backend.placement, of_all)
        result, cause = fit_from_host(backend, problem)
        if result.status != Status.CONVERGED:
            raise_for_status(
                result, Cause(int(cause)), backend.inputs, backend.sample, backend.names
            )
        return _delivered(result, backend.placement)


def _delivered(result: Fit, placement: Placement) -> Fit:
    result = placement.deliver(result)
    return dataclasses.replace(result, status=Status(result.status)) if placement.numpy else result
