"""A fit's inputs, as the engine takes them: the rows, and everything else."""

import dataclasses
from typing import Any, Literal, NamedTuple, Protocol

import jax
import numpy as np

from jaxglm._plan import Plan
from jaxglm.families import Likelihood
from jaxglm.linalg.hessian import DENSE, Dense
from jaxglm.linalg.low_rank import LowRank
from jaxglm.objectives.layout import Layout
from jaxglm.runtime.arrays import Array, namespace


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Choices:
    """The user's options that change what is compiled."""

    expected: bool
    """Whether the covariance needs an expected information that differs from the observed."""
    fisher: bool
    cov: str | None
    keep_last: bool
    penalised: bool = False
    firth: bool = False
    prior: bool = False
    optimiser: Any = None
    """From optax."""
    resolves: bool = True
    """Whether aliasing, separation and edges are worked out. If not, such a fit fails."""
    symmetric: bool | None = None
    """If a multinomial's results are to be restated: whether with a column for every class."""
    evidence: Literal["prior", "ridge", "diagonal ridge"] | None = None
    """The kind of penalty under which the marginal likelihood is reported."""

    @property
    def robust(self) -> bool:
        return self.cov not in ("model", None)


class RowModel(NamedTuple):
    """What turns parameters and rows into log-likelihoods."""

    family: Likelihood
    layout: Layout
    centres: tuple[tuple[Array, ...], ...] | None = None
    """For each design, its `Design.centres`. The solver's coefficients are for centred columns."""
    hessian: Dense = DENSE
    """The structure in which sums over rows give their matrices."""

    def shifts(self, dtype: np.dtype) -> Array:
        """Return the centres, with an entry for each parameter."""
        xp, layout = namespace(self.centres), self.layout
        if self.centres is None:
            return np.zeros(layout.size, dtype)
        lead = xp.zeros(int(layout.intercept), dtype)
        pieces = [piece for own in layout.per_predictor(self.centres) for piece in (lead, *own)]
        return xp.concatenate([*pieces, xp.zeros(len(layout.bounded), dtype)])

    def uncentred(self, array: Array | LowRank, back: bool = False) -> Any:
        """Take the solver's parameters to the user's, or `back`, along the first axis."""
        if self.centres is None:
            return array
        takers, members = self.layout.constants
        shifts = self.shifts(jax.tree.leaves(array)[0].dtype) * (1 if back else -1)
        ones = namespace(shifts).ones_like(shifts)
        return LowRank(ones, takers * ones[:, None], members * shifts[:, None]) @ array


class SmoothTerm(Protocol):
    """A pytree that adds a smooth function of the solver's parameters to the log-likelihood."""

    def __call__(self, model: RowModel, params: Array) -> Array: ...


class Problem(NamedTuple):
    model: RowModel
    choices: Choices
    plan: Plan
    penalty: Array | LowRank | None
    """The Hessian of the penalty's quadratic part."""
    start: dict[str, Array]
    """What the user gave of the extras, and of all coefficients as one vector under "coef"."""
    tol: Array
    max_iter: Array
    clusters: tuple[Array, ...] = ()
    """For each way of clustering, a number for each row's cluster."""
    lasso: Array | None = None
    """The strength on each parameter's absolute value."""
    linear_term: Array | None = None
    """The slope of a linear penalty: a lasso whose signs are known."""
    smooth: SmoothTerm | None = None
    """What is neither linear nor quadratic, such as a prior. JAX differentiates it."""

    @property
    def falls_back(self) -> bool:
        """Whether the fallback takes over where Newton's method does not settle."""
        return self.plan.fallback and self.choices.resolves

    @property
    def reported_family(self) -> Likelihood:
        """The family of the result, where a multinomial is in the form that the user gave."""
        family, symmetric = self.model.family, self.choices.symmetric
        return family if symmetric is None else family.with_reference_column(symmetric)

    @property
    def weighs_prior(self) -> bool:
        """Whether the weight of a prior against the data depends on an estimated dispersion."""
        return self.model.family.estimates_dispersion and self.choices.prior

    def at_dispersion(self, dispersion: Array | None) -> Problem:
        if dispersion is None or not self.weighs_prior:
            return self
        prior: Any = self.smooth
        return self._replace(smooth=prior.replace(dispersion=dispersion))

    def with_signs_of(self, params: Array) -> Problem:
        """Return the smooth problem that agrees with this one at the signs of `params`."""
        if self.lasso is None:
            return self
        return self._replace(lasso=None, linear_term=self.lasso * namespace(params).sign(params))
