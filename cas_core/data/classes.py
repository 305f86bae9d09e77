"""The names of classes: how they are mapped and spelled, which are none, and a model's order.

A data set's labels go through three steps.

1. `map_classes` renames them by the user's `--class-map`.
2. `unify_names` gives names that differ only in spelling one spelling.
3. `drop_non_classes` and `drop_disputed` leave out images with no label, or with several.

`read_classes` and `outputs_of` say which of a model's outputs stands for which class.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from cas_core.data.catalog import Listing, Problem
from cas_core.data.names import clean_name, heading_form, is_untagged, name_form, some
from cas_core.data.sheets import (
    SEPARATORS,
    parse_json,
    read_headless,
    read_lines,
    read_sheet,
    require_known_format,
)
from cas_core.data.tables import SEVERAL_CLASSES
from cas_core.errors import CasError

_MAP_SHAPE = "Each row holds a name in the data and then its class, as in auto,car."
# The headings of a class map's two columns.
_OLD = {"from", "old", "oldname", "name", "alias", "original", "source", "folder", "label", "id"}
_NEW = {"to", "new", "newname", "class", "classname", "target"}

_MAYBE_UNTAGGED = {"unknown", "none", "undefined", "unsure", "uncertain", "skip", "skipped", "?"}
_JOINERS = (r"\s*[,+&/]\s*|\s+and\s+", r"\s+")  # of labels, but also of the words of one name
# DomainNet has one `baseball bat` beside `baseball` and `bat`, in 345 classes.
_MOST_COMPOUNDS = 0.1
_TO_KEEP = "name it with --class or in a --class-map"

_WRAPPING = " \"'[]{},;|"
_NUMBERED_LINES = (
    re.compile(r"""(?P<number>\d+)(\.0+)?["']?[\s,;|:.)=]+(?P<name>[^,;|]+).*"""),
    re.compile(r"""(?P<name>.+?)[\s,;|:=]+["']?(?P<number>\d+)(\.0+)?"""),
)


@dataclass(frozen=True)
class ClassMap:
    """The class that some names stand for. Each name is replaced once, so two may be swapped."""

    classes: dict[str, str] = field(default_factory=dict)  # by `name_form` of the name in the data

    def name(self, written: str) -> str:
        """Return the class for a name in the data, which is that name unless the map has it."""
        return self.classes.get(name_form(written), written)


def read_class_map(path: str | None) -> ClassMap:
    """Return the class map in a file of pairs or of JSON, and an empty one without a file."""
    if not path:
        return ClassMap()
    file = Path(path).expanduser()
    classes: dict[str, str] = {}
    for where, old, new in _pairs_in(file):
        earlier = classes.setdefault(name_form(old), new)
        if name_form(earlier) != name_form(new):
            raise CasError(f"{where}: {old!r} cannot be both {earlier!r} and {new!r}. {_MAP_SHAPE}")
    if not classes:
        raise CasError(f"{file.name} maps no class. {_MAP_SHAPE}")
    return ClassMap(classes)


def _pairs_in(file: Path) -> Iterator[tuple[str, str, str]]:
    """Yield where each pair stands, and its two names. Lines above the first are a title."""
    require_known_format(file)
    lines = ["\n" if line.startswith("# ") else line for line in read_lines(file)]
    text = "".join(lines).strip()
    if text.startswith("{") or (text and file.suffix.lower() == ".json"):
        yield from _json_pairs(file)
        return
    headed = read_sheet(file, lambda header, _: bool(_map_columns(header)), lines=lines)
    # Of equally common separators, a comma is the likeliest to be part of a name.
    separator = max(reversed(SEPARATORS), key=lambda each: sum(each in line for line in lines))
    sheet = headed or read_headless(file, lines, lambda x, _: sum(map(bool, x)) > 1, separator)
    if not sheet:
        return
    sheet.require_whole()
    rows = sheet.cells[_map_columns(sheet.header)] if headed else sheet.cells
    for line, *cells in rows.map(clean_name).itertuples():
        names = list(filter(None, cells))
        if len(names) == 2:
            yield sheet.place(line), names[0], names[1]
        elif names and not headed:  # under a header, a name without a class stays as it is
            count = "1 name" if len(names) == 1 else f"{len(names)} names"
            raise CasError(f"{sheet.place(line)} holds {count}. {_MAP_SHAPE}")


def _map_columns(header: list[str]) -> list[str]:
    """Return the headings of the old and the new name, if a row has one of each."""
    forms = list(map(heading_form, header))
    if len(header) == 2 and forms[0] in _OLD | _NEW and forms[1] in ("name", "label"):
        return header  # as in id,name or class,label
    old = [heading for heading, form in zip(header, forms, strict=True) if form in _OLD]
    new = [heading for heading, form in zip(header, forms, strict=True) if form in _NEW]
    return old + new if len(old) == len(new) == 1 else []


