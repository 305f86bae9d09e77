"""`--class-map`: a file that says which class each of a data set's names stands for."""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cas_core.data.layouts.columns import clean_name, form_of
from cas_core.data.layouts.listing import name_form
from cas_core.data.layouts.text import read_lines
from cas_core.data.sheets import read_sheet
from cas_core.errors import CasError

_SHAPE = "Each row holds a name in the data and then its class, as in auto,car."
_ARROW = re.compile(r"\s*(?:-+>|=>|→|=|:\s)\s*")
_OLD = {"from", "old", "oldname", "name", "alias", "original", "source", "folder", "label", "id"}
_NEW = {"to", "new", "newname", "class", "classname", "target"}


@dataclass(frozen=True)
class ClassMap:
    """Every name is replaced once, so two may be swapped."""

    classes: dict[str, str] = field(default_factory=dict)  # by `name_form` of the name in the data

    def name(self, written: str) -> str:
        return self.classes.get(name_form(written), written)


def read_class_map(path: str | None) -> ClassMap:
    if not path:
        return ClassMap()
    file = Path(path).expanduser()
    rows = list(_rows(file))
    if rows and form_of(rows[0][1]) in _NEW and form_of(rows[0][2]) in _OLD - {"name", "label"}:
        rows = [(where, old, new) for where, new, old in rows[1:]]
    elif rows and form_of(rows[0][1]) in _OLD and form_of(rows[0][2]) in _NEW | _OLD:
        rows = rows[1:]
    classes: dict[str, str] = {}
    for where, old, new in rows:
        if name_form(classes.setdefault(name_form(old), new)) != name_form(new):
            earlier = classes[name_form(old)]
            raise CasError(f"{where}: {old!r} cannot be both {earlier!r} and {new!r}. {_SHAPE}")
    if not classes:
        raise CasError(f"{file.name} maps no class. {_SHAPE}")
    return ClassMap(classes)


def _rows(file: Path) -> Iterator[tuple[str, str, str]]:
    """Where each pair stands, and its two names. Lines above the first are a title."""
    lines = read_lines(file)
    text = "".join(lines).strip()
    if text.startswith("{") or (text and file.suffix.lower() == ".json"):
        yield from _from_json(file, text)
        return
    if sheet := read_sheet(file, lambda header, _: bool(_among_more(header)), lines=lines):
        for line, old, new in sheet.cells[_among_more(sheet.header)].map(clean_name).itertuples():
            if old and new:
                yield sheet.place(line), old, new
        return
    cuts = [[_cut(line, mark) for line in lines] for mark in (",", ";", "\t", "|", _ARROW)]
    rows = max(cuts, key=lambda cut: (sum(len(cells) == 2 for cells in cut), sum(map(len, cut))))
    begun = False
    for number, (line, cells) in enumerate(zip(lines, rows, strict=True), 1):
        where = f"{file.name}, line {number}"
        if line.startswith("# ") or line.lower().startswith("sep=") or not cells:
            continue
        if len(cells) == 2:
            begun = True
            yield where, cells[0], cells[1]
        elif begun or len(cells) > 2:
            raise CasError(f"{where} holds {len(cells)} name{'s' * (len(cells) > 1)}. {_SHAPE}")


def _among_more(header: list[str]) -> list[str]:
    """Of more than two headings, those of the old and the new name, if they are plain."""
    old, new = ([h for h in header if form_of(h) in forms] for forms in (_OLD, _NEW))
    return old + new if sum(map(bool, header)) > 2 and len(old) == len(new) == 1 else []


def _cut(line: str, mark: str | re.Pattern[str]) -> list[str]:
    if isinstance(mark, str):
        cells = next(csv.reader([line[:10_000]], delimiter=mark, skipinitialspace=True))
    else:
        cells = [cell.strip(" \n\"'") for cell in mark.split(line)]
    return [name for name in map(clean_name, cells) if name.strip(",;|")]


def _from_json(file: Path, text: str) -> Iterator[tuple[str, str, str]]:
    """`{"auto": "car"}`, or each class with its names: `{"car": ["auto", "vehicle"]}`."""
    try:
        pairs = json.loads(text, object_pairs_hook=tuple)
    except ValueError as error:
        raise CasError(f"{file.name} is not valid JSON: {error}.") from error
    if not isinstance(pairs, tuple):
        raise CasError(f'{file.name} must hold one object, as in {{"auto": "car"}}.')
    for key, value in pairs:
        for old, new in (
            [(name, key) for name in value] if isinstance(value, list) else [(key, value)]
        ):
            if not all(
                isinstance(name, str | int) and clean_name(str(name)) for name in (old, new)
            ):
                raise CasError(f"{file.name}: {key!r} must stand for one name, or a list of names.")
            yield file.name, clean_name(str(old)), clean_name(str(new))
