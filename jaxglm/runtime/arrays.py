"""What lets one piece of code serve NumPy arrays and JAX tracers alike."""

import contextlib
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

if TYPE_CHECKING:
    _Unchecked: Any = object

    class Array(_Unchecked, Protocol):
        """A NumPy or JAX array, a tracer or a number: whatever has elementwise arithmetic.

        mypy rejects None, a tuple, a design or a structured matrix where an `Array` is due. It
        does not check what is then done with one, since the base of type `Any` lets an `Array`
        pass to NumPy and JAX, whose stubs take only their own classes. A union of those classes
        would check that too, but makes mypy about four times as slow.
        """

        def __abs__(self) -> Any: ...
        def __add__(self, other: Any, /) -> Any: ...
        def __sub__(self, other: Any, /) -> Any: ...
        def __mul__(self, other: Any, /) -> Any: ...
        def __truediv__(self, other: Any, /) -> Any: ...
        def __mod__(self, other: Any, /) -> Any: ...
        def __pow__(self, other: Any, /) -> Any: ...
        def __lt__(self, other: Any, /) -> Any: ...
        def __le__(self, other: Any, /) -> Any: ...
        def __gt__(self, other: Any, /) -> Any: ...
        def __ge__(self, other: Any, /) -> Any: ...
        def __eq__(self, other: Any, /) -> Any: ...
        def __ne__(self, other: Any, /) -> Any: ...

else:
    type Array = Any

type ArrayLike = Any
"""What a user may give for an array: also a list, a frame or a sparse matrix. It is checked."""


def namespace(*trees: Any) -> ModuleType:
    """`jax.numpy` if any leaf belongs to JAX, else `numpy`."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def stop_gradient(tree: Any) -> Any:
    return tree if namespace(tree) is np else jax.lax.stop_gradient(tree)


def full_precision(dtype: np.dtype) -> contextlib.AbstractContextManager[None]:
    """Keep a GPU from rounding float32 factors. In float64, asking only bars fast CPU kernels."""
    return jax.default_matmul_precision(None if dtype == np.float64 else "highest")


@contextlib.contextmanager
def expecting_nans() -> Iterator[None]:
    """Let NaN pass, since it marks a point outside the domain or a result that is absent."""
    # Leaving JAX's context mutes a global `jax_debug_nans` in this thread, so enter it sparingly.
    unchecked = jax.debug_nans(False) if jax.debug_nans.value else contextlib.nullcontext()
    with np.errstate(all="ignore"), unchecked:
        yield


def as_leaf(value: Any) -> Any:
    """A list of numbers as an array, lest a pytree take it apart. Anything else as it is."""
    return namespace(value).asarray(value) if isinstance(value, list | tuple) else value


def with_entry(array: Array, index: Any, value: Array) -> Array:
    """`array` with `array[index] = value`. A NumPy array is written in place."""
    if isinstance(array, jax.Array):
        return array.at[index].set(value)
    array[index] = value
    return array


def plus_entry(array: Array, index: Any, value: Array) -> Array:
    """`array` with `array[index] += value`. A NumPy array is written in place."""
    if isinstance(array, jax.Array):
        return array.at[index].add(value)
    array[index] += value
    return array


class Node:
    """A pytree whose attributes are its children, except those listed in `_static`.

    Unlike a registered dataclass it is rebuilt without `__init__`, so a constructor is free to
    check and convert its arguments.
    """

    _static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[Iterable[Any], tuple[Any, ...]]:
        children = vars(self).copy()
        static = tuple(map(children.pop, self._static))
        return children.values(), (tuple(children), static)

    @classmethod
    def _unflatten(cls, structure: tuple[Any, ...], children: Any) -> Self:
        names, static = structure
        node = object.__new__(cls)
        vars(node).update(zip((*names, *cls._static), (*children, *static), strict=True))
        return node

    def replace(self, **changes: Any) -> Self:
        node = object.__new__(type(self))
        vars(node).update(vars(self), **changes)
        return node
