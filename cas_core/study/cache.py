"""The derived cache: bounded, never unpickled, and safe to delete at any moment.

Small values live in diskcache. Large arrays are shards: plain files that are mapped only to be
read, because a full disk under a writable map kills the process. Whatever cannot be stored or read
is computed again, so no fault here is ever an error.
"""

import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import diskcache
import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from cas_core.study.files import PARTIAL_SUFFIX, bytes_in, files_in, free_bytes, replacing

# By default the cache may take this share of the room that the disk would have without it. A run
# whose shards do not all fit computes almost every one again, so a fixed size would not do.
_DISK_SHARE = 0.5
_VALUES_SHARE, _MOST_VALUES = 0.1, 2 * 10**9  # of the cache; and in bytes
_LEFT_FREE = 10**9  # bytes, for results, which matter more
_UNAVAILABLE = (OSError, sqlite3.Error, diskcache.Timeout)


class _BytesOnly(diskcache.Disk):
    """diskcache unpickles whatever a row says is pickled (CVE-2025-69872). This refuses."""

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> bytes:
        if mode not in (diskcache.core.MODE_RAW, diskcache.core.MODE_BINARY):
            raise OSError("The cache holds something other than bytes.")
        return super().fetch(mode, filename, value, read)


class DerivedCache:
    """A cache in one folder, which several processes may share. `limit` is in bytes."""

    def __init__(self, folder: Path, limit: int | None = None) -> None:
        self.folder = folder
        self._given_limit = limit
        self._values: diskcache.Cache | None = None
        self._room = 0  # the bytes that may be stored before the next trim

    @property
    def cache_key(self) -> str:
        """What stands for it among the arguments of a cached function."""
        return str(self.folder)

    @cached_property
    def limit(self) -> int:
        """The most bytes that it takes: as given, or else by the size of the disk."""
        if self._given_limit is not None:
            return self._given_limit
        return int(_DISK_SHARE * (free_bytes(self.folder) + bytes_in(self.folder)))

    def get(self, key: str) -> bytes | None:
        """Return a small value, or None if it is not kept."""
        try:
            return self._open().get(key)
        except _UNAVAILABLE:
            self._values = None
            return None

    def set(self, key: str, value: bytes) -> None:
        """Keep a small value, if that can be done."""
        try:
            self._open().set(key, value)
        except _UNAVAILABLE:
            self._values = None

    def shard(self, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Return a read-only map of the array under `key`. One process computes a missing one."""
        path = self._shard_path(key)
        if (mapped := _map(path)) is not None:
            return mapped
        # Without room, or with the cache deleted under us, the array is still good.
        with ExitStack() as held:
            with suppress(OSError):
                self._create()
                held.enter_context(self._lock(key))
            if (mapped := _map(path)) is not None:
                return mapped
            array = compute()
            with suppress(OSError):
                self._store(path, array)
        mapped = _map(path)
        return array if mapped is None else mapped

    def is_being_computed(self, key: str) -> bool:
        """Return whether `shard` would wait for another process."""
        if self._shard_path(key).exists():
            return False
        try:
            self._create()
            with self._lock(key).acquire(blocking=False):
                return False
        except OSError as error:
            return isinstance(error, Timeout)

    def sizes(self) -> dict[str, int]:
        """Return the bytes that its `shards` and its `values` take."""
        return {part: bytes_in(self.folder / part) for part in ("shards", "values")}

    def trim(self, size: int) -> None:
        """Delete the shards that were used longest ago, and then the values, down to `size`."""
        values = self.sizes()["values"]
        self._trim_shards(size - values)
        if values > size:
            shutil.rmtree(self.folder / "values", ignore_errors=True)
            shutil.rmtree(self.folder / "locks", ignore_errors=True)

    def sweep(self) -> None:
        """Delete the halves of shards that killed processes left."""
        for path in self.folder.glob(f"shards/.*{PARTIAL_SUFFIX}"):
            key = path.name.split(".")[1]
            with suppress(OSError), self._lock(key).acquire(blocking=False):
                path.unlink()

    def _store(self, path: Path, array: NDArray[Any]) -> None:
        # Trim only now and then: listing every shard for each new one would be quadratic.
        slack = self.limit // 100
        room = self.limit - _values_limit(self.limit) - array.nbytes - slack
        if room < 0 or free_bytes(self.folder) < array.nbytes + _LEFT_FREE:
            return
        self._room -= array.nbytes
        if self._room < 0:
            self._trim_shards(room)
            self._room = slack
        with replacing(path) as partial, partial.open("wb") as file:
            np.save(file, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave zeros of the right length

    def _trim_shards(self, size: int) -> None:
        latest_first = sorted(files_in(self.folder / "shards"), key=lambda file: -file[1].st_mtime)
        for path, status in latest_first:
            size -= status.st_size
            if size < 0:
                with suppress(FileNotFoundError, PermissionError):  # Windows keeps a mapped file
                    path.unlink()

    def _shard_path(self, key: str) -> Path:
        return self.folder / "shards" / f"{key}.npy"

    def _lock(self, key: str) -> FileLock:
        return FileLock(self.folder / "locks" / key)

    def _create(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _open(self) -> diskcache.Cache:
        folder = self.folder / "values"
        if self._values is None or not folder.exists():
            self._create()
            # The default limit takes a walk over every shard, which a page should not wait for.
            size = _MOST_VALUES if self._given_limit is None else _values_limit(self.limit)
            self._values = diskcache.Cache(folder, disk=_BytesOnly, size_limit=size)
        return self._values


def _values_limit(limit: int) -> int:
    return min(int(limit * _VALUES_SHARE), _MOST_VALUES)


def _map(path: Path) -> NDArray[Any] | None:
    """Return a shard and mark it as used, or None if it is missing or damaged."""
    try:
        os.utime(path)
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None
