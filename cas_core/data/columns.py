"""Which column of a table gives the path, the class, the domain, the split and the group.

1. `--column` decides, then a known publisher's header, then the usual headings.
2. A role that is still open is given by what the cells hold, if only one reading fits.
3. Otherwise it stays open, and the columns that could give it are named in a question.
"""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cas_core.data.formats import is_image_name
from cas_core.data.names import (
    SPLIT_FLAGS,
    clean_name,
    heading_form,
    heading_named,
    is_set_aside,
    some,
    split_named,
    usual_columns,
)
from cas_core.data.paths import plain_path
from cas_core.data.sheets import Sheet
from cas_core.errors import CasError
from cas_core.settings.measurements import NO_COLUMN
from cas_core.settings.names import choose, normalise

FIELD = re.compile(r"\{([^{}:]+)(?::0(\d))?\}")  # of a path made of columns, as in {patient:03}
ROW_NUMBER = "row"  # the field that needs no column

# Headings, in `heading_form`.
_IDS = ("imageid", "imgid", "imagename", "imgname", "isicid", "idcode")
_SUBJECTS = (
    "diagnosis",
    "dx",
    "disease",
    "finding",
    "species",
    "breed",
    "tumor",
    "level",
    "choice",
)
_CLASS_NUMBERS = ("classid", "labelid", "categoryid", "classindex", "classidx", "labelidx")
_MEASURES = re.compile(r"(image|img|file)?(width|height|size|bytes|[xy]m(in|ax))|[wh]")
_DOMAIN_WORD = re.compile(
    "domain|env|hospital|clinic|site|cent(er|re)|location|place|source|camera|scanner|device|"
    "sensor|style|region|country|batch|dataset|institution"
)
_GROUP_HEADING = re.compile(
    r"(patient|pat|subject|participant|person|individual|animal|donor|user|case|study|series|exam|"
    r"visit|session|lesion|slide|wsi|specimen|video|vid|clip|sequence|seq|track|burst|scene|group)"
    r"(instance)?(u?u?id|no|nr|num|number|name|code|key|idx)?|pid|mrn"
)

_ONE_HOT_SHARE = 0.8  # of rows with exactly one mark; the others have none or several
_ROWS_PROBED = 100


class _Publisher(NamedTuple):
    """A data set of WILDS whose columns say less than its loader knows."""

    headings: str  # by which its table is known
    columns: dict[str, str]  # as `--column` takes them
    file: str = ""  # set where a column of paths is there, but names no file that is shipped


_PUBLISHERS = (
    _Publisher(  # Camelyon17
        "patient node x_coord y_coord tumor center",
        {
            "path": "patches/patient_{patient:03}_node_{node}/"
            "patch_patient_{patient:03}_node_{node}_x_{x_coord}_y_{y_coord}.png",
            "class": "tumor",
            "domain": "center",
        },
    ),
    _Publisher(  # RxRx1
        "experiment plate well site sirna_id dataset",
        {
            "path": "images/{experiment}/Plate{plate}/{well}_s{site}.png",
            "class": "sirna_id",
            "domain": "experiment",
            "split": "dataset",
        },
    ),
    _Publisher(  # FMoW, whose regions and years must be worked out from other columns
        "category country_code timestamp",
        {"path": "images/rgb_img_{row}.png"},
        "rgb_metadata.csv",
    ),
    _Publisher("filename y location_remapped", {"domain": "location_remapped"}),  # iWildCam
    _Publisher("img_filename y place", {"domain": "place"}),  # Waterbirds
)


class UnknownColumn(CasError):
    """`--column` names a column that this table lacks."""


