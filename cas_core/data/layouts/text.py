"""The lines of a text file, and those that are a list: an image's path, and then its label."""

import io
import re
from pathlib import Path
from typing import NamedTuple

from cas_core.data.catalog import Problem
from cas_core.data.layouts.columns import clean_name
from cas_core.data.layouts.listing import name_form
from cas_core.data.layouts.tree import IMAGE_SUFFIXES
from cas_core.data.limits import MAX_TABLE_BYTES
from cas_core.errors import CasError

HEAD = 50  # the header, or a list's first entry, lies within so many lines
LONGEST_LINE = 2_000
_ENTRY = re.compile(
    rf"""["']?(.+\.(?:{"|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)}))["']?"""
    r"""[\s,;|]+([^/\\]*?[^/\\\s,;|])[\s,;|]*""",
    re.IGNORECASE,
)
_BETWEEN = re.compile(r"\s*[\t,;|]\s*")
_NOT_AN_ENTRY = "The line is not an image's path and a label."


class ListLines(NamedTuple):
    rows: dict[int, list[str]]  # the cells of each entry, the path first, by line number
    header: list[str]  # empty, unless a word stands above each column
    problems: list[Problem]


def read_lines(file: Path) -> list[str]:
    from bs4 import UnicodeDammit  # most data sets have no text file to pay its import for

    try:
        if file.stat().st_size > MAX_TABLE_BYTES:
            raise CasError(f"{file} is too large: the limit is {MAX_TABLE_BYTES >> 20} MB.")
        if not (content := file.read_bytes()):
            return []
        text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    except OSError as error:
        raise CasError(f"{file} cannot be read: {error.strerror}.") from error
    return list(io.StringIO(text, newline=None))


def list_lines(file: Path, lines: list[str]) -> ListLines | None:
    """Lines of `path label …`, if most lines are. Whatever stands above the first is a title."""
    entries: dict[int, tuple[str, str]] = {}
    odd, written, title = [], 0, ""
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line.strip(",;") or line.startswith("# "):
            continue
        written += 1
        if match := _ENTRY.fullmatch(line) if len(line) <= LONGEST_LINE else None:
            entries[number] = match[1], match[2]
        elif entries or line.lower().endswith(IMAGE_SUFFIXES):
            odd.append(number)
        else:
            title = line
        if written > HEAD and not entries:
            break
    if 2 * len(entries) <= written:
        return None
    cells = _cells({rest: path for path, rest in entries.values()})
    widths = [len(cells[rest]) for _, rest in entries.values()]
    width = max(set(widths), key=widths.count)
    rows = {
        n: [path, *cells[rest]] for n, (path, rest) in entries.items() if len(cells[rest]) == width
    }
    odd += entries.keys() - rows.keys()
    header = title.split() if width > 1 and len(title.split()) == width + 1 else []
    problems = [Problem(f"{file.name}, line {number}", _NOT_AN_ENTRY) for number in sorted(odd)]
    return ListLines(rows, header, problems)


def _cells(rests: dict[str, str]) -> dict[str, list[str]]:
    """Cut what follows the path into cells. `rests` gives a path for each way that lines end."""
    cells = {rest: _BETWEEN.split(rest) for rest in rests}
    if 2 * sum(len(each) > 1 for each in cells.values()) <= len(cells):
        for cut in (str.split, _last_number, _first_number):
            words = {rest: cut(rest) for rest in rests}
            if _are_columns(words, rests):
                cells = words
                break
    return {rest: [cell.strip("\"'") for cell in each] for rest, each in cells.items()}


def _last_number(rest: str) -> list[str]:
    words = rest.rsplit(maxsplit=1)
    return words if _is_number(words[-1]) else [rest]


def _first_number(rest: str) -> list[str]:
    words = rest.split(maxsplit=1)
    return words if _is_number(words[0]) else [rest]


def _are_columns(words: dict[str, list[str]], paths: dict[str, str]) -> bool:
    """Spaces part `3 0` and `dog clinic`, but not `alarm clock` or `class 3`."""
    width = max(map(len, words.values()))
    whole = [each for each in words.values() if len(each) == width]
    if width < 2 or len(whole) < 0.9 * len(words):
        return False
    for rest, path in paths.items():
        if name_form(rest) in map(name_form, re.split(r"[/\\]", path)):
            return False
    if any(cell.count('"') == 1 for each in whole for cell in each):
        return False
    columns = [set(column) for column in zip(*whole, strict=True)]
    numeric = [all(map(_is_number, column)) for column in columns]
    vary_apart = len(whole) > max(map(len, columns))
    return vary_apart or all(numeric) or (numeric[-1] and len(columns[-1]) == 1)


def _is_number(word: str) -> bool:
    return clean_name(word).removeprefix("-").isdecimal()
