"""The scores of rows and of clusters, and the meat of a cluster sandwich.

The meat is the sum, over clusters, of the outer product of each cluster's score (Liang and Zeger,
1986). The scores of a sparse design stay sparse on the host, and SciPy multiplies them.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy import sparse

from jaxglm.backends.accelerator import AcceleratorBackend
from jaxglm.backends.mesh import differentiable_backend
from jaxglm.backends.protocol import ResidentBackend
from jaxglm.backends.traced import RecomputingBackend, SingleBlockBackend
from jaxglm.design import Design
from jaxglm.design.rows import Rows
from jaxglm.fitting.clusters import crossed, from_zero
from jaxglm.linalg.arrow import Arrow
from jaxglm.linalg.hessian import as_operator
from jaxglm.linalg.low_rank import LowRank
from jaxglm.objectives import row_terms
from jaxglm.objectives.block_sums import Block, Point
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.objectives.row_terms import Curvatures, Slopes
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.memory import require_memory

if TYPE_CHECKING:
    from jaxglm.fitting.streaming.passes import StreamBackend

_CHUNK = 2**22
"""The number of entries of a sparse matrix that are made dense at a time."""
_MOSTLY_SINGLE = 0.7
"""Above this share of rows that are alone in their cluster, the clusters' scores are not formed.

The pairs of a panel's firms and years are such clusters. At 50 columns, forming their scores
triples the time of the fit, and takes twice the memory of X.
"""


class Meat(NamedTuple):
    matrix: Array | LowRank
    clusters: Array
    """The number of clusters that hold a row of positive weight."""


def cluster_scores(designs: Sequence[Design], slopes: Array, codes: Array) -> Array:
    """Sum the rows' scores by cluster, from the `slopes` in each predictor and then each extra."""
    xp = namespace(slopes)
    if xp is jnp:
        designs = [design.finite()[0] for design in designs]
    parts = [d.grouped_sums(slopes[:, k], codes) for k, d in enumerate(designs)]
    extras = Design([slopes[:, len(designs) :]])
    parts += [extras.grouped_sums(xp.ones_like(slopes[:, 0]), codes)] if extras.width else []
    return xp.concatenate(parts, axis=1) if parts[1:] else parts[0]


def gradients(designs: Sequence[Design], slopes: Array) -> Any:
    """Carry each row's `slopes` to the parameters, as a SciPy sparse matrix."""
    # Unlike a product of arrays, this leaves out a row of weight zero, whatever it holds.
    parts = [sparse.diags_array(slopes[:, k]).tocsr() @ d.to_scipy() for k, d in enumerate(designs)]
    return sparse.hstack([*parts, sparse.csr_array(slopes[:, len(designs) :])], "csr")


def outer_products(scores: Slopes, repeats: Array) -> Curvatures:
    """Multiply each row's scores by themselves. They hold its `repeats`, which count once."""
    pairs = (scores.eta, scores.eta), (scores.extra, scores.eta), (scores.extra, scores.extra)
    return Curvatures(*(a[:, None] * b / repeats for a, b in pairs))


def resident_meats(backend: ResidentBackend, problem: Problem, point: Point) -> list[Meat]:
    """Compute a meat for each way of clustering, and with two ways a third for their pairs."""
    if not problem.clusters:
        return []
    if isinstance(backend, SingleBlockBackend | RecomputingBackend):
        return _traced_meats(backend.source, problem, point)
    if isinstance(backend, AcceleratorBackend) and namespace(backend.source) is jnp:
        return backend.at_once(_traced_meats, problem, point)
    slopes, active = backend.map(_slopes, problem.model, point)
    return [_host_meat(backend, problem, point, slopes, active, codes) for codes in _ways(problem)]


def _ways(problem: Problem) -> list[Array]:
    ways = list(map(from_zero, problem.clusters))
    return [*ways, crossed(*ways)] if ways[1:] else ways


