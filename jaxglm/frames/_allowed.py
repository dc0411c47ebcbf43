"""What an expression may contain if it is to be read from a file and evaluated.

Everything within reach must only compute: nothing here imports, writes a file, or looks up an
attribute or a method by a string, as `Series.apply` and `str.format` would.
"""

import ast
import math
from collections.abc import Collection, Mapping
from types import ModuleType

import numpy as np
import pandas as pd
from scipy import special

from ._vocabulary import VOCABULARY

_SYNTAX = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript, ast.Slice, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.operator, ast.unaryop, ast.cmpop),
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _ufuncs(module: ModuleType) -> frozenset[str]:
    return frozenset(name for name, value in vars(module).items() if isinstance(value, np.ufunc))


_SUMMARIES = _words("mean median std var min max sum quantile")
_ATTRIBUTES = _SUMMARIES | _words(
    "abs round clip pow astype values to_numpy isin between eq ne lt le gt ge where mask map "
    "replace str lower upper strip len startswith endswith contains dt year quarter month day "
    "hour minute dayofweek weekday dayofyear days total_seconds"
)
_IN_MODULES = {
    np.__name__: _ufuncs(np)
    | _SUMMARIES
    | _words(
        "percentile round clip where select digitize interp isin array asarray arange linspace "
        "column_stack pi e inf nan float64 datetime64 timedelta64"
    ),
    special.__name__: _ufuncs(special),
    math.__name__: _words("pi e inf log exp sqrt"),
    pd.__name__: _words("cut to_datetime Timestamp Timedelta"),
}
_CONTRASTS = _words("treatment SAS sum helmert poly diff custom")


def forbidden_part(code: str, own: Collection[str], modules: Mapping[str, str]) -> str | None:
    """The first thing in `code` that is not allowed, if there is one.

    `own` names its columns, its constants and the functions that the caller vouches for.
    `modules` gives the module behind each further name.
    """
    for name, module in modules.items():
        if module not in _IN_MODULES or name in own:
            return f"the module {module}"
    holders = {"np": _IN_MODULES["numpy"], "contr": _CONTRASTS}
    holders |= {name: _IN_MODULES[module] for name, module in modules.items()}
    holders = {name: members for name, members in holders.items() if name not in own}
    values = {*own, *VOCABULARY} - set(holders)

    waiting: list[ast.AST] = [ast.parse(code, mode="eval").body]
    while waiting:
        children = list(ast.iter_child_nodes(node := waiting.pop()))
        match node:
            case ast.Attribute(ast.Name(holder), member) if holder in holders:
                allowed, children = member in holders[holder], []
            case ast.Attribute(_, member):
                allowed = member in _ATTRIBUTES
            case ast.Name(name):
                allowed = name in values
            case ast.keyword(option):
                allowed = option is not None and not option.startswith("_")
            case _:
                allowed = isinstance(node, _SYNTAX)
        if not allowed:
            return f"`{ast.unparse(node)}`"
        waiting += children
    return None
