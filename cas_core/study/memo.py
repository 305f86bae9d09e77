"""What this process remembers of files and of arithmetic on them, bounded in bytes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import is_dataclass
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, TypeVar

Value = TypeVar("Value")

_LIMIT = 450 * 2**20  # for each shelf
_OVERHEAD = 1024
_LARGE = 16 * 2**20


class _Shelf(OrderedDict[Hashable, tuple[Any, int]]):
    size = 0


# Large values have their own shelf, or one huge table would push out every small result.
_small, _large = _Shelf(), _Shelf()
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
    with _lock:
        for shelf in (_small, _large):
            if key in shelf:
                shelf.move_to_end(key)
                return shelf[key][0]
    value = compute()
    size = _OVERHEAD + _bytes_in(value)
    shelf = _large if size > _LARGE else _small
    with _lock:
        if key not in shelf:
            shelf[key] = value, size
            shelf.size += size
        while shelf.size > _LIMIT:
            shelf.size -= shelf.popitem(last=False)[1][1]
    return value


def holds(key: Hashable) -> bool:
    return key in _small or key in _large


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
