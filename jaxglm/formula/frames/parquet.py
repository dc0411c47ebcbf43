"""Reads Parquet files and pyarrow datasets, a block of rows at a time."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
lazy import pyarrow
lazy from pyarrow import dataset, parquet

from jaxglm._plan import plan_sizes
from jaxglm.design.series import arrow_categorical, merged_categories, states_order
from jaxglm.formula.frames.schema import categorical_columns, dataset_at, reading

# These bound the memory that a pass needs, whatever the size of the files.
_BLOCK_VALUES = 2**21
_BUFFER_BYTES = 2**20


def is_on_disk(data: Any) -> bool:
    """Tell whether `data` is a path, a list of paths or a pyarrow dataset."""
    datasets = sys.modules.get("pyarrow.dataset")  # without it there can be no dataset
    if datasets is not None and isinstance(data, datasets.Dataset):
        return True
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


class ParquetFiles:
    """A dataset that is read in passes. An `OSError` names any unreadable or changed file."""

    def __init__(self, data: Any) -> None:
        try:
            is_dataset = isinstance(data, dataset.Dataset)
        except ImportError:
            raise ImportError("Parquet needs pyarrow: pip install pyarrow.") from None
        if not is_dataset:
            data = dataset_at(data)
        self._dataset, self._paths = data, getattr(data, "files", [])
        self._options: dict[str, Any] = {"batch_readahead": 1, "fragment_readahead": 1}
        self._fragments = None
        if isinstance(getattr(data, "format", None), dataset.ParquetFileFormat):
            with contextlib.suppress(ValueError):  # a filtered dataset does not give them
                self._fragments = list(data.get_fragments())
            # By default pyarrow would keep all that it has read of a file.
            self._options["fragment_scan_options"] = dataset.ParquetFragmentScanOptions(
                pre_buffer=False,
                use_buffered_stream=True,
                buffer_size=_BUFFER_BYTES,
                page_checksum_verification=True,
            )
        self._stamps = self._stamp(self._paths)
        with self._naming_the_culprit():
            self.rows: int = data.count_rows(**self._options)
            self._categorical = categorical_columns(data.schema, self._fragments or [])
        self._dtypes: dict[str, pd.CategoricalDtype] = {}
        index = (data.schema.pandas_metadata or {}).get("index_columns", ())
        self.names: list[str] = [name for name in data.schema.names if name not in index]

    @property
    def name(self) -> str:
        return f"The file {self._paths[0]!r}" if len(self._paths) == 1 else "The dataset"

    def read(self, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield blocks of `columns`, in order. Small files and row groups are joined."""
        size = min(plan_sizes().parquet_rows, max(_BLOCK_VALUES // len(columns), 2))
        for name in columns:
            if name in self._categorical and name not in self._dtypes:
                self._dtypes[name] = self._categories(name)
        waiting, count = [], 0
        for batch, _ in self._batches(columns, size):
            waiting.append(batch)
            if (count := count + len(batch)) >= size // 2:
                yield self._by_column(waiting)
                waiting, count = [], 0
        if count:
            yield self._by_column(waiting)

    def _categories(self, name: str) -> pd.CategoricalDtype:
        """Find a column's categories in one pass, so that every block can have the same."""
        pieces = (
            (batch[name], states_order(fragment.physical_schema, name))
            for batch, fragment in self._batches([name], plan_sizes().parquet_rows)
        )
        return merged_categories(pieces, self._categorical[name])

    def _by_column(self, batches: list[Any]) -> dict[str, Any]:
        table, block = pyarrow.Table.from_batches(batches), {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name in self._categorical:
                column = arrow_categorical(column, self._dtypes[name])
            elif pyarrow.types.is_floating(column.type):
                column = column.to_numpy()  # several times faster than by way of pandas
            block[name] = column
        return block

    def _batches(self, columns: Sequence[str], size: int) -> Iterator[tuple[Any, Any]]:
        with self._naming_the_culprit():
            for batch, fragment in self._tagged_batches(list(columns), size):
                self._require_unchanged([fragment.path] if self._paths else [])
                yield batch, fragment
        self._require_unchanged(self._paths)

    def _tagged_batches(self, columns: list[str], size: int) -> Iterator[tuple[Any, Any]]:
        """Yield each batch with its file, and avoid pyarrow's scanner, which reads far ahead."""
        if self._fragments is None:
            scanner = self._dataset.scanner(columns=columns, batch_size=size, **self._options)
            yield from scanner.scan_batches()
            return
        schema = pyarrow.schema(map(self._dataset.schema.field, columns))
        for fragment in self._fragments:
            yield from ((batch, fragment) for batch in _decoded(fragment, schema, size))

    def _stamp(self, paths: list[str]) -> dict[str, tuple[int, int]]:
        found = self._dataset.filesystem.get_file_info(paths) if paths else []
        return {path: (info.size, info.mtime_ns) for path, info in zip(paths, found, strict=True)}

    def _require_unchanged(self, paths: list[str]) -> None:
        for path, stamp in self._stamp(paths).items():
            if stamp != self._stamps[path]:
                raise OSError(
                    f"The file {path!r} was changed or removed during the fit, which reads it "
                    "several times. Fit a copy that nothing writes to."
                ) from None

    @contextlib.contextmanager
    def _naming_the_culprit(self) -> Iterator[None]:
        """Try each file alone after an error, since pyarrow does not always name the file."""
        try:
            yield
        except OSError, pyarrow.ArrowException:
            self._require_unchanged(self._paths)
            files = self._dataset
            for path in self._paths:
                with reading(path):
                    fragment = files.format.make_fragment(path, files.filesystem)
                    for _ in fragment.to_batches(files.schema, **self._options):
                        pass
            raise


def _decoded(fragment: Any, schema: Any, size: int) -> Iterator[Any]:
    """Yield one file's batches, page by page. A column that it lacks comes from its path."""
    keys = dataset.get_partition_keys(fragment.partition_expression)
    groups = [group.id for group in fragment.row_groups]
    with fragment.open() as opened:
        file = parquet.ParquetFile(
            opened, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        stored = [name for name in schema.names if name in file.schema_arrow.names]
        for batch in file.iter_batches(size, groups, stored) if groups else ():
            columns = {
                name: batch[name] if name in stored else pyarrow.repeat(keys.get(name), len(batch))
                for name in schema.names
            }
            yield pyarrow.record_batch(columns).cast(schema)
