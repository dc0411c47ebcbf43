"""Fits a model to files, whose rows pass through memory and are not kept."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxglm.families import Likelihood
from jaxglm.fitting.fit import fit_stream
from jaxglm.fitting.options import Options
from jaxglm.fitting.result.fit import Fit
from jaxglm.fitting.streaming.passes import StreamBackend
from jaxglm.fitting.streaming.sources import Piece, Source
from jaxglm.formula.frames.parquet import ParquetFiles
from jaxglm.formula.streaming.scan import Chunk, Scan
from jaxglm.models.base.model import Model
from jaxglm.models.base.null import null_design, null_deviance
from jaxglm.models.data.arguments import (
    by_part,
    cluster_sources,
    coefficient_names,
    per_row_sources,
    per_row_values,
    read_response,
)
from jaxglm.models.data.sample import Rowless
from jaxglm.models.data.settled_options import with_settled_options


def model_from_files(
    formula: str, data: Any, family: Likelihood, options: Options, context: Mapping[str, Any]
) -> Model:
    files = ParquetFiles(data)
    ways = cluster_sources(options.cluster)
    scan = Scan(
        formula, files, per_row_sources(options) | ways, context, bool(family.holds_intercept)
    )

    def source(design: Callable[[Chunk], Any], reads_predictors: bool = False) -> Source:
        def read() -> Iterator[Piece]:
            for chunk in scan.chunks(reads_predictors):
                y = read_response(chunk.response, scan.response_name, family)[0]
                per_row = per_row_values(chunk, options, family) | {"cluster": chunk.labels or None}
                yield Piece(design(chunk), y, per_row, chunk.rows)

        return Source(read, files.name)

    family = source(lambda _: None).bound(family)
    names, has_intercept, drops = coefficient_names(scan.encoding, family)
    first = next(scan.chunks(designs=False))
    no_rows = jax.tree.map(lambda _: np.zeros(0), per_row_values(first, options, family))
    y, remark = read_response(first.response, scan.response_name, family)
    sample = Rowless(
        options=options._replace(**no_rows, cluster=(np.zeros(0),) * len(ways) or None),
        add_intercept=False,
        names=names,
        has_intercept=has_intercept,
        response=scan.response_name,
        formula=formula,
        encoding=scan.encoding,
        drops_intercept=drops,
        remark=remark,
        dropped=scan.dropped,
        origin="fitted from files",
        null_deviance=math.nan,
        counts_in_columns=np.ndim(y) == 2,
    )
    sample, known = with_settled_options(sample, family), sample.known_as(family)
    rows = source(lambda chunk: by_part(chunk.designs, family, drops), reads_predictors=True)
    backend = StreamBackend(rows, family, False, sample.options, known)
    fit, counts = fit_stream(backend), backend.cluster_counts[: len(ways)]
    plan = backend.inputs.plan
    del backend  # and its sample, before the null model draws one

    # Now, while the files are known to be as they were.
    def refit(held: Likelihood, plain: Options) -> Fit:
        constants = source(lambda chunk: null_design(len(chunk.rows), has_intercept, held))
        return fit_stream(StreamBackend(constants, held, False, plain, known))

    null = null_deviance(fit, has_intercept, sample.options, refit)
    return Model(
        fit, dataclasses.replace(sample, null_deviance=null, cluster_counts=counts), plan=plan
    )
