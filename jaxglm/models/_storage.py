"""Saving and loading a model. The keys and names are a file format: see docs/saving.md.

Every later release must read them, so they are written out and not taken from the classes.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxglm.families import Likelihood, as_family, family_from, family_record
from jaxglm.fitting import Estimates, Fit, Layout, Options, Place, Status
from jaxglm.frames import encoding_from, encoding_record
from jaxglm.models import _archive
from jaxglm.models._hazard import HazardModel
from jaxglm.models._loglinear import LoglinearModel
from jaxglm.models._model import Model
from jaxglm.models._sample import Rowless, Sample

Record = dict[str, Any]

_TOTALS = ("loglik", "deviance", "dispersion", "df_resid", "nobs")


class _Kind(NamedTuple):
    """A class of model, with what it knows beyond its fit and sample."""

    type: type[Model]
    facts: Callable[[Any], Record]
    fields: Callable[[Record], tuple[Any, ...]]


_KINDS = {
    "glm": _Kind(Model, lambda m: {}, lambda facts: ()),
    "hazard": _Kind(HazardModel, lambda m: {"edges": m.edges}, lambda facts: (facts["edges"],)),
    "loglinear": _Kind(LoglinearModel, lambda m: {}, lambda facts: (None, False)),
}


class _PenaltyAsText(NamedTuple):
    text: str
    remark: str

    def __repr__(self) -> str:
        return self.text


def save(model: Model, path: str | os.PathLike[str]) -> None:
    kind = next((name for name, kind in _KINDS.items() if type(model) is kind.type), None)
    if kind is None:
        raise ValueError(
            f"A {type(model).__name__} cannot be saved: the file format holds only the models of "
            f"{', '.join(_KINDS)} and Model.from_arrays. Use pickle for this one."
        )
    fit, sample = model.fit, model._sample
    encoding = None if sample.encoding is None else encoding_record(sample.encoding)
    with Place.of(None).scope():
        family = family_record(fit.family, fit.extra, sample.options.columns or ())
    record = {
        "kind": kind,
        "particulars": _KINDS[kind].facts(model),
        "family": family,
        "fit": _fit_record(fit) | {"null_deviance": float(model.null_deviance)},
        "data": _data_record(sample, fit.layout),
        "options": _options_record(sample, fit.layout),
        "encoding": encoding,
    }
    _archive.write(Path(path), record)


def load(
    path: str | os.PathLike[str],
    *,
    family: Likelihood | str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Model:
    """Read a model that `Model.save` wrote. No code is taken from the file.

    The model has its summary, tables, Wald tests and predictions for new data, but no rows.

    Args:
        path: the file.
        family: the family of the fit, if it or its link was a custom one.
        functions: the caller's own functions that the formula calls, by name.

    Raises:
        ValueError: for a file that is cut off, foreign or of a newer format, and for a `family`
            or `functions` that the model needs and does not get.
    """
    path, given = Path(path), None if family is None else as_family(family)
    record = _archive.read(path)
    try:
        return _model_from(record, given, functions or {})
    except (AttributeError, LookupError, SyntaxError, TypeError) as error:
        raise _archive.damaged(path, error) from error


def _model_from(record: Record, given: Likelihood | None, functions: Mapping[str, Any]) -> Model:
    kind, data, options = _KINDS[record["kind"]], record["data"], record["options"]
    extra = _as_arrays(record["fit"]["extra"])
    with Place.of(None).scope():
        family = family_from(record["family"], given, extra, options["columns"])
    widths = tuple(len(each["coefficients"]) for each in data["predictors"])
    widths = widths[:1] if data["one_design"] else widths
    layout = Layout.of(family, widths, data["adds_intercept"], options["per_row"])
    sample = Rowless(
        options=_options_from(options),
        add_intercept=data["adds_intercept"],
        names=tuple(tuple(each["coefficients"]) for each in data["predictors"]),
        has_intercept=tuple(each["has_intercept"] for each in data["predictors"]),
        response=data["response"],
        formula=data["formula"],
        encoding=record["encoding"] and encoding_from(record["encoding"], functions),
        drops_intercept=data["drops_intercept"],
        remark=data["remark"],
        dropped=data["dropped_rows"],
        origin="loaded from a file",
        null_deviance=record["fit"]["null_deviance"],
        cluster_counts=tuple(options["clusters"]),
    )
    fit = _fit_from(record["fit"], family, layout)
    return kind.type(fit, sample, *kind.fields(record["particulars"]))


def _data_record(sample: Sample, layout: Layout) -> Record:
    return {
        "formula": sample.formula,
        "response": sample.response,
        "remark": sample.remark,
        "dropped_rows": int(sample.dropped),
        "predictors": [
            {"coefficients": list(names), "has_intercept": bool(has)}
            for names, has in zip(sample.names, sample.has_intercept, strict=True)
        ],
        "one_design": layout.one_design,
        "adds_intercept": layout.intercept,
        "drops_intercept": sample.drops_intercept,
    }


def _options_record(sample: Sample, layout: Layout) -> Record:
    options, penalty = sample.options, sample.options.penalty
    return {
        "per_row": list(layout.options),
        "columns": list(options.columns or ()),
        "cov": options.cov,
        "information": options.information,
        "clusters": list(map(int, sample.cluster_counts)),
        "penalty": None if penalty is None else {"text": str(penalty), "remark": penalty.remark},
    }


def _options_from(record: Record) -> Options:
    no_rows, penalty = np.zeros(0), record["penalty"]
    named: Record = dict.fromkeys(record["per_row"], no_rows) | {
        "columns": dict.fromkeys(record["columns"], no_rows),
        "cov": record["cov"],
        "information": record["information"],
        "cluster": (no_rows,) * len(record["clusters"]) or None,
        "penalty": penalty and _PenaltyAsText(penalty["text"], penalty["remark"]),
    }
    return Options(**named)


def _fit_record(fit: Fit) -> Record:
    estimates = fit.estimates
    return {name: float(getattr(fit, name)) for name in _TOTALS} | {
        "status": Status(fit.status).name,
        "iterations": int(fit.iterations),
        "coef": fit.layout.flatten(fit.coef),
        "se": fit.layout.flatten(fit.se),
        "extra": {name: np.asarray(value).tolist() for name, value in fit.extra.items()},
        "extra_se": {name: np.asarray(value).tolist() for name, value in fit.extra_se.items()},
        "parameters": {
            "finite": estimates.finite,
            "direction": estimates.direction,
            "undetermined": estimates.undetermined,
            "aliased": estimates.aliased,
            "unsigned": estimates.unsigned,
            "cov": np.asarray(estimates.cov) if estimates.has_cov else None,
        },
    }


def _fit_from(record: Record, family: Likelihood, layout: Layout) -> Fit:
    parameters, size = record["parameters"], layout.size
    has_cov = parameters["cov"] is not None
    cov = parameters["cov"] if has_cov else np.broadcast_to(0.0, (size, size))
    estimates = Estimates(
        finite=_shaped(parameters["finite"], size),
        cov=_shaped(cov, size, size),
        direction=_shaped(parameters["direction"], size),
        undetermined=_shaped(parameters["undetermined"], size),
        aliased=_shaped(parameters["aliased"], size),
        unsigned=_shaped(parameters["unsigned"], size),
        failed=np.False_,
        has_cov=np.bool_(has_cov),
    )
    return Fit(
        coef=layout.arrange(_shaped(record["coef"], layout.coef_count)),
        se=layout.arrange(_shaped(record["se"], layout.coef_count)),
        extra=_as_arrays(record["extra"]),
        extra_se=_as_arrays(record["extra_se"]),
        **{name: np.float64(record[name]) for name in _TOTALS},
        iterations=np.int32(record["iterations"]),
        status=Status[record["status"]],
        family=family,
        layout=layout,
        estimates=estimates,
    )


def _shaped(array: np.ndarray, *shape: int) -> np.ndarray:
    if array.shape != shape:
        raise IndexError(f"an array has the shape {array.shape}, not {shape}")
    return array


def _as_arrays(named: Record) -> Record:
    return {name: np.asarray(value, float)[()] for name, value in named.items()}
