"""`glmm`: a generalized linear model with a normal random intercept."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.correlated._groups import Labelled, read
from jaxglm.correlated._independent import Independent
from jaxglm.correlated._mixed import MixedModel
from jaxglm.correlated._model import ending
from jaxglm.correlated._quadrature import Marginal, Rule, kernel_terms
from jaxglm.correlated._result import Solution, as_fit, find_maximum
from jaxglm.families import Gaussian, Likelihood, as_family, positive, real
from jaxglm.fitting import Cause, ConvergenceError, Layout, Options, Place, Status, warn
from jaxglm.models import Sample, callers_names
from jaxglm.solver import Origin, absolute_spectrum

_LADDER = (15, 31, 63, 127, 255, 511)
"""The default tries these numbers of nodes, each checked against the next."""
_ERROR_PER_GROUP, _ERROR_IN_ALL = 1e-7, 1e-3


def glmm(
    formula: str,
    data: Any,
    family: Likelihood | str,
    *,
    group: Any,
    nodes: int | None = None,
    weights: Any = None,
    freq_weights: Any = None,
    trials: Any = None,
    offset: Any = None,
    exposure: Any = None,
    columns: Mapping[str, Any] | None = None,
) -> MixedModel:
    """Fit a model in which each group adds its own normal intercept, by maximum likelihood.

    Args:
        formula: the fixed terms alone, such as "cured ~ treatment + age".
        family: any with one linear predictor and a log-likelihood.
        group: a column's name, or a label for each row. The rows may come in any order.
        nodes: of the adaptive Gauss-Hermite quadrature; 1 is Laplace's approximation. By default,
            as many as make the results good to the digits that `summary` shows.

    The other arguments are those of `glm`. `freq_weights` repeat a row within its group.
    """
    whole = isinstance(nodes, int | np.integer) and not isinstance(nodes, bool)
    if nodes is not None and not (whole and 1 <= nodes <= _LADDER[-1]):
        raise ValueError(f"`nodes` must be a whole number from 1 to {_LADDER[-1]}, not {nodes!r}.")
    family = _checked(as_family(family))
    options = Options(weights, freq_weights, trials, offset, exposure, columns)
    sample, family, labels = read(formula, data, family, options, callers_names(), group=group)
    return _fit(sample, family, labels["group"], nodes, group if isinstance(group, str) else None)


def _fit(
    sample: Sample, family: Likelihood, group: Labelled, nodes: int | None, column: str | None
) -> MixedModel:
    start, place = Independent(sample, family, group), Place.of(None)
    if (
        start.fit.status == Status.SEPARATED
        and not np.isfinite(start.fit.extra.get("thresholds", 0)).all()
    ):
        start.refuse_separation(sample)
    _require_variation(start)

    with place.scope():
        search = _Search(start, place)
        params, solution, count, error = search.run(1 if search.linear else nodes)
        marginal, at = search.marginal, search.position("group_sd")
        sd, logliks = params[at], marginal.logliks(params, Rule.of(count))
        # The likelihood is even in `group_sd`, so a maximum at zero is found as any other is.
        vanished = sd**2 < 1e-8 * solution.cov[at, at]
        flip = np.where(np.arange(len(params)) == at, np.sign(sd) * ~vanished, 1)
        solution = solution._replace(
            params=solution.params * flip, cov=solution.cov * np.outer(flip, flip)
        )
        estimates = start.moved(solution.estimates(start.basis.kept))
        pinned = np.arange(search.layout.size) == at + np.sum(~start.basis.kept)
        fit = as_fit(
            estimates,
            search.family,
            search.layout,
            nobs=start.fit.nobs,
            iterations=solution.notes.iterations,
            pinned=pinned & vanished,
            loglik=logliks.sum(),
        )
        modes, curvatures = marginal.modes(params).T

    if family.estimates_dispersion:
        fit = dataclasses.replace(fit, dispersion=fit.extra["dispersion"])
    sd = sd * ~vanished
    effects = pd.DataFrame(
        {"mode": sd * modes, "sd": abs(sd) / np.sqrt(curvatures)}, start.groups.labels
    )
    facts = [
        f"Adaptive Gauss-Hermite quadrature with {count} nodes"
        if count > 1
        else "Laplace's approximation"
    ]
    facts = [] if search.linear else facts
    if error:
        facts[0] += f", which leave an error of about {error:.1g} in the log-likelihood"
        warn(f"{facts[0]}: `group_sd` is very large, or the likelihood is not smooth in it.")
    edge = (
        "The groups differ no more than chance would have it: group_sd is 0." if vanished else None
    )
    title = [f"Random intercept for {start.groups}", family.description]
    notes = title, facts, ending(fit, sample, edge)
    refit = functools.partial(
        _fit, family=start.fit.family, group=group, nodes=nodes, column=column
    )
    return MixedModel(fit, sample, start.groups, *notes, refit, count, effects, group, column)


class _Search:
    """The maximisation, in the parameters of `Marginal`."""

    def __init__(self, start: Independent, place: Place) -> None:
        glm, self.start, self.width = start.fit, start, start.design.shape[1]
        added = {"group_sd": real()} | (
            {"dispersion": positive()} if glm.family.estimates_dispersion else {}
        )
        self.family = family = glm.family.replace(
            own_extra=glm.family.own_extra | added, reads_extra_itself=True
        )
        self.linear = isinstance(family, Gaussian) and family.canonical
        self.names = [name for name, p in family.estimated.items() for _ in range(p.size)]
        self.layout = Layout.of(family, glm.layout.widths, False, glm.layout.options)
        self.marginal = Marginal(start, family, place)
        _, self.scores, self.curvatures = start.each_row(kernel_terms)
        self.curvatures = np.abs(self.curvatures)

    def position(self, name: str) -> int:
        return self.width + self.names.index(name)

    def run(self, nodes: int | None) -> tuple[np.ndarray, Solution, int, float]:
        """The maximum, the number of nodes, and their error if no number was enough."""
        params = self._first_guess()
        count, error = (nodes, 0.0) if nodes else self._enough(params, _LADDER[0])
        iterations = 0
        while True:
            params, solution = self._maximise(params, Rule.of(count))
            iterations += solution.notes.iterations
            used, (count, error) = count, (nodes, 0.0) if nodes else self._enough(params, count)
            if count == used:
                break
        notes = solution.notes._replace(iterations=iterations)
        runaway = notes.undetermined[[*range(self.width), self.position("group_sd")]].any()
        if notes.status == Status.NOT_CONVERGED or runaway:
            raise ConvergenceError(
                f"No maximum was found in {iterations} iterations: "
                + (
                    "the likelihood is flat in some direction, so the data do not tell `group_sd` "
                    "from the other parameters."
                    if notes.cause == Cause.NOT_IDENTIFIED
                    else "the terms and the groups together may predict the response perfectly, so "
                    "that the likelihood rises for ever, or it may not be smooth."
                )
            )
        return params, solution._replace(notes=notes), count, error

    def _first_guess(self) -> np.ndarray:
        """The GLM, and the variances that the spread of its groups' scores suggests."""
        glm, groups = self.start.fit, self.start.groups
        scores, curvatures = groups.sums(self.scores), groups.sums(self.curvatures)
        free = glm.family.split(self.start.free)
        for name, parameter in glm.family.estimated.items():
            if np.isnan(glm.extra_se[name]).any():  # on an edge, from which nothing would move it
                free[name] = np.asarray(parameter.unconstrain(np.asarray(parameter.start, float)))
        dispersion = 1.0
        if glm.family.estimates_dispersion:
            within = self.scores - self.curvatures * groups.spread(scores / curvatures)
            share = (
                np.sum(within**2)
                / np.sum(self.scores**2)
                * len(within)
                / (len(within) - len(groups))
            )
            if not share > 1e-20:
                raise ValueError(
                    "The terms and the groups fit every row exactly, so the dispersion is 0."
                )
            dispersion = glm.dispersion * min(share, 1)
            free["dispersion"] = np.log(dispersion)
        excess = np.sum(scores**2 - dispersion * curvatures) / np.sum(curvatures**2)
        free["group_sd"] = np.sqrt(max(excess, 0.1 * dispersion / np.mean(curvatures)))
        return np.concatenate(
            [np.zeros(self.width), *(np.ravel(free[k]) for k in self.family.estimated)]
        )

    def _enough(self, params: np.ndarray, least: int) -> tuple[int, float]:
        logliks = functools.cache(lambda count: self.marginal.logliks(params, Rule.of(count)))
        allowed = min(_ERROR_PER_GROUP * self.marginal.count, _ERROR_IN_ALL)
        for count, more in itertools.pairwise(_LADDER[_LADDER.index(least) :]):
            if not (error := np.abs(logliks(count) - logliks(more)).sum()) > allowed:
                return count, 0.0
        return count, error

    def _maximise(self, centre: np.ndarray, rule: Rule) -> tuple[np.ndarray, Solution]:
        start, width, eye = self.start, self.width, np.eye(len(centre))
        loglik, score, information = self.marginal.derivatives(centre, eye, rule)
        # Coordinates in which the information is about 1. A bounded extra has no units.
        bounded = np.array((False,) * width + self.layout.bounded)
        axes = np.diag(np.where(bounded, len(start.design), np.abs(np.diag(information))) ** -0.5)
        if width:
            values, vectors = absolute_spectrum(information[:width, :width])
            axes[:width, :width] = vectors / np.sqrt(values)

        def objective(point: np.ndarray, basis: np.ndarray) -> Any:
            along = axes @ basis
            if point.any():
                return self.marginal.derivatives(centre + axes @ point, along, rule)
            return loglik, score @ along, along.T @ information @ along

        to_user = eye.copy()
        to_user[:width, :width] = start.basis.transform
        thresholds = np.array((False,) * width + self.layout.thresholds)
        to_user[thresholds, :width] = start.centres[start.basis.kept] @ start.basis.transform
        level = np.mean(self.curvatures) / np.nan_to_num(start.fit.dispersion, nan=1)
        size = level * (start.eta @ start.eta)
        origin = Origin(np.float64(1), size, min(level, 1), np.False_, ~bounded)
        point, found = find_maximum(objective, to_user @ axes, origin, self.family, self.layout)
        cov = found.cov
        if self.linear:  # as in lme4: the expected information has no cross terms
            is_coef = np.arange(len(centre)) < width
            cross = cov[:width, width:]
            given = cov[:width, :width] - cross @ np.linalg.pinv(cov[width:, width:]) @ cross.T
            cov = cov * (is_coef == is_coef[:, None])
            cov[:width, :width] = given
        return centre + axes @ point, found._replace(
            params=to_user @ centre + found.params, cov=cov
        )


def _checked(family: Likelihood) -> Likelihood:
    if not family.has_loglik:
        raise ValueError(
            f"{family.name} is a quasi-family: it has no likelihood to integrate. Use `gee`, or a "
            "family such as NegativeBinomial()."
        )
    if taken := {"group_sd", *["dispersion"] * family.estimates_dispersion} & set(family.extra):
        raise ValueError(f"`glmm` puts {', '.join(taken)} in `extra` itself. Rename the family's.")
    return family


def _require_variation(start: Independent) -> None:
    family, groups, rows = start.fit.family, start.groups, start.rows
    y = rows.response
    if (family.levels or (family.takes_trials and np.isin(y, (0, 1)).all())) and not groups.varies(
        y
    ).any():
        raise ConvergenceError(
            "The response is the same throughout each group, so nothing bounds `group_sd`. Check "
            "`group`, or fit one row per group with `glm`."
        )
    if family.estimates_dispersion and groups.sizes.max() == 1:
        raise ValueError(
            "Every group has one row, so `group_sd` cannot be told from the dispersion."
        )
