"""Carries this process's plug-ins and factories to the processes that work for it.

They travel with each task and are never stored, so no file in a workspace can make code load.
"""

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
    FACTORIES,
    PLUGINS,
    UNLOADED,
    Factory,
    PluginFault,
    Source,
    blamed_on,
    forget_plugins,
    load_plugin,
    warn_unloaded,
)

_THIS_PROCESS = uuid.uuid4().hex
_unpacking = Lock()
_unpacked: "Shipment | None" = None


@dataclass(frozen=True)
class Shipment:
    """All of the user's code that one process has."""

    sender: str
    plugins: tuple[Source, ...]
    factories: tuple[Factory, ...]
    objectives: dict[str, bytes]  # those from a call, pickled by value; workers score nothing

    @classmethod
    def packed(cls) -> "Shipment":
        """Return this process's shipment. An objective that cannot be sent is named, once."""
        objectives = {}
        for name, plugin in list(OBJECTIVES.plugins.items()):
            if plugin.origin is None:
                try:
                    with blamed_on(f"Sending the objective {name!r} to a worker"):
                        objectives[name] = cloudpickle.dumps((OBJECTIVES[name], plugin.version))
                except PluginFault as fault:
                    if UNLOADED.get(name) != str(fault):
                        warn_unloaded(name, fault)
        return cls(_THIS_PROCESS, tuple(PLUGINS.values()), tuple(FACTORIES), objectives)

    def unpack(self) -> None:
        """Load it in place of the last one, since a cluster's worker outlives a run."""
        global _unpacked
        with _unpacking, redirect_stderr(io.StringIO()):  # the sender has said what fails to load
            if self.sender == _THIS_PROCESS or self == _unpacked:
                return
            forget_plugins()
            FACTORIES.extend(self.factories)
            for source in self.plugins:
                load_plugin(source)
            for name, pickled in self.objectives.items():
                _register_objective(name, pickled)
            _unpacked = self


def run_with(shipment: Shipment, function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """Call a function in a worker, once the sender's code is loaded there."""
    shipment.unpack()
    return function(*args, **named)


def _register_objective(name: str, pickled: bytes) -> None:
    try:
        with blamed_on(f"Receiving the objective {name!r}"):
            entry, version = pickle.loads(pickled)
    except PluginFault as fault:
        warn_unloaded(name, fault)
        return
    OBJECTIVES.register(name, entry, entry.code)
    OBJECTIVES.plugins[name].version = version
