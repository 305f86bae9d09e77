"""Parquet files as Hugging Face writes them, with the images' bytes inside."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cas_core.data.catalog import Problem
from cas_core.data.layouts.columns import clean_name, find_columns, name_and_split, split_named
from cas_core.data.layouts.listing import Listing, as_rows, some
from cas_core.data.limits import MAX_IMAGES
from cas_core.data.rows import image_column, open_parquet, row_path
from cas_core.errors import CasError


def holds_images(file: Path) -> bool:
    try:
        with open_parquet(file) as parquet:
            image_column(file, parquet.schema_arrow)
    except CasError:
        return False
    return True


def read_parquet(root: Path, files: Sequence[Path]) -> Listing:
    frames: list[pd.DataFrame] = []
    for file in files:
        with open_parquet(file) as parquet:
            if sum(map(len, frames)) + parquet.metadata.num_rows > MAX_IMAGES:
                raise CasError(f"{root} holds too many rows: the limit is {MAX_IMAGES:,}.")
            frames.append(_rows(file, file.relative_to(root).as_posix(), parquet))
    rows = pd.concat(frames, ignore_index=True)
    lacking = (rows["label"] == "") | (rows["domain"] == "")
    problems = (Problem(path, "The row has no class or domain.") for path in rows["path"][lacking])
    layout = f"Parquet files ({some(file.name for file in files)}), with an image in each row."
    return Listing(root, rows[~lacking], layout, tuple(problems))


def _rows(file: Path, path: str, parquet: Any) -> pd.DataFrame:
    """Without a column for it, the domain or split is the one in the file's name."""
    schema = parquet.schema_arrow
    image_column(file, schema)
    columns = {role: schema.names[n] for role, n in find_columns(file, schema.names).items()}
    if "class" not in columns:
        raise CasError(f"{file.name} has no `label` column, only {', '.join(schema.names)}.")
    count = parquet.metadata.num_rows
    name, split = name_and_split(file)
    cells = {"domain": [name] * count, "split": [split] * count}
    for role in columns.keys() - {"path"}:
        cells[role] = _names(file, parquet, columns[role])
    paths = (row_path(path, row) for row in range(count))
    splits = (split_named(word, file.name) for word in cells["split"])
    return as_rows(zip(paths, cells["domain"], cells["class"], splits, strict=True))


def _names(file: Path, parquet: Any, column: str) -> list[str]:
    """A column as text. Integers take the names in the schema, where -1 stands for no label."""
    values = parquet.read([column]).column(0).to_pylist()
    if not all(isinstance(value, str | int | float | None) for value in values):
        raise CasError(f"{file.name}: the column {column!r} must hold one name or number a row.")
    metadata = (parquet.schema_arrow.metadata or {}).get(b"huggingface", b"{}")
    try:
        known = dict(enumerate(json.loads(metadata)["info"]["features"][column]["names"]))
    except (ValueError, KeyError, TypeError):
        known = {}

    def name(value: Any) -> str:
        if known and not isinstance(value, str):
            value = known.get(value)
        return "" if pd.isna(value) else clean_name(str(value))

    names = {value: name(value) for value in set(values)}
    return [names[value] for value in values]
