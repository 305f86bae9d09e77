"""Files that lie among the images and must not be overlooked: masks, and labels that are not read.

A *mask* is told by its name and its pixels together. Its name or folder sets it apart from an image
that it is otherwise named after, as in `7_mask.png` or `masks/7.png`, and it is far plainer than
that image. So photographs of face masks stay.

A *file of labels* is told by its format, its name, or the images that it names, whatever tool
wrote it.
"""

import os
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cas_core.data.files import Tree
from cas_core.data.formats import (
    JSON_SUFFIXES,
    SPREADSHEET_SUFFIXES,
    TEXT_SUFFIXES,
    refusal_by_name,
)
from cas_core.data.images import ImageReader
from cas_core.data.names import some
from cas_core.data.sheets import read_lines
from cas_core.errors import CasError

MASK = "It is the mask of another image."
_FEWEST_ALIKE = 3  # fewer files that are named after images are no pattern

_MASK_WORDS = r"masks?|segs?|segment[a-z]*|labels?|gt|ground.?truths?|anno[a-z]*|trimaps?"
_MASK_WORD = re.compile(rf"(?<![a-z])({_MASK_WORDS})(?![a-z])")
_KIND_WORD = re.compile(rf"[\W_]*(?<![a-z])({_MASK_WORDS}|images?|img)(?![a-z])")
_ADDED_WORD = re.compile(r"[\W_]+\d*([a-z]+)\d*$")
_PAIRS_COMPARED = 7
_MASK_BITS = 3  # the most entropy of a mask's grey levels: that of eight regions of one size

