"""The options that every way of fitting shares."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
lazy import optax

from jaxglm.families import Likelihood
from jaxglm.objectives.bounds import Bounds
from jaxglm.objectives.penalties import ElasticNet, Firth, GroupLasso, Penalty, Ridge
from jaxglm.objectives.priors import Prior
from jaxglm.objectives.problem import Choices
from jaxglm.runtime.arrays import ArrayLike

Cov = Literal["model", "HC0", "HC1", "HC2", "HC3"] | None
Information = Literal["expected", "observed"] | None
type Method = "Literal['newton', 'fisher'] | optax.GradientTransformation"
OnFailure = Literal["error", "last"]
Degenerate = Literal["resolve", "flag"]

MAX_ITER = 300
PER_ROW = ("weights", "freq_weights", "trials", "offset", "exposure")


class _Unstated(str):
    """Tells a default from the same word given by the caller."""


MODEL_COV: Cov = _Unstated("model")  # type: ignore[assignment]


class Options(NamedTuple):
    """See `fit` for their meanings."""

    weights: ArrayLike | None = None
    freq_weights: ArrayLike | None = None
    trials: ArrayLike | None = None
    offset: ArrayLike | None = None
    exposure: ArrayLike | None = None
    columns: Mapping[str, ArrayLike] | None = None
    penalty: Penalty | None = None
    bounds: Bounds | None = None
    dispersion: ArrayLike | None = None
    cov: Cov = MODEL_COV
    cluster: Any = None
    information: Information = None
    method: Method = "newton"
    start: ArrayLike | Mapping[str, ArrayLike] | None = None
    tol: ArrayLike = None
    max_iter: ArrayLike = MAX_ITER
    on_failure: OnFailure = "error"
    degenerate: Degenerate = "resolve"

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Pick the options out of the arguments of a public function, which may lack some."""
        return cls(**{name: arguments[name] for name in cls._fields if name in arguments})

    def choices(self, family: Likelihood) -> Choices:
        """Check the options against each other and the family."""
        allowed = {
            "cov": ("model", "HC0", "HC1", "HC2", "HC3", None),
            "information": ("expected", "observed", None),
            "on_failure": ("error", "last"),
            "degenerate": ("resolve", "flag"),
        }
        for name, values in allowed.items():
            if (value := getattr(self, name)) not in values:
                raise ValueError(f"`{name}` must be one of {values}, not {value!r}.")
        optimiser = self.method if hasattr(self.method, "update") else None
        if optimiser is None and self.method not in ("newton", "fisher"):
            raise ValueError(
                "`method` must be one of 'newton', 'fisher' or an optimiser such as "
                f"optax.lbfgs(), not {self.method!r}."
            )
        for name in ("tol", "max_iter"):
            if isinstance(value := getattr(self, name), int | float) and not value > 0:
                raise ValueError(f"`{name}` must be positive, not {value}.")
        if self.dispersion is not None:
            _require_dispersion(self.dispersion)
        if not isinstance(self.penalty, Penalty | None):
            raise TypeError(f"`penalty` must be like Ridge(0.1) or Firth(), not {self.penalty!r}.")
        family.check_trials(self.trials)
        family.check_exposure(self.exposure)
        expected = (self.information or family.default_information) == "expected"
        fisher = self.method == "fisher"
        if (expected or fisher) and not family.has_variance:
            raise ValueError(
                "Fisher scoring and expected information need a family with one linear predictor "
                "and a `variance`. Give one, or use method='newton' and information='observed'."
            )
        cov = "HC0" if self.cluster is not None and self.cov == "model" else self.cov
        if self.cluster is not None and cov in ("HC2", "HC3"):
            raise ValueError(
                f"{cov} corrects by the leverage of single rows, which clusters do not have. "
                "With `cluster`, leave `cov` out or use 'HC1'."
            )
        lasso, firth = (isinstance(self.penalty, kind) for kind in (ElasticNet, Firth))
        if (lasso or firth) and self.method != "newton":
            raise ValueError(f"{self.penalty} has a solver of its own; leave `method` out.")
        if isinstance(self.penalty, Prior) and optimiser is not None:
            raise ValueError("A Prior needs the whole Hessian, so leave the optimiser out.")
        if self.bounds is not None and self.method != "newton":
            raise ValueError("`bounds` have a solver of their own; leave `method` out.")
        if self.bounds is not None and isinstance(self.penalty, Firth | GroupLasso):
            raise ValueError(f"`bounds` cannot be combined with {self.penalty}.")
        if lasso and cov not in ("model", None):
            raise ValueError(f"{self.penalty} gives no standard errors, so no robust ones either.")
        if firth and (reason := against_firth(family)):
            raise ValueError(f"Firth() cannot serve {family.name}: {reason}. A Ridge can.")
        unasked = isinstance(cov, _Unstated) and self.information is None
        cov = None if lasso or (optimiser is not None and unasked) else cov
        return Choices(
            expected=expected and cov is not None and not family.canonical,
            fisher=fisher and not family.canonical,
            cov=cov and f"{cov}",
            penalised=self.penalty is not None or self.bounds is not None,
            firth=firth,
            prior=isinstance(self.penalty, Prior),
            optimiser=optimiser,
            keep_last=self.on_failure == "last",
            resolves=self.degenerate == "resolve",
            evidence=self._evidence(family),
        )

    def _evidence(self, family: Likelihood) -> Literal["prior", "ridge", "diagonal ridge"] | None:
        # In a family that has none, a dispersion makes a quasi-likelihood.
        scaled = self.dispersion is not None and not family.estimates_dispersion
        if scaled or not family.has_loglik or self.bounds is not None:
            return None
        if isinstance(self.penalty, Ridge):
            diagonal = np.ndim(self.penalty.strength) < 2 and len(family.parts) == 1
            return "diagonal ridge" if diagonal else "ridge"
        # Symmetric coefficients sum to zero, and on that plane a prior has no known constant.
        return "prior" if isinstance(self.penalty, Prior) and not family.symmetric else None


def _require_dispersion(value: Any) -> None:
    """An array or a batch may be traced, and so gets a status if it is out of range."""
    if isinstance(value, str) or np.shape(value) != ():
        raise ValueError(
            "`dispersion` must be one number. Values that differ by row go in `weights`, which "
            "divide it, and those that differ by fit in `batched`."
        )
    if isinstance(value, int | float | np.ndarray) and not 0 < value < np.inf:
        raise ValueError(f"`dispersion` must be positive and finite, not {value}.")


def require_pair(bounds: Any) -> Bounds:
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise TypeError(
            f"`bounds` must be a pair (lower, upper), such as (0, None), not {bounds!r}."
        )
    return bounds[0], bounds[1]


def against_firth(family: Likelihood) -> str | None:
    """Why that penalty cannot serve the family, if it cannot."""
    if not (family.has_variance or family.canonical):
        return "its expected information is not known; a custom family needs a `variance`"
    if family.estimates_dispersion or family.estimated:
        return f"it estimates {', '.join(family.estimated) or 'a dispersion'}"
    return None
