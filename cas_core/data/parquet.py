"""Parquet files as Hugging Face writes them, with an image's bytes in each row.

The path of such an image is the file's, a `#` and the row's number.
"""

import bisect
import itertools
import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from cas_core.errors import CasError

_ROW_PATH = re.compile(r"(.+\.parquet)#([0-9]{1,12})", re.IGNORECASE)
# Parts of the names of types that hold images, boxes or embeddings.
_BULKY_TYPES = ("binary", "struct", "item: f", "element: f")


def row_path(file: str, row: int) -> str:
    """Return the path of the image in a file's row."""
    return f"{file}#{row:07}"


def file_and_row(path: str) -> tuple[str, int | None]:
    """Return the file that holds an image, and its row if that is a parquet file."""
    match = _ROW_PATH.fullmatch(path) if "#" in path else None
    return (match[1], int(match[2])) if match else (path, None)


@contextmanager
def open_parquet(file: Path) -> Iterator[Any]:
    """Open a `pyarrow.parquet.ParquetFile`, and turn its errors into `CasError`."""
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file) as parquet:
            yield parquet
    except (pyarrow.ArrowException, OSError) as error:
        raise CasError(f"{file.name} is cut off, or is not a parquet file.") from error


def image_column(file: Path) -> str:
    """Return the name of the column of images: `{bytes, path}` records, or plain bytes."""
    from pyarrow import types

    with open_parquet(file) as parquet:
        schema = parquet.schema_arrow
    for field in sorted(schema, key=lambda field: field.name.casefold() != "image"):
        if types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
            return str(field.name)
        if types.is_binary(field.type) or types.is_large_binary(field.type):
            return str(field.name)
    raise CasError(f"{file.name} has no column of images, only {', '.join(schema.names)}.")


def holds_images(file: Path) -> bool:
    """Return whether a parquet file has images inside, and not only their labels."""
    try:
        image_column(file)
    except CasError:
        return False
    return True


def plain_columns(parquet: Any) -> dict[str, list[Any]]:
    """Return the values of all columns but the images.

    Integers take the names that Hugging Face keeps in the schema. One without a name, as -1 is
    for an unlabelled image, becomes None.
    """
    schema = parquet.schema_arrow
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (ValueError, KeyError, TypeError):
        features = {}
    columns = {}
    for field in schema:
        if any(word in str(field.type) for word in _BULKY_TYPES):
            continue
        values = parquet.read([field.name]).column(0).to_pylist()
        feature = features.get(field.name)
        if isinstance(feature, dict) and feature.get("names"):
            names = dict(enumerate(feature["names"]))
            values = [names.get(value) if isinstance(value, int) else value for value in values]
        columns[field.name] = values
    return columns


class RowReader:
    """Reads images from parquet files. Those are read by groups of rows, so the last are kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starts = cache(_group_starts)
        self._group = lru_cache(maxsize=2)(_read_group)

    def read(self, file: Path, row: int) -> bytes:
        """Return the bytes of the image in a row."""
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
        return parquet.read_row_group(group, [image_column(file)]).column(0)
