"""What an image looks like, in 256 bits that survive resizing and saving again.

1. The picture is made grey, and 64 pixels square.
2. A cosine transform gives its 16 × 16 lowest frequencies.
3. Each bit says whether one of them lies above their median.
4. Looks that differ in few bits are found by sorting, with no comparison of all pairs.

Decoding every image once: its id and its look, or the reason why it is unusable.

Verdicts are remembered for each folder or parquet file, in a numbered series of chunks. A scan
reads the series and appends what it had to decode, so an interrupted scan keeps its work.
"""

import hashlib
import itertools
import json
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from cas_core.data.images import (
    THREADS,
    Deep,
    ImageReader,
    MissingDecoder,
    file_and_row,
    shown,
    unpack,
)
from cas_core.errors import CasError
from cas_core.settings.base import key_of
from cas_core.settings.measurements import FULL

SIDE = 64
LOOK_BYTES = 32
MOST_BITS_APART = 24  # of 256; unrelated pictures differ in about 128
_FREQUENCIES = 16
_FAINT = 1.0  # a frequency below this is rounding's, and says nothing of the picture
_ORDERS, _NEIGHBOURS = 32, 4


CHUNK = 256
_VERSION = 2  # of decoding: raising it forgets every verdict
_COSINES = np.cos(np.pi * np.outer(np.arange(1, _FREQUENCIES + 1), np.arange(SIDE) + 0.5) / SIDE)


def look_of(image: Image.Image) -> bytes:
    """Empty for a picture too plain to be told from others, such as one colour or a gradient."""
    grey = np.asarray(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR), float)
    spectrum = _COSINES @ grey @ _COSINES.T
    if np.median(np.abs(spectrum)) < _FAINT:
        return b""
    return np.packbits(spectrum > np.median(spectrum)).tobytes()


def look_alikes(ids: pd.Series, looks: pd.Series) -> pd.Series:
    """For each distinct id, a number that it shares with those that look like it.

    `looks` are in hexadecimal, by id. An image without one is like no other.
    """
    looks = looks[(looks != "") & ~looks.index.duplicated()]
    groups = pd.Series(range(ids.nunique()), np.unique(ids))
    looks = looks[looks.index.isin(groups.index)]
    bits = np.frombuffer(bytes.fromhex("".join(looks)), np.uint8).reshape(-1, LOOK_BYTES)
    if not len(pairs := groups[looks.index].to_numpy()[near_pairs(bits)]):
        return groups
    from scipy.sparse import coo_array, csgraph  # most data sets have no pair to pay its import for

    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(groups), len(groups)))
    return pd.Series(csgraph.connected_components(links, directed=False)[1], groups.index)


def near_pairs(bits: NDArray[np.uint8]) -> NDArray[np.int64]:
    """[pair, 2]: rows that are at most `MOST_BITS_APART`, enough of them to join each group.

    Sorted by a random draw of their bits, near looks are likely to be neighbours, and in one of
    many draws all but certain to be (Charikar's search for neighbours). It takes n log n.
    """
    spread = np.ascontiguousarray(np.unpackbits(bits, axis=1).T)
    words = np.ascontiguousarray(bits).view(np.uint64)
    random, pairs = np.random.default_rng(0), [np.empty((0, 2), np.int64)]
    for _ in range(_ORDERS):
        key = np.zeros(len(bits), np.uint64)
        for bit in random.permutation(len(spread))[:64]:
            key = key << np.uint64(1) | spread[bit]
        order = np.argsort(key, kind="stable")
        ordered = words[order]
        for step in range(1, _NEIGHBOURS + 1):
            apart = np.bitwise_count(ordered[step:] ^ ordered[:-step]).sum(axis=1)
            near = np.flatnonzero(apart <= MOST_BITS_APART)
            pairs.append(np.sort(np.stack([order[near], order[near + step]], axis=1), axis=1))
    return np.unique(np.concatenate(pairs), axis=0)


class Usable(NamedTuple):
    id: int  # of the file's bytes
    look: str  # in hexadecimal
    deep: bool  # whether it has more than eight bits


