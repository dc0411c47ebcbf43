"""Turns what every model has into plain values, and back. The keys are in docs/file-format.md."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxglm._status import Status
from jaxglm.backends.placement import Placement
from jaxglm.families import Likelihood
from jaxglm.fitting.options import PER_ROW, Options
from jaxglm.fitting.result.estimates import Directions, Estimates
from jaxglm.fitting.result.fit import Fit
from jaxglm.linalg.low_rank import LowRank
from jaxglm.models.base.fitted import Fitted
from jaxglm.models.data.sample import Rowless, Sample
from jaxglm.objectives.layout import Layout
from jaxglm.storage.archive import Record
from jaxglm.storage.encoding_record import encoding_from, encoding_record
from jaxglm.storage.family_record import family_from, family_record

_TOTALS = ("loglik", "deviance", "dispersion", "df_resid", "nobs")
_OPTIONAL = ("clusters", "ml_dispersion", "log_evidence")
"""Numbers that only some fits have, and that format 1 lacks."""


class _PenaltyAsText(NamedTuple):
    text: str
    remark: str

    def __repr__(self) -> str:
        return self.text


def common_record(model: Fitted) -> Record:
    fit, sample = model.fit, model._sample
    encoding = None if sample.encoding is None else encoding_record(sample.encoding)
    with Placement.of(None).scope():
        family = family_record(fit.family, fit.extra, sample.options.columns or ())
    return {
        "family": family,
        "fit": _fit_record(fit) | {"null_deviance": float(model.null_deviance)},
        "data": _data_record(sample, fit.layout),
        "options": _options_record(sample, fit.layout),
        "encoding": encoding,
    }


def fit_from(record: Record, given: Likelihood | None, added: Collection[str]) -> Fit:
    data, options, extra = record["data"], record["options"], _as_arrays(record["fit"]["extra"])
    with Placement.of(None).scope():
        family = family_from(record["family"], given, extra, options["columns"], added)
    widths = tuple(len(each["coefficients"]) for each in data["predictors"])
    widths = widths[:1] if data["one_design"] else widths
    layout = Layout.of(family, widths, data["adds_intercept"], options["per_row"])
    return dataclasses.replace(
        _numbers_from(record["fit"], family, layout),
        penalised=options["penalty"] is not None or record["fit"].get("on_bound") is not None,
        robust=options["cov"] not in ("model", None) or bool(options["clusters"]),
        known_dispersion=options.get("known_dispersion", False),
    )


def sample_from(record: Record, functions: Mapping[str, Any]) -> Rowless:
    data, options = record["data"], record["options"]
    known = record["fit"]["dispersion"] if options.get("known_dispersion") else None
    return Rowless(
        options=_options_from(options)._replace(dispersion=known),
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
        counts_in_columns=data["counts_in_columns"],
    )


def _data_record(sample: Sample, layout: Layout) -> Record:
    return {
        "formula": sample.formula,
        "response": sample.response,
        "counts_in_columns": sample.counts_in_columns,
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
        "known_dispersion": options.dispersion is not None,
        "clusters": list(map(int, sample.cluster_counts)),
        "penalty": None if penalty is None else {"text": str(penalty), "remark": penalty.remark},
    }


def _options_from(record: Record) -> Options:
    no_rows, penalty = np.zeros(0), record["penalty"]
    named: Record = {name: no_rows for name in PER_ROW if name in record["per_row"]} | {
        "columns": dict.fromkeys(record["columns"], no_rows),
        "cov": record["cov"],
        "information": record["information"],
        "cluster": (no_rows,) * len(record["clusters"]) or None,
        "penalty": penalty and _PenaltyAsText(penalty["text"], penalty["remark"]),
    }
    return Options(**named)


def _fit_record(fit: Fit) -> Record:
    estimates = fit.estimates
    numbers = {name: getattr(fit, name) for name in _TOTALS + _OPTIONAL}
    return {name: None if value is None else float(value) for name, value in numbers.items()} | {
        "status": Status(fit.status).name,
        "iterations": int(fit.iterations),
        "coef": fit.layout.flatten(fit.coef),
        "se": fit.layout.flatten(fit.se),
        "on_bound": None if fit.on_bound is None else fit.layout.flatten(fit.on_bound),
        "extra": {name: np.asarray(value).tolist() for name, value in fit.extra.items()},
        "extra_se": {name: np.asarray(value).tolist() for name, value in fit.extra_se.items()},
        "parameters": {
            "finite": estimates.finite,
            "direction": estimates.direction,
            "undetermined": estimates.undetermined,
            "aliased": estimates.aliased,
            "unsigned": estimates.unsigned,
            "cov": _cov_record(estimates.cov) if estimates.has_cov else None,
            "null": estimates.null._asdict(),
            "unreplicated": estimates.unreplicated and estimates.unreplicated._asdict(),
        },
    }


def _numbers_from(record: Record, family: Likelihood, layout: Layout) -> Fit:
    parameters, size = record["parameters"], layout.size
    estimates = Estimates(
        finite=_shaped(parameters["finite"], size),
        cov=_cov_from(parameters["cov"], size),
        direction=_shaped(parameters["direction"], size),
        undetermined=_shaped(parameters["undetermined"], size),
        aliased=_shaped(parameters["aliased"], size),
        unsigned=_shaped(parameters["unsigned"], size),
        failed=np.False_,
        has_cov=np.bool_(parameters["cov"] is not None),
        null=_directions_from(parameters.get("null"), size) or Directions.none(np.zeros(size)),
        unreplicated=_directions_from(parameters.get("unreplicated"), size),
    )
    present = [name for name in _OPTIONAL if record.get(name) is not None]
    numbers: Record = {name: np.float64(record[name]) for name in (*_TOTALS, *present)}
    if record.get("on_bound") is not None:
        numbers["on_bound"] = layout.arrange(_shaped(record["on_bound"], layout.coef_count))
    return Fit(
        coef=layout.arrange(_shaped(record["coef"], layout.coef_count)),
        se=layout.arrange(_shaped(record["se"], layout.coef_count)),
        extra=_as_arrays(record["extra"]),
        extra_se=_as_arrays(record["extra_se"]),
        **numbers,
        iterations=np.int32(record["iterations"]),
        status=Status[record["status"]],
        family=family,
        layout=layout,
        estimates=estimates,
    )


def _directions_from(record: Record | None, size: int) -> Directions | None:
    if record is None:
        return None
    return Directions(_shaped(record["vector"], size), _shaped(record["error"], size))


def _cov_record(cov: LowRank) -> Record:
    return {"diagonal": cov.base, "left": cov.left, "right": cov.right}


def _cov_from(record: np.ndarray | Record | None, size: int) -> LowRank:
    if record is None:
        return LowRank(np.zeros(size))
    if isinstance(record, np.ndarray):
        return LowRank(np.zeros(size), _shaped(record, size, size), np.eye(size))
    left, right = (_shaped(record[k], size, record["left"].shape[-1]) for k in ("left", "right"))
    return LowRank(_shaped(record["diagonal"], size), left, right)


def _shaped(array: np.ndarray, *shape: int) -> np.ndarray:
    if array.shape != shape:
        raise IndexError(f"an array has the shape {array.shape}, not {shape}")
    return array


def _as_arrays(named: Record) -> Record:
    return {name: np.asarray(value, float)[()] for name, value in named.items()}
