"""The user's own code: plug-ins that add scores, kernels and objectives, and model factories.

1. Code runs only when the user names it: by a flag, an installed entry point or a call. A study or
   a request can name such code, and never load it.
2. A file is read once, when it is named. Its text then travels to the workers (`shipping.py`), so
   they need not see it, and an edit during a run changes nothing.
3. A plug-in's version is the hash of the file, or the notebook's cell, that defines it.
4. Code that raises is named in one line, and stops nothing else.
"""

import hashlib
import inspect
import linecache
import re
import secrets
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import cloudpickle
from pydantic_core import core_schema

from cas_core.errors import CasError, Undefined
from cas_core.settings.base import NAME
from cas_core.settings.models import Build
from cas_core.settings.names import choose

_ENTRY_POINTS = "cas.plugins"


@dataclass(frozen=True)
class Source:
    """A Python file, as it was when the user named it."""

    path: Path
    text: bytes

    @property
    def digest(self) -> str:
        """The hash of its text. A study may keep it, since no code can be loaded by it."""
        return _digest(self.text)


class Factory(NamedTuple):
    """A function in a user's file that returns a model's `nn.Module`."""

    source: Source
    function: str

    @property
    def typed(self) -> str:
        """The value of `--factory` that names it."""
        return f"{self.source.path}:{self.function}"

    @property
    def build(self) -> Build:
        """How a study records it: without the folder, since a study keeps no path."""
        name = f"{self.source.path.name}:{self.function}"
        return Build(factory=name, factory_digest=self.source.digest)


# What this process may run, and what failed to load in it, by its file or entry point.
PLUGINS: dict[Path, Source] = {}
FACTORIES: list[Factory] = []
UNLOADED: dict[str, str] = {}

_modules: dict[Source, ModuleType] = {}
# The file, or the name of the entry point, that is registering. It is None for a call.
_origin: ContextVar[Source | str | None] = ContextVar("origin", default=None)
_installing = RLock()
_installed_loaded = False


class PluginFault(Undefined):
    """The user's code raised, or gave something of the wrong kind."""


@contextmanager
def blamed_on(culprit: str, file: str | None = None) -> Iterator[None]:
    """Run the user's code, and turn what it raises into a `PluginFault` with its line in `file`.

    What it prints goes to standard error, so that `--json` stays JSON.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Undefined:
        raise
    except (Exception, SystemExit) as error:
        cause = str(error).partition("\n")[0]
        if not isinstance(error, CasError):
            cause = f"{type(error).__name__}: {cause}" if cause else type(error).__name__
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        place = f" at line {lines[-1]} of {Path(str(file)).name}" if lines else ""
        raise PluginFault(f"{culprit} failed{place}: {cause.rstrip('.')}.") from error


def warn_unloaded(origin: str, fault: PluginFault) -> None:
    """Say that a plug-in failed to load, and keep the reason for the pages."""
    UNLOADED[origin] = str(fault)
    print(f"Warning: {fault}", file=sys.stderr)


@dataclass
class Plugin:
    """The user's function or class behind an entry of a registry."""

    title: str
    code: Any
    origin: Source | str | None  # its file or entry point; None for a call, as in a notebook
    version: str

    def blamed(self) -> AbstractContextManager[None]:
        """Return a context that turns whatever is raised into one line that names this plug-in."""
        return blamed_on(self.title, _file_of(self.code))


class HasLabel(Protocol):
    """An entry of a registry, which has a name for pages to show."""

    @property
    def label(self) -> str:
        """The name that pages show."""


Entry = TypeVar("Entry", bound=HasLabel)


class Registry(Mapping[str, Entry], Generic[Entry]):
    """Scores, kernels or objectives by name: ours first, then those that plug-ins add.

    As a field's annotation, `Annotated[str, registry]`, it checks the name that was typed.
    """

    ALL: ClassVar[list["Registry[Any]"]] = []

    def __init__(self, what: str) -> None:
        self.what = what
        self.plugins: dict[str, Plugin] = {}
        self._entries: dict[str, Entry] = {}
        self.ALL.append(self)

    @property
    def ours(self) -> list[str]:
        """The built-in names. It loads no plug-in, so it may be used while a module is imported."""
        return [name for name in list(self._entries) if name not in self.plugins]

    def check_name(self, name: str) -> None:
        """Refuse a name that a plug-in may not take."""
        if not (isinstance(name, str) and re.fullmatch(NAME, name)):
            raise CasError(
                f'Give the {self.what} a name such as "my_{self.what}": up to 40 lower-case '
                f"letters, digits and underscores, not {name!r}."
            )
        if name in self.ours:
            raise CasError(f"The {self.what} {name!r} is built in. Choose another name.")

    def register(self, name: str, entry: Entry, code: Any = None) -> None:
        """Add an entry, with the user's `code` if it is a plug-in's. It replaces its namesake."""
        self.check_name(name)
        if code is not None:
            _load_installed()
            origin = _origin.get()
            version = origin.digest if isinstance(origin, Source) else _version_of(code)
            self.plugins[name] = Plugin(f"The {self.what} {name!r}", code, origin, version)
        self._entries[name] = entry

    def forget(self, name: str) -> None:
        """Remove a plug-in's entry."""
        del self.plugins[name], self._entries[name]

    def named(self, typed: str) -> str:
        """Return the name that a user means."""
        try:
            return typed if typed in self else choose(self.what, typed, self)
        except CasError as unknown:
            raise CasError(f"{unknown} One from a plug-in needs --plugin FILE.py.") from None

    def require(self, name: str) -> Entry:
        """Return the entry for a name that a study holds, whose plug-in may not be loaded."""
        if name not in self:
            raise Undefined(
                f"The {self.what} {name!r} comes from a plug-in that is not loaded. "
                "Name its file with --plugin."
            )
        return self[name]

    def version(self, name: str) -> str | None:
        """Return the version of a plug-in's code, or None for a built-in entry."""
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


