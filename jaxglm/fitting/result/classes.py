"""Restates a multinomial's results with or without a column for the reference class.

Adding one vector to the coefficients of all classes changes no probability. So a smooth problem is
solved against a reference class, and a lasso, which must see each class, with a column for all
(Friedman, Hastie and Tibshirani, 2010). Either way the reference comes last.
"""

from typing import Any

from jaxglm.fitting.algorithms.solution import Diagnostics
from jaxglm.fitting.result.estimates import Directions
from jaxglm.linalg.low_rank import LowRank
from jaxglm.objectives.layout import Layout
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.runtime.arrays import Array, namespace


def restated(
    params: Array,
    cov: LowRank,
    unreplicated: Directions | None,
    diagnostics: Diagnostics,
    problem: Problem,
) -> tuple[Array, LowRank, Directions | None, Diagnostics, RowModel]:
    """Take the user's parameters, and what is said of them, to the family that the user gave."""
    xp, solved, symmetric = namespace(params), problem.model.layout, problem.choices.symmetric
    family = problem.reported_family
    layout = Layout.of(family, solved.widths[:1], solved.intercept, solved.options)
    width, count = solved.widths[0], len(family.parts)
    free = xp.ones(width, bool)
    if problem.lasso is not None and problem.penalty is not None:
        lasso, ridge = (
            own.reshape(-1, width) for own in (problem.lasso, problem.penalty.diagonal())
        )
        free = xp.all((lasso + ridge)[:-1] == 0, axis=0)

    def by_class(array: Array) -> Array:
        """(classes, width, the further axes joined), with zeros for a reference that has none."""
        array = array.reshape(len(solved.parts), width, array.size // solved.size)
        return xp.pad(array, ((0, solved.classes - len(array)), (0, 0), (0, 0)))

    def linear(array: Array) -> Array:
        own = by_class(array)
        origin = own.mean(axis=0) * free[:, None] if symmetric else own[-1]
        return (own - origin)[:count].reshape(layout.size, *array.shape[1:])

    def in_any_class(array: Array) -> Array:
        return xp.tile(by_class(array).max(axis=0)[:, 0], count)

    def directions(own: Any) -> Any:
        return own and Directions(linear(own.vector), 2 * in_any_class(own.error))

    params = linear(params)
    ungrouped = problem.lasso is not None and problem.groups is None
    if symmetric and ungrouped and solved.classes % 2 == 0:
        # A pure lasso is indifferent between the two middle classes. So take their mean.
        tied = xp.all((lasso == lasso[0]) & (ridge == 0), axis=0) & ~free
        params -= xp.tile(xp.median(params.reshape(count, width), axis=0) * tied, count)
    diagnostics = diagnostics._replace(
        aliased=in_any_class(diagnostics.aliased),
        constrained=in_any_class(diagnostics.constrained),
        unsigned=in_any_class(diagnostics.unsigned),
        null=directions(diagnostics.null),
        direction=linear(diagnostics.direction),
        undetermined=linear(diagnostics.undetermined),
    )
    cov = LowRank(xp.zeros_like(params), linear(cov.left), linear(cov.right))
    return params, cov, directions(unreplicated), diagnostics, RowModel(family, layout)
