"""The links, further parameters and user-written functions that a family carries."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxglm.design.offsets import offset_column
from jaxglm.families.extra import Estimated, declared
from jaxglm.families.links import Link, as_link
from jaxglm.families.tracing.functions import RowFunction, Values
from jaxglm.runtime.arrays import Array, Node


class Parameterised(Node):
    """A link for each of the `parts`, and named numbers that are fixed or estimated."""

    _static: ClassVar[tuple[str, ...]] = ("_name", "parts")
    reads_extra_itself = True
    """Whether the methods read `own_extra`. If not, each entry must be some function's argument."""

    def __init__(
        self,
        name: str,
        link: Link | str | Mapping[str, Link | str],
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        links = link if isinstance(link, Mapping) else {"mean": link}
        self._name, self.parts = name, tuple(links)
        self.links = tuple(map(as_link, links.values()))
        self.own_extra = declared(extra)
        names = [
            name for owner in (self.own_extra, *(k.extra for k in self.links)) for name in owner
        ]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"`extra` declares {repeated} in more than one place.")

    def __repr__(self) -> str:
        return f"{self.name}(link={', '.join(link.name for link in self.links)})"

    @property
    def name(self) -> str:
        return self._name

    @property
    def description(self) -> str:
        several = len(self.parts) > 1
        pairs = zip(self.parts, self.links, strict=True)
        links = (f"{link.name} link{f' for {part}' * several}" for part, link in pairs)
        return f"{self.name} family, {', '.join(links)}"

    @property
    def extra(self) -> dict[str, Any]:
        """The further parameters of the family and of its links, in the order of their names."""
        owners = (self.own_extra, *(link.extra for link in self.links))
        return dict(sorted(item for owner in owners for item in owner.items()))

    @property
    def estimated(self) -> dict[str, Estimated]:
        return {name: e for name, e in self.extra.items() if isinstance(e, Estimated)}

    @property
    def estimated_names(self) -> list[str]:
        """The name of each estimated number. A vector's name is repeated for each entry."""
        return [name for name, p in self.estimated.items() for _ in range(p.size)]

    @property
    def fixed(self) -> dict[str, Array]:
        return {name: e for name, e in self.extra.items() if not isinstance(e, Estimated)}

    @property
    def starting_values(self) -> dict[str, Array]:
        """All of `extra`, with each estimated parameter at its start."""
        return self.fixed | {name: e.start for name, e in self.estimated.items()}

    def split(self, free: Array) -> dict[str, Array]:
        """Cut a vector with an entry for each estimated number into the named parameters."""
        named, at = {}, 0
        for name, parameter in self.estimated.items():
            named[name] = free[at : at + parameter.size].reshape(np.shape(parameter.start))
            at += parameter.size
        return named

    def values(self, free: Array) -> dict[str, Array]:
        """All of `extra`, given the estimated part on its unconstrained scale."""
        estimated = self.estimated
        return self.fixed | {k: estimated[k].constrain(v) for k, v in self.split(free).items()}

    @property
    def functions(self) -> list[RowFunction]:
        nodes = (node for owner in (self, *self.links) for node in vars(owner).values())
        nested = (node.functions if isinstance(node, Parameterised) else [node] for node in nodes)
        return [node for nodes in nested for node in nodes if isinstance(node, RowFunction)]

    @property
    def built_in(self) -> bool:
        return all(function.built_in for function in self.functions)

    def arguments_of(self, *roles: str) -> set[str]:
        """The named values that the functions of these roles take."""
        return {name for f in self.functions if f.role in roles for name in f.names}

    def held_at(self, extra: Values) -> Self:
        """The family with every further parameter fixed at its value in `extra`."""
        return self._with_extra(lambda own: {name: extra[name] for name in own})

    def with_extra(self, convert: Callable[[Array], Array]) -> Self:
        """The family with `convert` applied to every number in its and its links' `extra`."""
        return self._with_extra(lambda own: jax.tree.map(convert, own)) if self.extra else self

    def _with_extra(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Self:
        links = tuple(link.replace(extra=change(link.extra)) for link in self.links)
        return self.replace(links=links, own_extra=change(self.own_extra))

    def staged(self, columns: Mapping[str, Any], dtype: np.dtype) -> Self:
        """The family with its user-written functions traced, for rows with these `columns`."""
        numbers = self.starting_values
        if both := sorted(set(numbers) & set(columns)):
            raise ValueError(f"{both} are given both in `extra` and in `columns`.")
        shapes = {k: np.shape(v) for k, v in numbers.items()} | dict.fromkeys(columns, ())
        values: dict[str, Any] = {k: jax.ShapeDtypeStruct(v, dtype) for k, v in shapes.items()}
        nodes, structure = jax.tree.flatten(self, lambda node: isinstance(node, RowFunction))
        staged = [n.staged(values, dtype) if isinstance(n, RowFunction) else n for n in nodes]
        own = self.own_extra if self.reads_extra_itself else ()
        used = (own, map(offset_column, self.parts[1:]), *(f.names for f in self.functions))
        if unused := sorted(set(values).difference(*used)):
            raise ValueError(
                f"{unused} are given in `extra` or `columns`, but no function of the family or "
                "link has an argument of that name."
            )
        return jax.tree.unflatten(structure, staged)
