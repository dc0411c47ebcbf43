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
from jaxglm.optimize.group_norms import GroupNorms
from jaxglm.optimize.proximal import AbsoluteValues, Box, Nonsmooth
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
        if layout.stacked:
            return xp.tile(xp.concatenate([lead, *self.centres[0]]), len(layout.parts))
        pieces = [piece for own in layout.per_predictor(self.centres) for piece in (lead, *own)]
        return xp.concatenate([*pieces, xp.zeros(len(layout.bounded), dtype)])

    def uncentred(self, array: Array | LowRank, back: bool = False) -> Any:
        """Take the solver's parameters to the user's, or `back`, along the first axis."""
        if self.centres is None:
            return array
        shifts = self.shifts(jax.tree.leaves(array)[0].dtype) * (1 if back else -1)
        if self.layout.stacked and not isinstance(array, LowRank):  # no matrix of P x K
            xp, width = namespace(array, shifts), self.layout.widths[0]
            moves = shifts[:width] @ array.reshape(len(self.layout.parts), width, -1)
            return array + xp.pad(moves[:, None], ((0, 0), (0, width - 1), (0, 0))).reshape(
                array.shape
            )
        takers, members = self.layout.constants
        ones = namespace(shifts).ones_like(shifts)
        return LowRank(ones, takers * ones[:, None], members * shifts[:, None]) @ array


class SmoothTerm(Protocol):
    """A pytree that adds a smooth function of the solver's parameters to the log-likelihood."""

    def __call__(self, model: RowModel, params: Array) -> Array: ...


class _SmoothNorms(NamedTuple):
    """A group lasso as a `SmoothTerm`, which it is in the groups that are not zero."""

    norms: GroupNorms

    def __call__(self, model: RowModel, params: Array) -> Array:
        return -self.norms.value(params)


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
    """The strength on each parameter's absolute value, or on the norm of its group."""
    groups: Array | None = None
    """For a group lasso, a row of zeros and ones for each group, which marks its parameters."""
    box: Box | None = None
    linear_term: Array | None = None
    """The slope of a linear penalty: a lasso whose signs are known."""
    smooth: SmoothTerm | None = None
    """What is neither linear nor quadratic, such as a prior. JAX differentiates it."""
    dispersion: Array | None = None
    """If the user has given it."""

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
        estimated = self.model.family.estimates_dispersion and self.dispersion is None
        return estimated and self.choices.prior

    def at_dispersion(self, dispersion: Array | None) -> Problem:
        if dispersion is None or not self.weighs_prior:
            return self
        prior: Any = self.smooth
        return self._replace(smooth=prior.replace(dispersion=dispersion))

    @property
    def nonsmooth(self) -> Nonsmooth | None:
        """The lasso, the group lasso and the bounds, as the solver takes them."""
        if self.lasso is None:
            box = self.box
            return box and AbsoluteValues(namespace(box).zeros_like(box.lower), box)
        if self.groups is None:
            return AbsoluteValues(self.lasso, self.box)
        return GroupNorms.of(self.groups, self.lasso)

    def held(self, params: Array) -> Array:
        """Mark the parameters that a lasso has set to zero, or that lie on a bound."""
        term = self.nonsmooth
        return np.zeros(params.shape, bool) if term is None else term.held(params)

    def within_bounds(self, params: Array) -> Array:
        """Clip the parameters. One that is on its bound then moves with it."""
        return params if self.box is None else self.box.clip(params)

    def smooth_near(self, params: Array) -> Problem:
        """Return the smooth problem that agrees with this one in whatever is not `held`."""
        smooth = self._replace(lasso=None, groups=None, box=None)
        if self.lasso is None:
            return smooth
        if self.groups is None:
            return smooth._replace(linear_term=self.lasso * namespace(params).sign(params))
        return smooth._replace(smooth=_SmoothNorms(GroupNorms.of(self.groups, self.lasso)))
