"""Decoding every image once, for its id and perceptual hash or the reason why it is unusable.

Results are remembered for each folder or parquet file, in a numbered series of chunks, by each
file's name, size and time of change. A scan reads the series and appends what it had to decode, so
an interrupted scan keeps its work.
"""

import hashlib
import itertools
import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from cas_core.data.copies import HASH_SIDE, perceptual_hash
from cas_core.data.files import stamp
from cas_core.data.formats import refusal_by_name
from cas_core.data.images import THREADS, DeepImage, ImageReader, MissingDecoder, in_rgb, unpack
from cas_core.data.parquet import file_and_row
from cas_core.errors import CasError
from cas_core.settings.base import key_of
from cas_core.settings.measurements import FULL

CHUNK = 256  # the most images whose decoding an interruption loses
_VERSION = 3  # raise it when decoding changes, and all results are forgotten


class Usable(NamedTuple):
    """What decoding tells of a sound image."""

    id: int  # of the file's bytes
    look: str  # the perceptual hash, in hexadecimal
    deep: bool  # whether it has more than eight bits


Checked = Usable | str  # or else the reason why the image is unusable
ScanProgress = Callable[[int, int], None]  # is told how many of how many images are done


class Memory(Protocol):
    """Where results are kept between scans."""

    def get(self, key: str) -> bytes | None:
        """Return what was kept under a key, if anything."""

    def set(self, key: str, value: bytes) -> None:
        """Keep a value under a key."""


def image_id(content: bytes) -> int:
    """Return the id of a file with these bytes: 63 bits of their SHA-256."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 1


def windowed_id(plain_id: int, window: str) -> int:
    """Return a deep image's id. Under another window a model sees other pixels, so it differs."""
    return plain_id if window == FULL else image_id(f"{plain_id} {window}".encode())


def is_same_image(plain_id: int, catalogued: int, window: str) -> bool:
    """Return whether a file with this `image_id` is the image that a catalog lists."""
    return catalogued in (plain_id, windowed_id(plain_id, window))


def stands_for(checked: Checked, catalogued: int, window: str) -> bool:
    """Return whether a checked file is usable, and is the image that a catalog lists."""
    return isinstance(checked, Usable) and is_same_image(checked.id, catalogued, window)


def decode_all(
    root: Path, paths: Iterable[str], memory: Memory | None, progress: ScanProgress | None
) -> dict[str, Checked]:
    """Return the result of decoding each path, from `memory` where its file has not changed."""
    by_container: dict[str, list[str]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        file, row = file_and_row(path)
        by_container[path.rpartition("/")[0] if row is None else file].append(path)
    total = sum(map(len, by_container.values()))
    results: dict[str, Checked] = {}
    reader = ImageReader(root)
    # Pillow warns of odd metadata and of large images. The result says all that matters.
    with warnings.catch_warnings(), ThreadPoolExecutor(THREADS) as pool:
        warnings.filterwarnings("ignore", module=r"PIL\.|pydicom\.")
        for name, members in by_container.items():
            for chunk in _Container(reader, name, memory).check(members, pool):
                results.update(chunk)
                if progress:
                    progress(len(results), total)
    return results


@dataclass(frozen=True)
class _Container:
    """One folder or parquet file, with the remembered results of its images."""

    reader: ImageReader
    name: str
    memory: Memory | None

    def check(self, paths: list[str], pool: Executor) -> Iterator[dict[str, Checked]]:
        """Yield the remembered results, and then the others a chunk at a time."""
        remembered, next_chunk = self._recall()
        stamps = {path: self._stamp(path) for path in paths}
        yield {path: remembered[stamps[path]] for path in paths if stamps[path] in remembered}
        fresh = [path for path in paths if stamps[path] not in remembered]
        for number, start in enumerate(range(0, len(fresh), CHUNK), next_chunk):
            chunk = fresh[start : start + CHUNK]
            results = dict(zip(chunk, pool.map(self._decode, chunk), strict=True))
            lasting = {stamps[path]: result for path, (result, lasts) in results.items() if lasts}
            if self.memory is not None and lasting:
                self.memory.set(self._key(number), json.dumps(lasting).encode())
            yield {path: result for path, (result, _) in results.items()}

    def _decode(self, path: str) -> tuple[Checked, bool]:
        """Return the result, and whether it lasts: a file may become readable without changing."""
        try:
            content = self.reader.read(path)
        except CasError as error:
            return str(error), False
        try:
            picture = unpack(content, HASH_SIDE)
        except CasError as error:
            return refusal_by_name(path) or str(error), not isinstance(error, MissingDecoder)
        look = perceptual_hash(in_rgb(picture)).hex()
        return Usable(image_id(content), look, isinstance(picture, DeepImage)), True

    def _stamp(self, path: str) -> str:
        file = f"{self.reader.root}/{file_and_row(path)[0]}"
        return f"{path.rpartition('/')[2]}/{stamp(file)}"

    def _recall(self) -> tuple[dict[str, Checked], int]:
        """Return the remembered results by stamp, and the number of the next chunk."""
        remembered: dict[str, Checked] = {}
        for number in itertools.count():
            chunk = None if self.memory is None else self.memory.get(self._key(number))
            if chunk is None:
                break
            for key, result in json.loads(chunk).items():
                remembered[key] = result if isinstance(result, str) else Usable(*result)
        return remembered, number

    def _key(self, number: int) -> str:
        return key_of("decoded", _VERSION, str(self.reader.root / self.name), number)