def _host_meat(
    backend: ResidentBackend,
    problem: Problem,
    point: Point,
    slopes: Array,
    active: Array,
    codes: Array,
) -> Meat:
    designs = problem.model.layout.per_predictor(backend.designs)
    sizes = np.bincount(codes, active.astype(slopes.dtype))
    count = np.sum(sizes > 0, dtype=slopes.dtype)

    def meat(slopes: Array, codes: Array) -> Any:
        sums = _summed(problem, designs, slopes, codes, len(sizes))
        return _meat(sums, designs, problem, point)

    if problem.plan.sparse or np.sum(sizes == 1) <= _MOSTLY_SINGLE * len(codes):
        return Meat(meat(slopes, codes), count)
    # Take every row as a cluster of its own, and correct for the few rows that share one.
    shared = sizes[codes] > 1
    slopes = slopes * shared[:, None]
    correction = meat(slopes, np.cumsum(sizes > 1)[codes]) - meat(slopes, np.cumsum(shared))
    return Meat(backend.sum(_meat_of_rows, problem.model, point) + correction, count)


def _traced_meats(rows: Rows, problem: Problem, point: Point) -> list[Meat]:
    """Inside a program the number of clusters is not known, so there is room for one per row."""
    backend = differentiable_backend(rows, problem.plan, problem.model.family)

    def of_way(codes: Array) -> Meat:
        count = jnp.sum(jnp.zeros(len(codes), bool).at[codes].max(rows.active), dtype=rows.y.dtype)
        if isinstance(backend, RecomputingBackend) and not rows.is_sparse:
            return Meat(_meat_in_blocks(rows, problem, point, codes, backend.blocks[0]), count)
        sums = _block_scores(rows, problem.model, point, codes)
        return Meat(_meat(sums, rows.designs, problem, point), count)

    return list(map(of_way, _ways(problem)))


def _meat_in_blocks(rows: Rows, problem: Problem, point: Point, codes: Array, size: int) -> Array:
    """Take the rows in the order of their clusters, so that a block leaves only one unfinished."""
    order, count = jnp.argsort(codes), len(codes)
    is_last = jnp.append(jnp.diff(codes[order]) != 0, True)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def add(carry: tuple[Array, Array], start: Array) -> tuple[tuple[Array, Array], None]:
        meat, unfinished = carry
        at = start + jnp.arange(size)
        chosen, present = order.at[at].get(mode="clip"), at < count
        ends = is_last.at[at].get(mode="fill", fill_value=False)
        block = jax.tree.map(lambda array: array[chosen], rows)._replace(present=present)
        sums = _block_scores(block, problem.model, point, jnp.cumsum(ends) - ends)
        sums, finished = sums.at[0].add(unfinished), jnp.sum(ends)
        meat += _meat(sums * (jnp.arange(size) < finished)[:, None], rows.designs, problem, point)
        return (meat, sums.at[finished].get(mode="fill", fill_value=0)), None

    zeros = jnp.zeros_like(point.params)
    return jax.lax.scan(add, (jnp.diag(zeros), zeros), np.arange(0, count, size))[0][0]


def _block_scores(rows: Rows, model: RowModel, point: Point, codes: Array) -> Array:
    slopes = _slopes(rows, model, point)[0]
    return cluster_scores(model.layout.per_predictor(rows.designs), slopes, codes)


def streamed_meats(backend: StreamBackend, problem: Problem, point: Point) -> list[Meat]:
    """Compute the same meats in one pass, adding to each cluster's score as its rows go by."""
    model, sparse, counts = problem.model, problem.plan.sparse, backend.cluster_counts
    if not counts:
        return []
    if not sparse:
        what = f"The scores of {sum(counts):,} clusters"
        require_memory(16 * sum(counts) * model.layout.size, what, "Use fewer clusters.")
    totals: list[Any] = [0 if sparse else np.zeros((n, model.layout.size)) for n in counts]
    for block, ways in backend.clustered():
        designs = model.layout.per_predictor(block.designs)
        slopes = block.map(_slopes, model, point)[0]
        for k, codes in enumerate(ways):
            if sparse:
                totals[k] += _summed(problem, designs, slopes, codes, counts[k])
            else:
                present, codes = np.unique(codes, return_inverse=True)
                totals[k][present] += cluster_scores(designs, slopes, codes)
    pairs = zip(totals, counts, strict=True)
    return [Meat(_meat(sums, designs, problem, point), np.float64(n)) for sums, n in pairs]


