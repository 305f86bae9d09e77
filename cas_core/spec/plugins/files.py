"""The Python files that the user named, by a flag or a call. No other file is ever run.

A file is read once, when it is named. Its text then travels to workers, so they need not see it,
and an edit during a run changes nothing.
"""

import hashlib
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from cas_core.errors import CasError
from cas_core.spec.plugins.faults import UNLOADED, PluginFault, blamed_on, warn_unloaded
from cas_core.spec.plugins.registry import registering_from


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
