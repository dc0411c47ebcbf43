"""`fit_many`: a batch of fits, in chunks that stay in cache, on every core."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxglm._status import Status
from jaxglm.backends.mesh import dividing_axes, mesh_of, over_members, without_sharding_types
from jaxglm.backends.placement import CORES, Placement
from jaxglm.design import Design
from jaxglm.design.batched import Batched, batches, map_shared, with_batches
from jaxglm.design.products import has_few_pairs
from jaxglm.families import Likelihood
from jaxglm.fitting.arguments import Inputs, as_designs, as_numbers, gather
from jaxglm.fitting.clusters import cluster_codes
from jaxglm.fitting.drivers import fit_inputs, fit_on_device
from jaxglm.fitting.options import (
    MAX_ITER,
    MODEL_COV,
    PER_ROW,
    Cov,
    Degenerate,
    Information,
    Method,
    OnFailure,
    Options,
)
from jaxglm.fitting.plan import make_plan, placement_of_program
from jaxglm.fitting.processes import automatic, fetch, put
from jaxglm.fitting.response import bind
from jaxglm.fitting.result.fit import Fit
from jaxglm.fitting.row_padding import RowPadding
from jaxglm.objectives.bounds import Bounds
from jaxglm.objectives.penalties import Penalty
from jaxglm.runtime.arrays import Array, ArrayLike, as_leaf, namespace, stop_gradient
from jaxglm.runtime.devices import tuned_for_cpu
from jaxglm.runtime.programs import jit
from jaxglm.runtime.progress import progress

_CPU_CHUNK = 2**18
"""Numbers in each of a chunk's per-row arrays."""
_GPU_CHUNK = 2**29
"""The same in bytes."""
_CPU_REFITS, _GPU_REFITS = 8, 1024
"""A CPU gains nothing from long fits side by side. An accelerator would sit idle without."""


def batched(values: ArrayLike) -> Batched:
    """Mark values as differing by fit along their leading axis, for `fit_many`.

    It serves wherever the rank cannot tell: a fixed `extra`, a penalty strength, a start.
    """
    values = as_numbers(values, "batched values")
    if values.ndim == 0:
        raise ValueError("`batched` needs an entry for each fit, not a single number.")
    return Batched(values)


