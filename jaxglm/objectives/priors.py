"""A prior that the user writes, over the coefficients and the estimated `extra`."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.families import Likelihood
from jaxglm.families.tracing.functions import RowFunction
from jaxglm.objectives.layout import Layout
from jaxglm.objectives.penalties import Penalty
from jaxglm.objectives.problem import RowModel
from jaxglm.runtime.arrays import Array, Node


class _LogDensity(RowFunction):
    called_with = "the coefficients, laid out as `Fit.coef` is"
    must_return = "one number, the sum of its terms"
    otherwise = ""


class Prior(Penalty):
    """Adds `logpdf(coef)` to the log-likelihood, so that the estimate is the posterior mode.

    Args:
        logpdf: a smooth JAX function of all coefficients, the intercept too, laid out as
            `Fit.coef` is. Its further arguments are filled by name from the estimated `extra`.
            The fit is differentiable in the arrays that it closes over. `Fit.log_evidence` needs
            it to include its normalising constant.
    """

    remark = "estimates are posterior modes, and standard errors come from the curvature there"

    def __init__(self, logpdf: Callable[..., Array]) -> None:
        self.logpdf = _LogDensity(logpdf, "logpdf", 1)

    def __repr__(self) -> str:
        return "Prior(...)"

    def staged(self, family: Likelihood, widths: tuple[int, ...], dtype: np.dtype) -> Self:
        """Return the prior as it behaves now, for designs of these `widths`."""
        if unknown := [name for name in self.logpdf.required if name not in family.estimated]:
            raise ValueError(
                f"The prior's `logpdf` takes {unknown}, but {family.name} estimates "
                f"{list(family.estimated) or 'no `extra`'}. Its first argument is the "
                "coefficients, and it may close over any other values."
            )
        layout = Layout.of(family, widths, False, ())
        coef = jax.eval_shape(layout.arrange, jax.ShapeDtypeStruct((layout.coef_count,), dtype))
        shapes = {name: np.shape(p.start) for name, p in family.estimated.items()}
        extra: Any = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}
        return self.replace(logpdf=self.logpdf.staged(extra, dtype, [coef]))


class LogPrior(Node):
    """A prior as the solver sees it: a `SmoothTerm` in its centred and unconstrained parameters.

    The solver's log-likelihood is the true one times the `dispersion`, and so is this. If
    `symmetric`, the user has a column for every class, where the solver has none for the last.
    """

    _static = ("symmetric",)

    def __init__(self, logpdf: RowFunction, dispersion: Array, symmetric: bool = False) -> None:
        self.logpdf, self.dispersion, self.symmetric = logpdf, dispersion, symmetric

    def __call__(self, model: RowModel, params: Array) -> Array:
        params, count = model.uncentred(params), model.layout.coef_count
        coef, extra = model.layout.arrange(params[:count]), model.family.values(params[count:])
        if self.symmetric:
            coef = jnp.column_stack([coef, jnp.zeros(len(coef), coef.dtype)])
            coef -= coef.mean(axis=1, keepdims=True)
        return self.dispersion * self.logpdf(coef, values=extra)
