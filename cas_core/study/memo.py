"""The derived cache: bounded, never unpickled, and safe to delete at any moment.

Small values live in diskcache. Large arrays are shards: plain files that are mapped only to be
read, because a full disk under a writable map kills the process.

`cached`: results kept under a function's arguments and the version of the code.
"""

import hashlib
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from copy import copy
from dataclasses import fields, is_dataclass
from functools import wraps
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, ParamSpec, TypeVar

import diskcache
import numpy as np
from cachetools import LRUCache
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.numpy import load, save

from cas_core.errors import Undefined
from cas_core.settings.base import key_of
from cas_core.settings.plugins import versions_of_results
from cas_core.settings.tasks import WorkerRequest
from cas_core.study.files import (
    PARTIAL_SUFFIX,
    DamagedFile,
    bytes_in,
    files_in,
    free_bytes,
    replacing,
)

DEFAULT_LIMIT = 20 * 10**9
_VALUES_SHARE = 0.1
_LEFT_FREE = 10**9  # for results, which matter more
_UNAVAILABLE = (OSError, sqlite3.Error, diskcache.Timeout)


Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_LIMIT = 450 * 2**20  # for each shelf
_LARGE = 16 * 2**20
_OVERHEAD = 1024
_BYTES_AN_EDGE = 500
_WORTH_STORING_SECONDS = 0.02
_ONLY = ""  # the name on disk of an array that stands alone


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

    @property
    def cache_key(self) -> str:
        return str(self.folder)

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

    def shard(self, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """A read-only map of the array under `key`. Only one process computes a missing one."""
        path = self.folder / "shards" / f"{key}.npy"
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
        return array if (mapped := _map(path)) is None else mapped

    def is_being_computed(self, key: str) -> bool:
        """Whether `shard` would wait for another process."""
        if (self.folder / "shards" / f"{key}.npy").exists():
            return False
        try:
            self._create()
            with self._lock(key).acquire(blocking=False):
                return False
        except OSError as error:
            return isinstance(error, Timeout)

    def sizes(self) -> dict[str, int]:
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
            with suppress(Timeout, OSError), self._lock(path.name.split(".")[1]).acquire(0):
                path.unlink()

    def _store(self, path: Path, array: NDArray[Any]) -> None:
        # Trim only now and then: listing every shard for each new one would be quadratic.
        slack = self.limit // 100
        room = int(self.limit * (1 - _VALUES_SHARE)) - array.nbytes - slack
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
        shards = sorted(files_in(self.folder / "shards"), key=lambda file: -file[1].st_mtime)
        for path, status in shards:
            size -= status.st_size
            if size < 0:
                with suppress(FileNotFoundError, PermissionError):  # Windows keeps a mapped file
                    path.unlink()

    def _lock(self, key: str) -> FileLock:
        return FileLock(self.folder / "locks" / key)

    def _create(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _open(self) -> diskcache.Cache:
        folder = self.folder / "values"
        if self._values is None or not folder.exists():
            self._create()
            self._values = diskcache.Cache(
                folder, disk=_BytesOnly, size_limit=int(self.limit * _VALUES_SHARE)
            )
        return self._values


def _map(path: Path) -> NDArray[Any] | None:
    try:
        os.utime(path)
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None


class _Entry(NamedTuple):
    value: Any
    size: int


# Large values have their own shelf, or one huge table would push out every small result.
_small, _large = (LRUCache[Hashable, _Entry](_LIMIT, lambda entry: entry.size) for _ in range(2))
_lock = Lock()
# Read at import: by the time of a first result, the files may no longer be the code that runs.
_SOURCE = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py")))
).hexdigest()


class Stamp(NamedTuple):
    """A file as it is now. Whatever is computed from it can be cached under this."""

    path: str
    modified: int
    size: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        stat = path.stat()
        return cls(str(path), stat.st_mtime_ns, stat.st_size)


unreadable: set[Stamp] = set()  # the files that `read` has found damaged


def version() -> Hashable:
    """It differs once our code does, or that of a plug-in's score or kernel."""
    return _SOURCE, versions_of_results()


def cached(
    *, disk: bool = False
) -> Callable[[Callable[Arguments, Value]], Callable[Arguments, Value]]:
    """Keep a module-level function's result, or its `Undefined`. It is shared: never change it.

    The arguments must determine the result. They count by value, or by their `cache_key`: that of
    a `Learner` changes with any of its files, and a `Stamp` stands for just one file.

    With `disk`, a slow result outlives the process. It must be an array or a dict of arrays, and
    the first argument must be a `DerivedCache` or hold one as `cache`.
    """

    def decorate(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
        @wraps(function)
        def wrapper(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
            def compute() -> Value:
                return function(*arguments, **keywords)

            key = _key(wrapper, arguments, keywords)
            if (entry := _find(key)) is None:
                try:
                    value = _stored(arguments[0], key_of(key), compute) if disk else compute()
                except Undefined as reason:
                    value = copy(reason)  # without its traceback, which holds the arrays
                entry = _keep(key, value)
            if isinstance(entry.value, Undefined):
                raise copy(entry.value)
            return entry.value

        return wrapper

    return decorate


def holds(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether this call of a cached function would be answered from memory."""
    return _find(_key(function, arguments, {})) is not None


@cached()
def _read(stamp: Stamp, reader: Callable[[Path], Any]) -> Any:
    return reader(Path(stamp.path))


def read(stamp: Stamp, reader: Callable[[Path], Value]) -> Value:
    """A result that needs a damaged file is `Undefined`. `study.damage` tells the user."""
    try:
        return _read(stamp, reader)
    except DamagedFile as damage:
        unreadable.add(stamp)
        raise Undefined(f"Its file {damage.path.name} is damaged.") from damage


def _key(function: Callable[..., Any], arguments: Any, keywords: Any) -> Hashable:
    name = function.__module__, function.__qualname__
    return name, version(), _frozen(arguments), _frozen(sorted(keywords.items()))


def _frozen(value: Any) -> Hashable:
    if isinstance(value, str | int | Stamp):
        return value
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, BaseModel):
        return value if value.model_config.get("frozen") else value.model_dump_json()
    if hasattr(value, "cache_key"):
        return value.cache_key
    if isinstance(value, WorkerRequest):
        return type(value).__name__, _frozen(vars(value))
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, tuple | list):
        return tuple(map(_frozen, value))
    return value.item() if isinstance(value, np.generic) else value


def _find(key: Hashable) -> _Entry | None:
    with _lock:
        return _small.get(key) or _large.get(key)


def _keep(key: Hashable, value: Any) -> _Entry:
    entry = _Entry(value, _OVERHEAD + _bytes_in(value))
    shelf = _large if entry.size > _LARGE else _small
    if entry.size <= shelf.maxsize:
        with _lock:
            shelf[key] = entry
    return entry


def _stored(holder: Any, key: str, compute: Callable[[], Any]) -> Any:
    cache = holder if isinstance(holder, DerivedCache) else holder.cache
    if (content := cache.get(key)) is not None:
        with suppress(SafetensorError):
            arrays = load(content)
            return arrays.get(_ONLY, arrays)
    started = time.monotonic()
    value = compute()
    if time.monotonic() - started >= _WORTH_STORING_SECONDS:
        arrays = value if isinstance(value, dict) else {_ONLY: value}
        cache.set(key, save({name: np.asarray(x, order="C") for name, x in arrays.items()}))
    return value


def _bytes_in(value: Any) -> int:
    if hasattr(value, "memory_usage"):
        return int(np.sum(value.memory_usage(deep=True)))
    if hasattr(value, "number_of_edges"):
        return _BYTES_AN_EDGE * value.number_of_edges()
    if is_dataclass(value):
        value = tuple(getattr(value, each.name) for each in fields(value))
    if isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple | list):
        return sum(map(_bytes_in, value))
    return len(value) if isinstance(value, bytes) else getattr(value, "nbytes", 0)
