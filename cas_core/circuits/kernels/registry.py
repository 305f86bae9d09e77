"""Compares circuits by any kernel: a built-in one, or a user's function of two graphs.

Kernel work can be slow, and happens deep inside other calls. So a page can watch and cancel it
from outside, with `watching`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cas_core.circuits.kernels.matching import Pairs, Progress, all_pairs, ignore_progress
from cas_core.errors import CasError, Undefined
from cas_core.metrics import Matrix
from cas_core.settings.measurements import KERNELS, Kernel, KernelName
from cas_core.study.effects import Circuits

if TYPE_CHECKING:  # every command imports this module, and few need networkx
    import networkx as nx

Function = TypeVar("Function", bound="Callable[[nx.DiGraph, nx.DiGraph], float]")

_ROUNDING = 1e-6  # how far outside [0, 1] a user's kernel may fall
# Guesses for plain Python, which decide only whether a page asks before it computes.
_SECONDS_TO_BUILD_AN_EDGE, _SECONDS_TO_COMPARE_AN_EDGE = 2e-6, 3e-7
# Quicker work is not worth a progress bar.
SLOW_SECONDS = 0.1

# Called with the share of one matrix that is done, and that matrix's estimated seconds. The first
# call comes before any work; an exception from it cancels the work.
Watcher = Callable[[float, float], None]
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def similarity(
    kernel: KernelName, first: Circuits, second: Circuits, progress: Progress | None = None
) -> Matrix:
    """Return S [len(first), len(second)], with κ in [0, 1] for each pair of circuits.

    `progress` is called with the share done, possibly thousands of times; raising from it cancels.
    """
    shape = len(first), len(second)
    return _compare(kernel, first, second, all_pairs(*shape), progress).reshape(shape)


def similarity_among(kernel: KernelName, circuits: Circuits, pairs: Pairs) -> Matrix:
    """Return κ for some pairs of one set of circuits."""
    return _compare(kernel, circuits, circuits, pairs, None)


def estimated_seconds(kernel: KernelName, first: Circuits, second: Circuits) -> float:
    """Return roughly how long `similarity` takes on one core."""
    return _code(kernel).estimated_seconds(first, second)


def _compare(
    kernel: KernelName, first: Circuits, second: Circuits, pairs: Pairs, progress: Progress | None
) -> Matrix:
    if first.layers != second.layers:
        raise Undefined("Circuits can be compared only within one model, and these units differ.")
    if not pairs.size:
        return np.zeros(0)
    return _code(kernel).similarity(first, second, pairs, progress or ignore_progress)


def _code(kernel: KernelName) -> Any:
    return KERNELS[KERNELS.named(kernel)].load()


def register_kernel(name: str, *, label: str | None = None) -> Callable[[Function], Function]:
    """Add a kernel, for `--kernel NAME`. Decorate a function of two circuits with it.

    The function takes two `networkx.DiGraph`s of one model, as `Study.circuit` gives them, so equal
    node names mean the same unit. Nodes have `site`, `kind`, `layer`, `number` and `effect`, and
    edges have `weight`. It returns their similarity from 0 to 1, and should be symmetric and give
    1 for equal circuits. It is not asked about an empty circuit, which scores 0.

    Parameters
    ----------
    name : str
        Lower-case letters, digits and underscores.
    label : str, optional
        What pages call it. By default, the name.

    Examples
    --------
    >>> @register_kernel("shared_units", label="Shared units")
    ... def shared_units(first, second):
    ...     return len(first.nodes & second.nodes) / len(first.nodes | second.nodes)
    >>> open_study("demo").ranking(kernel="shared_units")
    """
    KERNELS.check_name(name)

    def register(function: Function) -> Function:
        KERNELS.register(name, Kernel(label or name, _OnGraphs(name)), function)
        return function

    return register


@dataclass(frozen=True)
class _OnGraphs:
    """A user's kernel, with the two functions that a built-in kernel's module has."""

    name: str

    def similarity(
        self, first: Circuits, second: Circuits, pairs: Pairs, progress: Progress
    ) -> Matrix:
        plugin = KERNELS.plugins[self.name]
        rows, columns = _graphs(first, pairs.rows), _graphs(second, pairs.columns)
        values = np.zeros(pairs.size)
        for done, (i, j) in enumerate(zip(pairs.rows, pairs.columns, strict=True)):
            if rows[i] and columns[j]:
                with plugin.blamed():
                    values[done] = value = float(plugin.code(rows[i], columns[j]))
                    if not -_ROUNDING <= value <= 1 + _ROUNDING:
                        raise CasError(f"it gave {value:g}, and a similarity lies from 0 to 1")
            progress((done + 1) / pairs.size)
        return values.clip(0, 1)

    def estimated_seconds(self, first: Circuits, second: Circuits) -> float:
        ours, theirs = first.edge_counts.sum(), second.edge_counts.sum()
        compared = ours * len(second) + theirs * len(first)
        built = ours + theirs
        return float(_SECONDS_TO_BUILD_AN_EDGE * built + _SECONDS_TO_COMPARE_AN_EDGE * compared)


def _graphs(circuits: Circuits, wanted: np.ndarray) -> "dict[int, nx.DiGraph]":
    """Return the wanted circuits as graphs, frozen because each is handed to many calls."""
    from networkx import freeze

    from cas_core.circuits.graph import circuit_graph

    return {index: freeze(circuit_graph(circuits, index)) for index in np.unique(wanted)}


@contextmanager
def watching(callback: Watcher) -> Iterator[None]:
    """Report all slow kernel work inside this block to `callback`."""
    token = _watcher.set(callback)
    try:
        yield
    finally:
        _watcher.reset(token)


def progress_of(seconds: float) -> Progress | None:
    """Announce slow work of about this length to the watcher, and return its progress callback."""
    watch = _watcher.get()
    if watch is None or seconds <= SLOW_SECONDS:
        return None
    watch(0, seconds)
    return lambda share: watch(share, seconds)