def resolve(sheet: Sheet, typed: Mapping[str, str]) -> dict[str, str]:
    """Return each role's heading, as far as it is certain. The path's may be made of `FIELD`s."""
    columns = {role: _typed_heading(sheet, role, name) for role, name in typed.items()}
    for role, name in known_columns(sheet.file, sheet.header).items():
        heading = heading_named(sheet.header, name) or name
        # One column may give the groups and something else, such as the domain.
        if heading not in [taken for other, taken in columns.items() if other != "group"]:
            columns.setdefault(role, heading)
    for role, find in (("path", _path_column), ("split", _split_column), ("class", _class_column)):
        if role not in columns:
            columns[role] = find(unread_cells(sheet, columns)) or ""
    return {role: heading for role, heading in columns.items() if heading}


def known_columns(file: Path, header: Sequence[str]) -> dict[str, str]:
    """Return the roles that a header gives by its usual headings, or by its known publisher."""
    usual = usual_columns(file, header)
    for publisher in _PUBLISHERS:
        if all(heading_named(header, heading) for heading in publisher.headings.split()):
            if not publisher.file:
                return publisher.columns | usual
            if publisher.file == file.name:
                return usual | publisher.columns
    return usual


def unread_cells(sheet: Sheet, columns: Mapping[str, str]) -> pd.DataFrame:
    """Return the columns that have no role."""
    return sheet.cells[[heading for heading in sheet.header if heading not in columns.values()]]


def names_an_image(cell: str) -> bool:
    """Return whether a cell holds an image's path or address."""
    return is_image_name(plain_path(cell))


def names_an_id(header: Iterable[str]) -> bool:
    """Return whether a header has a column of images' ids."""
    return any(heading_form(heading) in (*_IDS, "id") for heading in header)


def sounds_like_a_domain(heading: str) -> bool:
    """Return whether a heading has a word such as hospital or camera."""
    return bool(_DOMAIN_WORD.search(heading_form(heading)))


def sounds_like_a_group(heading: str) -> bool:
    """Return whether a heading names a patient, a video or the like, whose images are related."""
    return bool(_GROUP_HEADING.fullmatch(heading_form(heading)))


