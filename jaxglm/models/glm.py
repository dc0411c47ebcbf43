"""`glm`: one model from a formula and a data frame."""

import sys
from collections import ChainMap
from collections.abc import Mapping, Sized
from typing import Any

from jaxglm.families import Likelihood, as_family
from jaxglm.fitting.options import MAX_ITER, MODEL_COV, Cov, Information, Method, OnFailure, Options
from jaxglm.formula.frames.parquet import is_on_disk
from jaxglm.models.base.model import Model
from jaxglm.models.data.sample import Sample
from jaxglm.models.data.streamed import model_from_files
from jaxglm.objectives.bounds import Bounds
from jaxglm.objectives.penalties import Penalty


def glm(
    formula: str,
    data: Any,
    family: Likelihood | str,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    trials: Any = None,
    offset: Any = None,
    exposure: Any = None,
    columns: Mapping[str, Any] | None = None,
    penalty: Penalty | None = None,
    bounds: Bounds | None = None,
    dispersion: float | None = None,
    cov: Cov = MODEL_COV,
    cluster: Any = None,
    information: Information = None,
    method: Method = "newton",
    start: Any = None,
    tol: float | None = None,
    max_iter: int = MAX_ITER,
    on_failure: OnFailure = "error",
) -> Model:
    """Fit a generalized linear model to a data frame, in float64.

    Rows with a missing value in the formula or in a per-row option are left out, and counted.

    Args:
        formula: such as "claims ~ age + region". It may call the caller's own functions.
        data: a pandas or polars frame, a pyarrow table, or a dict of arrays. Or Parquet files,
            as a path, a list of paths or a pyarrow dataset: those are read in passes, and the
            model holds no rows.
        family: a family object, or a name such as "poisson".

    The other arguments are those of `fit`. A per-row option may also be a column's name, and
    each of the `bounds` a dict by the names of coefficients or terms.
    """
    if (
        isinstance(data, Likelihood | str)
        and isinstance(family, Sized)
        and not isinstance(family, str)
    ):
        raise TypeError("The data come before the family: glm(formula, data, family).")
    options, family = Options.among(locals()), as_family(family)
    if is_on_disk(data):
        return model_from_files(formula, data, family, options, callers_names())
    return Model.of(*Sample.from_frame(formula, data, family, options, callers_names()))


def callers_names() -> Mapping[str, Any]:
    """Return the names that are visible where the user called `glm` or another model function."""
    caller = sys._getframe(2)
    return ChainMap(dict(caller.f_locals), caller.f_globals)
