"""Which of a model's outputs stands for which class.

`--class-map`: a file that says which class each of a data set's names stands for.
"""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cas_core.data.files import name_form
from cas_core.data.names import clean_name, form_of
from cas_core.data.sheets import read_lines, read_sheet
from cas_core.errors import CasError

_SEPARATORS = r"[,;\t|]"
_WRAPPING = " \"'[]{},;|"
_NUMBERED = (
    re.compile(r"""(?P<number>\d+)(\.0+)?["']?[\s,;|:.)=]+(?P<name>[^,;|]+).*"""),
    re.compile(r"""(?P<name>.+?)[\s,;|:=]+["']?(?P<number>\d+)(\.0+)?"""),
)


_SHAPE = "Each row holds a name in the data and then its class, as in auto,car."
_ARROW = re.compile(r"\s*(?:-+>|=>|→|=|:\s)\s*")
_OLD = {"from", "old", "oldname", "name", "alias", "original", "source", "folder", "label", "id"}
_NEW = {"to", "new", "newname", "class", "classname", "target"}


def typed_classes(typed: Sequence[str]) -> list[str]:
    """One value holds them all, with commas. Several values are one name each."""
    return _names(re.split(_SEPARATORS, typed[0]) if len(typed) == 1 else typed)


def read_classes(file: Path, known: Sequence[str], count: int) -> list[str]:
    """`count` names: on one line or one a line, perhaps numbered, perhaps under a title."""
    lines = _names([line for line in read_lines(file) if not line.startswith("# ")])
    if lines and len(lines) < count and len(names := typed_classes(lines[-1:])) == count:
        lines = names
    forms = set(map(name_form, known))
    title, lines = lines[:-count], lines[-count:]
    names = lines if forms.intersection(map(name_form, lines)) else _by_number(file, lines)
    # What stands above the names is a title, unless it is more of them.
    above = (name for line in title for name in (line, *_numbered_names(line)))
    return title + lines if forms.intersection(map(name_form, above)) else names


def outputs_of(classes: Sequence[str], order: Sequence[str]) -> tuple[int, ...]:
    """Each class's place in `order`, which may name other classes too."""
    forms = [name_form(name) for name in order]
    if missing := [name for name in classes if name_form(name) not in forms]:
        known = set(map(name_form, classes))
        strange = [name for name in order if name_form(name) not in known]
        hint = f" It has {strange[0]!r}, which the images lack." if strange else ""
        raise CasError(f"The class order lacks {missing[0]!r}.{hint}")
    if twice := [name for name in classes if forms.count(name_form(name)) > 1]:
        raise CasError(f"The class order has {twice[0]!r} twice.")
    return tuple(forms.index(name_form(name)) for name in classes)


def _names(cells: Sequence[str]) -> list[str]:
    return [name for cell in cells if (name := clean_name(clean_name(cell).strip(_WRAPPING)))]


def _numbered_names(line: str) -> list[str]:
    return _names([match["name"] for form in _NUMBERED if (match := form.fullmatch(line))])


def _by_number(file: Path, lines: list[str]) -> list[str]:
    """Where every line has a number, that gives its place. They count from 0 or from 1."""
    for form in _NUMBERED:
        matches = [match for line in lines if (match := form.fullmatch(line))]
        if matches and len(matches) == len(lines):
            matches.sort(key=lambda match: int(match["number"]))
            numbers = [int(match["number"]) for match in matches]
            if numbers not in (list(range(len(lines))), list(range(1, len(lines) + 1))):
                raise CasError(f"The numbers in {file.name} do not count up from 0 or 1.")
            return _names([match["name"] for match in matches])
    return lines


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