_TABLE_FORMATS = (*SPREADSHEET_SUFFIXES, ".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".mat")
_TEXT_FORMATS = (*TEXT_SUFFIXES, *JSON_SUFFIXES, ".xml", ".yaml", ".yml")
_LABEL_NAME = re.compile(r"label|anno|truth|metadata|(?<![a-z])(gt|tags)(?![a-z])")
# A key of JSON or a tag of XML.
_LABEL_KEY = re.compile(r'(label|categor|class|annotation|choice|tag)\w{0,12}("\s*:| label=|>)')
_TOKEN = re.compile(r"[^\s\"',;|<>=:\[\]{}]+")
_ADVICE = "Labels are read from a table with a row for each image, and the columns path and class."
_MOST_OPENED = 100
_FEWEST_NAMED = 3  # a README names an image or two
_SHORTEST_ID = 6  # a shorter name without its suffix is any number or word


def find_masks(root: Path, paths: Iterable[str]) -> tuple[set[str], list[str]]:
    """Return the masks among images, and notes on them. A few suspects a folder are opened."""
    paths = list(paths)
    suspects = _suspects(paths)
    if not suspects:
        return set(), []
    by_subject = defaultdict(list)
    for path in paths:
        by_subject[_subject(path)].append(path)
    reader = ImageReader(root)
    masks, doubtful = [], []
    for (_, mark), members in suspects.items():
        pairs = []
        for path, subject in members:
            twin = _twin(path, by_subject[subject], mark)
            if twin:
                pairs.append((path, twin))
            if len(pairs) == _PAIRS_COMPARED:
                break
        if pairs and _are_plainer(reader, pairs):
            masks += [path for path, _ in members]
        elif mark == "name":
            doubtful += [path for path, twin in pairs if _folder(path) == _folder(twin)]
    notes = []
    if masks:
        notes.append(f"Masks of other images were left out: {some(masks, 1)}.")
    if doubtful:
        notes.append(
            f"Files such as {doubtful[0]!r} are named like masks, but look like images and count "
            "as such. If they are masks, move them away."
        )
    return set(masks), notes


def _suspects(paths: list[str]) -> dict[tuple[str, str], list[tuple[str, str]]]:
    """Return possible masks with their subjects, by their folder and by what marks them.

    The mark is `name` or `folder` if that has a word for masks. Otherwise it is what sets the
    file apart from another in its folder: an added word, or its suffix.
    """
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[_folder(path)].append(path)
    suspects = defaultdict(list)
    for folder, members in by_folder.items():
        stems = [_stem(path) for path in members]
        counts, is_mask_folder = Counter(stems), bool(_MASK_WORD.search(folder.lower()))
        for path, stem in zip(members, stems, strict=True):
            added = _ADDED_WORD.search(stem)
            if _MASK_WORD.search(stem):
                suspects[folder, "name"].append((path, _subject(path)))
            elif added and stem[: added.start()] in counts:
                subject = _subject(f"{stem[: added.start()]}.")
                suspects[folder, f"+{added[1]}"].append((path, subject))
            elif counts[stem] > 1:
                suspects[folder, Path(path).suffix.lower()].append((path, _subject(path)))
            elif is_mask_folder:
                suspects[folder, "folder"].append((path, _subject(path)))
    return {
        (folder, mark): members
        for (folder, mark), members in suspects.items()
        if mark in ("name", "folder") or len(members) >= _FEWEST_ALIKE
    }


def _twin(path: str, namesakes: list[str], mark: str) -> str | None:
    """Return the nearest image that a suspect may be the mask of."""
    if mark in ("name", "folder"):
        words = len(_MASK_WORD.findall(path.lower()))
        twins = [other for other in namesakes if len(_MASK_WORD.findall(other.lower())) < words]
    else:
        twins = [other for other in namesakes if other != path and _folder(other) == _folder(path)]
    return max(twins, key=lambda other: len(os.path.commonpath([path, other])), default=None)


def _are_plainer(reader: ImageReader, pairs: list[tuple[str, str]]) -> bool:
    """Return whether the first images of the pairs are as plain as masks, and the second not."""
    entropies = []
    for pair in pairs:
        with suppress(CasError):
            entropies.append([reader.open(path).convert("L").entropy() for path in pair])
    if not entropies:
        return False
    suspect, twin = (statistics.median(each) for each in zip(*entropies, strict=True))
    return bool(suspect < min(_MASK_BITS, twin / 2))


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _stem(path: str) -> str:
    name = path.rpartition("/")[2].lower()
    return name.rpartition(".")[0] or name


def _subject(path: str) -> str:
    """Return what the names of an image and of its mask share: `7` for `img_7` and `7_mask`."""
    return _KIND_WORD.sub("", _stem(path)).strip("-_. ")


class LabelFile(NamedTuple):
    """A file that looks like labels, and was not read."""

    path: str
    note: str
    words: frozenset[str] = frozenset()  # its words outside paths, if it labels most images


def unread_label_files(tree: Tree, read: Collection[str]) -> list[LabelFile]:
    """Return the files of a tree that look like labels, less those that were `read`."""
    unread = [path for path in tree.others if path not in read]
    if not unread:
        return []
    stems = {_stem(name) for names in tree.images.values() for name in names}
    beside = [x for x in unread if x.lower().endswith(_TEXT_FORMATS) and _stem(x) in stems]
    found = []
    if len(beside) >= _FEWEST_ALIKE:
        note = f"{some(beside, 1)} may each label the image of that name, and were not read."
        found.append(LabelFile(beside[0], f"{note} {_ADVICE}"))
        unread = sorted(set(unread) - set(beside))
    likeliest_first = sorted(
        unread, key=lambda path: (not _is_labels_by_name(path), path.count("/"))
    )
    return [*found, *_label_files(tree, likeliest_first[:_MOST_OPENED])]


def _label_files(tree: Tree, paths: list[str]) -> Iterator[LabelFile]:
    # A token ends at a space, so an image is known by the last word of its name.
    names = {name.lower().split()[-1] for files in tree.images.values() for name in files}
    for path in paths:
        text = _text_of(tree.root / path)
        if not text and not _is_labels_by_name(path):
            continue
        tokens = set(_TOKEN.findall(text))
        words = frozenset(token for token in tokens if "/" not in token and "\\" not in token)
        files = {re.split(r"[/\\]", token)[-1] for token in tokens}
        ids = {name for name in files if len(name) >= _SHORTEST_ID}
        named = sum(name in files or _stem(name) in ids for name in names)
        if _is_labels_by_name(path) or (named and named >= min(_FEWEST_NAMED, len(names))):
            labels_most = 2 * named > len(names) and _LABEL_KEY.search(text)
            why = refusal_by_name(path) or f"It was not read. {_ADVICE}"
            note = f"{path} looks like labels. {why}"
            yield LabelFile(path, note, words if labels_most else frozenset())


def _is_labels_by_name(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    return name.endswith(_TABLE_FORMATS) or bool(
        _LABEL_NAME.search(name) and not name.endswith(".py")
    )


def _text_of(file: Path) -> str:
    """Return a file's text in lower case, and nothing if it is binary or cannot be read."""
    if not file.is_file():  # opening a pipe would wait for ever
        return ""
    with suppress(CasError, OSError), file.open("rb") as opened:
        if file.name.lower().endswith(_TEXT_FORMATS) or b"\0" not in opened.read(1024):
            return "".join(read_lines(file)).lower()
    return ""


def refuse_other_labels(files: Iterable[LabelFile], classes: Collection[str]) -> None:
    """Refuse to take folders for classes while a file labels their images in other words."""
    for file in files:
        words = {word for token in file.words for word in re.findall(r"[^\W_]+", token)}
        # A year or a number may stand in any file.
        known = [
            name
            for name in classes
            if not name.isdecimal() and words.issuperset(re.findall(r"[^\W_]+", name.lower()))
        ]
        if words and 2 * len(known) <= len(classes):
            raise CasError(
                f"{file.note} If the folders {some(sorted(classes))} are the classes, say "
                "--layout folders."
            )
