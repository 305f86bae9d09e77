"""Finding the images that a list or manifest names, which often lies apart from them."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from cas_core.data.layouts.listing import some
from cas_core.errors import CasError
from cas_core.spec.names import normalise

_PROBES = 16


class Finder:
    """Looks paths up as Windows and macOS would, where letter case does not matter.

    `spare` is the number of leading folders that all paths share. They may be another machine's.
    """

    def __init__(self, images: Path | None, spare: int) -> None:
        self._images = images
        self._spare = spare
        self._names = cache(_names_in)
        self._folded = cache(lambda folder: {_fold(name): name for name in self._names(folder)})
        self._folder = cache(self._find_folder)

    def find_all(self, table: Path, paths: Sequence[str]) -> list[str | None]:
        """The absolute path of each file that exists, from the nearest start that has any."""
        probes = paths[:: max(1, len(paths) // _PROBES)]
        for starts in self._starts(table):
            for cut in range(self._spare + 1):
                found = {
                    start: sum(self._find(start, cut, path) is not None for path in probes)
                    for start in starts
                }
                if most := max(found.values(), default=0):
                    start = _likeliest(table, [start for start in starts if found[start] == most])
                    return [self._find(start, cut, path) for path in paths]
        return [None] * len(paths)

    def _starts(self, table: Path) -> Iterator[list[str]]:
        """Groups of folders that the paths may start from, the nearest first."""
        home = self._images or table.parent
        yield [str(home)]
        yield self._inside(home)
        if not self._images:
            yield [str(home.parent)]
            yield self._inside(home.parent)
            yield [str(home.parent.parent)]

    def _inside(self, folder: Path) -> list[str]:
        names = sorted(name for name in self._names(str(folder)) if not name.startswith("."))
        return [str(folder / name) for name in names if os.path.isdir(folder / name)]  # noqa: PTH112

    def _find(self, start: str, cut: int, path: str) -> str | None:
        head, slash, name = path.rpartition("/")
        folder = self._folder(start, cut, head + slash)
        return folder and self._entry(folder, name)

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


def _names_in(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))  # noqa: PTH208
    except (OSError, ValueError):
        return frozenset()


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _likeliest(table: Path, starts: list[str]) -> str:
    """Of folders that fit equally, the one that the table or its folder is named after."""
    starts = list({Path(start).resolve(): start for start in reversed(starts)}.values())
    words = f"_{normalise(table.stem)}_{normalise(table.parent.name)}_"
    named = [start for start in starts if f"_{normalise(Path(start).name)}_" in words]
    if len(starts) > 1 and not named:
        raise CasError(
            f"The images of {table.name} could lie in {some(sorted(starts))}. "
            "Say which with --images."
        )
    return max(named or starts, key=len)
