"""What the names of columns and files say, in manifests, lists and parquet files alike."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from cas_core.data.layouts.listing import SPLIT_WORDS
from cas_core.errors import CasError

# For each role, the headings that give it, the best first and without their punctuation.
_HEADINGS = {
    "path": "path imagepath filepath imgpath relativepath filename file image img",
    "domain": "domain domainname environment env",
    "class": "class classname labelname category label target",
    "split": "split subset set partition",
}
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x1f]")
_WHOLE_NUMBER = re.compile(r"\d+[.,]0+|\d([.,]\d+)?[eE]\+0\d|[０-９]+")
_MISSING = re.compile(r"NA|NaN|nan|[nN]/[aA]|<NA>|#N/A|#[A-Z/0]+[!?]")
_FILLER = re.compile(r"(^|[-_. ])(kfold|list|[0-9]+-of-[0-9]+.*|[0-9]{4,})$", re.IGNORECASE)
_SPLIT_WORD = re.compile(rf"(?:^|[-_. ])({'|'.join(SPLIT_WORDS)})(?=$|[-_. ])", re.IGNORECASE)


def find_columns(file: Path, header: Sequence[str]) -> dict[str, int]:
    """The position of each role's column, where it has one."""
    forms = [re.sub(r"[\W_]", "", heading).lower() for heading in header]
    columns = {}
    for role, headings in _HEADINGS.items():
        if best := next((heading for heading in headings.split() if heading in forms), None):
            if forms.count(best) > 1:
                raise CasError(f"{file.name} has two columns named {best!r}. Rename one.")
            columns[role] = forms.index(best)
    return columns


@lru_cache(maxsize=4096)  # also lets 600,000 rows share their strings
def clean_name(cell: str) -> str:
    """A name less stray spaces; empty for a missing value. The label 3 may be saved as 3.0."""
    name = " ".join(_CONTROLS.sub(" ", cell).split())
    if _WHOLE_NUMBER.fullmatch(name):
        return f"{float(name.replace(',', '.')):.0f}"
    return "" if _MISSING.fullmatch(name) else name


def split_named(word: str, where: str) -> str:
    form = word.strip().lower()
    if form and form not in SPLIT_WORDS:
        raise CasError(f"{where}: the split {word!r} is not train, val or test.")
    return SPLIT_WORDS.get(form, "")


def name_and_split(file: Path) -> tuple[str, str]:
    """What a file's name says, as `photo_train_kfold.txt` does; else what its folders' say."""
    name = split = ""
    for part in (_FILLER.sub("", file.stem), file.parent.name, file.parent.parent.name):
        if words := _SPLIT_WORD.findall(part):
            split = split or SPLIT_WORDS[words[-1].lower()]
        if name := _SPLIT_WORD.sub("", part).strip("-_. "):
            break
    return name, split or SPLIT_WORDS.get(file.parent.name.lower(), "")
