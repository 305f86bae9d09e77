"""Parquet files as Hugging Face writes them, with the images' bytes inside."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from cas_core.data.catalog import Problem, skipped_words
from cas_core.data.layouts import roles
from cas_core.data.layouts.columns import find_columns, name_and_split
from cas_core.data.layouts.listing import Listing, some
from cas_core.data.layouts.manifests import ask_for_domain
from cas_core.data.layouts.table import Table
from cas_core.data.limits import MAX_IMAGES
from cas_core.data.rows import image_column, open_parquet, row_path
from cas_core.data.sheets import Sheet, parquet_cells
from cas_core.errors import CasError

_ROW = "row"


def holds_images(file: Path) -> bool:
    try:
        with open_parquet(file) as parquet:
            image_column(file, parquet.schema_arrow)
    except CasError:
        return False
    return True


def parquet_table(root: Path, file: Path, typed: Mapping[str, str]) -> Table:
    with open_parquet(file) as parquet:
        image_column(file, parquet.schema_arrow)
        if parquet.metadata.num_rows > MAX_IMAGES:
            raise CasError(f"{file} holds too many rows: the limit is {MAX_IMAGES:,}.")
        cells = parquet_cells(parquet)
    path = file.relative_to(root).as_posix()
    cells = cells.drop(columns=find_columns(file, list(cells)).get("path", []))
    cells[_ROW] = pd.Series([row_path(path, row) for row in cells.index], dtype=str)
    return Table(Sheet(file, cells), "parquet", {**typed, "path": _ROW})


def read_parquet(
    root: Path, files: Sequence[Path], typed: Mapping[str, str], domain: str = ""
) -> Listing:
    """Without a column for it, the split is the one in the file's name, and so is the domain.

    With `domain`, that is the domain of every row that names none, and labels may be absent.
    """
    frames, others, problems, notes = [], [], [], []
    for file in files:
        table = parquet_table(root, file, typed)
        rows, unread, faults, remarks = table.reading
        if not domain and (not table.labelled or table.assumed):
            raise roles.question(file.name, "class", [h for h in table.sheet.header if h != _ROW])
        name, split = name_and_split(file)
        frames.append(
            rows.assign(split=rows["split"] if "split" in table.columns else split, name=name)
        )
        others.append(unread)
        problems += [Problem(table.paths[line], why) for line, why in faults.items()]
        notes += remarks
        if sum(map(len, frames)) > MAX_IMAGES:
            raise CasError(f"{root} holds too many rows: the limit is {MAX_IMAGES:,}.")
    rows = pd.concat(frames, ignore_index=True)
    if rows.empty:
        raise CasError(f"No row of {files[0].name} is usable.{skipped_words(problems)}")
    names, unsaid = rows.pop("name"), rows["domain"] == ""
    if unsaid.any() and not domain:
        unread = pd.concat(others, ignore_index=True)[unsaid]
        ask_for_domain(table, unread, rows["label"], names[unsaid])
    rows["domain"] = rows["domain"].mask(unsaid, domain or names)
    layout = f"Parquet files ({some(file.name for file in files)}), with an image in each row."
    return Listing(root, rows, layout, tuple(problems), tuple(dict.fromkeys(notes)))