def _finite_slopes(block: Block) -> Slopes:
    slopes = block.terms(row_terms.first_order)
    return jax.tree.map(lambda slope: jnp.where(jnp.isfinite(slope), slope, 0), slopes)


def _slopes(rows: Rows, model: RowModel, point: Point) -> tuple[Array, Array]:
    block = Block(rows, model, point)
    return _finite_slopes(block).joined().T, block.active


def _meat_of_rows(rows: Rows, model: RowModel, point: Point) -> Array:
    block = Block(rows, model, point)
    return block.matrix(outer_products(_finite_slopes(block), 1))


def _summed(
    problem: Problem, designs: Sequence[Design], slopes: Array, codes: Array, count: int
) -> Any:
    """Return `cluster_scores`, or for a sparse design the same as a sparse matrix."""
    if not problem.plan.sparse:
        return cluster_scores(designs, slopes, codes)
    members = np.ones(codes.size), codes, np.arange(codes.size + 1)
    return sparse.csc_array(members, (count, codes.size)).tocsr() @ gradients(designs, slopes)


def _meat(
    sums: Array, designs: Sequence[Design], problem: Problem, point: Point
) -> Array | LowRank:
    """Square the clusters' scores, for the solver's centred parameters or along `point.basis`."""
    xp, model = namespace(sums), problem.model
    if problem.plan.sparse and xp is np:
        factor = designs[0].large_factor if problem.plan.hessian == "block arrow" else None
        shrunk = problem.penalty is not None or problem.smooth is not None
        return _sparse_meat(sums, model, factor, shrunk, point.basis)
    if model.centres is not None:
        sums = sums @ model.uncentred(xp.eye(model.layout.size, dtype=sums.dtype))
    sums = sums if point.basis is None else sums @ point.basis
    return sums.T @ sums


def _sparse_meat(
    sums: Any, model: RowModel, factor: slice | None, penalised: bool, basis: Array | None
) -> Array | LowRank:
    """Do the work of `_meat` for sparse `sums`. It is compact if a large `factor` is given."""
    takers, members = map(sparse.csr_array, model.layout.constants)
    sums = (sums - sums @ takers @ (members.T * model.shifts(sums.dtype))).tocsc()
    if basis is not None:
        return sum(part.T @ part for part in (chunk @ basis for chunk in _chunks(sums.tocsr())))
    if factor is None:
        return (sums.T @ sums).toarray()
    levels = sums[:, factor]
    if not penalised:  # a level that lies within one cluster has a score of zero there
        levels = levels @ sparse.diags_array(1.0 * (np.diff(levels.indptr) > 1))
        levels.eliminate_zeros()
    others = sums[:, np.delete(np.arange(sums.shape[1]), factor)].toarray()
    arrow = Arrow(levels.power(2).sum(axis=0), others.T @ levels, others.T @ others, factor.start)
    if np.diff(levels.tocsr().indptr).max() <= 1:
        return as_operator(arrow)
    what = f"The scores of {len(others):,} clusters, which cut across {levels.shape[1]:,} levels,"
    require_memory(100 * len(others) * sums.shape[1], what, "Use fewer clusters.")
    whole = arrow.join(levels.T.toarray(), others.T)
    return LowRank(np.zeros(len(whole)), whole, whole)


def _chunks(rows: Any) -> Iterator[Any]:
    step = max(1, _CHUNK // rows.shape[1])
    return (rows[at : at + step] for at in range(0, rows.shape[0], step))
