"""The table that a file or folder would be read by, for a user to choose its columns."""

from pathlib import Path

from cas_core.data.layouts.parquet import holds_images, parquet_table
from cas_core.data.layouts.recognise import describing
from cas_core.data.layouts.table import TABLE_SUFFIXES, Table, read_table
from cas_core.data.layouts.tree import walk
from cas_core.spec.dataset import DataOptions


def first_table(location: Path) -> Table | None:
    if location.is_dir():
        found = describing(walk(location), DataOptions())
        if found.tables or not found.parquet:
            return next(iter(found.tables), None)
        location = found.parquet[0]
    if location.suffix.lower() == ".parquet" and holds_images(location):
        return parquet_table(location.parent, location, {})
    return read_table(location, {}) if location.suffix.lower() in (*TABLE_SUFFIXES, "") else None
