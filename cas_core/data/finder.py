"""Finding the images that a list or manifest names, which often lies apart from them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path

from cas_core.data.files import IMAGE_SUFFIXES, SPLIT_WORDS, some, walk
from cas_core.errors import CasError
from cas_core.settings.names import normalise

_PROBES = 16
_MOST = 0.9
_IMAGES = re.compile(r"_(images|imgs|img)$")  # Kaggle's train.csv goes with train_images/

Words = frozenset[str]


class Finder:
    """Looks paths up as Windows and macOS would, where letter case does not matter.

    A name without a suffix stands for the image that has one.

    `spare` is the number of leading folders that all paths share. They may be another machine's.
    """

    def __init__(self, images: Path | None, spare: int) -> None:
        self._images = images
        self._spare = spare
        self._names = cache(_names_in)
        self._folded = cache(lambda folder: {_fold(name): name for name in self._names(folder)})
        self._stems = cache(lambda folder: _by_stem(self._names(folder)))
        self._scattered = cache(_Scattered)
        self._folder = cache(self._find_folder)

    def find_all(
        self, table: Path, paths: Sequence[str], rows: Iterable[Words]
    ) -> list[str | None]:
        """The absolute path of each file that exists, from the nearest start that has any.

        Bare names that no one start holds are looked for in every folder below the table's. Where
        several hold a name, the words of its row say which is meant.
        """
        starts, cut = self._nearest(table, paths[:: max(1, len(paths) // _PROBES)])
        found = [self._find(starts[0], cut, path) if len(starts) == 1 else None for path in paths]
        if _count(found) < _MOST * len(paths) and not any("/" in path for path in paths):
            scattered = list(map(self._scattered(self._images or table.parent).find, paths, rows))
            if _count(scattered) > _count(found):
                return scattered
        if len(starts) > 1:
            raise CasError(
                f"The images of {table.name} could lie in {some(sorted(starts))}. "
                "Say which with --images."
            )
        return found

    def _nearest(self, table: Path, probes: Sequence[str]) -> tuple[list[str], int]:
        """The starts that fit best, and how many leading folders to cut from each path."""
        for starts in self._starts(table):
            for cut in range(self._spare + 1):
                found = {
                    start: sum(self._find(start, cut, path) is not None for path in probes)
                    for start in starts
                }
                if most := max(found.values(), default=0):
                    return _likeliest(table, [s for s in starts if found[s] == most]), cut
        return [], 0

    def _starts(self, table: Path) -> Iterator[list[str]]:
        """Groups of folders that the paths may start from, the nearest first."""
        # A linked table describes the images beside the link, or else those beside its target.
        homes = [self._images] if self._images else [table.parent, table.resolve().parent]
        for home in homes:
            yield [str(home)]
            yield self._inside(home)
        for home in () if self._images else homes:
            yield [str(home.parent)]
            yield self._inside(home.parent)
            yield [str(home.parent.parent)]

    def _inside(self, folder: Path) -> list[str]:
        names = sorted(name for name in self._names(str(folder)) if not name.startswith("."))
        return [str(folder / name) for name in names if os.path.isdir(folder / name)]  # noqa: PTH112

    def _find(self, start: str, cut: int, path: str) -> str | None:
        head, slash, name = path.rpartition("/")
        folder = self._folder(start, cut, head + slash)
        if folder is None:
            return None
        if not name.lower().endswith(IMAGE_SUFFIXES):
            if whole := self._stems(folder).get(stem_form(name)):
                return self._entry(folder, whole)
            entry = self._entry(folder, name)
            return None if entry is None or Path(entry).is_dir() else entry
        return self._entry(folder, name)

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
        spelled = name if name in self._names(folder) else self._folded(folder).get(_fold(name))
        return spelled and os.path.join(folder, spelled)  # noqa: PTH118


class _Scattered:
    """Every image below a folder, by its name."""

    def __init__(self, home: Path) -> None:
        self._files: dict[str, list[tuple[str, Words]]] = defaultdict(list)
        for folder, names in walk(home).images.items():
            words = frozenset(map(normalise, folder))
            for name in names:
                self._files[stem_form(name)].append((str(home.joinpath(*folder, name)), words))

    def find(self, name: str, row: Words) -> str | None:
        """The one file whose folders agree best with the row, and name no other split."""
        suffix = name.lower().endswith(IMAGE_SUFFIXES) and Path(name).suffix.lower()
        splits = _splits(row)
        fits = {
            file: len(words & row) + len(_splits(words) & splits)
            for file, words in self._files.get(stem_form(name), ())
            if file.lower().endswith(suffix or "")
            and not (splits and _splits(words) and splits.isdisjoint(_splits(words)))
        }
        most = max(fits.values(), default=0)
        best = [file for file, fit in fits.items() if fit == most]
        return best[0] if len(best) == 1 else None


def stem_form(name: str) -> str:
    """What an image's name and its id share. A spreadsheet drops the zeros of 007.

    pandas may save that id as 7.0.
    """
    stem = name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name
    number = stem.removesuffix(".0")
    return number.lstrip("0") or "0" if number.isdecimal() else _fold(stem)


def _by_stem(names: Iterable[str]) -> dict[str, str | None]:
    """The image that each id stands for; None where there are two."""
    stems: dict[str, str | None] = {}
    for name in names:
        if name.lower().endswith(IMAGE_SUFFIXES):
            stem = stem_form(name)
            stems[stem] = None if stem in stems else name
    return stems


@lru_cache(maxsize=4096)
def _splits(words: Words) -> frozenset[str]:
    """Training and validation images often share a folder, so they count as one."""
    named = (SPLIT_WORDS.get(_IMAGES.sub("", word)) for word in words)
    return frozenset(split.replace("val", "train") for split in named if split)


def _count(found: Sequence[str | None]) -> int:
    return len(found) - found.count(None)


def _names_in(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))  # noqa: PTH208
    except (OSError, ValueError):
        return frozenset()


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _likeliest(table: Path, starts: list[str]) -> list[str]:
    """Of folders that fit equally, the one that the table or its folder is named after, if any."""
    starts = list({Path(start).resolve(): start for start in reversed(starts)}.values())
    words = f"_{normalise(table.stem)}_{normalise(table.parent.name)}_"
    named = [s for s in starts if f"_{_IMAGES.sub('', normalise(Path(s).name))}_" in words]
    return [max(named, key=len)] if named else starts
