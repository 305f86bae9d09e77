"""What the names of columns and files say, in manifests, lists and parquet files alike."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from cas_core.data.files import SPLIT_WORDS
from cas_core.errors import CasError
from cas_core.settings.names import normalise

# For each role, the headings that give it, the best first and without their punctuation.
_HEADINGS = {
    "path": "path imagepath filepath imgpath relativepath filename file image img "
    "filepaths filenames imgfilename imagefilename imagefile",
    "domain": "domain domainname environment env",
    "class": "class classname labelname category label target labels y",
    "split": "split subset set partition",
}
# Each gives the split that its 1 or True stands for, and then the other.
SPLIT_FLAGS = {"isvalid": ("val", "train"), "istrain": ("train", "test")}
_SPLIT_NUMBERS = {"0": "train", "1": "val", "2": "test"}  # as in WILDS and CelebA
# WILDS ships images that belong to no split of the labelled data.
_NO_SPLIT = re.compile(r"seq|(\w+_)?unlabell?ed")
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x1f]")
_WHOLE_NUMBER = re.compile(r"\d+[.,]0+|\d([.,]\d+)?[eE]\+0\d|[０-９]+")
_MISSING = re.compile(r"NA|NaN|nan|[nN]/[aA]|<NA>|#N/A|#[A-Z/0]+[!?]")
_FILLER = re.compile(r"(^|[-_. ])(kfold|list|[0-9]+-of-[0-9]+.*|[0-9]{4,})$", re.IGNORECASE)
_SPLIT_WORD = re.compile(rf"(?:^|[-_. ])({'|'.join(SPLIT_WORDS)})(?=$|[-_. ])", re.IGNORECASE)


def form_of(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def find_columns(file: Path, header: Sequence[str]) -> dict[str, str]:
    """The heading of each role's column, where one has a usual name."""
    forms = list(map(form_of, header))
    if "x" in forms:  # then y is a position
        forms = ["" if form == "y" else form for form in forms]
    columns = {}
    for role, headings in _HEADINGS.items():
        if best := next((heading for heading in headings.split() if heading in forms), None):
            if forms.count(best) > 1:
                raise CasError(f"{file.name} has two columns named {best!r}. Rename one.")
            columns[role] = header[forms.index(best)]
    return columns


def named(header: Sequence[str], name: str) -> str | None:
    """The heading that a user means by `name`."""
    alike = (heading for heading in header if form_of(heading) == form_of(name) != "")
    return name if name in header else next(alike, None)


@lru_cache(maxsize=4096)  # also lets 600,000 rows share their strings
def clean_name(cell: str) -> str:
    """A name less stray spaces; empty for a missing value. The label 3 may be saved as 3.0."""
    name = " ".join(_CONTROLS.sub(" ", cell).split())
    if _WHOLE_NUMBER.fullmatch(name):
        return f"{float(name.replace(',', '.')):.0f}"
    return "" if _MISSING.fullmatch(name) else name


def split_named(cell: str) -> str | None:
    """The split that a cell gives: empty for none, and None if it is no name or number of one."""
    form = normalise(cell)
    return SPLIT_WORDS.get(form) or _SPLIT_NUMBERS.get(cell) or (None if form else "")


def is_set_aside(cell: str) -> bool:
    return bool(_NO_SPLIT.fullmatch(normalise(cell)))


def name_and_split(file: Path) -> tuple[str, str]:
    """What a file's name says, as `photo_train_kfold.txt` does; else what its folders' say."""
    name = split = ""
    for part in (_FILLER.sub("", file.stem), file.parent.name, file.parent.parent.name):
        if words := _SPLIT_WORD.findall(part):
            split = split or SPLIT_WORDS[words[-1].lower()]
        if name := _SPLIT_WORD.sub("", part).strip("-_. "):
            break
    return name, split or SPLIT_WORDS.get(file.parent.name.lower(), "")
