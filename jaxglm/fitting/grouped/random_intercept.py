"""The maximum of a mixed model's likelihood, and the number of nodes that it takes."""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxglm._status import Cause, ConvergenceError, Status
from jaxglm.families import Gaussian, Likelihood, positive, real
from jaxglm.fitting.grouped.independence import IndependenceFit
from jaxglm.fitting.grouped.maximum import find_maximum, grouped_fit, require_solution
from jaxglm.fitting.result.fit import Fit
from jaxglm.linalg.dense import absolute_spectrum, invert
from jaxglm.linalg.hessian import along
from jaxglm.objectives.coefficient_map import CoefficientMap
from jaxglm.objectives.grouped.quadrature import Rule, kernel_terms
from jaxglm.objectives.grouped.random_intercept import MarginalLikelihood
from jaxglm.objectives.protocol import LogLikelihood
from jaxglm.optimize.homotopy import Origin
from jaxglm.optimize.implicit import Optimum
from jaxglm.optimize.newton import Evaluation
from jaxglm.runtime.arrays import Array

NODE_COUNTS = (15, 31, 63, 127, 255, 511)
"""The default tries these numbers of nodes, each checked against the next."""
_ERROR_PER_GROUP, _ERROR_IN_ALL = 1e-7, 1e-3
"""The errors in the log-likelihood that leave the digits of a summary as they are."""
_WORST_ERROR = 1e-4
"""The error per group above which the last number of nodes gives no result."""
_ZERO_SD = 1e-4
"""A `group_sd` under this share of its standard error is zero, but for the solver's tolerance."""
_LEAST_FIRST_VARIANCE = 0.1
"""As a share of a group mean's sampling variance. Zero would be a stationary point."""
_EXACT_FIT = 1e-24
"""A variance within groups under this share of the GLM's is rounding."""

_FLAT = "the likelihood is flat in some direction, so the data do not determine every parameter"
_UNBOUNDED = (
    "the terms and the groups together may predict the response perfectly, so that the likelihood "
    "rises for ever; or it may not be smooth, as where an intercept can take the mean out of range"
)


class MixedFit(NamedTuple):
    fit: Fit
    nodes: int
    error: float
    """In the log-likelihood, if no number of nodes was enough; else zero."""
    modes: np.ndarray
    mode_sds: np.ndarray


def with_random_intercept(family: Likelihood) -> Likelihood:
    """Add `group_sd`, and any dispersion, to the extras that the family estimates."""
    added = {"group_sd": real()} | (
        {"dispersion": positive()} if family.estimates_dispersion else {}
    )
    if taken := set(added) & set(family.extra):
        raise ValueError(f"`glmm` puts {', '.join(taken)} in `extra` itself. Rename the family's.")
    return family.replace(own_extra=family.own_extra | added, reads_extra_itself=True)


def is_linear(family: Likelihood) -> bool:
    """Tell whether Laplace's approximation is exact."""
    return isinstance(family, Gaussian) and family.canonical


