"""The one place that chooses a fit's driver, back end, Hessian type and algorithm."""

import dataclasses
from typing import Any, Literal

import jax
import numpy as np

from jaxglm._plan import Algorithm, BackendName, Driver, HessianName, Plan
from jaxglm.backends.block_sizes import Shape, small_capacity
from jaxglm.backends.mesh import mesh_of
from jaxglm.backends.placement import Placement
from jaxglm.design import Design
from jaxglm.design.batched import batches
from jaxglm.families import Likelihood
from jaxglm.families.categorical import FEW_CLASSES
from jaxglm.fitting.options import Options
from jaxglm.objectives.penalties import ElasticNet, GroupLasso, Penalty, Ridge, is_by_column
from jaxglm.objectives.priors import Prior
from jaxglm.objectives.problem import Choices
from jaxglm.runtime.arrays import is_traced

Task = Literal[
    "fit",
    "mesh",
    "batch",
    "scan",
    "score test",
    "model",
    "stream",
    "path",
    "refits",
    "compact refits",
]
"""A "model" is a fit for a `Model`, and a "mesh" one whose rows are to be divided among devices.

A "scan" is a batch that starts from its null fit. Refits are "compact" if they need no square
matrix.
"""
ARRAY_TASKS = ("fit", "mesh", "batch", "scan", "score test")
"""These follow the float type and device of their arrays. The others work in NumPy's float64."""

_SCREENED_ABOVE = 500
"""A lasso with more dense columns than this gains from a working set."""
_PADDED_WIDTH, _PADDED_ROWS = 64, 8192
"""Up to these sizes, a `Model` is fitted so quickly that only its compilation is felt."""
_SMALL_WIDE_DESIGN = 2**20
"""A wide design of fewer values is fitted on a CPU sooner than an accelerator compiles it."""
_WIDE, _FEW_PARAMETERS = 1.2, 100
"""With so many columns per row, and more parameters than these, a ridge repays a QR of X."""
_MOST_FACTORISED, _MOST_PAIRED_CLASSES = 2000, 50
"""With more parameters, or more classes, conjugate gradients are far quicker than the matrix."""
_FITS_PER_PATH = 10
"""A path of strengths takes about as long as this many single fits."""


def make_plan(
    designs: tuple[Design, ...],
    family: Likelihood,
    options: Options,
    choices: Choices,
    placement: Placement,
    task: Task,
) -> Plan:
    """Choose from shapes, options and devices alone, so that the plan is known while tracing."""
    shape, predictors, penalty = Shape.of(designs), len(family.parts), options.penalty
    batch, one_program = task in ("batch", "scan"), task in ("mesh", "score test")
    in_program = placement.device is None or batch or one_program or choices.optimiser is not None
    single = task in ("fit", "model") and not in_program
    wide_lasso = isinstance(penalty, ElasticNet) and gains_by_screening(shape)
    bounded = options.bounds is not None
    wide_lasso &= not (bounded or isinstance(penalty, GroupLasso))
    screened = task == "path" or (single and wide_lasso)
    # Deflation reads aliasing off Gram matrices, which leaves too few digits in float32.
    deflated = shape.is_sparse and not in_program and placement.dtype == np.float64
    hessian = "dense" if bounded else _hessian(shape, predictors, penalty, choices, screened, task)
    deflated = choices.resolves and (deflated or hessian == "block arrow")
    algorithm = _algorithm(penalty, choices, screened, deflated, task)
    algorithm = "proximal newton" if bounded else algorithm
    by_products = algorithm in ("newton", "deflation") and task not in ("refits", "score test")
    if by_products := by_products and _has_many_classes(designs, family, options, choices):
        hessian, algorithm = "matrix-free", "newton-cg"

    driver: Driver = "lax" if in_program else "python"
    backend: BackendName = "stream" if task == "stream" else "cpu"
    if in_program:
        backend = "mesh" if task == "mesh" or mesh_of(designs) is not None else "device"
    elif task != "stream" and _is_for_accelerator(designs, shape, predictors, placement, task):
        backend = "accelerator"

    row_space = (task in ("fit", "model", "batch") and backend in ("cpu", "device")) and (
        algorithm in ("newton", "fisher") and _gains_by_row_space(designs, predictors, options)
    )
    small = single and backend == "cpu" and small_capacity(shape) is not None
    if small := small and not (screened or row_space or by_products or options.cluster is not None):
        # Python's loop would take longer than the sums, unless compiling takes longer than both.
        plain = task == "model" and predictors == 1 and penalty is None
        plain &= options.start is None and not bounded
        driver = "python" if plain and is_padded(shape) else "lax"
    # Where Python can read the statuses, the fallback is compiled only if it is needed.
    deferred = choices.resolves and (small or (batch and placement.device is not None))
    return Plan(driver, backend, hessian, algorithm, shape.is_sparse, not deferred, row_space)


def with_fallback(plan: Plan) -> Plan:
    """Return the plan for fits that `plan` has left unsettled."""
    driver: Driver = "python" if plan.backend == "cpu" else plan.driver
    return dataclasses.replace(plan, driver=driver, fallback=True)


