"""A plug-in that raises is named in one line, and stops nothing else.

The version of a user's function or class: a hash of its code and of all that it refers to.

Comments, line numbers and the file's name are no part of it, so it is the same in a file, a
notebook's cell and a worker. Other packages' code counts by its name alone.

Scores, kernels and objectives by name: ours first, then those that plug-ins add.

The Python files that the user named, by a flag or a call. No other file is ever run.

A file is read once, when it is named. Its text then travels to workers, so they need not see it,
and an edit during a run changes nothing.

The model factories that the user typed. A study or a request can name one, and never add one.
"""

import hashlib
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path, PurePath
from threading import RLock
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from pydantic_core import core_schema

from cas_core.errors import CasError, Undefined
from cas_core.settings.base import NAME
from cas_core.settings.models import Build
from cas_core.settings.names import choose

# What failed to load in this process, by its file or entry point.
UNLOADED: dict[str, str] = {}


_PLAIN = (type(None), int, float, complex, str, bytes, range, PurePath)
_INSTALLED = {"site-packages", "dist-packages"}


ENTRY_POINTS = "cas.plugins"

_origin: ContextVar[str | None] = ContextVar("origin", default=None)
_installing = RLock()
_installed_loaded = False


class PluginFault(Undefined):
    """Users' code raised, or gave something of the wrong kind."""


@contextmanager
def blamed_on(culprit: str, file: str | None = None) -> Iterator[None]:
    """Runs users' code. What it prints goes to standard error, so that `--json` stays JSON."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Undefined:
        raise
    except (Exception, SystemExit) as error:
        cause = str(error).partition("\n")[0]
        if not isinstance(error, CasError):
            cause = f"{type(error).__name__}: {cause}" if cause else type(error).__name__
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        place = f" at line {lines[-1]} of {Path(str(file)).name}" if lines else ""
        raise PluginFault(f"{culprit} failed{place}: {cause.rstrip('.')}.") from error


def warn_unloaded(origin: str, fault: PluginFault) -> None:
    UNLOADED[origin] = str(fault)
    print(f"Warning: {fault}", file=sys.stderr)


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


class Labelled(Protocol):
    @property
    def label(self) -> str: ...


Entry = TypeVar("Entry", bound=Labelled)


@dataclass
class Plugin:
    """The user's function or class behind an entry."""

    title: str
    code: Any
    origin: str | None  # its file, entry point or sender; None for a call, as in a notebook
    settled: str | None = None

    @property
    def version(self) -> str:
        self.settled = self.settled or version_of(self.code)
        return self.settled

    def blamed(self) -> AbstractContextManager[None]:
        """Whatever is raised within becomes one line that names this plug-in."""
        functions = (self.code, *getattr(self.code, "__dict__", {}).values())
        file = next((f.__code__.co_filename for f in functions if inspect.isfunction(f)), None)
        return blamed_on(self.title, file)


class Registry(Mapping[str, Entry], Generic[Entry]):
    """As a field's annotation, `Annotated[str, registry]`, it checks the name that was typed."""

    ALL: ClassVar[list["Registry[Any]"]] = []

    def __init__(self, what: str) -> None:
        self.what = what
        self._entries: dict[str, Entry] = {}
        self.plugins: dict[str, Plugin] = {}
        self.ALL.append(self)

    def check_name(self, name: str) -> None:
        if not (isinstance(name, str) and re.fullmatch(NAME, name)):
            raise CasError(
                f'Give the {self.what} a name such as "my_{self.what}": up to 40 lower-case '
                f"letters, digits and underscores, not {name!r}."
            )
        if name in self.ours:
            raise CasError(f"The {self.what} {name!r} is built in. Choose another name.")

    def register(self, name: str, entry: Entry, code: Any = None) -> None:
        """`code` is the user's. Registering a name again replaces it, as rerunning a cell does."""
        self.check_name(name)
        if code is not None:
            _load_installed()
            self.plugins[name] = Plugin(f"The {self.what} {name!r}", code, _origin.get())
        self._entries[name] = entry

    def forget(self, name: str) -> None:
        del self.plugins[name], self._entries[name]

    @property
    def ours(self) -> list[str]:
        """It loads no plug-in, so it may be used while a module is imported."""
        return [name for name in list(self._entries) if name not in self.plugins]

    def named(self, typed: str) -> str:
        """The name that a user means."""
        try:
            return typed if typed in self else choose(self.what, typed, self)
        except CasError as unknown:
            raise CasError(f"{unknown} One from a plug-in needs --plugin FILE.py.") from None

    def require(self, name: str) -> Entry:
        """The entry for a name that a study holds."""
        if name not in self:
            raise Undefined(
                f"The {self.what} {name!r} comes from a plug-in that is not loaded. "
                "Name its file with --plugin."
            )
        return self[name]

    def version(self, name: str) -> str | None:
        """That of a plug-in's code; None for ours."""
        return self.plugins[name].version if name in self and name in self.plugins else None

    def __getitem__(self, name: str) -> Entry:
        if name not in self._entries:
            _load_installed()
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        _load_installed()
        return iter([*self.ours, *self.plugins])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        def resolve(name: str, info: core_schema.ValidationInfo) -> str:
            # What is read from JSON was stored, perhaps under a plug-in that is not loaded now.
            return name if info.mode == "json" else self.named(name)

        return core_schema.with_info_after_validator_function(resolve, handler(source))

    # A registry is one object, and pydantic hashes it as a field's annotation.
    __eq__, __hash__ = object.__eq__, object.__hash__


