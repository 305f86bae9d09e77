"""The version of a user's function or class: a hash of its code and of all that it refers to.

Comments, line numbers and the file's name are no part of it, so it is the same in a file, a
notebook's cell and a worker. Other packages' code counts by its name alone.
"""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_PLAIN = (type(None), int, float, complex, str, bytes, range, PurePath)
_INSTALLED = {"site-packages", "dist-packages"}


def version_of(code: Any) -> str:
    digest = hashlib.sha256()
    for part in _Walk(_package_of(getattr(code, "__module__", None))).parts(code):
        digest.update(part if isinstance(part, bytes) else part.encode(errors="replace"))
        digest.update(b"\0")
    return digest.hexdigest()[:12]


class _Walk:
    def __init__(self, home: str) -> None:
        self._home = home
        self._open: set[int] = set()  # what is being walked, which ends cycles
        self._code: dict[Any, int] = {}  # each function and class is walked once, then numbered

    def parts(self, value: Any, names: tuple[str, ...] = ()) -> Iterator[str | bytes]:
        """`names` are those that the referring code uses: only they count of a module."""
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, FunctionType | type) and value in self._code:
            yield f"#{self._code[value]}"
        elif id(value) not in self._open:
            if isinstance(value, FunctionType | type):
                self._code[value] = len(self._code)
            self._open.add(id(value))
            for member in self._members(value, names):
                yield from (member,) if isinstance(member, bytes) else self.parts(member, names)
            self._open.remove(id(value))
            yield ")"

    def _members(self, value: Any, names: tuple[str, ...]) -> list[Any]:
        match value:
            case tuple() | list():
                return list(value)
            case set() | frozenset():
                return sorted(map(version_of, value))
            case Mapping():
                return list(value.items())
            case CodeType():
                return [value.co_code, value.co_names, value.co_consts]
            case FunctionType() if self._is_users(value.__globals__.get("__name__")):
                return [self._function(value)]
            case type() if self._is_users(value.__module__):
                return [value.__bases__, _own(value)]
            case ModuleType() if self._is_users(value.__name__):
                return [(name, vars(value)[name]) for name in names if name in vars(value)]
            case partial():
                return [value.func, value.args, value.keywords]
            case MethodType():
                return [value.__func__, value.__self__]
            case property():
                return [value.fget]
            case type() | ModuleType():
                return [value.__name__]
        if self._is_users(type(value).__module__):
            return [type(value), getattr(value, "__dict__", None)]
        if hasattr(value, "__array__"):
            with suppress(TypeError, RuntimeError):  # a tensor on a GPU, or with a gradient
                array = value.__array__()
                return [array.tolist() if array.dtype == object else array.tobytes()]
        # A library's decorator keeps the user's function as `__wrapped__`.
        wrapped = getattr(value, "__wrapped__", None) or getattr(value, "func", None)
        return [getattr(value, "__qualname__", type(value).__qualname__), wrapped]

    def _function(self, function: FunctionType) -> bytes:
        names = tuple(_names_in(function.__code__))
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                cells.append(cell.cell_contents)
        every = function.__code__, function.__defaults__, function.__kwdefaults__, cells, used
        return hashlib.sha256(repr(list(self.parts(every, names))).encode()).digest()

    def _is_users(self, module: str | None) -> bool:
        package = _package_of(module)
        if package in sys.stdlib_module_names or package == "cas_core":
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package == self._home or _INSTALLED.isdisjoint(PurePath(file).parts)


def _package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _own(kind: type) -> dict[str, Any]:
    """A class's attributes, less the bookkeeping that Python adds."""
    return {
        name: value
        for name, value in vars(kind).items()
        if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))
    }
