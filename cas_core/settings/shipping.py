"""Carries this process's plug-ins to the processes that work for it. Nothing is stored."""

import io
import pickle
import uuid
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from threading import Lock
from typing import Any

import cloudpickle

from cas_core.settings.objectives import OBJECTIVES
from cas_core.settings.plugins import (
    ADMITTED,
    FACTORIES,
    PLUGINS,
    UNLOADED,
    Factory,
    PluginFault,
    Registry,
    Source,
    blamed_on,
    forget_files,
    load_plugin,
    registering_from,
    warn_unloaded,
)

_THIS_PROCESS = uuid.uuid4().hex
_SENT = "another process"  # the origin of an objective that was pickled
_unpacking = Lock()
_unpacked: "Shipment | None" = None


@dataclass(frozen=True)
class Shipment:
    sender: str
    admitted: tuple[Source, ...]
    plugins: tuple[Source, ...]
    factories: tuple[Factory, ...]
    objectives: dict[str, bytes]  # those from a call, pickled by value; workers score nothing

    @classmethod
    def packed(cls) -> "Shipment":
        objectives = {}
        for name, plugin in list(OBJECTIVES.plugins.items()):
            if plugin.origin in (None, _SENT):
                try:
                    with blamed_on(f"Sending the objective {name!r} to a worker"):
                        objectives[name] = cloudpickle.dumps((OBJECTIVES[name], plugin.version))
                except PluginFault as fault:
                    if UNLOADED.get(name) != str(fault):
                        warn_unloaded(name, fault)
        sources = tuple(ADMITTED.values()), tuple(PLUGINS.values())
        return cls(_THIS_PROCESS, *sources, tuple(FACTORIES), objectives)

    def unpack(self) -> None:
        """A cluster's worker outlives a run, so it first forgets what the last one sent."""
        global _unpacked
        # The sender has already said what fails to load.
        with _unpacking, redirect_stderr(io.StringIO()):
            if self.sender == _THIS_PROCESS or self == _unpacked:
                return
            forget_plugins()
            ADMITTED.update({source.path: source for source in self.admitted})
            FACTORIES.extend(self.factories)
            for source in self.plugins:
                load_plugin(source)
            for name, pickled in self.objectives.items():
                _register_objective(name, pickled)
            _unpacked = self


def run_with(shipment: Shipment, function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """In a worker."""
    shipment.unpack()
    return function(*args, **named)


def forget_plugins() -> None:
    """All but the installed ones."""
    origins = {None, _SENT, *map(str, ADMITTED)}
    for registry in Registry.ALL:
        for name in [name for name, p in registry.plugins.items() if p.origin in origins]:
            registry.forget(name)
    UNLOADED.clear()
    FACTORIES.clear()
    forget_files()


def _register_objective(name: str, pickled: bytes) -> None:
    try:
        with blamed_on(f"Receiving the objective {name!r}"):
            entry, version = pickle.loads(pickled)
    except PluginFault as fault:
        warn_unloaded(name, fault)
        return
    with registering_from(_SENT):
        OBJECTIVES.register(name, entry, entry.code)
    OBJECTIVES.plugins[name].settled = version
