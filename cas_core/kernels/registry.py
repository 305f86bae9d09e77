"""Compares circuits by any kernel of `spec.kernels`."""

from typing import Any

import numpy as np

from cas_core.circuits.circuit import Circuits
from cas_core.errors import Undefined
from cas_core.kernels.pairs import Matrix, Pairs, Progress, all_pairs, ignore_progress
from cas_core.spec.kernels import KERNELS, KernelName


def similarity(
    kernel: KernelName, first: Circuits, second: Circuits, progress: Progress | None = None
) -> Matrix:
    """S [len(first), len(second)], with κ in [0, 1] for each pair of circuits.

    `progress` is called with the share done, possibly thousands of times; raising from it cancels.
    """
    shape = len(first), len(second)
    return _compare(kernel, first, second, all_pairs(*shape), progress).reshape(shape)


def similarity_among(kernel: KernelName, circuits: Circuits, pairs: Pairs) -> Matrix:
    """κ for some pairs of one set."""
    return _compare(kernel, circuits, circuits, pairs, None)


def estimated_seconds(kernel: KernelName, first: Circuits, second: Circuits) -> float:
    """Roughly how long `similarity` takes on one core."""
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
