"""What the names of classes, splits, columns and files say, however they are spelled."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from cas_core.errors import CasError
from cas_core.settings.names import normalise

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "dev", "id_val", "ood_val"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "id_test", "ood_test"), "test"),
    "full": "test",  # VLCS's `full` repeats `train` and `crossval`, as PACS's `test` does
}
# Headings of columns of yes and no, with the split that yes stands for, and then the other.
SPLIT_FLAGS = {"isvalid": ("val", "train"), "istrain": ("train", "test")}
_SPLIT_NUMBERS = {"0": "train", "1": "val", "2": "test"}  # as in WILDS and CelebA
_SPLIT_WORD = re.compile(rf"(?:^|[-_. ])({'|'.join(SPLIT_WORDS)})(?=$|[-_. ])", re.IGNORECASE)
_SET_ASIDE = re.compile(r"seq|(\w+_)?unlabell?ed")  # WILDS's splits outside the labelled data

# For each role, the headings that give it, in `heading_form` and the best first.
_HEADINGS = {
    "path": "path imagepath filepath imgpath relativepath filename file image img "
    "filepaths filenames imgfilename imagefilename imagefile",
    "domain": "domain domainname environment env",
    "class": "class classname labelname category label target labels y",
    "split": "split subset set partition",
}

_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x1f]")
_WHOLE_NUMBER = re.compile(r"\d+[.,]0+|-1[.,]0+(e\+00)?|\d([.,]\d+)?[eE]\+0\d|[０-９]+")
_MISSING = re.compile(r"NA|NaN|nan|[nN]/[aA]|<NA>|#N/A|#[A-Z/0]+[!?]")
_UNTAGGED = re.compile(
    r"-1|null|todo|tbd|no_?(label|tag|class)s?"
    r"|(un|not_)(label+ed|tagged|annotated|sorted|assigned|classified|categori[sz]ed)"
    r"(_(images|data))?"
)
_NAME_FILLER = re.compile(r"(^|[-_. ])(kfold|list|[0-9]+-of-[0-9]+.*|[0-9]{4,})$", re.IGNORECASE)


def name_form(name: str) -> str:
    """Return the form in which the spellings of a class or domain agree. -1 is not 1."""
    sign = "-" if name.startswith("-") else ""
    return sign + normalise(unicodedata.normalize("NFKC", name))


@lru_cache(maxsize=4096)  # also lets 600,000 rows share their strings
def clean_name(cell: str) -> str:
    """Return a cell without stray spaces, with 3.0 as 3, and empty for a missing value."""
    name = " ".join(_CONTROLS.sub(" ", cell).split())
    if _WHOLE_NUMBER.fullmatch(name):
        return f"{float(name.replace(',', '.')):.0f}"
    return "" if _MISSING.fullmatch(name) else name


def is_untagged(label: str) -> bool:
    """Return whether a label or a folder's name says that nobody has labelled the image."""
    return bool(_UNTAGGED.fullmatch(name_form(label)))


def heading_form(heading: str) -> str:
    """Return a heading in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", heading).lower()


def heading_named(header: Sequence[str], name: str) -> str | None:
    """Return the heading that a user means by `name`, if there is one."""
    if name in header:
        return name
    form = heading_form(name)
    return next((heading for heading in header if form and heading_form(heading) == form), None)


def usual_columns(file: Path, header: Sequence[str]) -> dict[str, str]:
    """Return the heading of each role whose column has one of the usual names."""
    forms = [heading_form(heading) for heading in header]
    if "x" in forms:  # then y is a position, and no class
        forms = ["" if form == "y" else form for form in forms]
    columns = {}
    for role, headings in _HEADINGS.items():
        present = [heading for heading in headings.split() if heading in forms]
        if present and forms.count(present[0]) > 1:
            raise CasError(f"{file.name} has two columns named {present[0]!r}. Rename one.")
        if present:
            columns[role] = header[forms.index(present[0])]
    return columns


def split_named(cell: str) -> str | None:
    """Return the split that a cell gives: empty if it leaves that open, None if it is no split."""
    form = normalise(cell)
    if form in ("", "unassigned"):
        return ""
    return SPLIT_WORDS.get(form) or _SPLIT_NUMBERS.get(cell)


def is_set_aside(split: str) -> bool:
    """Return whether a split's name puts its images outside the labelled data."""
    return bool(_SET_ASIDE.fullmatch(normalise(split)))


def name_and_split(file: Path) -> tuple[str, str]:
    """Return the domain and the split that a file's name gives, as `photo_train_kfold.txt` does.

    What the name leaves unsaid comes from the two folders above it, or else is empty.
    """
    name = split = ""
    for part in (_NAME_FILLER.sub("", file.stem), file.parent.name, file.parent.parent.name):
        if words := _SPLIT_WORD.findall(part):
            split = split or SPLIT_WORDS[words[-1].lower()]
        if name := _SPLIT_WORD.sub("", part).strip("-_. "):
            break
    return name, split or SPLIT_WORDS.get(file.parent.name.lower(), "")


def shared_start(folders: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the leading names that all folders have in common."""
    levels = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return tuple(names[0] for names in levels)


def some(names: Iterable[str], most: int = 4) -> str:
    """Return the first few names in quotes, and how many more there are, for a message."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
