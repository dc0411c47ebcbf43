"""Newton's method for a ridge multinomial of many classes, without a Hessian matrix.

Each step is solved by preconditioned conjugate gradients, and the more closely the nearer the
maximum is (Dembo, Eisenstat and Steihaug, 1982). A product with the Hessian is one sweep over
the rows. The ridge leaves only the intercepts free, so there is a maximum if, and
only if, every class occurs, and no fallback is needed.
"""

import contextlib
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._status import Cause
from jaxglm.backends.protocol import Backend
from jaxglm.design.offsets import offsets_by_part, plus_offsets
from jaxglm.design.rows import Rows
from jaxglm.fitting.algorithms.flagging import flagged
from jaxglm.fitting.algorithms.solution import Diagnostics, code
from jaxglm.fitting.algorithms.start import Start
from jaxglm.linalg.class_blocks import ClassBlocks, Spectrum
from jaxglm.linalg.conjugate_gradients import conjugate_gradients
from jaxglm.linalg.hessian import Dense
from jaxglm.objectives import row_terms
from jaxglm.objectives.block_sums import Block, Point, Scales, Sums
from jaxglm.objectives.glm import evaluation, stopping_criteria
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.optimize.implicit import Optimum
from jaxglm.optimize.newton import Evaluation, maximise
from jaxglm.runtime.arrays import Array, namespace
from jaxglm.runtime.blas import one_blas_thread

_MOST_WHITENED = 2048
"""With more columns, the eigenvectors of their covariance cost more than they save."""
_LOOSEST_SOLVE = 0.1
"""The largest share of a step's decrement that its solve may leave."""
_ROUGH_CONDITION, _ROUGH_RANGE = 1e8, 1e8
"""Within this condition number, and these magnitudes, a float32 product keeps three digits."""
_EVALUATIONS_EACH = 4
"""The evaluations that are allowed for each of `max_iter` steps."""


@dataclasses.dataclass(frozen=True)
class _ByClass(Dense):
    """In the place of a matrix, an evaluation holds the sums that `ClassBlocks` takes."""

    classes: int

    def identity(self, like: Array) -> Array:
        width = like.size // (self.classes - 1)
        return namespace(like).zeros((self.classes, 1 + width), like.dtype)


def solve_by_newton_cg(backend: Backend, problem: Problem, start: Start) -> Optimum:
    # After each of the preconditioner's small products, BLAS threads would spin beside the sweep.
    with one_blas_thread() if namespace(start) is np else contextlib.nullcontext():
        return _solve(backend, problem, start)


def _solve(backend: Backend, problem: Problem, start: Start) -> Optimum:
    xp, model, bounds = namespace(start), problem.model, stopping_criteria(problem)
    spectrum, counts = _spectrum(backend, problem, start.params)
    absent, flat = (spectrum.scales[0] == 0) & xp.any(counts == 0), xp.any(spectrum.scales[1:] == 0)
    penalty, eps = problem.penalty, np.finfo(start.params.dtype).eps
    assert penalty is not None
    rough = np.float32 if xp is np and _suits_float32(spectrum, counts) else start.params.dtype

    def evaluate(params: Array) -> Evaluation:
        point = _point(problem, params)
        sums = backend.sum(_class_sums, model, point)
        found = evaluation(sums._replace(information=None), problem, point)  # type: ignore[arg-type]
        return found._replace(information=sums.information)

    def direction(params: Array, here: Evaluation, wanted: Array) -> tuple[Array, Array]:
        def times(move: Array) -> Array:
            product = backend.sum(_product, model, _point(problem, params), move.astype(rough))
            return product + penalty @ move

        near = ClassBlocks(spectrum, here.information)  # type: ignore[arg-type]
        decrement = here.score @ (near @ here.score)
        share = xp.maximum(xp.sqrt(decrement / counts.sum()), eps**0.5)
        # Nothing is gained by solving far beyond the tolerance.
        target = xp.maximum(share * decrement, _LOOSEST_SOLVE * bounds.tol**2 * here.dispersion)
        target = xp.minimum(target, _LOOSEST_SOLVE * decrement)
        return conjugate_gradients(times, here.score, near, xp.where(wanted, target, np.inf))

    steps = xp.where(absent | flat, 0, bounds.iterations)
    limits = bounds._replace(
        iterations=steps,
        evaluations=_EVALUATIONS_EACH * xp.minimum(steps, 2**28),
        bounded=True,
        hessian=_ByClass(model.layout.classes),
        solver=direction,
    )
    found = maximise(evaluate, start.params, limits)
    cause = code(found.iterations >= steps, Cause.ITERATIONS, Cause.STALLED)
    cause = code(flat, Cause.NOT_IDENTIFIED, code(absent, Cause.ABSENT_CLASS, cause))
    converged = found.converged & ~absent & ~flat
    diagnostics = Diagnostics.ordinary(found.params, converged, found.iterations, start.typical)
    optimum = Optimum(found.params, None, None, diagnostics._replace(cause=cause))
    return flagged(backend, problem, optimum)


