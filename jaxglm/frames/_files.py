"""Parquet files and pyarrow datasets, read in blocks that are the same in every pass."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_BLOCK_VALUES = 2**22
_BLOCK_ROWS = 2**18


def is_on_disk(data: Any) -> bool:
    """Whether `data` is a path, a list of paths or a pyarrow dataset."""
    datasets = sys.modules.get("pyarrow.dataset")  # without it there can be no dataset
    if datasets is not None and isinstance(data, datasets.Dataset):
        return True
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


class Files:
    """A pass over them ends in an `OSError` that names any file that is unreadable or changed."""

    def __init__(self, data: Any) -> None:
        try:
            import pyarrow.dataset as datasets
        except ImportError:
            raise ImportError("Parquet needs pyarrow: pip install 'jaxglm[parquet]'.") from None

        if not isinstance(data, datasets.Dataset):
            paths = (
                list(map(os.fspath, data)) if isinstance(data, list | tuple) else os.fspath(data)
            )
            with _reading(paths):
                data = datasets.dataset(paths, format="parquet", partitioning="hive")
        self._dataset, self._paths = data, getattr(data, "files", [])
        self._options: dict[str, Any] = {"batch_readahead": 1, "fragment_readahead": 1}
        if isinstance(getattr(data, "format", None), datasets.ParquetFileFormat):
            # By default pyarrow would keep all that it has read of a file.
            self._options["fragment_scan_options"] = datasets.ParquetFragmentScanOptions(
                pre_buffer=False, use_buffered_stream=True, buffer_size=2**20
            )
        self._stamps = self._stamp(self._paths)
        with self._naming_the_culprit():
            self.rows: int = data.count_rows(**self._options)
        index = (data.schema.pandas_metadata or {}).get("index_columns", ())
        self.names: list[str] = [name for name in data.schema.names if name not in index]

    @property
    def name(self) -> str:
        return f"The file {self._paths[0]!r}" if len(self._paths) == 1 else "The dataset"

    def read(self, columns: Sequence[str], width: int) -> Iterator[Any]:
        """Tables of `columns`, each with as many rows as suit `width` columns."""
        import pyarrow

        size = min(_BLOCK_ROWS, max(_BLOCK_VALUES // width, 1))
        waiting, count = [], 0
        for batch in self._batches(columns, size):
            waiting.append(batch)
            count += len(batch)
            if count >= size:
                table = pyarrow.Table.from_batches(waiting)
                waiting, count = table.slice(size).to_batches(), count - size
                yield table.slice(0, size)
        if count:
            yield pyarrow.Table.from_batches(waiting)

    def _batches(self, columns: Sequence[str], size: int) -> Iterator[Any]:
        with self._naming_the_culprit():
            scanner = self._dataset.scanner(columns=list(columns), batch_size=size, **self._options)
            for batch, fragment in scanner.scan_batches():
                self._require_unchanged([fragment.path] if self._paths else [])
                yield batch
        self._require_unchanged(self._paths)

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
        """pyarrow does not always say in which file it failed, so each is then tried alone."""
        import pyarrow

        try:
            yield
        except (OSError, pyarrow.ArrowException):
            self._require_unchanged(self._paths)
            dataset = self._dataset
            for path in self._paths:
                with _reading(path):
                    fragment = dataset.format.make_fragment(path, dataset.filesystem)
                    _exhaust(fragment.to_batches(dataset.schema, **self._options))
            raise


@contextlib.contextmanager
def _reading(path: Any) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(f"There is no Parquet file or folder {str(error)!r}.") from None
    except (OSError, pyarrow.ArrowException) as error:
        raise OSError(f"Cannot read {path!r}: {error}") from error


def _exhaust(items: Iterable[Any]) -> None:
    for _ in items:
        pass
