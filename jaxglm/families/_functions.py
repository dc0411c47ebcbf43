"""Functions of one row, and how a user's function becomes data that JAX can cache on.

A cache keyed on a function's identity misses for every fresh lambda, and is stale once a value
that the function closes over has changed. So a user's function is traced anew for every fit. The
arrays that it closes over become pytree leaves, and the operations become the key.
"""

import functools
import inspect
import pickle
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxglm._arrays import Array, Node, is_traced

Values = Mapping[str, Array]
"""The `extra` parameters and one row's `columns`, by name."""


class RowFunction(Node):
    """`function(*arguments, **those values that it names)`, for one row."""

    _static = ("function", "role", "arity", "names", "required")

    def __init__(self, function: Callable[..., Array], role: str, arity: int) -> None:
        if not callable(function):
            raise TypeError(f"`{role}` must be a function, not {function!r}.")
        further = [
            parameter
            for parameter in list(inspect.signature(function).parameters.values())[arity:]
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        ]
        self.function, self.role, self.arity = function, role, arity
        self.names = tuple(parameter.name for parameter in further)
        self.required = tuple(p.name for p in further if p.default is p.empty)
        self.constants: list[Array] | None = None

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
            return self.function(*arguments, **named)
        return self.function(self.constants, arguments, named)

    def staged(self, values: Values, dtype: np.dtype) -> Self:
        """This function as it behaves now, for scalar arguments and `values` of these shapes."""
        if self.built_in or self.constants is not None:
            return self
        shapes = {name: value.shape for name, value in self._pick(values).items()}
        call = _Call(self.function, self.arity, shapes, dtype)
        try:
            closed, result = call.traced()
        except (TypeError, IndexError, ValueError) as error:
            raise TypeError(
                f"`{self.role}` failed when called with the scalars of one row. Write it with "
                f"jax.numpy, and with `jnp.where` in place of `if`. The error was: {error}"
            ) from error
        if getattr(result, "shape", None) != ():
            raise ValueError(
                f"`{self.role}` must return one number for one row, but returned {result}. "
                "Pass values that differ by row through `columns`."
            )
        # A NumPy constant is copied, since its owner may write to it later.
        constants = [c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]
        trace = _Trace(closed, constants, call)
        return self.replace(function=trace, names=tuple(shapes), constants=constants)

    def _pick(self, values: Values) -> dict[str, Array]:
        for name in self.required:
            if name not in values:
                raise ValueError(
                    f"`{self.role}` takes `{name}`, which was not given. Declare it in `extra`, "
                    f"or pass a value per row as columns={{{name!r}: ...}}."
                )
        return {name: values[name] for name in self.names if name in values}


class _Call(NamedTuple):
    """A user's function, with the shapes that it is traced for."""

    function: Callable[..., Array]
    arity: int
    shapes: dict[str, tuple[int, ...]]
    dtype: np.dtype

    def traced(self) -> tuple[core.ClosedJaxpr, Any]:
        arguments = (jax.ShapeDtypeStruct((), self.dtype),) * self.arity
        named = {k: jax.ShapeDtypeStruct(shape, self.dtype) for k, shape in self.shapes.items()}
        return jax.make_jaxpr(
            lambda arguments, named: self.function(*arguments, **named), return_shape=True
        )(arguments, named)


def _retrace(call: _Call) -> "_Trace":
    with jax.enable_x64(call.dtype == np.float64):
        closed = call.traced()[0]
        return _Trace(closed, closed.consts, call)


class _Trace:
    """A jaxpr that equals any other with the same operations."""

    def __init__(self, closed: core.ClosedJaxpr, constants: list[Array], call: _Call) -> None:
        def run(constants: list[Array], *inputs: Array) -> list[Array]:
            return jax.core.eval_jaxpr(closed.jaxpr, constants, *inputs)

        def derivative(constants: list[Array], *inputs: Array) -> Any:
            return jax.jvp(functools.partial(run, constants), inputs, inputs)

        inputs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in closed.in_avals]
        self.dtype = inputs[0].dtype
        # Traced again with the constants as arguments: while anything holds JAX's float64 form of
        # a NumPy array, its owner's float32 programs are handed that form too, and fail.
        self.closed = jax.make_jaxpr(run)(constants, *inputs) if constants else closed
        self.key = _fingerprint(self.closed)
        if _has_derivative_rule(closed.jaxpr):
            # A derivative rule is Python code until it is used, and may hide values of its own.
            self.key = (self.key, _fingerprint(jax.make_jaxpr(derivative)(constants, *inputs)))
        self.hash = hash(self.key)
        # JAX's caches keep a trace, and must not keep a tracer through the function's closure.
        self.call = None if is_traced(constants) else call

    def __reduce__(self) -> Any:
        """A jaxpr does not pickle, so its function does. The constants travel as leaves."""
        if self.call is None:
            raise pickle.PicklingError("A function that closed over a traced value cannot pickle.")
        return _retrace, (self.call,)

    def __call__(
        self, constants: list[Array], arguments: tuple[Array, ...], named: Values
    ) -> Array:
        # A float64 fit may be asked to predict inside a float32 program.
        with jax.enable_x64(jax.enable_x64.value or self.dtype == np.float64):
            pairs = zip(
                jax.tree.leaves((constants, arguments, named)), self.closed.in_avals, strict=True
            )
            (result,) = core.jaxpr_as_fun(self.closed)(*(jnp.asarray(x, a.dtype) for x, a in pairs))
            return jnp.asarray(result, jnp.result_type(arguments[0]))

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Trace) and self.key == other.key


def _has_derivative_rule(jaxpr: core.Jaxpr) -> bool:
    here = any(eqn.primitive.name == "custom_jvp_call" for eqn in jaxpr.eqns)
    return here or any(map(_has_derivative_rule, core.subjaxprs(jaxpr)))


def _fingerprint(item: Any) -> Hashable:
    """Everything that decides what a jaxpr computes, with the values of nested constants."""
    if isinstance(item, tuple | list):
        return tuple(_fingerprint(part) for part in item)
    if isinstance(item, jax.Array | np.ndarray | np.generic | float):
        array = np.asarray(item)
        return array.dtype.str, array.shape, array.tobytes()
    if not isinstance(item, core.Jaxpr | core.ClosedJaxpr):
        return item
    jaxpr = getattr(item, "jaxpr", item)
    numbers: dict[Any, int] = {}

    def name(var: Any) -> Hashable:
        if isinstance(var, core.Literal):
            return _fingerprint(np.asarray(var.val)), var.aval
        return numbers.setdefault(var, len(numbers)), var.aval

    def equation(eqn: core.JaxprEqn) -> Hashable:
        rules = eqn.primitive.name == "custom_jvp_call"
        params = {"call_jaxpr": eqn.params["call_jaxpr"]} if rules else eqn.params
        variables = tuple(map(name, (*eqn.invars, *eqn.outvars)))
        return eqn.primitive.name, variables, _fingerprint(list(params.items()))

    return (
        tuple(map(name, (*jaxpr.constvars, *jaxpr.invars))),
        tuple(map(equation, jaxpr.eqns)),
        tuple(map(name, jaxpr.outvars)),
        _fingerprint(getattr(item, "consts", ())),
    )
