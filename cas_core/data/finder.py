"""Finding the files that a list or manifest names, which often lie apart from it.

1. A few of the paths are tried from the table's folder, its subfolders, its parent, its siblings
   and its grandparent, each with more and more of their shared prefix cut off. The nearest folder
   that has any of them is the start.
2. Each path is looked up from that start, whatever its letter case.
3. Those that are still missing are matched by their longest ending, among all images below the
   table. Where that leaves several, the words of the row say which is meant.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path

from cas_core.data.files import walk
from cas_core.data.formats import is_image_name
from cas_core.data.names import SPLIT_WORDS, some
from cas_core.data.paths import PathIndex, fold_case, stem_form
from cas_core.errors import CasError
from cas_core.settings.names import normalise

_PROBES = 16
_RIGHT_START = 0.9  # a start that has this share of the files is the data's folder
_IMAGES_SUFFIX = re.compile(r"_(images|imgs|img)$")  # Kaggle's train.csv goes with train_images/

Words = frozenset[str]


class Finder:
    """Looks up the paths of tables, and remembers the folders that it has listed.

    `images` is the folder from `--images`. `prefix` is the number of leading folders that all
    paths share, which may be another machine's.
    """

    def __init__(self, images: Path | None, prefix: int) -> None:
        self._images = images
        self._prefix = prefix
        self._names = cache(_names_in)
        self._folded = cache(lambda folder: {fold_case(x): x for x in self._names(folder)})
        self._stems = cache(lambda folder: _by_stem(self._names(folder)))
        self._index = cache(_index_below)
        self._folder = cache(self._find_folder)

    def find_all(
        self, table: Path, paths: Sequence[str], row_words: Callable[[], Sequence[Words]]
    ) -> list[str | None]:
        """Return each path's absolute file, or None if it has none.

        `row_words` gives the words of each path's row, and is called only if a file is missing.
        """
        starts, cut = self._nearest(table, paths[:: max(1, len(paths) // _PROBES)])
        files = [self._find(starts[0], cut, path) if len(starts) == 1 else None for path in paths]
        found = [file for file in files if file]
        if len(found) == len(paths):
            return files
        if len(starts) > 1 and any("/" in path for path in paths):
            raise _which_start(table, starts)
        home = self._images or table.parent
        if len(found) >= _RIGHT_START * len(paths):
            home = Path(os.path.commonpath([file.rpartition(os.sep)[0] for file in found]))
            if not home.is_relative_to(starts[0]):
                return files
        elif not any("/" in path for path in paths):
            # Bare names lie in several folders, and a name in the start may be another row's.
            scattered = self._by_ending(home, paths, [None] * len(paths), row_words())
            if sum(map(bool, scattered)) > len(found):
                return scattered
        if len(starts) > 1:
            raise _which_start(table, starts)
        return self._by_ending(home, paths, files, row_words())

    def _by_ending(
        self, home: Path, paths: Sequence[str], files: list[str | None], words: Sequence[Words]
    ) -> list[str | None]:
        """Return `files` with the gaps filled by images below `home` that no other path claims."""
        index, taken = self._index(home), set(files)
        matched: dict[int, str] = {}
        for row, path in enumerate(paths):
            fitting = None if files[row] else _fitting(index.match(path).paths, words[row])
            if fitting and str(home / fitting) not in taken:
                matched[row] = str(home / fitting)
        claims = Counter(file for file, _ in {(file, paths[row]) for row, file in matched.items()})
        unique = {row: file for row, file in matched.items() if claims[file] == 1}
        return [file or unique.get(row) for row, file in enumerate(files)]

    def _nearest(self, table: Path, probes: Sequence[str]) -> tuple[list[str], int]:
        """Return the starts that fit best, and how many leading folders to cut from each path."""
        for starts in self._starts(table):
            for cut in range(self._prefix + 1):
                hits = {
                    start: sum(self._find(start, cut, path) is not None for path in probes)
                    for start in starts
                }
                most = max(hits.values(), default=0)
                if most:
                    return _likeliest(table, [x for x in starts if hits[x] == most]), cut
        return [], 0

    def _starts(self, table: Path) -> Iterator[list[str]]:
        """Yield groups of folders that the paths may start from, the nearest first."""
        # A linked table describes the images beside the link, or else those beside its target.
        homes = [self._images] if self._images else [table.parent, table.resolve().parent]
        for home in homes:
            yield [str(home)]
            yield self._subfolders(home)
        if not self._images:
            for home in homes:
                yield [str(home.parent)]
                yield self._subfolders(home.parent)
                yield [str(home.parent.parent)]

    def _subfolders(self, folder: Path) -> list[str]:
        names = sorted(name for name in self._names(str(folder)) if not name.startswith("."))
        return [str(folder / name) for name in names if os.path.isdir(folder / name)]  # noqa: PTH112

    def _find(self, start: str, cut: int, path: str) -> str | None:
        head, slash, name = path.rpartition("/")
        folder = self._folder(start, cut, head + slash)
        if folder is None:
            return None
        if is_image_name(name):
            return self._entry(folder, name)
        entry = self._entry(folder, self._stems(folder).get(stem_form(name)) or name)
        return None if entry is None or Path(entry).is_dir() else entry

    def _find_folder(self, start: str, cut: int, head: str) -> str | None:
        written = Path(start, "/".join(head.split("/")[cut:]))
        if self._images and not written.is_relative_to(start):
            return None
        written = Path(os.path.normpath(written))
        if self._names(str(written)):
            return str(written)
        folder: str | None = written.anchor
        for name in written.parts[1:]:
            folder = folder and self._entry(folder, name)
        return folder

    def _entry(self, folder: str, name: str) -> str | None:
        spelled = name if name in self._names(folder) else self._folded(folder).get(fold_case(name))
        return spelled and os.path.join(folder, spelled)  # noqa: PTH118


def _which_start(table: Path, starts: list[str]) -> CasError:
    places = some(sorted(starts))
    return CasError(f"The images of {table.name} could lie in {places}. Say which with --images.")


def _index_below(home: Path) -> PathIndex:
    try:
        return PathIndex(walk(home).image_paths())
    except CasError:  # too large or deep to be the data's folder
        return PathIndex([])


def _fitting(paths: list[str], row: Words) -> str | None:
    """Return the one path whose folders agree best with the row, and name no other split."""
    splits, fits = _splits_in(row), {}
    for path in paths:
        folders = _folder_words(path.rpartition("/")[0])
        shared_splits = _splits_in(folders) & splits
        if shared_splits or not splits or not _splits_in(folders):
            fits[path] = len(folders & row) + len(shared_splits)
    most = max(fits.values(), default=0)
    best = [path for path, fit in fits.items() if fit == most]
    return best[0] if len(best) == 1 else None


@lru_cache(maxsize=4096)
def _folder_words(folder: str) -> Words:
    return frozenset(normalise(name) for name in folder.split("/") if name)


@lru_cache(maxsize=4096)
def _splits_in(words: Words) -> frozenset[str]:
    """Return the splits named. Training and validation often share a folder, so they are one."""
    splits = (SPLIT_WORDS.get(_IMAGES_SUFFIX.sub("", word)) for word in words)
    return frozenset(split.replace("val", "train") for split in splits if split)


def _by_stem(names: Iterable[str]) -> dict[str, str | None]:
    """Return the image that each id stands for, and None where there are two."""
    stems: dict[str, str | None] = {}
    for name in filter(is_image_name, names):
        stem = stem_form(name)
        stems[stem] = None if stem in stems else name
    return stems


def _names_in(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))  # noqa: PTH208
    except (OSError, ValueError):
        return frozenset()


def _likeliest(table: Path, starts: list[str]) -> list[str]:
    """Return the one of equal starts that the table or its folder is named after, or else all."""
    starts = list({Path(start).resolve(): start for start in reversed(starts)}.values())
    words = f"_{normalise(table.stem)}_{normalise(table.parent.name)}_"
    named = [x for x in starts if f"_{_IMAGES_SUFFIX.sub('', normalise(Path(x).name))}_" in words]
    return [max(named, key=len)] if named else starts