def fit_random_intercept(glm: IndependenceFit, nodes: int | None) -> MixedFit:
    """Maximise with so many `nodes`; by default, again with more until they are enough."""
    problem, family = glm.problem, glm.problem.model.family
    _require_variation(glm)
    _, scores, curvatures = glm.data.map(kernel_terms)
    params, level = _first_guess(glm, scores, np.abs(curvatures)), np.mean(np.abs(curvatures))
    start = _given_start(glm, params)
    objective = MarginalLikelihood.of(glm.data, family, glm.placement)
    nodes = 1 if is_linear(family) else nodes
    count, error = (nodes, 0.0) if nodes else _enough_nodes(objective, params, NODE_COUNTS[0])
    used = spent = 0
    while count != used:
        used, objective = count, dataclasses.replace(objective, rule=Rule.of(count))
        params, optimum = _maximum(objective, glm, params, start, level, spent)
        start, spent = params, optimum.diagnostics.iterations
        if not nodes:
            count, error = _enough_nodes(objective, params, count)

    diagnostics, layout = optimum.diagnostics, problem.model.layout
    sd_at = int(family.split(np.arange(-len(layout.bounded), 0))["group_sd"])
    runaway = diagnostics.undetermined[[*range(layout.coef_count), sd_at]].any()
    # Where `group_sd` runs off to infinity, the error of the quadrature can feign a maximum.
    if runaway or error > _WORST_ERROR * len(glm.data.groups):
        diagnostics = diagnostics._replace(status=Status.NOT_CONVERGED)
    why = _FLAT if diagnostics.cause == Cause.NOT_IDENTIFIED else _UNBOUNDED
    require_solution(diagnostics, problem, "No maximum was found", why)

    optimum = optimum._replace(diagnostics=diagnostics)
    if is_linear(family):
        optimum = _without_cross_terms(optimum, layout.coef_count)
    loglik = objective.evaluate(params, np.zeros((len(params), 0))).merit
    optimum = glm.plus(_with_positive_sd(optimum, sd_at))
    fit = grouped_fit(optimum, problem, glm.fit.nobs, loglik=loglik)
    if family.estimates_dispersion:
        fit = dataclasses.replace(fit, dispersion=fit.extra["dispersion"])
    modes, precisions = objective.modes(params).T
    sd = np.copysign(fit.extra["group_sd"], params[sd_at])
    return MixedFit(fit, count, error, sd * modes, abs(sd) / np.sqrt(precisions))


def _require_variation(glm: IndependenceFit) -> None:
    family, groups, y = glm.fit.family, glm.data.groups, glm.data.rows.response
    discrete = family.levels or (family.takes_trials and np.isin(y, (0, 1)).all())
    if discrete and not groups.varies(y).any():
        raise ConvergenceError(
            "The response is the same throughout each group, so nothing bounds `group_sd`. Check "
            "`group`, or fit one row per group with `glm`."
        )
    if family.estimates_dispersion and groups.sizes.max() == 1:
        raise ValueError(
            "Every group has one row, so `group_sd` cannot be told from the dispersion."
        )