def look_again() -> None:
    """A later cell may have changed what a notebook's function refers to."""
    for registry in Registry.ALL:
        for plugin in list(registry.plugins.values()):
            if plugin.origin is None:
                plugin.settled = None


def versions_of_results() -> tuple[tuple[str, str], ...]:
    """Those of the plug-ins whose results may be cached. An objective's is in its models' ids."""
    _load_installed()
    registries = (each for each in Registry.ALL if each.what != "objective")
    plugins = [plugin for each in registries for plugin in list(each.plugins.values())]
    return tuple((plugin.title, plugin.version) for plugin in plugins)


@contextmanager
def registering_from(origin: str) -> Iterator[None]:
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)


def _load_installed() -> None:
    global _installed_loaded
    with _installing:
        if _installed_loaded:
            return
        _installed_loaded = True
        for point in entry_points(group=ENTRY_POINTS):
            try:
                with registering_from(point.value), blamed_on(f"The plug-in {point.name!r}"):
                    found = point.load()  # a module, or a function that registers when called
                    if inspect.isfunction(found) and not inspect.signature(found).parameters:
                        found()
            except PluginFault as fault:
                warn_unloaded(point.value, fault)


@dataclass(frozen=True)
class Source:
    path: Path
    text: bytes

    @property
    def digest(self) -> str:
        """Safe to keep in a study: `admitted` finds the file by it only once the user names it."""
        return hashlib.sha256(self.text).hexdigest()[:24]


ADMITTED: dict[Path, Source] = {}
PLUGINS: dict[Path, Source] = {}  # those that are run in every process, for what they register
_modules: dict[Source, ModuleType] = {}


def read_source(file: str | Path) -> Source:
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise CasError(f"There is no Python file {str(file)!r}.")
    return Source(path, path.read_bytes())


def admit(file: str | Path) -> Source:
    """Let this process and its workers run a file. Call it only with what the user typed."""
    source = read_source(file)
    ADMITTED[source.path] = source
    return source


def admitted(digest: str) -> Source | None:
    return next((source for source in ADMITTED.values() if source.digest == digest), None)


def module_of(source: Source, role: str = "plug-in") -> ModuleType:
    """Runs the file, once. As under `python FILE.py`, it may import the files beside it."""
    if source not in _modules:
        module, file = ModuleType(f"cas_plugin_{source.digest}"), str(source.path)
        module.__file__, sys.modules[module.__name__] = file, module
        if str(source.path.parent) not in sys.path:
            sys.path.append(str(source.path.parent))
        with registering_from(file), blamed_on(f"The {role} {source.path.name}", file):
            exec(compile(source.text, file, "exec", dont_inherit=True), vars(module))
        _modules[source] = module
    return _modules[source]


def load_plugin(source: Source) -> None:
    """What it registered before a fault stays."""
    PLUGINS[source.path] = source
    UNLOADED.pop(str(source.path), None)
    try:
        module_of(source)
    except PluginFault as fault:
        warn_unloaded(str(source.path), fault)


def forget_files() -> None:
    for kept in (ADMITTED, PLUGINS, _modules):
        kept.clear()


class Factory(NamedTuple):
    source: Source
    function: str

    @property
    def typed(self) -> str:
        return f"{self.source.path}:{self.function}"

    @property
    def build(self) -> Build:
        """How a study records it: without the folder, since a study keeps no path."""
        name = f"{self.source.path.name}:{self.function}"
        return Build(factory=name, factory_digest=self.source.digest)


FACTORIES: list[Factory] = []


def read_factory(typed: str) -> Factory:
    file, function = _parts(typed)
    return Factory(read_source(file), function)


def admit_factory(typed: str) -> Factory:
    """Let this process and its workers call a function. Call it only with what the user typed."""
    factory = read_factory(typed)
    FACTORIES[:] = [*(each for each in FACTORIES if each.typed != factory.typed), factory]
    return factory


def admitted_factory(named: str) -> Factory:
    """The one that a request names by its path. No file is read."""
    file, function = _parts(named)
    wanted = f"{Path(file).expanduser().resolve()}:{function}"
    if found := next((each for each in FACTORIES if each.typed == wanted), None):
        return found
    raise CasError(_needs_flag(named))


def factory_for(build: Build) -> Factory:
    """The one with the recorded text, so a file may be renamed; or else, edited, with its name."""
    function = build.factory.rpartition(":")[2]
    alike = [each for each in FACTORIES if each.function == function]
    fitting = [each for each in alike if each.source.digest == build.factory_digest]
    fitting += [each for each in alike if each.build.factory == build.factory]
    if not fitting:
        raise Undefined(_needs_flag(build.factory))
    return fitting[0]


def lacking_factory(build: Build) -> str | None:
    """Why a model cannot run in this command, if it cannot."""
    try:
        if build.factory:
            factory_for(build)
    except Undefined as reason:
        return str(reason)
    return None


def _parts(typed: str) -> tuple[str, str]:
    file, _, function = typed.strip().rpartition(":")
    if not (file and function.isidentifier()):
        raise CasError(f"--factory takes FILE.py:FUNCTION, not {typed!r}.")
    return file, function


def _needs_flag(name: str) -> str:
    return (
        f"A model's own code runs only when you type --factory {name} on the command line, "
        "or start `cas app` with it."
    )