def class_blocks(backend: Backend, problem: Problem, params: Array) -> ClassBlocks:
    """Return the preconditioner at a maximum, for its derivatives."""
    sums = backend.sum(_class_sums, problem.model, _point(problem, params)).information
    near = ClassBlocks(_spectrum(backend, problem, params)[0], sums)  # type: ignore[arg-type]
    return jax.tree.map(jnp.nan_to_num, near)


def _suits_float32(spectrum: Spectrum, counts: Array) -> bool:
    """Tell whether products may be in float32. They only choose the steps, not where those end."""
    condition = counts.max() * spectrum.values.max() + 1  # at most, since the ridge is 1 here
    sizes = np.r_[spectrum.scales[spectrum.scales > 0], counts.sum()]
    return bool(
        condition < _ROUGH_CONDITION and np.all((sizes < _ROUGH_RANGE) & (sizes > 1 / _ROUGH_RANGE))
    )


def _point(problem: Problem, params: Array) -> Point:
    return Point(params, guarded=problem.model.layout.is_weighted or None)


def _spectrum(backend: Backend, problem: Problem, params: Array) -> tuple[Spectrum, Array]:
    """Return that of the columns, and the weight in each class."""
    squares, sums, counts = backend.sum(_column_sums, problem.model, _point(problem, params))
    ridge = problem.penalty.base[: sums.size]  # type: ignore[union-attr]
    return Spectrum.of(squares / counts.sum(), sums / counts.sum(), ridge), counts


def _column_sums(rows: Rows, model: RowModel, point: Point) -> tuple[Array, Array, Array]:
    block = Block(rows, model, point)
    design, weight = block.designs[0], block.weight
    whitened = design.width <= _MOST_WHITENED and not design.is_sparse
    squares = design.gram(weight, design) if whitened else design.weighted_squares(weight)
    shares = jax.vmap(model.family.indicators, out_axes=1)(rows.response, rows.columns)
    return squares, design.weighted_sums(weight), block.counted(shares) @ weight


def _class_sums(rows: Rows, model: RowModel, point: Point) -> Sums:
    block = Block(rows, model, point)
    design, weight = block.designs[0], block.weight
    chances = _chances(jnp.stack(block.each.eta))
    curvatures = block.counted(weight * chances * (1 - chances))
    totals = curvatures.sum(axis=1)
    values = weight * block.terms(row_terms.kernels)
    count = jnp.sum(block.active, dtype=weight.dtype)
    return Sums(
        merit=jnp.sum(jnp.where(block.invalid(), jnp.nan, values)),
        scales=Scales(count, weight.sum(), totals[:-1], None, None),
        score=block.vector(block.terms(row_terms.first_order)),
        information=jnp.column_stack([totals, design.weighted_sums(curvatures)]),
        squares=jnp.tile(design.weighted_squares(weight), len(totals) - 1),
    )


def _chances(eta: Array) -> Array:
    """(classes, n), with the reference last."""
    return jax.nn.softmax(jnp.pad(eta, ((0, 1), (0, 0))), axis=0)


def _product(rows: Rows, model: RowModel, point: Point, move: Array) -> Array:
    """Return `X' (diag(p) - pp') X move`, computed in the float type of `move`."""
    block, layout, dtype = Block(rows, model, point), model.layout, move.dtype
    design = block.designs[0].with_values(lambda X: X.astype(dtype))
    eta, along = (design.times(layout.arrange(own.astype(dtype))) for own in (point.params, move))
    eta = plus_offsets(eta, offsets_by_part(layout.parts, rows.offset, rows.columns))
    chances = _chances(eta.T.astype(dtype))[:-1]
    terms = chances * (along.T - jnp.sum(chances * along.T, axis=0))
    terms = block.counted(block.weight.astype(dtype) * terms)
    return design.weighted_sums(terms).ravel().astype(point.params.dtype)
