"""What a user's function closes over: a copy with fresh views of it, and a comparison by it.

JAX caches its conversion of a NumPy array by the array's identity alone, for as long as any
compiled program holds the result. Once a float32 program has closed over an array, a float64 trace
is therefore handed the rounded values. A view is another object, and is converted anew.
"""

import contextlib
import copy
import dis
import functools
import operator
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np

_LIBRARIES = frozenset({"builtins", "jax", "jaxglm", "jaxlib", "math", "numpy", "pandas", "scipy"})
"""Their objects and global variables hold none of the user's arrays, and are not searched."""
_DEEPEST = 20
"""References followed in a row. A function may hold an object that leads to a whole application."""
_MOST_COMPARED = 2**12
"""The entries of an array that are compared each time that a family is passed to `jit`."""
_IMPURE = frozenset(
    {"__import__", "eval", "exec", "globals", "input", "open", "random"}
    | {"fromfile", "genfromtxt", "load", "loadtxt", "memmap"}
)
"""By these names, code may read something other than its variables: a file, or a generator."""
_Jitted = type(jax.nn.sigmoid)
"""The type of a function that `jax.jit` has wrapped."""


def with_fresh_arrays(function: Callable[..., Any]) -> tuple[Callable[..., Any], list[np.ndarray]]:
    """The copy and its views. Only what leads to an array is copied, and nothing is changed."""
    views: list[np.ndarray] = []
    seen: dict[int, tuple[Any, Any]] = {}

    def fresh(item: Any, depth: int) -> Any:
        if isinstance(item, np.ndarray):
            views.append(item.view())
            return views[-1]
        if id(item) not in seen and depth < _DEEPEST:
            # This entry ends a cycle, and keeps the id from being reused. A derivative rule calls
            # the function that it belongs to, and so must find the copy there.
            own = copy.copy(item) if isinstance(item, jax.custom_jvp) else item
            seen[id(item)] = item, own
            parts, rebuild = _referents(own)
            copies = [fresh(part, depth + 1) for part in parts]
            if any(map(operator.is_not, copies, parts, strict=True)):
                seen[id(item)] = item, rebuild(*copies)
        return seen[id(item)][1] if id(item) in seen else item

    return fresh(function, 0), views


class ByCode:
    """A function that equals any other with the same code, and the same values in what it reads.

    If it reads something that may change unseen, such as an object of the user's, it equals only
    itself.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        try:
            self._key = _contents(function, 0)
        except _OpaqueError:
            self._key = function

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByCode) and self._key == other._key

    def __reduce__(self) -> Any:
        return ByCode, (self.function,)


class _OpaqueError(Exception):
    pass


def _contents(item: Any, depth: int) -> Hashable:
    if item is None or type(item) in (bool, int, float, str):
        return repr(item)  # it tells 1 from 1.0, and NaN equals itself
    if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biuf":
        if item.size > _MOST_COMPARED:
            raise _OpaqueError
        return item.dtype, item.shape, item.tobytes()
    home = item.__name__ if isinstance(item, types.ModuleType) else getattr(item, "__module__", "")
    if type(item) in (types.FunctionType, functools.partial, tuple, list, dict):
        if depth > _DEEPEST:  # as in a function that calls itself
            raise _OpaqueError
        label: Any = tuple(item) if type(item) is dict else getattr(item, "__code__", type(item))
        if isinstance(label, types.CodeType) and _is_users(home or "") and _reads_unseen(label):
            raise _OpaqueError
        parts = *_referents(item)[0], getattr(item, "__dict__", None)
        return label, tuple(_contents(part, depth + 1) for part in parts)
    is_pure = (home or "").partition(".")[0] in ("jax", "math", "numpy")
    if isinstance(item, types.ModuleType | _Jitted | np.ufunc) and is_pure:
        return item
    raise _OpaqueError


def _reads_unseen(code: types.CodeType) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    imports = any(step.opname == "IMPORT_NAME" for step in dis.get_instructions(code))
    return imports or not _IMPURE.isdisjoint(code.co_names) or any(map(_reads_unseen, inner))


def _referents(item: Any) -> tuple[list[Any], Callable[..., Any]]:
    """What `item` refers to, and a function that makes its like from such parts."""
    if isinstance(item, types.FunctionType):
        return _function_parts(item)
    if isinstance(item, types.MethodType):
        return [item.__func__, item.__self__], types.MethodType
    if isinstance(item, functools.partial):
        parts = [item.func, item.keywords, *item.args]
        return parts, lambda function, named, *given: functools.partial(function, *given, **named)
    if isinstance(item, _Jitted):  # it would answer from its own cache of traces
        return [item.__wrapped__], lambda function: function  # type: ignore[attr-defined]
    if type(item) is dict:
        return list(item.values()), lambda *values: dict(zip(item, values, strict=True))
    if type(item) in (tuple, list) or (isinstance(item, tuple) and hasattr(item, "_make")):
        return list(item), lambda *values: getattr(item, "_make", type(item))(values)
    if isinstance(item, jax.custom_jvp):
        return [vars(item)], functools.partial(_updated, item)
    if _is_users(type(item).__module__) and type(getattr(item, "__dict__", None)) is dict:
        return [vars(item)], lambda attributes: _updated(copy.copy(item), attributes)
    return [], lambda: item


def _function_parts(function: types.FunctionType) -> tuple[list[Any], Callable[..., Any]]:
    code, scope, cells = function.__code__, function.__globals__, function.__closure__ or ()
    names = _names_in(code) if _is_users(scope.get("__name__", "")) else ()
    contents = {}
    for index, cell in enumerate(cells):
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            contents[index] = cell.cell_contents

    def rebuild(used: dict, contents: dict, defaults: Any, named: Any) -> types.FunctionType:
        closure = [
            types.CellType(contents[i]) if i in contents else cell for i, cell in enumerate(cells)
        ]
        rebuilt = types.FunctionType(code, scope | used, None, defaults, tuple(closure))
        rebuilt.__kwdefaults__ = named
        return functools.update_wrapper(rebuilt, function)  # type: ignore[return-value]

    used = {name: scope[name] for name in names if name in scope}
    return [used, contents, function.__defaults__, function.__kwdefaults__], rebuild


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_users(module: str) -> bool:
    return module.partition(".")[0] not in _LIBRARIES


def _updated(item: Any, attributes: dict[str, Any]) -> Any:
    vars(item).update(attributes)
    return item
