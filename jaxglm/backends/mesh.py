"""Programs over a mesh of devices: one fit with its rows divided, or a batch with its members."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jaxglm._plan import Plan
from jaxglm.backends.protocol import Backend, ResidentBackend
from jaxglm.backends.traced import DeviceBackend, RecomputingBackend, SingleBlockBackend
from jaxglm.design.batched import Batched, batches, with_batches
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood
from jaxglm.runtime.arrays import Node
from jaxglm.runtime.devices import tuned_for_cpu


def mesh_of(tree: Any) -> AbstractMesh | None:
    """The mesh on which arrays or tracers lie. Inside a `shard_map` they are a device's own."""
    if jax.sharding.get_abstract_mesh().manual_axes:
        return None
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    meshes = (jax.typeof(array).sharding.mesh for array in arrays)
    return next((mesh for mesh in meshes if mesh.size > 1), None)


def without_sharding_types[Result](
    function: Callable[[Any], Result], tree: Any, leading: Any = None
) -> Result:
    """`function(tree)` with the mesh's axes left to the compiler, even if they are explicit.

    The results' leading axes are then sharded over `leading`.
    """
    if (mesh := mesh_of(tree)) is None or not mesh.explicit_axes:
        return function(tree)
    sharding = NamedSharding(mesh, PartitionSpec(*filter(None, [leading])))
    return jax.sharding.auto_axes(function, out_sharding=sharding)(tree)


def dividing_axes(mesh: AbstractMesh, count: int) -> tuple[str, ...]:
    """Axes of the mesh over which `count` things divide evenly."""
    axes: tuple[str, ...] = ()
    for name, size in mesh.shape.items():
        if count % size == 0:
            axes, count = (*axes, name), count // size
    return axes


class MeshBackend(Node):
    """Each device sweeps its own rows, and only the sums are exchanged."""

    _static = ("rows", "sharding", "plan")

    def __init__(self, rows: Rows, plan: Plan, family: Likelihood, mesh: AbstractMesh) -> None:
        self.plan, self.family = plan, family
        axes = dividing_axes(mesh, len(rows.y))
        self.rows = len(rows.y) // math.prod(mesh.shape[name] for name in axes)
        self.sharding = NamedSharding(mesh, PartitionSpec(axes))
        self.source = jax.lax.with_sharding_constraint(rows, self.sharding)

    def sum[Sum](
        self, function: Callable[..., Sum], *arguments: Any, every: int = 1, light: bool = False
    ) -> Sum:
        def own_part(rows: Rows, arguments: Any) -> Sum:
            backend = DeviceBackend(rows, self.plan, self.family)
            sums = backend.sum(function, *arguments, every=every, light=light)
            return jax.lax.psum(sums, split[0] or ())

        split, whole = self.sharding.spec, PartitionSpec()
        return jax.shard_map(
            own_part,
            mesh=self.sharding.mesh,
            in_specs=(split, whole),
            out_specs=whole,
            check_vma=False,
        )(self.source, arguments)


def device_backend(rows: Rows, plan: Plan, family: Likelihood) -> Backend:
    mesh = None if rows.is_sparse else mesh_of(rows.designs)
    if mesh is None:
        return DeviceBackend(rows, plan, family)
    return MeshBackend(rows, plan, family, mesh)


def differentiable_backend(rows: Rows, plan: Plan, family: Likelihood) -> ResidentBackend:
    """Only an accelerator takes blocks. A CPU's are so many that reverse mode would crawl."""
    if tuned_for_cpu() or mesh_of(rows.designs) is not None:
        return SingleBlockBackend(rows)
    blocked = RecomputingBackend(rows, plan, family)
    return blocked if blocked.blocks[0] < blocked.rows else SingleBlockBackend(rows)


def over_members[Result](function: Callable[[Any], Result], tree: Any, mesh: Any) -> Result:
    """`function` of each device's share of a batch. The last shares are filled up with repeats."""
    arrays, split = batches(tree), PartitionSpec(mesh.axis_names)
    size = len(arrays[0])
    filled = [
        jnp.pad(a, [(0, -size % mesh.size)] + [(0, 0)] * (a.ndim - 1), "edge") for a in arrays
    ]
    found = jax.shard_map(
        lambda shared, own: function(with_batches(shared, list(map(Batched, own)))),
        mesh=mesh,
        in_specs=(PartitionSpec(), split),
        out_specs=split,
        check_vma=False,
    )(with_batches(tree, [Batched(None)] * len(arrays)), filled)
    return jax.tree.map(lambda leaf: leaf[:size], found)