Verdict = Usable | str
Progress = Callable[[int, int], None]


class Memory(Protocol):
    def get(self, key: str) -> bytes | None: ...

    def set(self, key: str, value: bytes) -> None: ...


def image_id(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 1


def windowed(plain_id: int, window: str) -> int:
    """The id of a deep image. Under another window a model sees other pixels, so it is another."""
    return plain_id if window == FULL else image_id(f"{plain_id} {window}".encode())


def is_same_image(plain_id: int, catalogued: int, window: str) -> bool:
    return catalogued in (plain_id, windowed(plain_id, window))


def stands_for(verdict: Verdict, catalogued: int, window: str) -> bool:
    return isinstance(verdict, Usable) and is_same_image(verdict.id, catalogued, window)


def judge(
    root: Path, paths: Iterable[str], memory: Memory | None, progress: Progress | None
) -> dict[str, Verdict]:
    """The verdict on each path. `progress` is told how many of how many are done."""
    shelves: dict[str, list[str]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        file, row = file_and_row(path)
        shelves[path.rpartition("/")[0] if row is None else file].append(path)
    total = sum(map(len, shelves.values()))
    verdicts: dict[str, Verdict] = {}
    reader = ImageReader(root)
    # Pillow warns of odd metadata and of large images; the verdict says all that matters.
    with warnings.catch_warnings(), ThreadPoolExecutor(THREADS) as pool:
        warnings.filterwarnings("ignore", module=r"PIL\.|pydicom\.")
        for name, members in shelves.items():
            for chunk in _Shelf(reader, name, memory).judge(members, pool):
                verdicts.update(chunk)
                if progress:
                    progress(len(verdicts), total)
    return verdicts


@dataclass(frozen=True)
class _Shelf:
    """The images of one folder or parquet file."""

    reader: ImageReader
    name: str
    memory: Memory | None

    def judge(self, paths: list[str], pool: Executor) -> Iterator[dict[str, Verdict]]:
        remembered, next_chunk = self._recall()
        known, fresh = {}, []
        for path in paths:
            stamp = self._stamp(path)
            if stamp in remembered:
                known[path] = remembered[stamp]
            else:
                fresh.append((path, stamp))
        yield known
        for number, start in enumerate(range(0, len(fresh), CHUNK), next_chunk):
            chunk = dict(fresh[start : start + CHUNK])
            results = dict(zip(chunk, pool.map(self._decide, chunk), strict=True))
            lasting = {chunk[path]: verdict for path, (verdict, lasts) in results.items() if lasts}
            if self.memory is not None and lasting:
                self.memory.set(self._key(number), json.dumps(lasting).encode())
            yield {path: verdict for path, (verdict, _) in results.items()}

    def _decide(self, path: str) -> tuple[Verdict, bool]:
        """The verdict, and whether it lasts: a file may become readable without changing."""
        try:
            content = self.reader.read(path)
        except CasError as error:
            return str(error), False
        try:
            picture = unpack(content, SIDE)
        except CasError as error:
            return str(error), not isinstance(error, MissingDecoder)
        look = look_of(shown(picture)).hex()
        return Usable(image_id(content), look, isinstance(picture, Deep)), True

    def _stamp(self, path: str) -> str:
        try:
            # `Path` would double the time of a rescan.
            status = os.stat(f"{self.reader.root}/{file_and_row(path)[0]}")  # noqa: PTH116
        except (OSError, ValueError):
            return "unreadable"
        return f"{path.rpartition('/')[2]}/{status.st_size}/{status.st_mtime_ns}"

    def _recall(self) -> tuple[dict[str, Verdict], int]:
        remembered: dict[str, Verdict] = {}
        for number in itertools.count():
            chunk = None if self.memory is None else self.memory.get(self._key(number))
            if chunk is None:
                break
            for stamp, verdict in json.loads(chunk).items():
                remembered[stamp] = verdict if isinstance(verdict, str) else Usable(*verdict)
        return remembered, number

    def _key(self, number: int) -> str:
        return key_of("verdicts", _VERSION, str(self.reader.root / self.name), number)
