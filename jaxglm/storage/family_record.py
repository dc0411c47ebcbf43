"""Turns a family into plain values, and back. The keys are in docs/file-format.md."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from jaxglm.families.categorical import Multinomial, Ordinal
from jaxglm.families.continuous import Gamma, Gaussian, InverseGaussian
from jaxglm.families.counts import Binomial, Poisson, QuasiBinomial, QuasiPoisson
from jaxglm.families.extra import Estimated, between, positive, real
from jaxglm.families.likelihood import Likelihood, Response
from jaxglm.families.links import Link, PowerLink, as_link
from jaxglm.families.overdispersed import Beta, NegativeBinomial, StudentT
from jaxglm.families.tweedie import Tweedie
from jaxglm.families.two_part import Hurdle, ZeroInflated
from jaxglm.storage.archive import Record

_FAMILIES: dict[str, Callable[..., Likelihood]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "quasi_poisson": QuasiPoisson,
    "quasi_binomial": QuasiBinomial,
    "negative_binomial": NegativeBinomial,
    "beta": Beta,
    "student_t": StudentT,
    "tweedie": Tweedie,
    "multinomial": Multinomial,
    "ordinal": Ordinal,
    "zero_inflated": ZeroInflated,
    "hurdle": Hurdle,
}
_NAMES = {kind: name for name, kind in _FAMILIES.items()}
_TRIAL_PREDICTORS = np.array([-2.5, -0.7, 0.3, 0.9, 3.0])
_TRIAL_RTOL, _TRIAL_ATOL = 1e-6, 1e-12  # allow for another machine's or JAX's special functions


def family_record(family: Likelihood, extra: Record, columns: Collection[str]) -> Record:
    """Describe a family with fitted values `extra` and per-row `columns`. Call it in float64."""
    recipe = _recipe(family)
    return {
        "description": family.description,
        "recipe": recipe,
        "classes": None if family.levels is None else list(family.levels),
        "counted": getattr(family, "counted", False),
        "extra": {name: _extra_record(declared) for name, declared in family.extra.items()},
        "trial_means": None if recipe else _trial_means(family, extra, columns),
    }


def family_from(
    record: Record,
    given: Likelihood | None,
    extra: Record,
    columns: Collection[str],
    added: Collection[str] = (),
) -> Likelihood:
    """Rebuild a family from the record's numbers, and from the code of `given` if it is custom.

    `added` names what the model, and not the family, may have put in `extra`.
    """
    description = record["description"]
    if given is None and record["recipe"] is None:
        raise ValueError(
            f"The model has a custom family or link ({description}), and a file holds no code. "
            "Pass the family that it was fitted with, as in load(path, family=...)."
        )
    family = _from_recipe(record["recipe"]) if given is None else given
    if (classes := record["classes"]) is not None:
        width = len(classes) * record["counted"]
        family = family.for_response(Response(tuple(classes), True, width))
    if further := {name: extra[name] for name in added if name in extra.keys() - family.extra}:
        family = family.replace(own_extra=family.own_extra | further, reads_extra_itself=True)
    classes_agree = tuple(classes or ()) == (family.levels or ())
    if family.description != description or set(family.extra) != set(extra) or not classes_agree:
        raise ValueError(
            f"The model was fitted with the {_named(description, extra, classes)}, but `family` "
            f"is the {_named(family.description, family.extra, family.levels)}."
        )
    family = family.held_at({name: _extra_from(each) for name, each in record["extra"].items()})
    family = family.staged(dict.fromkeys(columns), np.dtype(np.float64))
    if (expected := record["trial_means"]) is not None:
        found = _trial_means(family, extra, columns)
        if not np.allclose(found, expected, _TRIAL_RTOL, _TRIAL_ATOL, equal_nan=True):
            raise ValueError(
                "`family` is not the one that the model was fitted with: for the same linear "
                "predictor it gives another mean."
            )
    return family


def _named(description: str, extra: Collection[str], classes: Collection[Any] | None) -> str:
    further = {"extra": sorted(extra), "classes": list(classes or ())}
    return description + "".join(f", {name} {items}" for name, items in further.items() if items)


def _recipe(family: Likelihood) -> Record | None:
    """Return the constructor's name and arguments, or None if they include the user's own code."""
    recipe: Record = {"family": _NAMES.get(type(family)), "link": _link_record(family.links[-1])}
    if isinstance(family, ZeroInflated | Hurdle):
        recipe["count"] = _recipe(family._count)
    elif isinstance(family, Tweedie):
        recipe["power"] = float(family.power)
    elif isinstance(family, Multinomial) and family.symmetric:
        recipe["symmetric"] = True
    elif isinstance(family, Multinomial):
        recipe["reference"] = family.reference
    return None if None in recipe.values() else recipe


def _from_recipe(recipe: Record) -> Likelihood:
    kind, link = _FAMILIES[recipe["family"]], _link_from(recipe["link"])
    if "count" in recipe:
        return kind(_from_recipe(recipe["count"]), link)
    if "power" in recipe:
        return kind(recipe["power"], link)
    if kind is Multinomial:
        return kind(recipe.get("reference"), symmetric=recipe.get("symmetric", False))
    return kind(None, link) if kind is StudentT else kind(link=link)


def _link_record(link: Link) -> Record | None:
    if isinstance(link, PowerLink) and link.exponent is not None:
        return {"name": "power", "exponent": float(link.exponent)}
    return {"name": link.name} if link._inverse.built_in else None


def _link_from(record: Record) -> Link:
    return PowerLink(record["exponent"]) if record["name"] == "power" else as_link(record["name"])


def _extra_record(declared: Any) -> Record:
    if not isinstance(declared, Estimated):
        return {"fixed": np.asarray(declared, float).tolist()}
    named = {"start": declared.start, "low": declared.low, "high": declared.high}
    return {name: np.asarray(value, float).tolist() for name, value in named.items()}


def _extra_from(record: Record) -> Any:
    known = record.keys() & {"fixed", "start", "low", "high"}
    numbers = {name: np.asarray(record[name], float)[()] for name in known}
    if "fixed" in numbers:
        return numbers["fixed"]
    if np.all(np.isfinite(numbers["high"])):
        return between(numbers["low"], numbers["high"], numbers["start"])
    return (positive if np.all(numbers["low"] == 0) else real)(numbers["start"])


def _trial_means(family: Likelihood, extra: Record, columns: Collection[str]) -> np.ndarray:
    """Compute a few means, by which `load` tells a custom family from another one."""
    grid = np.add.outer(_TRIAL_PREDICTORS, 0.1 * np.arange(len(family.parts)))
    eta = grid[:, 0] if len(family.parts) == 1 else grid
    return np.asarray(family.over_rows(family.mean, eta, extra, dict.fromkeys(columns, 0.75)))
