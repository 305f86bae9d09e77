"""Scores, kernels and objectives by name: ours first, then those that plug-ins add."""

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.metadata import entry_points
from threading import RLock
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pydantic_core import core_schema

from cas_core.errors import CasError, Undefined
from cas_core.spec.names import choose
from cas_core.spec.plugins.faults import PluginFault, blamed_on, warn_unloaded
from cas_core.spec.plugins.versions import version_of

ENTRY_POINTS = "cas.plugins"
NAME = r"^[a-z][a-z0-9_]{0,39}$"  # it becomes a flag's value, a column and part of a folder's name

_origin: ContextVar[str | None] = ContextVar("origin", default=None)
_installing = RLock()
_installed_loaded = False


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