def fit_many(
    X: ArrayLike | Mapping[str, ArrayLike],
    Y: ArrayLike,
    family: Likelihood | str,
    *,
    varying: ArrayLike | None = None,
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
    """Fit a batch of models. Every field of the result has the batch on its leading axis.

    X is shared if (n, p) and batched if (batch, n, p). Y and the per-row options are shared if
    (n,) and batched if (batch, n). Anything else that differs by fit is wrapped in `batched`.
    A fit that fails raises nothing: it gets NaN coefficients and its `status`.

    Args:
        varying: (batch, n), one more column for each fit, whose coefficient comes last. It may be
            of a small integer type, or a memory map; it is read a chunk at a time.
        mesh: devices over which to divide the batch. If they belong to several processes, each
            passes the whole batch and gets every fit. Sharded arrays need no `mesh`.

    The other arguments are those of `fit`.
    """
    options = Options.among(locals())
    options = options._replace(
        **{name: _by_rank(getattr(options, name), name, 1) for name in PER_ROW},
        cluster=tuple(_by_rank(codes, "cluster", 1) for codes in cluster_codes(cluster)) or None,
        columns={name: _by_rank(values, name, 1) for name, values in (columns or {}).items()},
    )
    Y = (
        Y
        if isinstance(Y, Batched) or np.ndim(as_leaf(Y)) < 2
        else Batched(Y if isinstance(Y, jax.Array) else np.asanyarray(as_leaf(Y)))
    )
    family, Y = bind(family, Y, options)
    designs = jax.tree.map(
        lambda matrix: _by_rank(matrix, "X", 2), as_designs(X, family, intercept)
    )
    if varying is not None:
        designs = (_with_column(designs[0], as_numbers(varying, "varying")), *designs[1:])
    Y = batched(Y.values) if isinstance(Y, Batched) else Y
    scan = varying is not None and _has_null_fit(designs, Y, family, options)
    inputs, placement = gather(designs, Y, family, options, "scan" if scan else "batch")
    size, count = _batch_size(inputs), designs[0].panels[0].shape[:1]
    if inputs.y.shape[:1] != count:
        raise ValueError(
            f"`Y` has shape {jax.tree.leaves(inputs.y)[0].shape}, but X has {count[0]} rows. "
            "Y must be (batch, rows), or (rows,) if it is shared."
        )
    with placement.scope():
        if scan:
            inputs = _from_null_fit(inputs, options, placement)
        mesh = None if mesh is None else automatic(mesh)
    if mesh is None:
        placement = placement_of_program(inputs.designs, family, placement, batches(inputs), size)
    with placement.scope():
        if placement.on_host or placement.numpy:
            with jax.default_device(placement.device if mesh is None else mesh.local_devices[0]):
                fits = _in_chunks(inputs, placement, size, mesh)
            return placement.deliver(fits)
        if mesh is None and placement.device is not None:
            if isinstance(max(batches(inputs), key=np.size), np.ndarray):  # perhaps a memory map
                return placement.deliver(_in_chunks(inputs, placement, size, None))
            return _on_accelerator(placement.put(inputs), placement, size)
        if mesh is not None and placement.device is not None:
            inputs = put(inputs.with_fallback(), mesh)
        over = mesh_of(inputs) or mesh
        chunk = _chunk_size(
            inputs, placement.dtype, size if over is None else -(-size // over.size)
        )
        return _in_one_program(inputs, placement.dtype, chunk, over)


def _by_rank(values: Any, name: str, rank: int) -> Any:
    if values is None or isinstance(values, Batched):
        return values
    values = as_numbers(values, name)
    return Batched(values) if values.ndim > rank else values


def _with_column(design: Design, varying: Array) -> Design:
    count = design.panels[0].shape[0]
    if varying.ndim != 2 or varying.shape[1] != count:
        raise ValueError(f"`varying` has shape {varying.shape}, but must be (batch, {count}).")
    return design.replace(panels=(*design.panels, Batched(varying[..., None])))


def _has_null_fit(
    designs: tuple[Design, ...], Y: Any, family: Likelihood, options: Options
) -> bool:
    """Tell whether the fits differ only in the varying column, and may start without it."""
    alone = len(batches((designs, Y, family, options))) == len(family.parts) == 1
    plain = all(own is None for own in (options.start, options.penalty, options.bounds))
    return alone and plain and designs[0].width > 1


def _from_null_fit(inputs: Inputs, options: Options, placement: Placement) -> Inputs:
    """Start a scan where it would end if the varying column had no effect."""
    (design,) = inputs.designs
    null = inputs._replace(
        designs=(design.replace(panels=design.panels[:-1]),),
        choices=dataclasses.replace(inputs.choices, keep_last=True, expected=False, cov=None),
    )
    plan = make_plan(null.designs, null.family, options, null.choices, placement, "fit")
    found = fit_inputs(stop_gradient(null._replace(plan=plan)), placement).fit
    xp = namespace(found)
    start = {name: found.extra[name] for name in inputs.family.estimated}
    start["coef"] = xp.append(found.coef, xp.zeros_like(found.coef[:1]))
    return inputs._replace(start=start)


def _batch_size(inputs: Inputs) -> int:
    sizes = {len(values) for values in batches(inputs)}
    if not sizes:
        raise ValueError("Nothing differs by fit. Give Y the shape (batch, n), or use `fit`.")
    if len(sizes) > 1 or 0 in sizes:
        shapes = [values.shape for values in batches(inputs)]
        raise ValueError(
            f"The batched arguments have shapes {shapes}. All must have the number of fits, at "
            "least one, on their leading axis."
        )
    return sizes.pop()


def _chunk_size(inputs: Inputs, dtype: np.dtype, size: int) -> int:
    """A power of two, so that batches of other sizes mostly reuse the compiled program."""
    rows, width = inputs.designs[0].panels[0].shape[0], sum(d.width for d in inputs.designs)
    own = sum(math.prod(values.shape[1:]) for values in batches(inputs))
    if not tuned_for_cpu():
        # Fits that share a narrow X need no weighted copies of it.
        copied = max(rows if has_few_pairs(width) else rows * width, own)
        per_fit = dtype.itemsize * len(inputs.family.parts) ** 2 * max(copied, 8 * width**2)
        return min(2 ** math.ceil(math.log2(size)), max(1, _GPU_CHUNK // per_fit))
    per_fit = max(min(rows, 1024), own // 8, width**2)
    wanted = min(_CPU_CHUNK / per_fit, size / CORES)
    return 2 ** max(0, math.ceil(math.log2(wanted)))


@functools.partial(jit, static_argnums=(1, 2, 3))
def _in_one_program(inputs: Inputs, dtype: np.dtype, chunk: int, mesh: Any) -> Fit:
    fit_all = functools.partial(_fit_members, dtype=dtype, chunk=chunk)
    if mesh is None:
        return fit_all(inputs)
    return without_sharding_types(
        lambda inputs: over_members(fit_all, inputs, mesh_of(inputs) or mesh),
        inputs,
        dividing_axes(mesh, len(batches(inputs)[0])),
    )


def _fit_members(inputs: Inputs, dtype: np.dtype, chunk: int) -> Fit:
    def fit_member(own: list[Array]) -> Fit:
        return fit_on_device(with_batches(inputs, own), dtype)[0]

    arrays = batches(inputs)
    if (size := len(arrays[0])) <= chunk:
        return jax.vmap(fit_member)(arrays)
    # Equal chunks, the last filled up with repeats, so that the fit is compiled once.
    count = -(-size // chunk)
    members = jnp.minimum(jnp.arange(count * -(-size // count)), size - 1).reshape(count, -1)
    chunks = jax.lax.map(lambda chosen: jax.vmap(fit_member)([a[chosen] for a in arrays]), members)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:size], chunks)


def _on_accelerator(inputs: Inputs, placement: Placement, size: int) -> Fit:
    """As `_in_chunks`, for a batch that stays on its device. Only the statuses leave it."""
    chunk = _chunk_size(inputs, placement.dtype, size)
    fits = _in_one_program(inputs, placement.dtype, chunk, None)
    members = _unsettled(fits, inputs)
    inputs, width = inputs.with_fallback(), _fallback_size(chunk)
    for at in range(0, members.size, width):
        fits = _refitted(fits, inputs, np.resize(members[at : at + width], width), placement.dtype)
    return fits


@functools.partial(jit, static_argnums=3)
def _refitted(fits: Fit, inputs: Inputs, members: Array, dtype: np.dtype) -> Fit:
    own = with_batches(inputs, [Batched(values[members]) for values in batches(inputs)])
    found = _fit_members(own, dtype, len(members))
    return jax.tree.map(lambda all_, some: all_.at[members].set(some), fits, found)


def _unsettled(fits: Fit, inputs: Inputs) -> np.ndarray:
    """Return the members that must be fitted again, with the fallback."""
    failed = jax.device_get(fits.status) != Status.CONVERGED
    return np.flatnonzero(failed & (not inputs.plan.fallback)).astype(np.int32)


def _fallback_size(chunk: int) -> int:
    return min(chunk, _CPU_REFITS if tuned_for_cpu() else _GPU_REFITS)


def _in_chunks(inputs: Inputs, placement: Placement, size: int, mesh: Mesh | None) -> Fit:
    """Fit every member without the fallback, and then those that did not converge with it.

    So no chunk waits long for one member, and the fallback is compiled only if it is used.
    """
    devices, padding = 1 if mesh is None else mesh.size, RowPadding.of(inputs, size, placement)
    inputs = padding.shared(inputs)
    keep = jax.device_put if mesh is None else functools.partial(put, mesh=mesh)
    designs = (
        design.with_values(lambda X: map_shared(lambda X: keep(placement.cast(X)), X))
        for design in inputs.designs
    )
    shared = inputs._replace(designs=tuple(designs))
    chunk = _chunk_size(inputs, placement.dtype, -(-size // devices))
    whole: Any = None
    members = np.arange(size)
    for attempt, width in ((shared, chunk), (shared.with_fallback(), _fallback_size(chunk))):
        step = width * devices
        groups = [members[at : at + step] for at in range(0, members.size, step)]
        # The programs on a mesh must start in the same order everywhere, which threads would not.
        each = placement.map if mesh is None and tuned_for_cpu() else map
        fits = each(_chunk_fitter(attempt, padding, placement, step, mesh), groups)
        with progress(members.size, "fit") as bar:
            for group, part in zip(groups, fits, strict=True):
                if whole is None:
                    whole = jax.tree.map(lambda a: np.empty((size, *a.shape[1:]), a.dtype), part)
                for all_, some in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
                    all_[group] = some[: group.size]
                bar.update(group.size)
        members = _unsettled(whole, attempt)
    return padding.removed(whole)


def _chunk_fitter(
    inputs: Inputs, padding: RowPadding, placement: Placement, width: int, mesh: Mesh | None
) -> Callable[[np.ndarray], Fit]:
    arrays = batches(inputs)

    def fit_chunk(group: np.ndarray) -> Fit:
        run = group[-1] - group[0] + 1 == group.size == width
        filled = slice(group[0], group[-1] + 1) if run else np.resize(group, width)
        chunk = padding.own(with_batches(inputs, [Batched(values[filled]) for values in arrays]))
        if mesh is None:
            return jax.device_get(_in_one_program(chunk, placement.dtype, width, None))
        own = [Batched(values) for values in batches(chunk)]
        chunk = with_batches(chunk, put(own, mesh, split=True))
        return fetch(_in_one_program(chunk, placement.dtype, width, mesh), mesh)

    return fit_chunk
