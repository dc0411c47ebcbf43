"""Fits an elastic net at many strengths, and cross-validates its loss (Stone, 1974)."""

from typing import Any

import numpy as np

from jaxglm._status import Cause, Status
from jaxglm._warnings import warn
from jaxglm.design.rows import Rows
from jaxglm.families import Likelihood
from jaxglm.fitting.arguments import as_designs, gather, rows_of
from jaxglm.fitting.lasso.continuation import Continuation
from jaxglm.fitting.messages import Names, limit_note, raise_for_status
from jaxglm.fitting.options import Options
from jaxglm.fitting.problems import problem_of
from jaxglm.fitting.result.assemble import assemble
from jaxglm.fitting.result.fit import Fit
from jaxglm.objectives.penalties import ElasticNet
from jaxglm.objectives.row_terms import Totals
from jaxglm.optimize.implicit import Optimum
from jaxglm.runtime.arrays import Array
from jaxglm.runtime.progress import progress


def scored_by_deviance(family: Likelihood) -> bool:
    """Tell whether the loss is the deviance. If theta would rescale that, it is -2 loglik."""
    return family.has_deviance and not (any(family.sets_spread) and family.has_loglik)


class PathFitter:
    """Fits in float64 and NumPy. A strength multiplies the `ElasticNet` among the options."""

    def __init__(
        self, X: Any, y: Array, family: Likelihood, intercept: bool, options: Options, names: Names
    ) -> None:
        assert isinstance(options.penalty, ElasticNet)
        self._inputs, self._placement = gather(
            as_designs(X, family, intercept), y, family, options, "path"
        )
        with self._placement.scope():
            self.rows, self._names = rows_of(self._inputs, self._placement), names
            self._problem = problem_of(self._inputs, self.rows, self._placement)
            self._path = self._continuation(np.ones(len(self.rows.y), bool))
            self.largest = self._path.vanishing_strength()
            """The least strength at which all penalised coefficients are zero."""
            self._null = self._path.last
            if self.largest == np.inf:  # let a fit find the fault
                self._raise_if_failed(self._path.solve(1.0))

    def trace(self, strengths: Array) -> tuple[list[Fit], Array]:
        """Return the fit and the loss per unit of weight at each of the falling `strengths`.

        It raises if every fit fails, and warns if some do.
        """
        with self._placement.scope(), progress(len(strengths), "fit") as bar:
            optima = [self._null] * np.sum(strengths >= self.largest) if self.largest else []
            for optimum in self._path.follow_path(strengths[len(optima) :]):
                optima.append(optimum)
                bar.update()
            totals = list(self._path.totals(_params(optima)))
            fits = [self._fit(*pair)[0] for pair in zip(optima, totals, strict=True)]
            failed = _failed(optima)
            if failed.all():
                self._raise_if_failed(optima[0])
            loss = np.where(failed, np.nan, self._losses(totals, self.rows))
        if failed.any():
            warn(
                f"No maximum was found at {failed.sum()} of the strengths, the largest of them "
                f"{strengths[failed][0]:.3g}. Their results are NaN."
            )
        for strength, fit in zip(strengths, fits, strict=True):
            if note := limit_note(fit, self._names):
                warn(f"At strength {strength:.3g}, and perhaps others: {note}")
                break
        return fits, loss

    def cross_validate(self, strengths: Array, folds: Array) -> tuple[Array, Array]:
        """Return the mean held-out loss and its standard error. The folds are numbered from 0."""
        losses: list[Array] = []
        weights: list[Array] = []
        with self._placement.scope(), progress(len(strengths) * (folds.max() + 1), "fit") as bar:
            for fold in range(folds.max() + 1):
                training, held_out = (self._continuation((folds == fold) == k) for k in (0, 1))
                training.restart(self._null)
                share, optima = training.chosen.rows.total_weight / self.rows.total_weight, []
                for optimum in training.follow_path(share * strengths):
                    optima.append(optimum)
                    bar.update()
                loss = self._losses(list(held_out.totals(_params(optima))), held_out.chosen.rows)
                # A row that a fit rules out, by a mean beyond its range, has no likelihood.
                losses.append(
                    np.where(_failed(optima), np.nan, np.where(np.isnan(loss), np.inf, loss))
                )
                weights.append(held_out.chosen.rows.total_weight)
            mean = np.average(losses, 0, weights)
            variance = np.average((np.array(losses) - mean) ** 2, 0, weights)
            return mean, np.sqrt(variance / (len(losses) - 1))

    def _continuation(self, used: Array) -> Continuation:
        """Rows are left out by weight, so that X is not copied and nothing more is compiled."""
        repeats = 1.0 if self.rows.freq_weights is None else self.rows.freq_weights
        rows = self.rows._replace(freq_weights=np.where(used, repeats, 0))
        return Continuation(rows, self._problem, self._placement)

    def _losses(self, totals: list[Totals], rows: Rows) -> Array:
        if scored_by_deviance(self._problem.model.family):
            return np.array([total.deviance for total in totals]) / rows.total_weight
        return -2 * np.array([total.loglik for total in totals]) / rows.total_weight

    def _fit(self, optimum: Optimum, totals: Totals) -> tuple[Fit, Array]:
        optimum = Optimum(np.nan_to_num(optimum.params), None, totals, optimum.diagnostics)
        return assemble(self._path.chosen.backend, optimum, self._problem)

    def _raise_if_failed(self, optimum: Optimum) -> None:
        if optimum.diagnostics.status >= Status.NOT_CONVERGED:
            fit, cause = self._fit(optimum, *self._path.totals(_params([optimum])))
            raise_for_status(fit, Cause(int(cause)), self._inputs, self.rows, self._names)


def _failed(optima: list[Optimum]) -> Array:
    return np.array([optimum.diagnostics.status >= Status.NOT_CONVERGED for optimum in optima])


def _params(optima: list[Optimum]) -> Array:
    return np.nan_to_num([optimum.params for optimum in optima])
