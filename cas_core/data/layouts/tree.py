"""One walk over a folder, which every layout then reads."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cas_core.data.catalog import Problem
from cas_core.data.dicom import is_dicom_file
from cas_core.data.limits import MAX_DEPTH, MAX_IMAGES
from cas_core.errors import CasError
from cas_core.spec.base import key_of

# The last three cannot be decoded. They count as images so that they are listed as skipped.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".dcm", ".dicom"),
    *(".heic", ".heif", ".svg"),
)
_SYSTEM_NAMES = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"),
    *("lost+found", "thumbs.db", "desktop.ini", "icon\r", "dicomdir"),
}
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|citation)\b.*|.*\.(txt|md|rst|lst|list|[ct]sv|jsonl?|ya?ml|py)",
    re.IGNORECASE,
)
_WORD_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")
_NO_SUFFIX = "The name has no suffix, such as .png."
_MOST_TIMED = 50_000

Folder = tuple[str, ...]


@dataclass
class Tree:
    root: Path
    images: dict[Folder, list[str]] = field(default_factory=dict)  # each folder's file names
    others: list[str] = field(default_factory=list)  # relative paths
    problems: list[Problem] = field(default_factory=list)
    size: int = 0  # files and folders met

    def files(self, *suffixes: str) -> list[Path]:
        return [self.root / path for path in self.others if path.lower().endswith(suffixes)]

    def image_paths(self) -> Iterator[str]:
        for folder, names in self.images.items():
            yield from ("/".join((*folder, name)) for name in names)

    def skipped(self, read: Collection[str] = ()) -> list[Problem]:
        """All that is neither an image nor `read`, less documents that lie apart from images."""
        strays = []
        for path in self.others:
            *folder, name = path.split("/")
            is_document = _DOCUMENT.fullmatch(name) and not (
                folder and tuple(folder) in self.images
            )
            if not is_document and path not in read:
                suffix = _WORD_SUFFIX.search(name)
                reason = f"The suffix {suffix[0].lower()} is no image's." if suffix else _NO_SUFFIX
                strays.append(Problem(path, reason))
        return [*self.problems, *strays]


def walk(root: Path) -> Tree:
    """Every visible file. Links are followed, unless they lead back to a folder above them."""
    tree = Tree(root)
    _visit(tree, (), frozenset(root.resolve().parents))
    return tree


def holds_files(folder: Path) -> bool:
    """A drive that is not mounted leaves an empty folder."""
    for here, folders, names in os.walk(folder):
        if any(not _is_hidden(name) for name in names):
            return True
        folders[:] = [name for name in folders if not _is_hidden(name)]
        if any(Path(here, name).is_symlink() for name in folders):
            return True
    return False


def state_of(*places: Path) -> dict[str, str]:
    """For each file or folder, something that differs once a file in it comes, goes or changes.

    Of very many images only the names count, since asking for each one's time takes seconds.
    """
    states = {}
    for place in set(places):
        tree = walk(place) if place.is_dir() else Tree(place, others=[""])
        images = list(tree.image_paths())
        timed = tree.others + images * (len(images) <= _MOST_TIMED)
        states[str(place)] = key_of(images, tree.size, [(x, _stamp(place / x)) for x in timed])
    return states


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        return (status := file.stat()).st_size, status.st_mtime_ns
    except (OSError, ValueError):
        return None


def _visit(tree: Tree, folder: Folder, above: frozenset[Path]) -> None:
    here = tree.root.joinpath(*folder)
    if (real := here.resolve()) in above:
        return
    if len(folder) > MAX_DEPTH:
        raise CasError(f"{here} is too deep: the limit is {MAX_DEPTH} levels of folders.")
    try:
        with os.scandir(here) as listing:
            entries = sorted((entry.name, _is_folder(entry)) for entry in listing)
    except OSError as error:
        reason = f"The folder cannot be read: {error.strerror}."
        tree.problems.append(Problem("/".join(folder) or ".", reason))
        return
    tree.size += len(entries)
    if tree.size > MAX_IMAGES:
        raise CasError(f"{tree.root} holds too many files: the limit is {MAX_IMAGES:,}.")
    entries = [entry for entry in entries if not _is_hidden(entry[0])]
    if folder and not entries:
        tree.problems.append(Problem("/".join(folder), "The folder is empty."))
    for name, is_folder in entries:
        if not name.isascii() and name != (shown := name.encode(errors="replace").decode()):
            tree.problems.append(Problem("/".join((*folder, shown)), "The name is not UTF-8."))
        elif is_folder:
            _visit(tree, (*folder, name), above | {real})
        elif name.lower().endswith(IMAGE_SUFFIXES) or _is_bare_dicom(here / name):
            tree.images.setdefault(folder, []).append(name)
        else:
            tree.others.append("/".join((*folder, name)))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


def _is_bare_dicom(file: Path) -> bool:
    """Scanners name their files IM0001, or by a row of numbers."""
    return not _WORD_SUFFIX.search(file.name) and is_dicom_file(file)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False
