"""The errors and warnings that a status becomes when a single fit is not being traced."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm._status import Cause, ConvergenceError, Status
from jaxglm._warnings import listed, warn
from jaxglm.backends.placement import compiled
from jaxglm.design.offsets import is_offset_column
from jaxglm.design.rows import Rows
from jaxglm.families import Family, Likelihood, ZeroInflated
from jaxglm.fitting.arguments import Inputs
from jaxglm.fitting.options import against_firth
from jaxglm.fitting.result.fit import Fit
from jaxglm.objectives.bounds import BOUNDS_RULE
from jaxglm.objectives.layout import Layout
from jaxglm.objectives.priors import LogPrior, Prior
from jaxglm.objectives.problem import RowModel
from jaxglm.runtime.arrays import Array

_CAUSES = {
    Cause.ITERATIONS: (
        "`max_iter` was reached. Raise it, pass a better `start`, or check that the likelihood "
        "has a maximum."
    ),
    Cause.NO_START: (
        "no coefficients were found at which every row's mean is one that the family allows. "
        "Add an intercept, choose a link that keeps the mean in range, or pass `start`."
    ),
    Cause.TOO_COARSE: (
        "{dtype} is too coarse for this design, whose columns are nearly collinear. "
        "Centre or orthogonalise them, add a Ridge penalty, or fit in float64."
    ),
    Cause.NOT_IDENTIFIED: (
        "the likelihood is flat in some direction, so the data do not determine every parameter. "
        "A column or an `extra` parameter may duplicate a term, or there may be no curvature."
    ),
    Cause.OPTIMISER: (
        "the optimiser did not meet the convergence check. Raise `max_iter`, use optax.lbfgs(), "
        "or add a Ridge penalty, without which a wide design often has no finite maximum."
    ),
    Cause.FLAGGED: (
        "the columns are aliased or nearly collinear, the data are separated, or the start or the "
        "maximum is not inside the range of the means. Leave out degenerate='flag' to resolve that."
    ),
    Cause.DISPERSION: (
        "no dispersion weighs the data against the prior, since the model can fit them exactly. "
        "Use a tighter prior, or a family whose dispersion is fixed."
    ),
    Cause.ABSENT_CLASS: (
        "some class has no rows, so its intercept is minus infinity. Leave it out of `classes`, "
        "or fit without an intercept."
    ),
    Cause.STALLED: (
        "the search stalled. The likelihood may be unbounded or not smooth, or a function may "
        "lose its digits in the tails (a Link takes `log_inverse` and `log_complement` for that). "
        "Try another `start` or a Ridge penalty."
    ),
}


class Names(NamedTuple):
    """The names by which messages refer to the data. By default they are positions."""

    coefficients: Sequence[str] | None = None
    response: str = "y"
    rows: np.ndarray | range | None = None

    def coefficient(self, index: int) -> str:
        return f"coef[{index}]" if self.coefficients is None else self.coefficients[index]

    def row(self, index: int) -> str:
        return f"row {index if self.rows is None else self.rows[index]}"


def raise_for_status(fit: Fit, cause: Cause, inputs: Inputs, rows: Rows, names: Names) -> None:
    status = Status(int(fit.status))
    if cause == Cause.FEW_REPEATS:
        raise ValueError(
            f"`freq_weights` sum to {float(fit.nobs):g}, which is less than the number of "
            "coefficients. They count repeated rows; for relative weights, use `weights`."
        )
    if status == Status.INVALID_INPUT:
        fit, inputs, rows = jax.device_get((fit, inputs, rows))
        raise ValueError(_what_is_invalid(fit, inputs, rows, names))
    if status == Status.NOT_CONVERGED and not inputs.choices.keep_last:
        if isinstance(inputs.penalty, Prior) and cause != Cause.DISPERSION:
            _refuse_prior(fit, inputs.penalty)
        if cause == Cause.NO_START and _is_custom(fit.family):
            raise ValueError(
                "The log-likelihood is NaN or infinite at every start that was tried. Check that "
                f"the custom functions are defined for each value of `{names.response}` and for "
                "the starts of `extra`, and that the link gives a mean that the family allows."
            )
        if _is_custom(fit.family):
            _refuse_nan_start(fit, inputs, rows, names)
        reason = _CAUSES[cause].format(dtype=rows.y.dtype)
        if isinstance(inputs.penalty, Prior) and cause == Cause.STALLED:
            reason += " A prior must be smooth too: for absolute values, use a Lasso."
        raise ConvergenceError(f"No maximum was found in {fit.iterations} iterations: {reason}")
    if message := limit_note(fit, names):
        warn(message)


def _refuse_prior(fit: Fit, prior: Prior) -> None:
    """A search never moves to where the prior is not finite, so it must have begun there."""
    term, model = LogPrior(prior.logpdf, 1.0), RowModel(fit.family, fit.layout)
    found = jax.value_and_grad(lambda at: term(model, at))(jnp.asarray(fit.estimates.finite))
    if not all(np.isfinite(part).all() for part in found):
        raise ValueError(
            "The prior's `logpdf` or its derivative is not finite at the start, where most "
            "coefficients are zero by default. Check the values that it uses, or pass a `start` "
            "at which its density is positive."
        )


def _refuse_nan_start(fit: Fit, inputs: Inputs, rows: Rows, names: Names) -> None:
    family = fit.family
    # The search tries other levels for the first predictor, and may have stalled far from here.
    if inputs.start or (len(family.parts) == 1 and fit.iterations > 0):
        return
    count, eta = _nan_rows_at_start(family, rows._replace(designs=()))
    at = [f"the predictor of `{k}` is {v:g}" for k, v in zip(family.parts, eta, strict=True)]
    at += [f"`{name}` is {p.start}" for name, p in family.estimated.items()]
    if count:
        raise ValueError(
            f"The log-likelihood or its derivative is NaN at the start in {count:g} rows, where "
            f"{' and '.join(at)}. Pass a `start` at which the custom functions are defined for "
            f"each value of `{names.response}`, or write them so that they hold there too."
        )


def limit_note(fit: Fit, names: Names, takes_penalty: bool = True) -> str | None:
    """Word the warning for a fit whose maximum is at infinity or on an edge, if it is."""
    if fit.status not in (Status.SEPARATED, Status.BOUNDARY):
        return None
    estimates, layout = fit.estimates, fit.layout
    affected = np.asarray(estimates.undetermined != 0)[: layout.coef_count]
    if fit.status == Status.BOUNDARY and estimates.has_cov:
        affected = np.isnan(layout.flatten(fit.se)) & ~estimates.aliased[: layout.coef_count]
    terms = [names.coefficient(int(j)) for j in np.flatnonzero(affected)]
    free = fit.family.split(np.asarray(estimates.undetermined)[layout.coef_count :])
    terms += [name for name, loose in free.items() if np.any(loose != 0)]
    named = listed(terms)
    if fit.status == Status.SEPARATED:
        if isinstance(fit.family, ZeroInflated) and not affected[layout.slices[0]].any():
            return _zero_part_note(fit, fit.family, named)
        firth = "" if against_firth(fit.family) else "Firth() or "
        penalty = f", or add penalty={firth}Ridge(strength)" if takes_penalty else ""
        return (
            f"Separation: some responses are predicted perfectly, so {named} cannot be estimated "
            "finitely. The other results are their limits. For finite estimates, merge or drop "
            f"those terms{penalty}."
        )
    if not terms:
        return (
            "The maximum is on the edge of the allowed range, as some fitted means lie on it. Wald "
            "tests and intervals are cautious there; likelihood ratios and profiles are sharper."
        )
    return (
        f"The maximum is on the edge of the allowed range, for {named}. What lies on the edge has "
        "no standard error, and the other standard errors take it as fixed."
    )


def _zero_part_note(fit: Fit, family: ZeroInflated, named: str) -> str:
    """Word the warning for a zero-inflated fit in which only the zero part diverges."""
    coef = fit.layout.flatten(fit.coef)[fit.layout.slices[1]]
    # An intercept that falls without limit leaves the other coefficients free to take any value.
    if np.isnan(coef[1:]).all() and not coef[0] > -np.inf:
        return (
            "The data have no excess zeros: the probability of a structural zero is estimated as "
            f"0, so {named} cannot be estimated finitely. The other estimates, their standard "
            f"errors and all intervals are those of the {family._count.name} model."
        )
    return (
        "Some rows have no excess zeros, or only zeros: their probability of a structural zero is "
        f"estimated as 0 or 1, so {named} cannot be estimated finitely. The other results are "
        "their limits. For finite estimates, merge or drop those terms, or add "
        "penalty=Ridge(strength)."
    )


def _is_custom(family: Likelihood) -> bool:
    return isinstance(family, Family) or any(link.name == "custom" for link in family.links)


def _what_is_invalid(fit: Fit, inputs: Inputs, rows: Rows, names: Names) -> str:
    if inputs.penalty is not None and not inputs.penalty.valid:
        return inputs.penalty.rule
    if inputs.dispersion is not None and not 0 < inputs.dispersion < np.inf:
        return f"`dispersion` must be positive and finite, not {inputs.dispersion}."
    if not rows.active.any():
        return "Every row has weight zero, so there is nothing to fit."
    return (
        fault_in(rows, inputs, fit.family, fit.layout, names)
        or (inputs.bounds and BOUNDS_RULE)
        or f"The squares of `X` overflow {rows.y.dtype}. Rescale its largest columns."
    )


def fault_in(
    rows: Rows, inputs: Inputs, family: Likelihood, layout: Layout, names: Names
) -> str | None:
    """Describe the first value in these rows that no fit could use, if there is one."""
    for name, value in family.fixed.items():
        if np.isnan(value).any():
            return f"`extra[{name!r}]` must be a number, but is NaN."
    active = rows.active
    if (
        rows.trials is not None
        and np.isnan(rows.trials).all()
        and np.isfinite(inputs.per_row.get("trials", np.nan)).any()
    ):
        return (
            f"With `trials`, `{names.response}` must count successes, but it holds proportions. "
            "Pass the trials as `weights`, or multiply by them."
        )

    checks = []
    for name, given in inputs.per_row.items():
        values = np.broadcast_to(np.ravel(given), active.shape)
        least = {"offset": "finite", "exposure": "finite and positive"}
        fine = values > 0 if name == "exposure" else (values >= 0) | (name == "offset")
        rule = least.get(name, "finite and not negative")
        checks.append((name, values, fine & np.isfinite(values), rule))
    if rows.trials is not None:
        checks.append((names.response, rows.trials, ~(rows.trials < 0), "zero or more"))
    for name, values in rows.columns.items():
        if is_offset_column(name):
            checks.append((name, values, np.isfinite(values), "finite"))
        else:
            checks.append((f"columns[{name!r}]", values, ~np.isnan(values), "a number"))
    checks.append((names.response, rows.y, np.isfinite(rows.y), "finite"))
    support = f"{family.support_text} ({family.name} family)"
    checks.append((names.response, rows.y, _supported(family, rows._replace(designs=())), support))
    for name, values, fine, rule in checks:
        if (bad := active & ~fine).any():
            row = int(np.argmax(bad))
            return f"`{name}` must be {rule}, but is {values[row]:g} in {names.row(row)}."
    return _what_is_wrong_with_x(rows, layout, names)


def _what_is_wrong_with_x(rows: Rows, layout: Layout, names: Names) -> str | None:
    for design, at in zip(rows.designs, layout.slices, strict=False):
        X = design.panels[0]
        if (bad := rows.active & np.isnan(X @ np.zeros(X.shape[1]))).any():
            row = int(np.argmax(bad))
            column = int(np.argmin(np.isfinite(X[row])))
            name = names.coefficient(at.start + design.intercept + column)
            where = f"column {column}" if names.coefficients is None else f"column `{name}`"
            return f"`X` must be finite, but is {X[row][column]} in {names.row(row)}, {where}."
    return None


@compiled
def _supported(family: Likelihood, rows: Rows) -> Array:
    values = family.starting_values
    return jax.vmap(lambda row: family.supports(row.response, values | row.columns))(rows)


@compiled
def _nan_rows_at_start(family: Likelihood, rows: Rows) -> tuple[Array, Array]:
    """Count the rows whose log-likelihood is NaN at the start, and give the predictors there."""
    values = family.starting_values
    mean = jnp.average(jnp.where(rows.active, rows.response, 0), weights=rows.weight)
    level = family.first_level(family.interior(mean, rows.weight.sum()), values)
    level = jnp.where(jnp.isfinite(level), level, 0)
    eta = jnp.zeros(len(family.parts), mean.dtype).at[0].set(level)
    is_nan = jax.vmap(lambda row: family.is_nan_at(row.response, eta, values | row.columns))(rows)
    return jnp.sum(is_nan & rows.active, dtype=eta.dtype), eta
