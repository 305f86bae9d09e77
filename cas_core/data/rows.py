"""Images that are rows of a parquet file. Their path is the file's, a `#` and the row's number."""

import bisect
import itertools
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from cas_core.errors import CasError

_ROW = re.compile(r"(.+\.parquet)#([0-9]{1,12})", re.IGNORECASE)


def row_path(file: str, row: int) -> str:
    return f"{file}#{row:07}"


def file_and_row(path: str) -> tuple[str, int | None]:
    match = _ROW.fullmatch(path) if "#" in path else None
    return (match[1], int(match[2])) if match else (path, None)


@contextmanager
def open_parquet(file: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file) as parquet:
            yield parquet
    except (pyarrow.ArrowException, OSError) as error:
        raise CasError(f"{file.name} is cut off, or is not a parquet file.") from error


def image_column(file: Path, schema: Any) -> str:
    """The column of `{bytes, path}` records, as Hugging Face stores images; else of plain bytes."""
    from pyarrow import types

    for field in sorted(schema, key=lambda field: field.name.casefold() != "image"):
        if types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
            return str(field.name)
        if types.is_binary(field.type) or types.is_large_binary(field.type):
            return str(field.name)
    raise CasError(f"{file.name} has no column of images, only {', '.join(schema.names)}.")


class RowReader:
    """Parquet is read by groups of rows, so the last few groups are kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starts = lru_cache(maxsize=None)(_group_starts)
        self._group = lru_cache(maxsize=2)(_read_group)

    def read(self, file: Path, row: int) -> bytes:
        with self._lock:
            starts = self._starts(file)
            if row >= starts[-1]:
                raise CasError("The row is missing.")
            group = bisect.bisect_right(starts, row) - 1
            cell = self._group(file, group)[row - starts[group]].as_py()
        content = cell["bytes"] if isinstance(cell, dict) else cell
        if not content:
            raise CasError("The row holds no image bytes.")
        return bytes(content)


def _group_starts(file: Path) -> list[int]:
    with open_parquet(file) as parquet:
        sizes = (parquet.metadata.row_group(n).num_rows for n in range(parquet.num_row_groups))
        return [0, *itertools.accumulate(sizes)]


def _read_group(file: Path, group: int) -> Any:
    with open_parquet(file) as parquet:
        return parquet.read_row_group(group, [image_column(file, parquet.schema_arrow)]).column(0)
