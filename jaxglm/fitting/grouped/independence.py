"""The GLM that takes the rows as independent, from which GEE and the mixed model set out.

It checks the data, and finds aliased columns and separation. Rows that it predicts perfectly stay
so whatever ties them to others. In the limit they say nothing, and so they are set aside.
"""

import warnings
from typing import Any

import jax
import numpy as np

from jaxglm._status import ConvergenceError, FitWarning, Status
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood, Values
from jaxglm.fitting.fit import fit_named
from jaxglm.fitting.grouped.maximum import column_basis, grouped_problem
from jaxglm.fitting.messages import Names
from jaxglm.fitting.options import MAX_ITER, Options
from jaxglm.fitting.result.prediction import predict
from jaxglm.objectives.grouped.groups import Groups, Labelled
from jaxglm.objectives.grouped.rows import GroupedRows, take
from jaxglm.optimize.implicit import Optimum
from jaxglm.runtime.arrays import Array, expecting_nans

_ROUNDING = 1e-14
"""Residuals below this share of the largest response are rounding."""


class IndependenceFit:
    """The GLM's `fit`, the `problem` of the grouped model, and the `data` that are left to fit.

    The offset of `data` is the GLM's linear predictor. Their coefficients are thus zero at the GLM,
    and `basis` takes them to the change in the user's coefficients.
    """

    @expecting_nans()
    def __init__(
        self,
        X: Any,
        y: Array,
        family: Likelihood,
        options: Options,
        names: Names,
        group: Labelled,
        within: np.ndarray | None = None,
        extended: Likelihood | None = None,
    ) -> None:
        """`within` orders a group's rows. `extended` is the family with the model's own extras."""
        if len(family.parts) > 1:
            raise ValueError(
                f"Groups need a family with one linear predictor, and {family.name} has "
                f"{len(family.parts)}. For its standard errors, use glm(..., cluster=)."
            )
        dense = np.asarray(X)
        rows, self.problem, self.placement = grouped_problem(dense, y, extended or family, options)
        start = {k: v for k, v in self.problem.start.items() if k in ("coef", *family.estimated)}
        own = options._replace(start=start, tol=None, max_iter=MAX_ITER, on_failure="error")
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            self.fit = fit = fit_named(X, y, family, False, own, names)[0]
        per_row = options.offset, options.exposure, options.columns
        eta = predict(fit, X, "link", *per_row)
        left = rows.active & np.isfinite(eta)
        aside = rows.active & ~left
        if fit.status == Status.SEPARATED:
            exact = family.levels or np.allclose(
                predict(fit, X, "response", *per_row)[aside], rows.response[aside]
            )
            loose = fit.estimates.undetermined[fit.layout.threshold_shares > 0].any()
            if loose or not (left.any() and exact):
                self._refuse_separation(names)

        groups = Groups.of(group, left, within)
        if len(groups) < 2:
            raise ValueError("`group` puts every row in one group, and at least two are needed.")
        counted = Groups.of(group, rows.active, within) if aside.any() else groups
        self.ranks = counted.ranks[left[counted.rows]]
        """Each row's position in its group, where the rows set aside keep theirs."""

        X, count = dense.take(groups.rows, axis=0), fit.layout.coef_count
        X[:, fit.estimates.aliased[:count]] = 0
        norms = np.sqrt(np.einsum("ij,ij->j", X, X))
        # Thresholds take up a constant, and would be nearly collinear with columns far from zero.
        self.centres = X.mean(axis=0) if family.holds_intercept else np.zeros(count)
        X -= self.centres
        # The GLM has judged the rank. Only what separates it can be lost with the rows set aside.
        qr = column_basis(X, norms * (fit.estimates.undetermined[:count] != 0))
        self.basis = qr.basis[:, ~qr.aliased]
        rows = take(rows._replace(designs=(), offset=eta), groups.rows)
        free = fit.estimates.finite[count:]
        self.data = GroupedRows(groups, rows, X @ self.basis, fit.family, free)

        self.start = np.zeros(self.basis.shape[1])
        """The coefficients of `data` that match the user's `start`."""
        if "coef" in start:
            change = start["coef"] - fit.estimates.finite[:count]
            self.start = X @ np.where(np.isfinite(change), change, 0) @ self.data.design

    def _refuse_separation(self, names: Names) -> None:
        diverging = ~np.isfinite(self.fit.coef) & ~self.fit.estimates.aliased[: len(self.fit.coef)]
        terms = ", ".join(names.coefficient(int(j)) for j in np.flatnonzero(diverging))
        raise ConvergenceError(
            f"Separation: {terms} cannot be estimated finitely, and leave nothing from which to "
            "learn about the groups. Merge or drop those terms."
        )

    @property
    def fits_exactly(self) -> bool:
        y, means = self.data.rows.response, self.data.map(_mean)
        return bool(np.abs(y - means).max() <= _ROUNDING * np.abs(y).max())

    def plus(self, change: Optimum) -> Optimum:
        """Add the GLM's coefficients, aliasing and separation to a `change` from them."""
        own, found, layout = self.fit.estimates, change.diagnostics, self.problem.model.layout

        def coefs(values: np.ndarray) -> np.ndarray:
            return np.pad(values[: layout.coef_count], (0, len(layout.bounded)))

        def with_thresholds(values: np.ndarray) -> np.ndarray:
            placed = coefs(values)
            placed[layout.threshold_shares > 0] = values[self.fit.layout.threshold_shares > 0]
            return placed

        found = found._replace(
            direction=found.direction + coefs(own.direction),
            undetermined=found.undetermined + coefs(own.undetermined),
            unsigned=found.unsigned | coefs(own.unsigned),
            aliased=coefs(own.aliased),
            null=jax.tree.map(with_thresholds, own.null),
        )
        return change._replace(params=change.params + coefs(own.finite), diagnostics=found)


def _mean(family: Likelihood, row: Rows, eta: Array, values: Values) -> Array:
    return family.mean(eta, values)
