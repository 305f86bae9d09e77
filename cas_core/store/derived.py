"""The derived cache: bounded, never unpickled, and safe to delete at any moment.

Small values live in diskcache. Large arrays are shards: plain files that are mapped only to be
read, because a full disk under a writable map kills the process.
"""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import diskcache
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from safetensors.numpy import load, save

from cas_core.store.files import Arrays, replacing

DEFAULT_LIMIT = 20 * 10**9
_VALUES_SHARE = 0.1
_UNAVAILABLE = (OSError, sqlite3.Error, diskcache.Timeout)


class _BytesOnly(diskcache.Disk):
    """diskcache unpickles whatever a row says is pickled (CVE-2025-69872); this refuses."""

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> bytes:
        if mode not in (diskcache.core.MODE_RAW, diskcache.core.MODE_BINARY):
            raise OSError("The cache holds something other than bytes.")
        return super().fetch(mode, filename, value, read)


class DerivedCache:
    def __init__(self, folder: Path, limit: int = DEFAULT_LIMIT) -> None:
        self.folder = folder
        self.limit = limit
        self._values: diskcache.Cache | None = None
        self._room = 0

    def get(self, key: str) -> bytes | None:
        try:
            return self._open().get(key)
        except _UNAVAILABLE:
            self._values = None
            return None

    def set(self, key: str, value: bytes) -> None:
        try:
            self._open().set(key, value)
        except _UNAVAILABLE:
            self._values = None

    def arrays(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        if (stored := self.get(key)) is not None:
            return load(stored)
        arrays = {name: np.asarray(array, order="C") for name, array in compute().items()}
        self.set(key, save(arrays))
        return arrays

    def shard(self, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """A read-only map of the array under `key`. Only one process computes a missing one."""
        path = self.folder / "shards" / f"{key}.npy"
        if (mapped := _map(path)) is not None:
            return mapped
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.folder / "locks" / key):
            if (mapped := _map(path)) is not None:
                return mapped
            array = compute()
            # Without room, or with the cache deleted under us, the array is still good.
            with suppress(OSError):
                self._make_room(array.nbytes)
                with replacing(path) as partial, partial.open("wb") as file:
                    np.save(file, array, allow_pickle=False)
        return array if (mapped := _map(path)) is None else mapped

    def size(self) -> int:
        return sum(stat.st_size for _, stat in _files(self.folder))

    def trim(self, size: int) -> None:
        """Delete the shards that were used longest ago, until the rest take `size` bytes."""
        shards = sorted(_files(self.folder / "shards"), key=lambda file: -file[1].st_mtime)
        for path, stat in shards:
            size -= stat.st_size
            if size < 0:
                path.unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """Trim now and then: listing every shard for each new one would be quadratic."""
        slack = self.limit // 100
        self._room -= size
        if self._room < 0:
            self.trim(int(self.limit * (1 - _VALUES_SHARE)) - size - slack)
            self._room = slack

    def _open(self) -> diskcache.Cache:
        if self._values is None:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._values = diskcache.Cache(
                self.folder / "values", disk=_BytesOnly, size_limit=int(self.limit * _VALUES_SHARE)
            )
        return self._values


def _map(path: Path) -> NDArray[Any] | None:
    try:
        os.utime(path)
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None


def _files(folder: Path) -> list[tuple[Path, os.stat_result]]:
    found = []
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):
                found.append((path, path.stat()))
    return found
