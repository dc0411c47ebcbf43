"""`path`: an elastic net at many strengths, and the choice of one by cross-validation."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxglm._status import Status
from jaxglm._warnings import warn
from jaxglm.families import Likelihood, as_family
from jaxglm.fitting.arguments import as_numbers
from jaxglm.fitting.lasso.cross_validation import PathFitter, scored_by_deviance
from jaxglm.fitting.options import MAX_ITER, PER_ROW, Options
from jaxglm.fitting.response import bind
from jaxglm.fitting.result.fit import Fit
from jaxglm.formula.frames.table import Table
from jaxglm.models.base.model import Model
from jaxglm.models.data.sample import Sample
from jaxglm.models.data.settled_options import with_settled_options
from jaxglm.models.folds import fold_codes
from jaxglm.models.glm import callers_names
from jaxglm.models.plots import Figure
from jaxglm.objectives.penalties import ElasticNet, GroupLasso, Lasso
lazy from jaxglm.models.plots.lasso_path import plot_path

type Strength = float | Literal["best", "one_se"]

# glmnet's ends of the grid. With more coefficients than rows, a weaker penalty nearly interpolates.
_MIN_RATIO, _MIN_RATIO_IF_WIDE = 1e-4, 0.01
_MARGIN = 1e-9  # keeps rounding from letting a coefficient in at the first strength


def path(
    X: Any,
    y: Any,
    family: Likelihood | str,
    *,
    l1_ratio: float = 1.0,
    strengths: int | Sequence[float] = 100,
    min_ratio: float | None = None,
    penalty_factors: Any = None,
    penalty: ElasticNet | None = None,
    folds: Any = None,
    seed: int = 0,
    intercept: bool = False,
    names: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    weights: Any = None,
    freq_weights: Any = None,
    trials: Any = None,
    offset: Any = None,
    exposure: Any = None,
    columns: Mapping[str, Any] | None = None,
    tol: float = 1e-4,
    max_iter: int = MAX_ITER,
) -> Path:
    """Fit a lasso, an elastic net or a group lasso at falling strengths, in float64.

    Call it as `path(X, y, family)` or as `path(formula, data, family)`. Columns are penalised as
    they are, not standardised. The grid and its warm starts follow Friedman, Hastie and
    Tibshirani (2010).

    Args:
        l1_ratio: as in `ElasticNet`; 1 is the lasso.
        strengths: their values, or their number. A number of them are spread evenly in the log,
            from the least at which all penalised coefficients are zero.
        min_ratio: the last of those over the first: by default 1e-4, or 0.01 if there are more
            coefficients than rows.
        penalty_factors: what multiplies the strength, for each column or in a dict by name, where
            the others keep 1. A factor of 0 leaves a coefficient free.
        penalty: what the strengths multiply, such as `GroupLasso(1, groups)`. It takes the place
            of `l1_ratio` and `penalty_factors`.
        folds: for cross-validation, their number, a label for each row, or a column's name.
        seed: for dealing the rows into a number of folds, which is done within each class of a
            binomial, multinomial or ordinal response.
        tol: the length of the last step, in standard errors.

    The other arguments are those of `glm` and `Model.from_arrays`.
    """
    given = locals()
    options = Options(**{name: given[name] for name in (*PER_ROW, "columns", "tol", "max_iter")})
    if not isinstance(X, str):
        family, y = bind(family, y, options)
        sample = Sample.from_arrays(X, y, family, names, intercept, options)
    elif intercept or names is not None:
        raise ValueError("`intercept` and `names` are for arrays; a formula states both itself.")
    else:
        taken = [folds] if isinstance(folds, str) else []
        sample, family = Sample.from_frame(X, y, as_family(family), options, callers_names(), taken)
        folds = Table(y).column(folds, "`folds`") if taken else folds

    if penalty is None:
        penalty = ElasticNet(_factors(penalty_factors, sample, family), l1_ratio)
    elif not isinstance(penalty, ElasticNet):
        raise TypeError(f"A path takes a Lasso, an ElasticNet or a GroupLasso, not {penalty!r}.")
    elif l1_ratio != 1 or penalty_factors is not None:
        raise ValueError("Give either `penalty`, or `l1_ratio` and `penalty_factors`.")
    penalised = dataclasses.replace(sample, options=sample.options._replace(penalty=penalty))
    options = with_settled_options(penalised, family).options
    fitter = PathFitter(
        sample.X, sample.y, family, sample.add_intercept, options, sample.known_as(family)
    )
    codes = None if folds is None else fold_codes(folds, seed, fitter.rows, family, sample)
    wide = len(sample.flat_names(family)) > fitter.rows.active.sum()
    grid = _grid(
        strengths,
        fitter.largest,
        (_MIN_RATIO_IF_WIDE if wide else _MIN_RATIO) if min_ratio is None else min_ratio,
    )
    fits, loss = fitter.trace(grid)
    held_out = None if codes is None else fitter.cross_validate(grid, codes)
    found = Path(grid, tuple(fits), loss, held_out, sample, family, penalty)
    if held_out is not None and min_ratio is None and isinstance(strengths, numbers.Integral):
        _warn_if_cut_short(found)
    return found


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Path:
    """The result of `path`. Its tables have a row for each strength, the largest first.

    Wherever a strength is asked for, it may be any number, "best" or "one_se".
    """

    _strengths: np.ndarray
    _fits: tuple[Fit, ...]
    _loss: np.ndarray
    _held_out: tuple[np.ndarray, np.ndarray] | None
    _sample: Sample
    _family: Likelihood
    _unit: ElasticNet

    @property
    def strengths(self) -> np.ndarray:
        return self._strengths.copy()

    @property
    def coef(self) -> pd.DataFrame:
        values = [fit.layout.flatten(fit.coef) for fit in self._fits]
        names = Model(self._fits[0], self._sample).coef.index
        return pd.DataFrame(np.stack(values), self._index, names)

    @property
    def extra(self) -> dict[str, np.ndarray]:
        return {k: np.stack([fit.extra[k] for fit in self._fits]) for k in self._fits[0].extra}

    @property
    def measure(self) -> str:
        """The name of the loss whose weighted mean the tables show."""
        return "deviance" if scored_by_deviance(self._family) else "-2 log-likelihood"

    @property
    def best(self) -> float:
        """The strength with the least held-out loss."""
        return float(self._strengths[self._best_position()])

    @property
    def one_se(self) -> float:
        """The largest strength whose held-out loss is within one standard error of the least."""
        best, table = self._best_position(), self.table()
        bound = table["cv_loss"].iloc[best] + table["cv_se"].iloc[best]
        return float((table["cv_loss"] <= bound).idxmax())

    def table(self) -> pd.DataFrame:
        """Tabulate `nonzero`, `loss` and `status`, and with folds `cv_loss` and `cv_se`."""
        columns = {"nonzero": (self.coef.abs() > 0).sum(axis=1), "loss": self._loss}
        if self._held_out is not None:
            columns["cv_loss"], columns["cv_se"] = self._held_out
        columns["status"] = [Status(int(fit.status)).name for fit in self._fits]
        return pd.DataFrame(columns, self._index)

    def model(self, strength: Strength = "best") -> Model:
        """Fit the model at a strength exactly, starting from the nearest point of the path."""
        if strength in ("best", "one_se"):
            strength = getattr(self, str(strength))
        if not isinstance(strength, numbers.Real):
            raise ValueError(f"`strength` must be a number, 'best' or 'one_se', not {strength!r}.")
        own, ratio = strength * self._unit.strength, self._unit.l1_ratio
        nearest, start = self._fits[np.argmin(np.abs(self._strengths - strength))], None
        if nearest.status == Status.CONVERGED:
            start = {name: nearest.extra[name] for name in nearest.family.estimated}
            start |= nearest.coef if isinstance(nearest.coef, dict) else {"coef": nearest.coef}
        penalty: ElasticNet = Lasso(own) if ratio == 1 else ElasticNet(own, ratio)
        if isinstance(self._unit, GroupLasso):
            penalty = self._unit.replace(strength=own)
        options = self._sample.options._replace(penalty=penalty, start=start, tol=None)
        return Model.of(dataclasses.replace(self._sample, options=options), self._family)

    def predict(
        self,
        data: Any,
        strength: Strength = "best",
        *,
        scale: Literal["response", "link"] = "response",
        offset: Any = None,
        exposure: Any = None,
        columns: Mapping[str, Any] | None = None,
    ) -> pd.Series | pd.DataFrame:
        """Predict at a strength, as `model(strength).predict(data)` does."""
        model = self.model(strength)
        return model.predict(data, scale=scale, offset=offset, exposure=exposure, columns=columns)

    def plot(self) -> Figure:
        """Draw a matplotlib figure of the coefficients, and below them any held-out loss."""
        coef = self.coef.set_axis(self._sample.flat_names(self._family), axis=1)
        constants = [name == "Intercept" for names in self._sample.names for name in names]
        marks = {} if self._held_out is None else {"one_se": self.one_se, "best": self.best}
        return plot_path(coef.loc[:, ~np.array(constants)], self.table(), self.measure, marks)

    def __repr__(self) -> str:
        source, strengths = self._sample.formula or "from arrays", self._strengths
        span = f"{len(strengths)} strengths from {strengths[0]:.3g} to {strengths[-1]:.3g}"
        return f"<Path {source}, {self._family}, {span}>"

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.strengths, name="strength")

    def _best_position(self) -> int:
        if self._held_out is None:
            raise ValueError("Choosing a strength needs cross-validation: give `path` folds=10.")
        if not np.isfinite(self._held_out[0]).any():
            raise ValueError(
                "No strength has a finite held-out loss: at each, the fit without some fold "
                "failed, or ruled out a response in that fold."
            )
        return int(np.nanargmin(self._held_out[0]))


def _warn_if_cut_short(path: Path) -> None:
    """Warn if the grid ends too soon, as it does when one column has much larger units."""
    losses, zeros = path.table()["cv_loss"].to_numpy(), (path.coef.iloc[-1] == 0).sum()
    if zeros and np.all(losses[-1] < losses[:-1]):
        warn(
            f"The held-out loss is still falling at the last strength, with {zeros:,} of the "
            "coefficients at zero. Columns are penalised in their own units: if those differ, "
            "standardise them, as with scale(x). Otherwise lower `min_ratio`."
        )


def _grid(strengths: Any, largest: float, min_ratio: float) -> np.ndarray:
    if not isinstance(strengths, numbers.Integral):
        values = np.atleast_1d(as_numbers(strengths, "strengths")).astype(float)
        if values.ndim > 1 or not values.size or not np.all((values > 0) & (values < np.inf)):
            raise ValueError("`strengths` must be a count, or a list of positive, finite numbers.")
        return np.unique(values)[::-1]
    if strengths < 2 or not 0 < min_ratio < 1:
        raise ValueError("A grid needs two or more `strengths`, and `min_ratio` between 0 and 1.")
    if not 0 < largest < np.inf:
        reason = (
            "no coefficient under a lasso ever leaves zero, or `l1_ratio` is 0"
            if largest == 0
            else "the model cannot be fitted with all penalised coefficients at zero"
        )
        raise ValueError(f"There is no default grid, since {reason}. List the `strengths`.")
    return largest * (1 + _MARGIN) * np.geomspace(1, min_ratio, int(strengths))


def _factors(given: Any, sample: Sample, family: Likelihood) -> Any:
    if not isinstance(given, Mapping):
        return 1.0 if given is None else np.array(as_numbers(given, "penalty_factors"), float)
    names = sample.flat_names(family)
    short = [name for own in sample.names for name in own]
    if unknown := [name for name in given if name not in {*names, *short}]:
        raise ValueError(f"`penalty_factors` names {unknown}, which are not among {names[:20]}.")
    if family.one_design and set(given) <= set(short):  # the classes share them
        names = short = list(sample.names[0])
    return np.array(
        [given.get(a, given.get(b, 1)) for a, b in zip(names, short, strict=True)], float
    )