def _json_pairs(file: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the pairs of `{"auto": "car"}`, or of `{"car": ["auto", "vehicle"]}`."""
    items = parse_json(file, object_pairs_hook=tuple)
    if not isinstance(items, tuple):
        raise CasError(f'{file.name} must hold one flat object, as in {{"auto": "car"}}.')
    for key, value in items:
        pairs = [(name, key) for name in value] if isinstance(value, list) else [(key, value)]
        for pair in pairs:
            names = [clean_name(str(name)) if isinstance(name, str | int) else "" for name in pair]
            if not all(names):
                raise CasError(f"{file.name}: {key!r} must stand for one name, or a list of names.")
            yield file.name, names[0], names[1]


def map_classes(listing: Listing, renamed: ClassMap) -> Listing:
    """Return the listing with its labels renamed by a class map."""
    if not renamed.classes:
        return listing
    written = listing.rows["label"].unique()
    absent = sorted(renamed.classes.keys() - set(map(name_form, written)))
    if len(absent) == len(renamed.classes):
        raise CasError(
            f"--class-map starts from {some(absent)}, but the data has "
            f"{some(sorted(written), 12)}. {_MAP_SHAPE}"
        )
    # The names that it leaves alone join their class too, however they are spelled.
    spelled = {name_form(name): name for name in renamed.classes.values()}
    names = {old: spelled.get(name_form(renamed.name(old)), old) for old in written}
    changes = sorted(f"{old} → {new}" for old, new in names.items() if old != new)
    notes = [f"--class-map renamed {some(changes, 12)}."] if changes else []
    if absent:
        notes.append(f"--class-map names {some(absent)}, which the data lacks.")
    return replace(listing, rows=_renamed(listing.rows, "label", names)).noting(notes)


def unify_names(listing: Listing) -> Listing:
    """Return the listing with one spelling for names that differ in case, spaces or dashes.

    The spelling of most domains wins, and then lower case. Folders that every domain keeps apart,
    such as the letters a and A, are meant so. In a data set of one domain, its splits vote.
    """
    rows, notes = listing.rows, []
    for column, what in (("domain", "domain"), ("label", "class")):
        composed = {name: unicodedata.normalize("NFC", name) for name in rows[column].unique()}
        rows = _renamed(rows, column, composed)
        voters = rows["domain"] if rows["domain"].nunique() > 1 else rows["split"]
        votes = voters.groupby(rows[column]).nunique().to_dict()
        spellings: dict[str, list[str]] = {}
        for name in sorted(votes, key=lambda name: (votes[name], name), reverse=True):
            spellings.setdefault(name_form(name), []).append(name)
        for names in [names for names in spellings.values() if len(names) > 1]:
            is_everywhere = votes[names[-1]] == voters.nunique()
            if column == "domain" or listing.typed or not is_everywhere:
                notes.append(f"{some(names)} are one {what}, named {names[0]!r}.")
                rows = _renamed(rows, column, dict.fromkeys(names, names[0]))
    return replace(listing, rows=rows).noting(notes)


def _renamed(rows: pd.DataFrame, column: str, names: dict[str, str]) -> pd.DataFrame:
    changed = {old: new for old, new in names.items() if old != new}
    if not changed:
        return rows
    return rows.assign(**{column: rows[column].map(changed).fillna(rows[column])})


def drop_non_classes(listing: Listing, vouched: Collection[str]) -> Listing:
    """Return the listing less the images that have no label, or several, in place of a class.

    The `vouched` names are classes, whatever they look like. If many others may be either one
    class or several, the user is asked.
    """
    labels = sorted(listing.rows["label"].unique())
    forms = set(map(name_form, labels))
    open_labels = [label for label in labels if label not in vouched]
    untagged = [label for label in open_labels if is_untagged(label)]
    several = [label for label in open_labels if _is_several(label, forms)]
    compounds = [x for x in open_labels if x not in several and _may_be_several(x, forms)]
    unsure = [label for label in open_labels if name_form(label) in _MAYBE_UNTAGGED]
    if len(several) == len(labels) or len(compounds) > _MOST_COMPOUNDS * len(labels):
        raise CasError(
            f"The labels {some(compounds or several)} may each be several classes, and an image "
            f"may have one. Name the classes to use with --class. To keep such a label as one "
            "class, name it in a --class-map."
        )
    for names, meaning, reason in (
        (untagged, "no label", "Nobody has labelled it."),
        (several, "several labels", SEVERAL_CLASSES),
    ):
        if names:
            note = f"Images with {meaning} ({some(names)}) were left out. To keep one, {_TO_KEEP}."
            listing = listing.without(listing.rows["label"].isin(names), reason).noting([note])
    notes = [
        f"{x!r} is taken for one class, though it joins the names of others." for x in compounds
    ]
    notes += [
        f"{label!r} is taken for a class. If it marks images without a label, choose the others "
        "with --class."
        for label in unsure
    ]
    return listing.noting(notes)


def drop_disputed(listing: Listing) -> Listing:
    """Return the listing less the files that several rows give different classes."""
    claims = listing.rows.drop_duplicates(["path", "label"])
    disputed = claims.loc[claims["path"].duplicated(), "path"].unique()
    if not len(disputed):
        return listing
    rows = listing.rows[~listing.rows["path"].isin(disputed)]
    note = f"Images that several rows give different classes were left out: {some(disputed)}."
    return replace(listing, rows=rows).noting(
        [note], [Problem(x, SEVERAL_CLASSES) for x in disputed]
    )


def _is_several(label: str, forms: set[str]) -> bool:
    """Return whether a label is `ant|bee`, `1 2`, or `ant,bee` where those are classes too."""
    if re.search(r"\w.*[|;].*\w", label) or re.fullmatch(r"\d+( \d+)+", label):
        return True
    parts = label.split(",")
    return len(parts) > 1 and all(name_form(part.strip()) in forms for part in parts)


def _may_be_several(label: str, forms: set[str]) -> bool:
    """Return whether a label is made of other classes' names, or lists one after a comma."""
    for joiner in _JOINERS:
        parts = [name_form(part) for part in re.split(joiner, label) if part]
        is_class = [part in forms for part in parts]
        if len(parts) > 1 and (all(is_class) or ("," in label and any(is_class))):
            return True
    return False


def typed_classes(typed: Sequence[str]) -> list[str]:
    """Return the class names in a flag's values: one value with commas, or one name each."""
    return _unwrapped(re.split(f"[{SEPARATORS}]", typed[0]) if len(typed) == 1 else typed)


def read_classes(file: Path, known: Sequence[str], count: int) -> list[str]:
    """Return the `count` class names in a file, in the order of a model's outputs.

    They stand on one line or one a line, perhaps numbered, and perhaps under a title. If the lines
    above them name a `known` class, they are no title, and more than `count` names are returned.
    """
    lines = _unwrapped([line for line in read_lines(file) if not line.startswith("# ")])
    if lines and len(lines) < count and len(typed_classes(lines[-1:])) == count:
        lines = typed_classes(lines[-1:])
    forms = set(map(name_form, known))
    title, lines = lines[:-count], lines[-count:]
    names = lines if forms.intersection(map(name_form, lines)) else _by_number(file, lines)
    matches = [form.fullmatch(line) for line in title for form in _NUMBERED_LINES]
    above = title + _unwrapped([match["name"] for match in matches if match])
    return title + lines if forms.intersection(map(name_form, above)) else names


def outputs_of(classes: Sequence[str], order: Sequence[str]) -> tuple[int, ...]:
    """Return each class's place in `order`, which may name other classes too."""
    forms = [name_form(name) for name in order]
    for name in classes:
        if name_form(name) not in forms:
            known = set(map(name_form, classes))
            strange = [other for other in order if name_form(other) not in known]
            hint = f" It has {strange[0]!r}, which the images lack." if strange else ""
            raise CasError(f"The class order lacks {name!r}.{hint}")
    for name in classes:
        if forms.count(name_form(name)) > 1:
            raise CasError(f"The class order has {name!r} twice.")
    return tuple(forms.index(name_form(name)) for name in classes)


def _unwrapped(cells: Sequence[str]) -> list[str]:
    """Return the names in some cells, less any quotes and brackets round them."""
    names = (clean_name(clean_name(cell).strip(_WRAPPING)) for cell in cells)
    return [name for name in names if name]


def _by_number(file: Path, lines: list[str]) -> list[str]:
    """Return the names in the order of their numbers if every line has one, or else the lines."""
    for form in _NUMBERED_LINES:
        matches = [match for match in map(form.fullmatch, lines) if match]
        if matches and len(matches) == len(lines):
            matches.sort(key=lambda match: int(match["number"]))
            numbers = [int(match["number"]) for match in matches]
            if numbers not in (list(range(len(lines))), list(range(1, len(lines) + 1))):
                raise CasError(f"The numbers in {file.name} do not count up from 0 or 1.")
            return _unwrapped([match["name"] for match in matches])
    return lines
