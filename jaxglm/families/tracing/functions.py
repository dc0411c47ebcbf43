"""Functions of one row, as pytrees whose leaves are their arrays."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from jaxglm.families.tracing.closures import ByCode
from jaxglm.families.tracing.traces import Call, own_copy
from jaxglm.runtime.arrays import Array, Node

Values = Mapping[str, Array]
"""The `extra` parameters and one row's `columns`, by name."""


class RowFunction(Node):
    """`function(*arguments, **those values that it names)`, for one row.

    If `function` is itself a pytree, as an Equinox module is, its arrays are the `parameters`.
    Staging moves them to `constants`, beside the arrays that it closes over.
    """

    _static = ("function", "role", "arity", "names", "required")
    called_with: ClassVar[str] = "the scalars of one row"
    must_return: ClassVar[str] = "one number for one row"
    otherwise: ClassVar[str] = " Pass values that differ by row through `columns`."

    def __init__(self, function: Callable[..., Array], role: str, arity: int) -> None:
        if not callable(function):
            raise TypeError(f"`{role}` must be a function, not {function!r}.")
        self.role, self.arity = role, arity
        self.parameters = [leaf for leaf in jax.tree.leaves(function) if _is_array(leaf)]
        self.function: Any = _Skeleton.of(function) if self.parameters else function
        self.names, self.required = further_arguments(function, arity)
        self.constants: list[Array] | None = None

    def _flatten(self) -> tuple[Iterable[Any], tuple[Any, ...]]:
        """Each program gets its own view of a NumPy array, for the reason given in `closures`."""
        children, (names, (function, *static)) = super()._flatten()
        if self.constants is None and not self.built_in:  # lest a fresh lambda retrace a `jit`
            function = ByCode(function)
        views = [arrays and list(map(_view, arrays)) for arrays in children]
        return views, (names, (function, *static))

    @classmethod
    def _unflatten(cls, structure: tuple[Any, ...], children: Any) -> Self:
        node = super()._unflatten(structure, children)
        if isinstance(node.function, ByCode):
            node.function = node.function.function
        return node

    @classmethod
    def optional(cls, function: Callable[..., Array] | None, role: str, arity: int) -> Self | None:
        return None if function is None else cls(function, role, arity)

    @property
    def built_in(self) -> bool:
        """Our own module-level functions close over nothing, so their identity is a safe key."""
        return inspect.isfunction(self.function) and str(self.function.__module__).startswith(
            "jaxglm."
        )

    def __call__(self, *arguments: Array, values: Values) -> Array:
        named = self._pick(values)
        if self.constants is None:
            return _apply(self.function, self.parameters, arguments, named)
        if self.role == "sample":
            arguments = (_as_threefry(arguments[0]), *arguments[1:])
        return self.function(self.constants, arguments, named)

    def staged(self, values: Values, dtype: np.dtype, arguments: list[Any] | None = None) -> Self:
        """This function as it behaves now, for `values` and `arguments` (scalars) so shaped."""
        if self.built_in or self.constants is not None:
            return self
        arguments = arguments or [jax.ShapeDtypeStruct((), dtype)] * self.arity
        if self.role == "sample":
            arguments[0] = jax.eval_shape(_as_threefry, np.zeros(2, np.uint32))
        parameters = list(map(own_copy, self.parameters))
        named = self._pick(values)
        inputs = jax.eval_shape(lambda: parameters), tuple(arguments), named
        call = Call(functools.partial(_apply, self.function), inputs, dtype)
        try:
            trace, constants, result = call.traced()
        except (TypeError, IndexError, ValueError) as error:
            raise TypeError(
                f"`{self.role}` failed when called with {self.called_with}. Write it with "
                f"jax.numpy, and with `jnp.where` in place of `if`. The error was: {error}"
            ) from error
        if getattr(result, "shape", None) != ():
            raise ValueError(
                f"`{self.role}` must return {self.must_return}, but returned {result}."
                + self.otherwise
            )
        return self.replace(
            function=trace, names=tuple(named), parameters=[], constants=constants + parameters
        )

    def _pick(self, values: Values) -> dict[str, Array]:
        for name in self.required:
            if name not in values:
                raise ValueError(
                    f"`{self.role}` takes `{name}`, which was not given. Declare it in `extra`, "
                    f"or pass a value per row as columns={{{name!r}: ...}}."
                )
        return {name: values[name] for name in self.names if name in values}


def further_arguments(function: Any, arity: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Name the arguments after the first `arity`, and those of them that have no default."""
    further = [
        parameter
        for parameter in list(inspect.signature(function).parameters.values())[arity:]
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]
    return tuple(p.name for p in further), tuple(p.name for p in further if p.default is p.empty)


class _Skeleton(NamedTuple):
    """A callable pytree without its arrays. Its other leaves, such as activations, are static."""

    structure: Any
    leaves: tuple[Any, ...]
    """None in place of each array."""

    @classmethod
    def of(cls, function: Callable[..., Array]) -> Self:
        leaves, structure = jax.tree.flatten(function)
        return cls(structure, tuple(None if _is_array(leaf) else leaf for leaf in leaves))

    def filled(self, arrays: list[Array]) -> Callable[..., Array]:
        remaining = iter(arrays)
        leaves = [next(remaining) if leaf is None else leaf for leaf in self.leaves]
        return jax.tree.unflatten(self.structure, leaves)


def _apply(
    function: Any, parameters: list[Array], arguments: tuple[Array, ...], named: Values
) -> Array:
    return (function.filled(parameters) if parameters else function)(*arguments, **named)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)


def _view(array: Array) -> Array:
    return array.view() if isinstance(array, np.ndarray) else array


def _as_threefry(key: Array) -> Array:
    """Any random key as the one kind that a sampler is traced for."""
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl="threefry2x32")
