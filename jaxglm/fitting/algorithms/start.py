"""Where a fit begins: at a constant linear predictor that matches the mean response."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.backends.placement import compiled
from jaxglm.backends.protocol import Backend
from jaxglm.design.offsets import offsets_by_part
from jaxglm.design.rows import Rows
from jaxglm.families import Guess
from jaxglm.objectives.layout import Layout
from jaxglm.objectives.problem import Problem, RowModel
from jaxglm.runtime.arrays import Array


class Start(NamedTuple):
    params: Array
    typical: Array
    """A response well inside the range of means."""
    levels: Array
    """The constant sought for each linear predictor; NaN if the link does not say."""


class _Moments(NamedTuple):
    weight: Array
    response: Array
    squares: Array
    first: list[tuple[Array, Array, Array | None]]
    """For each predictor, its first column's products with 1, with itself and with its offset."""


def start(backend: Backend, problem: Problem, every: int) -> Start:
    return starts(backend, problem, every)[0]


def starts(backend: Backend, problem: Problem, every: int) -> list[Start]:
    """The usual start, and the family's others unless the user has given one."""
    moments = backend.sum(_moments, problem.model.layout, every=every, light=True)
    found = _from_moments(moments, problem.model, problem.start)
    return [own._replace(params=problem.within_bounds(own.params)) for own in found]


def _moments(rows: Rows, layout: Layout) -> _Moments:
    columns = layout.per_predictor(tuple(design.first_column for design in rows.designs))
    columns = columns[:1] if layout.stacked else columns  # the other logits start at zero
    pairs = zip(columns, offsets_by_part(layout.parts, rows.offset, rows.columns), strict=False)
    first = [(x, x * x, None if offset is None else x * offset) for x, offset in pairs]
    terms = _Moments(1, rows.response, rows.response**2, first)
    return jax.tree.map(lambda term: jnp.sum(jnp.where(rows.active, rows.weight * term, 0)), terms)


@functools.partial(compiled, effort="least")
def _from_moments(moments: _Moments, model: RowModel, given: dict[str, Array]) -> list[Start]:
    family, dtype = model.family, moments.weight.dtype
    typical = family.interior(moments.response / moments.weight, moments.weight)
    square = moments.squares / moments.weight
    variance = jnp.maximum(square - typical**2, jnp.finfo(dtype).eps * square)
    usual = Guess(typical, family.guess_extra(typical, variance))
    guesses = [usual] if given else [usual, *family.other_guesses(usual)]
    return [_start_at(guess, typical, moments, model, given) for guess in guesses]


def _start_at(
    guess: Guess, typical: Array, moments: _Moments, model: RowModel, given: dict[str, Array]
) -> Start:
    family, layout, dtype = model.family, model.layout, typical.dtype
    extra = guess.extra | given
    each = [p.unconstrain(extra.get(name, p.start)).ravel() for name, p in family.estimated.items()]
    free = jnp.concatenate([jnp.zeros(0, dtype), *each])
    values = family.values(free)
    levels: Any = [family.first_level(guess.mean, values), *[0] * (len(moments.first) - 1)]
    for k, mean in enumerate(guess.later_means, 1):
        levels[k] = jnp.nan_to_num(family.links[k].forward(jnp.asarray(mean, dtype), values))
    levels = jnp.pad(jnp.array(levels, dtype), (0, len(layout.parts) - len(levels)))

    pieces = []
    for k, ((total, squares, with_offset), width) in enumerate(
        zip(moments.first, layout.widths, strict=False)
    ):
        level = jnp.where(jnp.isfinite(levels[k]), levels[k], 0)
        coef = (level * total - (0 if with_offset is None else with_offset)) / squares
        pieces.append(jnp.where(jnp.isfinite(coef) & (np.arange(width) == 0), coef, 0))
    params = jnp.concatenate([*pieces, jnp.zeros(sum(layout.widths[len(pieces) :]), dtype), free])
    if "coef" in given:
        coef = jnp.where(jnp.isfinite(given["coef"]), given["coef"], 0)
        params = model.uncentred(jnp.concatenate([coef, free]), back=True)
    return Start(params, typical, levels)
