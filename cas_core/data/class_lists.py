"""Which of a model's outputs stands for which class."""

import re
from collections.abc import Sequence
from pathlib import Path

from cas_core.data.layouts.columns import clean_name
from cas_core.data.layouts.listing import name_form
from cas_core.data.layouts.text import read_lines
from cas_core.errors import CasError

_SEPARATORS = r"[,;\t|]"
_WRAPPING = " \"'[]{},;|"
_NUMBERED = (
    re.compile(r"""(?P<number>\d+)(\.0+)?["']?[\s,;|:.)=]+(?P<name>[^,;|]+).*"""),
    re.compile(r"""(?P<name>.+?)[\s,;|:=]+["']?(?P<number>\d+)(\.0+)?"""),
)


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