def one_hot(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of 0 and 1 as booleans if most rows mark exactly one, or else none."""
    marks = {}
    for heading, column in cells.items():
        words = {clean_name(cell).lower() for cell in column.unique()} - {""}
        if words and words <= {"0", "1", "true", "false"}:
            marks[heading] = column.map(clean_name).str.lower().isin(["1", "true"])
    hot = pd.DataFrame(marks, cells.index)
    if len(marks) > 1 and (hot.sum(axis=1) == 1).mean() >= _ONE_HOT_SHARE:
        return hot
    return pd.DataFrame(index=cells.index)


def categorical(cells: pd.DataFrame) -> list[str]:
    """Return the columns that sort most rows into a few kinds, as a class or a domain does."""
    found = []
    for heading, column in cells.items():
        names = column.fillna("").map(clean_name)
        names = names[names != ""]
        distinct = names.unique()
        is_filled = 2 * len(names) > len(cells)
        repeats = 2 <= len(distinct) <= max(len(names) / 2, 2) and len(distinct) < len(names)
        if is_filled and repeats and not _is_measure(str(heading), distinct):
            found.append(str(heading))
    return found


def _is_measure(heading: str, values: Iterable[str]) -> bool:
    fractions = sum(bool(re.fullmatch(r"-?\d+[.,]\d{2,}", value)) for value in values)
    return fractions >= 10 or bool(_MEASURES.fullmatch(heading_form(heading)))


def could_be_domains(cells: pd.DataFrame, labels: pd.Series, guess: pd.Series) -> list[str]:
    """Return the columns that cut across the classes, and part the rows otherwise than `guess`."""
    found = []
    for heading in categorical(cells):
        names = cells[heading].fillna("").map(clean_name).map(normalise)
        names = names[names != ""]
        agrees = follows(names, guess) and follows(guess[names.index], names)
        if not agrees and not follows(names, labels):
            found.append(heading)
    return sorted(found, key=lambda heading: not sounds_like_a_domain(heading))


def follows(names: pd.Series, others: pd.Series) -> bool:
    """Return whether the rows that share one of `others` also share their name."""
    return bool(names.groupby(others[names.index]).nunique().max() == 1)


def flag_for(role: str, heading: str) -> str:
    """Return the flag that gives a column a role, as it is typed."""
    return f"--column {shlex.quote(f'{role}={heading}')}"


def question(file_name: str, role: str, candidates: Sequence[str], otherwise: str = "") -> CasError:
    """Return the error that asks which column gives a role. `otherwise` is another way out."""
    message = f"{file_name} does not say which column gives the {role}."
    if candidates:
        columns = "columns" if len(candidates) > 1 else "column"
        message += f" It could be the {columns} {some(candidates, 12)}."
    message += f" Name it, as in {flag_for(role, candidates[0] if candidates else 'NAME')}"
    return CasError(f"{message}, or {otherwise}." if otherwise else f"{message}.")


def _typed_heading(sheet: Sheet, role: str, name: str) -> str:
    """Return the heading for a typed name or a number from 1, and nothing for `NO_COLUMN`."""
    header = sheet.header
    if heading := heading_named(header, name):
        return heading
    if normalise(name) == NO_COLUMN:
        return ""
    if name.isdecimal():
        if not 1 <= int(name) <= len(header):
            raise UnknownColumn(
                f"{sheet.file.name} has no column {name}. Its {len(header)} columns count from 1."
            )
        return header[int(name) - 1]
    fields = [field for field, _ in FIELD.findall(name)] if role == "path" else []
    needed = [field for field in fields if field != ROW_NUMBER] if fields else [name]
    try:
        for field in needed:
            if not heading_named(header, field):
                choose("column", field, header)
    except CasError as error:
        raise UnknownColumn(f"{sheet.file.name}: {error}") from error
    return name


def _path_column(cells: pd.DataFrame) -> str | None:
    """Return the column of file names, or else of ids: names that lack only their suffix."""
    head = cells.head(_ROWS_PROBED)
    files = [str(name) for name in head if 2 * sum(map(names_an_image, head[name])) > len(head)]
    if files:
        return _only([name for name in files if "mask" not in name.lower()] or files)
    for heading in cells:
        if heading_form(heading) in _IDS:
            return str(heading)
    keys = [str(heading) for heading, column in cells.items() if _is_key(str(heading), column)]
    names = [heading for heading in keys if not _counts_rows(cells[heading])]
    if len(names) == 1:
        return names[0]
    # Without any key, each class may number its images afresh.
    return heading_named(names or keys, "id") or _only(keys) or heading_named(list(cells), "id")


def _is_key(heading: str, column: pd.Series) -> bool:
    """Return whether a column gives each row another word, and is no index that pandas saved."""
    return bool(
        column[column != ""].is_unique
        and 2 * column.str.fullmatch(r"[^\s,]+").sum() > len(column)
        and not column.str.fullmatch(r"-?\d+\.\d+").all()
        and not re.fullmatch(r"(column|unnamed)\d+|index", heading_form(heading))
    )


def _counts_rows(column: pd.Series) -> bool:
    return any(list(column) == list(map(str, range(n, len(column) + n))) for n in (0, 1))


def _split_column(cells: pd.DataFrame) -> str | None:
    flags = [heading for heading in cells if heading_form(heading) in SPLIT_FLAGS]
    return _only(flags) or _only([heading for heading in cells if _holds_splits(cells[heading])])


def _holds_splits(column: pd.Series) -> bool:
    """Return whether a column names several splits and nothing else. A class may be `train`."""
    words = [word for word in map(clean_name, column.unique()) if not is_set_aside(word)]
    splits = {None if word.isdecimal() else split_named(word) for word in words} - {""}
    return len(splits) > 1 and None not in splits


def _class_column(cells: pd.DataFrame) -> str | None:
    if not one_hot(cells).columns.empty:
        return None
    for forms in (_SUBJECTS, _CLASS_NUMBERS):
        found = [heading for heading in cells if heading_form(heading) in forms]
        if found:
            return _only(found)
    return None


def _only(headings: Sequence[str]) -> str | None:
    return headings[0] if len(headings) == 1 else None
