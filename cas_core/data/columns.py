"""The data sets of WILDS whose columns say less than their loaders know.

Which column of a table gives the path, the class, the domain and the split.

1. `--column` decides, then a known publisher's header, then the usual headings.
2. A role that is still open is given by what the cells hold, if only one reading fits.
3. Otherwise it stays open, and the columns that could give it are named in the question.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cas_core.data.files import IMAGE_SUFFIXES, SPLIT_WORDS, some
from cas_core.data.names import (
    SPLIT_FLAGS,
    clean_name,
    find_columns,
    form_of,
    is_set_aside,
    named,
    split_named,
)
from cas_core.data.sheets import Sheet
from cas_core.errors import CasError
from cas_core.settings.measurements import NO_COLUMN
from cas_core.settings.names import choose, normalise

FIELD = re.compile(r"\{([^{}:]+)(?::0(\d))?\}")  # of a path made of columns: {patient:03}
ROW_NUMBER = "row"
_IDS = ["imageid", "imgid", "imagename", "imgname", "isicid", "idcode"]
# Kaggle names the class after what it is. Two of these in one table leave the choice open.
_SUBJECTS = ["diagnosis", "dx", "disease", "finding", "species", "breed", "tumor", "level"]
_CLASS_NUMBERS = ["classid", "labelid", "categoryid", "classindex", "classidx", "labelidx"]
_DOMAIN_WORD = re.compile(
    "domain|env|hospital|clinic|site|cent(er|re)|location|place|source|camera|scanner|device|"
    "sensor|style|region|country|batch|dataset|institution"
)
_MEASURES = re.compile(r"(image|img|file)?(width|height|size|bytes|[xy]m(in|ax))|[wh]")
_ONE_HOT_SHARE = 0.8


class Publisher(NamedTuple):
    marks: str  # the headings by which its table is known
    columns: dict[str, str]  # as `--column` takes them
    file: str = ""  # set where a column of paths is there, but names no file that is shipped


_PUBLISHERS = (
    Publisher(  # Camelyon17
        "patient node x_coord y_coord tumor center",
        {
            "path": "patches/patient_{patient:03}_node_{node}/"
            "patch_patient_{patient:03}_node_{node}_x_{x_coord}_y_{y_coord}.png",
            "class": "tumor",
            "domain": "center",
        },
    ),
    Publisher(  # RxRx1
        "experiment plate well site sirna_id dataset",
        {
            "path": "images/{experiment}/Plate{plate}/{well}_s{site}.png",
            "class": "sirna_id",
            "domain": "experiment",
            "split": "dataset",
        },
    ),
    Publisher(  # FMoW, whose regions and years must be worked out from other columns
        "category country_code timestamp",
        {"path": "images/rgb_img_{row}.png"},
        "rgb_metadata.csv",
    ),
    Publisher("filename y location_remapped", {"domain": "location_remapped"}),  # iWildCam
    Publisher("img_filename y place", {"domain": "place"}),  # Waterbirds
)


def publishers_columns(file: Path, header: Sequence[str], usual: dict[str, str]) -> dict[str, str]:
    """What a known publisher means by this header, for the roles that have no `usual` column."""
    for marks, columns, name in _PUBLISHERS:
        if name in ("", file.name) and all(named(header, mark) for mark in marks.split()):
            return {role: column for role, column in columns.items() if name or role not in usual}
    return {}


class UnknownColumn(CasError):
    """`--column` names a column that this table lacks."""


def names_an_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def names_an_id(header: Iterable[str]) -> bool:
    return any(form in (*_IDS, "id") for form in map(form_of, header))


def resolve(sheet: Sheet, typed: Mapping[str, str]) -> dict[str, str]:
    """Each role's heading, as far as it is certain. The path's may be made of `FIELD`s."""
    header = sheet.header
    columns = {role: _heading(sheet, role, name) for role, name in typed.items()}
    usual = find_columns(sheet.file, header)
    for role, name in (usual | publishers_columns(sheet.file, header, usual)).items():
        if (heading := named(header, name) or name) not in columns.values():
            columns.setdefault(role, heading)
    for role, find in (("path", _path), ("split", _split), ("class", _class)):
        if role not in columns and (found := find(unread(sheet, columns))):
            columns[role] = found
    return {role: heading for role, heading in columns.items() if heading}


def unread(sheet: Sheet, columns: Mapping[str, str]) -> pd.DataFrame:
    return sheet.cells[[heading for heading in sheet.header if heading not in columns.values()]]


def one_hot(cells: pd.DataFrame) -> pd.DataFrame:
    """Columns of 0 and 1 of which most rows mark exactly one, as Roboflow gives the class."""
    marks = {
        heading: column.map(clean_name).str.lower().isin(["1", "true"])
        for heading, column in cells.items()
        if {clean_name(cell).lower() for cell in column.unique()} <= {"0", "1", "true", "false", ""}
    }
    hot = pd.DataFrame(marks, cells.index)
    fits = len(marks) > 1 and (hot.sum(axis=1) == 1).mean() >= _ONE_HOT_SHARE
    return hot if fits else hot.iloc[:, :0]


def grouping(cells: pd.DataFrame) -> list[str]:
    """The columns that sort most rows into a few groups, as a class or a domain does."""
    found = []
    for heading, column in cells.items():
        names = column.fillna("").map(clean_name)
        names = names[names != ""]
        distinct = names.unique()
        if (
            2 * len(names) > len(cells)
            and 2 <= len(distinct) <= max(len(names) / 2, 2)
            and len(distinct) < len(names)
            and not _MEASURES.fullmatch(form_of(str(heading)))
            and sum(bool(re.fullmatch(r"-?\d+[.,]\d{2,}", name)) for name in distinct) < 10
        ):
            found.append(str(heading))
    return found


def sounds_like_a_domain(heading: str) -> bool:
    return bool(_DOMAIN_WORD.search(form_of(heading)))


def could_be_domains(cells: pd.DataFrame, labels: pd.Series, guess: pd.Series) -> list[str]:
    """The columns that cut across the classes, and part the images otherwise than `guess`."""
    found = []
    for heading in grouping(cells):
        names = cells[heading].fillna("").map(clean_name).map(normalise)
        names = names[names != ""]
        agrees = follows(names, guess) and follows(guess[names.index], names)
        if not agrees and not follows(names, labels):
            found.append(heading)
    return sorted(found, key=lambda heading: not sounds_like_a_domain(heading))


def follows(names: pd.Series, others: pd.Series) -> bool:
    """Whether the rows that share one of `others` also share their name."""
    return bool(names.groupby(others[names.index]).nunique().max() == 1)


def question(file_name: str, role: str, candidates: Sequence[str], otherwise: str = "") -> CasError:
    """The refusal to guess."""
    example = f"{role}={candidates[0]}" if candidates else f"{role}=NAME"
    example = example if re.fullmatch(r"[\w=.-]+", example) else repr(example)
    could = f" It could be the column{'s' * (len(candidates) > 1)} {some(candidates, 12)}."
    return CasError(
        f"{file_name} does not say which column gives the {role}.{could * bool(candidates)} "
        f"Name it, as in --column {example}{f', or {otherwise}' * bool(otherwise)}."
    )


def _heading(sheet: Sheet, role: str, name: str) -> str:
    """Empty for `NO_COLUMN`. A column also goes by its number, from 1."""
    header = sheet.header
    if heading := named(header, name):
        return heading
    if normalise(name) == NO_COLUMN:
        return ""
    if name.isdecimal() and 1 <= int(name) <= len(header):
        return header[int(name) - 1]
    fields = [field for field, _ in FIELD.findall(name)] if role == "path" else []
    try:
        for field in fields or [name]:
            if not named(header, field) and not (fields and field == ROW_NUMBER):
                choose("column", field, header)
    except CasError as error:
        raise UnknownColumn(f"{sheet.file.name}: {error}") from error
    return name


def _path(cells: pd.DataFrame) -> str | None:
    """The column of file names, or else of ids: names that lack only their suffix."""
    head = cells.head(100)
    if files := [
        str(h) for h, column in head.items() if 2 * sum(map(names_an_image, column)) > len(head)
    ]:
        return _only(files)
    if ids := [heading for heading in cells if form_of(heading) in _IDS]:
        return str(ids[0])
    distinct = [
        str(heading)
        for heading, column in cells.items()
        if column[column != ""].is_unique
        and 2 * column.str.fullmatch(r"[^\s,]+").sum() > len(column)
        and not column.str.fullmatch(r"-?\d+\.\d+").all()
        and not re.fullmatch(r"(column|unnamed)\d+|index", form_of(str(heading)))
    ]
    names = [heading for heading in distinct if not _counts_rows(cells[heading])]
    return (
        _only(names)
        or (named(distinct, "id") if not names or named(names, "id") else None)
        or _only(distinct)
        or named(list(cells), "id")  # each class may number its images afresh
    )


def _counts_rows(column: pd.Series) -> bool:
    return any(list(column) == list(map(str, range(n, len(column) + n))) for n in (0, 1))


def _split(cells: pd.DataFrame) -> str | None:
    def holds_splits(heading: str) -> bool:
        words = [cell for cell in map(clean_name, cells[heading].unique()) if cell]
        splits = [cell for cell in words if normalise(cell) in SPLIT_WORDS]
        # A list of one class named `train` says nothing of splits.
        many = len(set(map(split_named, splits))) > 1
        return many and all(cell in splits or is_set_aside(cell) for cell in words)

    flags = [heading for heading in cells if form_of(heading) in SPLIT_FLAGS]
    return _only(flags) or _only([heading for heading in cells if holds_splits(heading)])


def _class(cells: pd.DataFrame) -> str | None:
    if not one_hot(cells).columns.empty:
        return None
    for forms in (_SUBJECTS, _CLASS_NUMBERS):
        if found := [heading for heading in cells if form_of(heading) in forms]:
            return _only(found)
    return None


def _only(headings: Sequence[str]) -> str | None:
    return headings[0] if len(headings) == 1 else None
