"""From what a user typed to a local file or folder.

One walk over a folder, which every layout then reads.

What a layout claims about its images, before any of them is opened.
"""

import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from cas_core.data.catalog import MAX_DEPTH, MAX_IMAGES, Problem
from cas_core.data.images import is_dicom_file
from cas_core.errors import CasError
from cas_core.settings.base import key_of
from cas_core.settings.names import normalise

HUB = "hf://"
# Only the hub's own refs hold slashes. Any other revision writes them as %2F.
_ADDRESS = re.compile(
    r"(?P<name>[^/@]+/[^/@]+)(@(?P<revision>refs/(convert|pr)/[^/]+|[^/]*))?(/(?P<folder>.*))?"
)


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


SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "dev"), "val"),
    # VLCS's `full` repeats `train` and `crossval`, as PACS's `test` does.
    **dict.fromkeys(("test", "testing", "full"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "test"),  # Hugging Face
    **{f"{kind}_{split}": split for kind in ("id", "ood") for split in ("val", "test")},  # WILDS
}
LISTING_COLUMNS = ["path", "domain", "label", "split"]


def locate(data: str) -> Path:
    """The folder, manifest, list or parquet file that `data` names. `hf://` is downloaded."""
    if data.lower().startswith(HUB):
        return _download(data[len(HUB) :])
    if not data.strip():
        raise CasError("Name a data folder, a manifest, a list or a parquet file.")
    # Windows copies a path with quotes round it.
    for spelling in (data, data.strip().strip("\"'")):
        try:
            return existing(Path(spelling).expanduser())
        except (CasError, OSError, RuntimeError):
            continue
    raise CasError(f"There is no folder or file {data!r}.")


def existing(location: Path) -> Path:
    """The absolute path. A linked file keeps its name and folder, which say what it describes."""
    if not location.exists():
        raise CasError(f"There is no folder or file {str(location)!r}.")
    return location.resolve() if location.is_dir() else location.parent.resolve() / location.name


def _download(address: str) -> Path:
    """Fetch `owner/name[@revision][/folder]` into the hub's own cache."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError

    match = _ADDRESS.fullmatch(address.removeprefix("datasets/").strip("/"))
    if not match or ".." in address.split("/"):
        raise CasError(f"A hub data set is named {HUB}owner/name, not {HUB}{address}.")
    name, revision, folder = match["name"], unquote(match["revision"] or ""), match["folder"] or ""
    revision = "refs/convert/parquet" if revision == "~parquet" else revision
    try:
        snapshot = snapshot_download(
            name,
            repo_type="dataset",
            revision=revision or None,
            allow_patterns=[folder, f"{folder}/*"] if folder else None,
        )
    except RepositoryNotFoundError as error:
        raise CasError(
            f"The hub has no data set {name!r} open to you. If it is private, run `hf auth login`."
        ) from error
    except Exception as error:  # The client passes on whatever its transports raise.
        cause = " ".join(str(error).split())
        raise CasError(f"Could not download {HUB}{address}: {cause}") from error
    location = Path(str(snapshot), folder)
    if not location.exists():
        raise CasError(f"The hub data set {name!r} has no {folder!r}.")
    return location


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


@dataclass(frozen=True, eq=False)
class Listing:
    root: Path
    rows: pd.DataFrame  # `LISTING_COLUMNS`; the split is empty where none is given
    layout: str
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    typed: bool = False  # whether a person may have typed each row's names


def as_rows(records: Iterable[tuple[str, str, str, str]]) -> pd.DataFrame:
    return pd.DataFrame(records, columns=LISTING_COLUMNS, dtype=str)


def name_form(name: str) -> str:
    """The form in which spellings agree. The label -1 is not 1."""
    return "-" * name.startswith("-") + normalise(unicodedata.normalize("NFKC", name))


def shared(folders: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """The leading names that all folders have in common."""
    levels = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return tuple(names[0] for names in levels)


def some(names: Iterable[str], most: int = 4) -> str:
    """The first few names, for a message."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
