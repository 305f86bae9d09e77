"""From what a user typed to a local file or folder, and one walk over that folder.

The walk sorts the files into images and others by their names. Every layout then reads the same
`Tree`, so a large data set is listed only once.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from cas_core.data.catalog import MAX_DEPTH, MAX_IMAGES, Problem
from cas_core.data.formats import DICOM_HEAD, is_dicom, is_image_name, refusal_by_name
from cas_core.errors import CasError
from cas_core.settings.base import key_of

HUB = "hf://"
# Only the hub's own refs hold slashes. Any other revision writes them as %2F.
_HUB_ADDRESS = re.compile(
    r"(?P<name>[^/@]+/[^/@]+)(@(?P<revision>refs/(convert|pr)/[^/]+|[^/]*))?(/(?P<folder>.*))?"
)
_SYSTEM_NAMES = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"),
    *("lost+found", "thumbs.db", "desktop.ini", "icon\r", "dicomdir"),
}
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|citation)\b.*|.*\.(txt|md|rst|lst|list|[ct]sv|jsonl?|ya?ml|py)",
    re.IGNORECASE,
)
_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")  # the end of a DICOM file's name, 1.2.840, is none
_MOST_TIMED = 50_000  # asking more files for their time of change takes seconds

Folder = tuple[str, ...]  # the names from the root down


def locate(data: str) -> Path:
    """Return the folder or file that `data` names. An `hf://` address is downloaded first."""
    if data.lower().startswith(HUB):
        return _download(data[len(HUB) :])
    if not data.strip():
        raise CasError("Name a data folder, a manifest, a list or a parquet file.")
    # Windows copies a path with quotes round it.
    for spelling in (data, data.strip().strip("\"'")):
        with suppress(CasError, OSError, RuntimeError):
            return existing(Path(spelling).expanduser())
    raise CasError(f"There is no folder or file {data!r}.")


def existing(location: Path) -> Path:
    """Return the absolute path. A linked file keeps its name and folder, which say what it is."""
    if not location.exists():
        raise CasError(f"There is no folder or file {str(location)!r}.")
    return location.resolve() if location.is_dir() else location.parent.resolve() / location.name


def _download(address: str) -> Path:
    """Fetch `owner/name[@revision][/folder]` into the hub's own cache, and return its place."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError

    match = _HUB_ADDRESS.fullmatch(address.removeprefix("datasets/").strip("/"))
    if not match or ".." in address.split("/"):
        raise CasError(f"A hub data set is named {HUB}owner/name, not {HUB}{address}.")
    name, revision, folder = match["name"], unquote(match["revision"] or ""), match["folder"] or ""
    if revision == "~parquet":
        revision = "refs/convert/parquet"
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
    """The visible files below a folder."""

    root: Path
    images: dict[Folder, list[str]] = field(default_factory=dict)  # each folder's file names
    others: list[str] = field(default_factory=list)  # relative paths
    problems: list[Problem] = field(default_factory=list)
    size: int = 0  # files and folders met

    def files(self, *suffixes: str) -> list[Path]:
        """Return the files that are no images and end in one of these suffixes."""
        return [self.root / path for path in self.others if path.lower().endswith(suffixes)]

    def image_paths(self) -> Iterator[str]:
        """Yield each image's path from the root."""
        for folder, names in self.images.items():
            yield from ("/".join((*folder, name)) for name in names)

    def skipped(self, read: Collection[str] = ()) -> list[Problem]:
        """Return all that is neither an image nor `read`, less documents apart from the images."""
        problems = [problem for problem in self.problems if problem.path not in read]
        for path in self.others:
            *folder, name = path.split("/")
            is_among_images = bool(folder) and tuple(folder) in self.images
            if path not in read and (is_among_images or not _DOCUMENT.fullmatch(name)):
                problems.append(Problem(path, _why_no_image(name)))
        return problems


def _why_no_image(name: str) -> str:
    suffix = _SUFFIX.search(name)
    if not suffix:
        return "The name has no suffix, such as .png."
    return refusal_by_name(name) or f"The suffix {suffix[0].lower()} is no image's."


def walk(root: Path) -> Tree:
    """Return every visible file. Links are followed, unless they lead to a folder above them."""
    tree = Tree(root)
    _visit(tree, (), frozenset(root.resolve().parents))
    return tree


def _visit(tree: Tree, folder: Folder, above: frozenset[Path]) -> None:
    here = tree.root.joinpath(*folder)
    real = here.resolve()
    if real in above:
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
    entries = [(name, is_folder) for name, is_folder in entries if not _is_hidden(name)]
    if folder and not entries:
        tree.problems.append(Problem("/".join(folder), "The folder is empty."))
    for name, is_folder in entries:
        printable = name.encode(errors="replace").decode()
        if name != printable:
            tree.problems.append(Problem("/".join((*folder, printable)), "The name is not UTF-8."))
        elif is_folder:
            _visit(tree, (*folder, name), above | {real})
        elif is_image_name(name) or _is_bare_dicom(here / name):
            tree.images.setdefault(folder, []).append(name)
        else:
            tree.others.append("/".join((*folder, name)))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _is_bare_dicom(file: Path) -> bool:
    """Return whether this is a DICOM file that a scanner named IM0001, or by a row of numbers."""
    try:
        if _SUFFIX.search(file.name) or not file.is_file():  # opening a pipe would wait for ever
            return False
        with file.open("rb") as opened:
            return is_dicom(opened.read(DICOM_HEAD))
    except OSError:
        return False


def holds_files(folder: Path) -> bool:
    """Return whether any visible file lies below a folder. An unmounted drive leaves none."""
    for here, folders, names in os.walk(folder):
        if any(not _is_hidden(name) for name in names):
            return True
        folders[:] = [name for name in folders if not _is_hidden(name)]
        if any(Path(here, name).is_symlink() for name in folders):
            return True
    return False


def state_of(*places: Path) -> dict[str, str]:
    """Return for each file or folder a key that changes when a file in it comes, goes or changes.

    Of very many images only the names count.
    """
    states = {}
    for place in set(places):
        tree = walk(place) if place.is_dir() else Tree(place, others=[""])
        images = list(tree.image_paths())
        timed = tree.others + images if len(images) <= _MOST_TIMED else tree.others
        states[str(place)] = key_of(images, tree.size, [(x, stamp(f"{place}/{x}")) for x in timed])
    return states


def stamp(file: str) -> str:
    """Return a file's size and time of change, or nothing if it cannot be reached."""
    try:
        status = os.stat(file.rstrip("/"))  # noqa: PTH116 (`Path` doubles the time of a rescan)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size}/{status.st_mtime_ns}"
