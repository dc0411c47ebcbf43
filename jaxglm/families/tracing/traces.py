"""How a user's function becomes data that JAX can cache on.

A cache keyed on a function's identity misses for every fresh lambda, and is stale once a value
that the function closes over has changed. So a user's function is traced anew for every fit. Its
arrays become pytree leaves, and its operations become the key.
"""

import pickle
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxglm.families.tracing.closures import with_fresh_arrays
from jaxglm.runtime.arrays import Array, is_traced


class Call(NamedTuple):
    """`function(parameters, arguments, named)`, with the shapes that it is traced for."""

    function: Callable[..., Array]
    inputs: tuple[Any, Any, Any]
    dtype: np.dtype
    """That of the rows."""

    def traced(self) -> tuple[TracedFunction, list[Array], Any]:
        """The trace, the values that the function closes over, and the shape of its result."""
        function, views = with_fresh_arrays(self.function)
        # A new lambda, since JAX remembers a function's trace by its identity.
        closed, result = jax.make_jaxpr(lambda *inputs: function(*inputs), return_shape=True)(
            *self.inputs
        )
        jaxpr = closed.jaxpr
        numbers: list[Array] = []
        if any(view.ndim == 0 for view in views):
            jaxpr, numbers = _with_literals_as_inputs(jaxpr)
        constants = [own_copy(constant) for constant in (*closed.consts, *numbers)]

        def run(constants: list[Array], *inputs: Array) -> list[Array]:
            count = len(closed.consts)
            return jax.core.eval_jaxpr(jaxpr, constants[:count], *constants[count:], *inputs)

        return TracedFunction(run, constants, self), constants, result


class TracedFunction:
    """A jaxpr that equals any other with the same operations."""

    def __init__(self, run: Callable[..., list[Array]], constants: list[Array], call: Call) -> None:
        def derivative(constants: list[Array], *inputs: Array) -> Any:
            return jax.jvp(
                lambda *inputs: run(constants, *inputs), inputs, tuple(map(_one, inputs))
            )

        inputs, self.dtype = jax.tree.leaves(call.inputs), call.dtype
        self.closed = jax.make_jaxpr(run)(constants, *inputs)
        self.key = _fingerprint(self.closed)
        if _has_derivative_rule(self.closed.jaxpr):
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

    def __call__(self, constants: list[Array], arguments: tuple[Array, ...], named: Any) -> Array:
        """`constants` are the values that were closed over, followed by the parameters."""
        # A float64 fit may be asked to predict inside a float32 program.
        with jax.enable_x64(jax.enable_x64.value or self.dtype == np.float64):
            pairs = zip(
                jax.tree.leaves((constants, arguments, named)), self.closed.in_avals, strict=True
            )
            (result,) = core.jaxpr_as_fun(self.closed)(*(jnp.asarray(x, a.dtype) for x, a in pairs))
            return jnp.asarray(result, jnp.result_type(jax.tree.leaves(arguments)[-1]))

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TracedFunction) and self.key == other.key


def own_copy(array: Array) -> Array:
    """A NumPy array is copied, since its owner may write to it later."""
    return array if isinstance(array, jax.Array) else np.array(array)


def _retrace(call: Call) -> TracedFunction:
    with jax.enable_x64(call.dtype == np.float64):
        return call.traced()[0]


def _one(array: Array) -> Array:
    """A tangent for `array`, which may also hold integers or a key."""
    is_float = jnp.issubdtype(array.dtype, jnp.floating)
    return jnp.ones_like(array) if is_float else np.zeros(array.shape, jax.dtypes.float0)


def _with_literals_as_inputs(jaxpr: core.Jaxpr) -> tuple[core.Jaxpr, list[Array]]:
    """The jaxpr with a leading input for each finite float that is written in it, and those floats.

    JAX writes the value of a 0-d NumPy array into a jaxpr, where it looks like any other number.
    """
    lifted: dict[core.Var, Array] = {}

    def lift(atom: Any) -> Any:
        is_float = isinstance(atom, core.Literal) and np.asarray(atom.val).dtype.kind == "f"
        if not (is_float and np.all(np.isfinite(atom.val))):
            return atom
        lifted[variable := core.Var(atom.aval)] = np.asarray(atom.val, atom.aval.dtype)
        return variable

    eqns = [eqn.replace(invars=list(map(lift, eqn.invars))) for eqn in jaxpr.eqns]
    return jaxpr.replace(invars=[*lifted, *jaxpr.invars], eqns=eqns), list(lifted.values())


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