def placement_of_program(
    designs: tuple[Design, ...], family: Likelihood, placement: Placement, data: Any, fits: int = 1
) -> Placement:
    """Say where `lax` should drive so many `fits`, for which `data` would have to be uploaded."""
    moves = placement.numpy and _repays_upload(designs, len(family.parts), placement, data, fits)
    return placement.accelerated if moves else placement


def plan_of_blocks(
    plan: Plan, designs: tuple[Design, ...], family: Likelihood, placement: Placement, rows: int
) -> Plan:
    """Say where to take matrix products over a stream of so many `rows`, in blocks like `designs`.

    Each such sum uploads all of the rows again.
    """
    shape = Shape.of(designs)._replace(rows=rows)
    size = rows * shape.stored * placement.dtype.itemsize
    moves = placement.repays_upload(shape.products(len(family.parts)), size)
    return dataclasses.replace(plan, backend="accelerator" if moves else "cpu")


def gains_by_screening(shape: Shape) -> bool:
    return shape.width > _SCREENED_ABOVE and not shape.is_sparse


def _gains_by_row_space(designs: tuple[Design, ...], predictors: int, options: Options) -> bool:
    design, shape = designs[0], Shape.of(designs)
    plain = len(designs) == len(design.panels) == 1 and not shape.is_sparse
    wide = shape.width - 1 > _WIDE * shape.rows and predictors * shape.width > _FEW_PARAMETERS
    return plain and wide and _shrinks_all(options.penalty, design)


def _has_many_classes(
    designs: tuple[Design, ...], family: Likelihood, options: Options, choices: Choices
) -> bool:
    """Tell whether a multinomial needs no Hessian matrix, and would be slow with one."""
    classes, shape = len(family.levels or ()), Shape.of(designs)
    if not (family.one_design and len(designs) == 1 and classes > FEW_CLASSES):
        return False
    large = classes * min(shape.width, _WIDE * shape.rows) > _MOST_FACTORISED
    able = choices.cov is None and _shrinks_all(options.penalty, designs[0])
    return able and (large or classes > _MOST_PAIRED_CLASSES)


def _shrinks_all(penalty: Penalty | None, design: Design) -> bool:
    """Tell whether it is a ridge on each column after the first. A traced number is taken to be."""
    if not isinstance(penalty, Ridge) or len(shape := np.shape(penalty.strength)) > 1:
        return False
    if is_traced(penalty) or batches(penalty):
        return not shape
    strength = np.asarray(penalty.strength)
    by_column = is_by_column(strength, design.width)
    return by_column and bool(np.all(np.atleast_1d(strength)[1 - design.width :] > 0))


def is_padded(shape: Shape) -> bool:
    return not shape.is_sparse and shape.width <= _PADDED_WIDTH and shape.rows <= _PADDED_ROWS


def _hessian(
    shape: Shape,
    predictors: int,
    penalty: Penalty | None,
    choices: Choices,
    screened: bool,
    task: Task,
) -> HessianName:
    if screened or (choices.optimiser is not None and choices.cov is None):
        return "matrix-free"
    diagonal = penalty is None or (isinstance(penalty, Ridge) and np.ndim(penalty.strength) < 2)
    able = predictors == 1 and diagonal and choices.optimiser is None
    able &= task not in ("refits", "score test") and choices.symmetric is None
    return "block arrow" if able and shape.large_factor else "dense"


def _algorithm(
    penalty: Penalty | None, choices: Choices, screened: bool, deflated: bool, task: Task
) -> Algorithm:
    if choices.firth:
        return "firth"
    if choices.optimiser is not None:
        return "optax"
    if isinstance(penalty, ElasticNet):
        return "working set" if screened else "proximal newton"
    if deflated and not isinstance(penalty, Prior):
        return "deflation"
    if choices.fisher:
        return "fisher"
    return "scan" if task == "scan" else "newton"


def _is_for_accelerator(
    designs: tuple[Design, ...], shape: Shape, predictors: int, placement: Placement, task: Task
) -> bool:
    """Data go where they finish sooner, unless `jax.default_device` says where."""
    if placement.numpy:
        fits = _FITS_PER_PATH if task == "path" else 1
        return _repays_upload(designs, predictors, placement, designs, fits)
    small = small_capacity(shape) is not None or (
        gains_by_screening(shape) and shape.rows * shape.width < _SMALL_WIDE_DESIGN
    )
    return _may_move(designs, placement) and (placement.pinned or not small)


def _repays_upload(
    designs: tuple[Design, ...], predictors: int, placement: Placement, data: Any, fits: int
) -> bool:
    if not _may_move(designs, placement):
        return False
    size = sum(array.nbytes for array in jax.tree.leaves(data))
    return placement.repays_upload(fits * Shape.of(designs).products(predictors), size)


def _may_move(designs: tuple[Design, ...], placement: Placement) -> bool:
    return placement.accelerator is not None and not any(d.is_compressed for d in designs)