def _first_guess(glm: IndependenceFit, scores: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Take the GLM, and estimate the variances from the spread of its groups' scores."""
    fit, groups = glm.fit, glm.data.groups
    totals, weights = groups.sums(scores), groups.sums(curvatures)
    free, dispersion = fit.family.split(glm.data.free), 1.0
    for name, parameter in fit.family.estimated.items():
        if np.isnan(fit.extra_se[name]).any():  # on an edge, from which nothing would move it
            free[name] = np.asarray(parameter.unconstrain(np.asarray(parameter.start, float)))
    if fit.family.estimates_dispersion:
        within = scores - curvatures * groups.repeat(totals / weights)
        share = np.mean(within**2) / np.mean(scores**2) / (1 - len(groups) / len(within))
        if glm.fits_exactly or not share > _EXACT_FIT:
            raise ValueError("The terms and groups fit every row exactly: the dispersion is 0.")
        dispersion = fit.dispersion * min(share, 1)
        free["dispersion"] = np.log(dispersion)
    excess = np.sum(totals**2 - dispersion * weights) / np.sum(weights**2)
    free["group_sd"] = np.sqrt(max(excess, _LEAST_FIRST_VARIANCE * dispersion / np.mean(weights)))
    extras = [np.ravel(free[name]) for name in glm.problem.model.family.estimated]
    return np.concatenate([np.zeros_like(glm.start), *extras])


def _given_start(glm: IndependenceFit, guess: np.ndarray) -> np.ndarray:
    """Put what the user gave as `start` in the place of the `guess`."""
    family, width, start = glm.problem.model.family, len(glm.start), guess.copy()
    start[:width] = glm.start
    for name, at in family.split(np.arange(width, len(guess))).items():
        given = glm.problem.start.get(name)
        if given is not None and (name != "group_sd" or given != 0):  # zero is stationary
            shift = glm.centres @ glm.basis @ glm.start if name == family.holds_intercept else 0
            start[at] = family.estimated[name].unconstrain(given) - shift
    return start


def _enough_nodes(
    objective: MarginalLikelihood, params: np.ndarray, least: int
) -> tuple[int, float]:
    logliks = functools.cache(lambda count: objective.group_logliks(params, Rule.of(count)))
    allowed = min(_ERROR_PER_GROUP * objective.count, _ERROR_IN_ALL)
    for count, more in itertools.pairwise(NODE_COUNTS[NODE_COUNTS.index(least) :]):
        if not (error := np.abs(logliks(count) - logliks(more)).sum()) > allowed:
            return count, 0.0
    return count, error


class _Scaled(LogLikelihood):
    """An objective about `centre`, in `coordinates` that make its information about 1 there."""

    def __init__(
        self, objective: MarginalLikelihood, centre: np.ndarray, width: int, bounded: np.ndarray
    ) -> None:
        self._objective, self._first = objective, objective.evaluate(centre)
        self._information = information = np.asarray(self._first.information)
        # A bounded extra has no units, and its curvature may be nearly zero.
        axes = np.diag(np.where(bounded, objective.count, np.abs(np.diag(information))) ** -0.5)
        if width:
            values, vectors = absolute_spectrum(information[:width, :width])
            axes[:width, :width] = vectors / np.sqrt(values)
        self.coordinates = CoefficientMap(centre, axes)

    def evaluate(self, params: Array, basis: Array | None = None) -> Evaluation:
        point, first = self.coordinates.point(params, basis), self._first
        if params.any():
            return self._objective.evaluate(point.params, point.basis)
        information = along(point.basis, self._information)
        return first._replace(score=first.score @ point.basis, information=information)


def _maximum(
    objective: MarginalLikelihood,
    glm: IndependenceFit,
    centre: np.ndarray,
    start: np.ndarray,
    curvature: float,
    spent: int,
) -> tuple[np.ndarray, Optimum]:
    """Return the objective's best parameters, and as an optimum the change from the GLM."""
    layout, width, eta = glm.problem.model.layout, len(glm.start), glm.data.offset
    bounded = np.array((False,) * width + layout.bounded)
    scaled, level = _Scaled(objective, centre, width, bounded), curvature / glm.fit.dispersion
    axes = linalg.block_diag(glm.basis, np.eye(len(layout.bounded)))
    axes[layout.threshold_shares > 0, :width] = glm.centres @ glm.basis
    to_user = CoefficientMap(np.zeros(len(axes)), axes).after(scaled.coordinates)
    origin = Origin(np.float64(1), level * (eta @ eta), min(level, 1), np.False_, ~bounded)
    start = np.linalg.solve(scaled.coordinates.axes, start - centre)
    point, found = find_maximum(scaled, glm.problem, to_user, origin, start, spent)
    return scaled.coordinates.at(point), found


def _without_cross_terms(optimum: Optimum, count: int) -> Optimum:
    """Follow lme4: a linear model's expected information has none between means and variances."""
    axes = optimum.diagnostics.axes.copy()
    cross, extras = np.split(axes @ optimum.inverse @ axes[count:].T, [count])
    axes[:count] -= cross @ invert(extras) @ axes[count:]
    return optimum._replace(diagnostics=optimum.diagnostics._replace(axes=axes))


def _with_positive_sd(optimum: Optimum, at: int) -> Optimum:
    """The likelihood is even in `group_sd`, so a maximum at zero is found as any other is."""
    params, diagnostics, axes = optimum.params, optimum.diagnostics, optimum.diagnostics.axes
    signs = np.ones(len(params))
    is_zero = params[at] ** 2 < _ZERO_SD**2 * (axes[at] @ optimum.inverse @ axes[at])
    signs[at] = 0 if is_zero else np.sign(params[at])
    diagnostics = diagnostics._replace(axes=axes * signs[:, None], constrained=signs == 0)
    return optimum._replace(params=params * signs + 0.0, diagnostics=diagnostics)
