"""Which image a path means, when a person or a tool wrote it on another machine.

Paths match by their longest ending, whatever prefix they were given: another machine's folders, a
bucket, or a labelling tool's address. Letter case, the kind of slash and the way accents are
stored matter only between files that differ in nothing else. A name without a suffix is an id,
and stands for the image that has one.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from cas_core.data.formats import is_image_name

_ADDRESS = re.compile(r"^[a-z][a-z0-9+.-]+://|\?\w+=", re.IGNORECASE)
_UPLOAD_TAG = re.compile(r"^[0-9a-f]{8}(-[0-9a-f]{4}){0,3}(-[0-9a-f]{12})?[-_]")


class Match(NamedTuple):
    """The known paths that share the longest ending with a typed one."""

    paths: list[str]
    whole: bool = False  # whether the shared ending is all of the typed path, or of the known one


def match_paths(typed: Iterable[str], known: Iterable[str]) -> dict[str, list[str]]:
    """Return, for each typed path, the known paths that it may mean.

    The list is empty if there is no such image, and has several paths if the typed one is too
    short to tell them apart.
    """
    index = PathIndex(known)
    matches = {path: index.match(path) for path in typed}
    claims = Counter(path for match in matches.values() for path in match.paths)
    # Where only the ends agree and another path fits too, this one is probably another image.
    return {
        path: [each for each in match.paths if match.whole or claims[each] == 1]
        for path, match in matches.items()
    }


class PathIndex:
    """Known paths, with forward slashes, by each of their endings."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_ending: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._folders: set[tuple[int, str]] = set()  # each with its height above an image
        for path in dict.fromkeys(paths):
            *folders, name = fold_case(path).split("/")
            self._folders.update(enumerate(reversed(folders), 1))
            for start in range(len(folders) + 1):
                self._by_ending[(*folders[start:], stem_form(name))].append(path)

    def match(self, typed: str) -> Match:
        """Return the paths that share the longest ending with `typed`."""
        *folders, name = plain_path(typed).split("/")
        folders = [folder for folder in folders if folder not in ("", ".")]
        match = self._match(folders, name)
        return match if match.paths else self._match(folders, without_upload_tag(name))

    def _match(self, folders: list[str], name: str) -> Match:
        folded = [fold_case(folder) for folder in folders]
        for start in range(len(folders) + 1):
            paths = self._by_ending.get((*folded[start:], stem_form(name)), [])
            if is_image_name(name):
                paths = [p for p in paths if fold_case(p.rpartition("/")[2]) == fold_case(name)]
            if paths:
                break
        else:
            return Match([])
        length = len(folders) - start + 1
        whole = [path for path in paths if path.count("/") + 1 == length]
        if start and not whole and (length, folded[start - 1]) in self._folders:
            return Match([])  # cat/1.png is missing, and dog/1.png is another image
        paths = whole or paths
        # Of paths that differ only in letter case, prefer the one that is spelled as typed.
        for height, part in enumerate(reversed([*folders[start:], name]), 1):
            paths = [path for path in paths if path.split("/")[-height] == part] or paths
        return Match(paths, whole=bool(whole) or not start)


def plain_path(typed: str) -> str:
    """Return a path with forward slashes. Of a web address, return the part that names the file."""
    if _ADDRESS.search(typed):
        # The file is named before the query, as in a signed link, or in it, as in `?d=a/1.png`.
        pieces = [unquote(piece) for piece in re.split(r"[?&]\w[\w-]*=", typed)]
        typed = next(filter(is_image_name, pieces), pieces[0]).removeprefix("file://")
    return typed.replace("\\", "/")


def without_upload_tag(name: str) -> str:
    """Return a file's name less the random tag that a tool puts before an upload's."""
    return _UPLOAD_TAG.sub("", name)


def stem_form(name: str) -> str:
    """Return what an image's name and its id share. A table may hold the id 007 as 7 or 7.0."""
    stem = name.rpartition(".")[0] if is_image_name(name) else name
    number = stem.removesuffix(".0")
    if number.isdecimal():
        return number.lstrip("0") or "0"
    return fold_case(stem)


def fold_case(name: str) -> str:
    """Return the form in which Windows and macOS take two file names for the same."""
    return unicodedata.normalize("NFC", name).casefold()
