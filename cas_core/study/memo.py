"""Keeps functions' results, so that pages and commands compute each only once.

`cached` keeps a result in memory, and if asked in the derived cache too. Its key is the function,
its arguments and the version of the code. A file counts as an argument by its `Stamp`, so nothing
is ever served from a file that has changed.
"""

import hashlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from copy import copy
from dataclasses import fields, is_dataclass
from functools import wraps
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
from cachetools import LRUCache
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.numpy import load, save

from cas_core.errors import Undefined
from cas_core.settings.base import key_of
from cas_core.settings.plugins import versions_of_results
from cas_core.settings.tasks import WorkerRequest
from cas_core.study.cache import DerivedCache
from cas_core.study.files import DamagedFile

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LIMIT = 450 * 2**20  # bytes for each of the two shelves in memory
_LARGE = 16 * 2**20  # from this size on, a value goes to the shelf for large ones
_OVERHEAD = 1024  # about what an entry takes beside its arrays
_BYTES_AN_EDGE = 500  # of a networkx graph
_ONLY = ""  # the name on disk of an array that stands alone


class _SizedValue(NamedTuple):
    value: Any
    size: int


# Large values have their own shelf, or one huge table would push out every small result.
_small, _large = (
    LRUCache[Hashable, _SizedValue](_LIMIT, lambda entry: entry.size) for _ in range(2)
)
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
        """Return the stamp of a file."""
        stat = path.stat()
        return cls(str(path), stat.st_mtime_ns, stat.st_size)


unreadable: set[Stamp] = set()  # the files that `read` has found damaged


def version() -> Hashable:
    """Return something that differs once our code does, or that of a plug-in's score or kernel."""
    return _SOURCE, versions_of_results()


def cached(
    *, disk: bool = False
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Keep a module-level function's result, or its `Undefined`. It is shared: never change it.

    The arguments must determine the result. They count by value, or by their `cache_key`: that of
    a `Learner` changes with any of its files, and a `Stamp` stands for just one file.

    With `disk`, the result outlives the process. It must be an array or a dict of arrays, and
    the first argument must be a `DerivedCache` or hold one as `cache`.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def wrapper(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            def compute() -> Result:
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
    """Return whether this call of a cached function would be answered from memory."""
    return _find(_key(function, arguments, {})) is not None


@cached()
def _read(stamp: Stamp, reader: Callable[[Path], Any]) -> Any:
    return reader(Path(stamp.path))


def read(stamp: Stamp, reader: Callable[[Path], Result]) -> Result:
    """Return a file as `reader` reads it, from memory if it can.

    A damaged file raises `Undefined`, and is noted in `unreadable` for the damage notice.
    """
    try:
        return _read(stamp, reader)
    except DamagedFile as damage:
        unreadable.add(stamp)
        kind = damage.path.stem.partition("-")[0]
        raise Undefined(f"The file of its {kind} is damaged.") from damage


def _key(function: Callable[..., Any], arguments: Any, keywords: Any) -> Hashable:
    name = function.__module__, function.__qualname__
    return name, version(), _frozen(arguments), _frozen(sorted(keywords.items()))


def _frozen(value: Any) -> Hashable:
    """Return an argument as something that can be hashed, and written as JSON."""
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


def _find(key: Hashable) -> _SizedValue | None:
    with _lock:
        return _small.get(key) or _large.get(key)


def _keep(key: Hashable, value: Any) -> _SizedValue:
    entry = _SizedValue(value, _OVERHEAD + _bytes_in(value))
    shelf = _large if entry.size > _LARGE else _small
    if entry.size <= shelf.maxsize:
        with _lock:
            shelf[key] = entry
    return entry


def _stored(holder: Any, key: str, compute: Callable[[], Any]) -> Any:
    """Return a result from the derived cache, or compute it and store it."""
    cache = holder if isinstance(holder, DerivedCache) else holder.cache
    if (content := cache.get(key)) is not None:
        with suppress(SafetensorError):
            arrays = load(content)
            return arrays.get(_ONLY, arrays)
    value = compute()
    arrays = value if isinstance(value, dict) else {_ONLY: value}
    cache.set(key, save({name: np.asarray(x, order="C") for name, x in arrays.items()}))
    return value


def _bytes_in(value: Any) -> int:
    """Return about how much memory a result takes."""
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
