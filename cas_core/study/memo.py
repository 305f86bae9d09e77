"""What this process remembers of files and of arithmetic on them, bounded in bytes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import is_dataclass
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, TypeVar

Value = TypeVar("Value")

_LIMIT = 600 * 2**20
_OVERHEAD = 1024

_entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
_size = 0
_lock = Lock()


class Stamp(NamedTuple):
    """A file as it is now. Whatever is computed from it can be remembered under this."""

    path: str
    modified: int
    size: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        stat = path.stat()
        return cls(str(path), stat.st_mtime_ns, stat.st_size)


def remember(key: Hashable, compute: Callable[[], Value]) -> Value:
    """The value under `key`, computed if need be. It is shared: never change it."""
    global _size
    with _lock:
        if key in _entries:
            _entries.move_to_end(key)
            return _entries[key][0]
    value = compute()
    with _lock:
        if key not in _entries:
            size = _OVERHEAD + _bytes_in(value)
            _entries[key] = value, size
            _size += size
        while _size > _LIMIT:
            _size -= _entries.popitem(last=False)[1][1]
    return value


def holds(key: Hashable) -> bool:
    return key in _entries


def read(stamp: Stamp, reader: Callable[[Path], Value]) -> Value:
    return remember((reader, stamp), lambda: reader(Path(stamp.path)))


def _bytes_in(value: Any) -> int:
    if hasattr(value, "memory_usage"):
        return int(value.memory_usage(deep=True).sum())
    if is_dataclass(value):
        value = tuple(vars(value).values())
    if isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple | list):
        return sum(map(_bytes_in, value))
    return len(value) if isinstance(value, bytes) else getattr(value, "nbytes", 0)