def versions_of_results() -> tuple[tuple[str, str], ...]:
    """Return the versions of the plug-ins whose results may be cached: scores and kernels."""
    _load_installed()
    return tuple((plugin.title, plugin.version) for plugin in _plugins_with_results())


def refresh_versions() -> None:
    """Notice that a notebook has changed a value which one of its scores or kernels refers to."""
    for plugin in _plugins_with_results():
        if plugin.origin is None:
            try:
                plugin.version = _digest(cloudpickle.dumps(plugin.code))
            except Exception:  # whatever the user's objects raise; its results are then not reused
                plugin.version = secrets.token_hex(12)


def _plugins_with_results() -> list[Plugin]:
    """An objective's version is in its models' records, and in no cache key."""
    registries = (each for each in Registry.ALL if each.what != "objective")
    return [plugin for each in registries for plugin in list(each.plugins.values())]


def _version_of(code: Any) -> str:
    """Return the hash of its file or cell. Code with no source gets a new version each time."""
    file = _file_of(code) or getattr(inspect.getmodule(code), "__file__", None) or ""
    linecache.checkcache(file)
    lines = linecache.getlines(file)
    return _digest("".join(lines).encode()) if lines else secrets.token_hex(12)


def _file_of(code: Any) -> str | None:
    """Return the file or cell of a function, or of a class's first method."""
    members = (inspect.unwrap(code), *getattr(code, "__dict__", {}).values())
    return next((each.__code__.co_filename for each in members if inspect.isfunction(each)), None)


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:24]


@contextmanager
def _registering_from(origin: Source | str) -> Iterator[None]:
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
        for point in entry_points(group=_ENTRY_POINTS):
            try:
                with _registering_from(point.value), blamed_on(f"The plug-in {point.name!r}"):
                    found = point.load()  # a module, or a function that registers when called
                    if inspect.isfunction(found) and not inspect.signature(found).parameters:
                        found()
            except PluginFault as fault:
                warn_unloaded(point.value, fault)


def read_source(file: str | Path) -> Source:
    """Read a Python file without running it."""
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise CasError(f"There is no Python file {str(file)!r}.")
    return Source(path, path.read_bytes())


def module_of(source: Source, role: str = "plug-in") -> ModuleType:
    """Run a file, once. As under `python FILE.py`, it may import the files beside it."""
    if source not in _modules:
        module, file = ModuleType(f"cas_plugin_{source.digest}"), str(source.path)
        module.__file__ = file
        sys.modules[module.__name__] = module
        if str(source.path.parent) not in sys.path:
            sys.path.append(str(source.path.parent))
        with _registering_from(source), blamed_on(f"The {role} {source.path.name}", file):
            exec(compile(source.text, file, "exec", dont_inherit=True), vars(module))
        _modules[source] = module
    return _modules[source]


def load_plugin(source: Source) -> None:
    """Run a file that the user typed, here and in workers. A fault keeps what it had registered."""
    PLUGINS[source.path] = source
    UNLOADED.pop(str(source.path), None)
    try:
        module_of(source)
    except PluginFault as fault:
        warn_unloaded(str(source.path), fault)


def forget_plugins() -> None:
    """Forget all of the user's code, except the installed plug-ins."""
    for registry in Registry.ALL:
        for name, plugin in list(registry.plugins.items()):
            if not isinstance(plugin.origin, str):
                registry.forget(name)
    for kept in (PLUGINS, FACTORIES, UNLOADED, _modules):
        kept.clear()


def read_factory(typed: str) -> Factory:
    """Read the file of `FILE.py:FUNCTION` without running it."""
    file, function = _file_and_function(typed)
    return Factory(read_source(file), function)


def admit_factory(typed: str) -> Factory:
    """Let this process and its workers call a function. Call it only with what the user typed."""
    factory = read_factory(typed)
    FACTORIES[:] = [*(each for each in FACTORIES if each.typed != factory.typed), factory]
    return factory


def admitted_factory(named: str) -> Factory:
    """Return the admitted factory that a request names by its path. No file is read."""
    file, function = _file_and_function(named)
    for factory in FACTORIES:
        if (factory.source.path, factory.function) == (Path(file).expanduser().resolve(), function):
            return factory
    raise CasError(_needs_flag(named))


def factory_for(build: Build) -> Factory:
    """Return the admitted factory of a stored model. Its file may have been renamed or edited."""
    function = build.factory.rpartition(":")[2]
    alike = [each for each in FACTORIES if each.function == function]
    same_text = [each for each in alike if each.source.digest == build.factory_digest]
    same_name = [each for each in alike if each.build.factory == build.factory]
    if not (same_text or same_name):
        raise Undefined(_needs_flag(build.factory))
    return (same_text or same_name)[0]


def lacking_factory(build: Build) -> str | None:
    """Return why a model cannot run in this command, or None if it can."""
    try:
        if build.factory:
            factory_for(build)
    except Undefined as reason:
        return str(reason)
    return None


def _file_and_function(typed: str) -> tuple[str, str]:
    file, _, function = typed.strip().rpartition(":")
    if not (file and function.isidentifier()):
        raise CasError(f"--factory takes FILE.py:FUNCTION, not {typed!r}.")
    return file, function


def _needs_flag(name: str) -> str:
    return (
        f"A model's own code runs only when you type --factory {name} on the command line, "
        "or start `cas app` with it."
    )
