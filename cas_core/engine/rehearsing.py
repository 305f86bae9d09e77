"""Times a few steps of a model on noise, with random weights: nothing is read or downloaded."""

import time
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from cas_core.engine.augment import augment
from cas_core.engine.device import choose_device
from cas_core.engine.extraction.effects import extract
from cas_core.engine.extraction.passes import measuring
from cas_core.engine.networks.network import Network
from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.tasks import turn
from cas_core.engine.training.batches import Batch
from cas_core.engine.training.state import Training, build_network
from cas_core.settings.measurements import Extraction
from cas_core.settings.tasks import Pace, Rehearsal
from cas_core.study.effects import links

_BRIEF, _SLOW = 0.05, 1.0  # seconds, for one timing
_PREDICTED_AT_ONCE = 64


@lru_cache(maxsize=64)
def rehearse(rehearsal: Rehearsal, device: str) -> Pace:
    with turn(rehearsal.threads), torch.random.fork_rng(devices=[]):
        return _Stage(rehearsal, choose_device(device)).pace()


class _Stage:
    def __init__(self, rehearsal: Rehearsal, device: torch.device) -> None:
        self._what, self._device = rehearsal, device
        spec, self._recipe = rehearsal.spec, rehearsal.spec.recipe
        size = self._recipe.preprocessing.size
        backbone = load_backbone(
            spec.backbone, self._recipe.sites, size, "random", None, spec.build
        )
        self._network: Network = build_network(spec, backbone, rehearsal.classes).to(device)
        if rehearsal.extraction:
            self._network = self._network.with_units(rehearsal.extraction.units)
        self._prefix = self._network.backbone.prefix
        self._image = torch.rand(1, 3, size, size, device=device)
        with measuring(self._network):
            # Random weights may let a signal fade to numbers so small that a CPU slows down.
            self._prefixed = torch.randn_like(self._prefix(self._image))
        self._caches_prefix = spec.ratio is not None and self._recipe.sites == "late"

    def pace(self) -> Pace:
        network, table, many = self._network, self._what.extraction, _PREDICTED_AT_ONCE
        with measuring(network):
            prefix = self._seconds(lambda n: self._prefix(_times(n, self._image)), many) / many
            suffix = self._seconds(lambda n: network(_times(n, self._prefixed)), many) / many
        uncached = 0 if self._caches_prefix else prefix
        widths = [layer.width for layer in network.layers]
        return Pace(
            timed=True,
            caching_image=prefix - uncached,
            predicting_image=uncached + suffix,
            extracting_image=uncached + self._extracting(table) if table else 0,
            step=self._step(self._what.batch) if self._what.batch else 0,
            cached_image=2 * self._prefixed.numel() if self._caches_prefix else self._image.numel(),
            weights=sum(tensor.nbytes for tensor in network.own_state().values()),
            table_class=self._table_bytes(table, widths) if table else 0,
            table_image=4 * (sum(widths) + network.head.in_features),
            features_image=2 * network.head.in_features,
        )

    def _step(self, batch: int) -> float:
        # A training keeps to the size of its first batch.
        run = lru_cache(1)(lambda n: Training(self._what.spec, self._network.train(), 10**6, 1))
        rng = np.random.default_rng(0)

        def step(n: int) -> None:
            inputs = _times(n, self._prefixed)
            if self._recipe.augment == "fresh" or not self._caches_prefix:
                inputs = self._prefix(augment(_times(n, self._image), self._recipe, rng))
            run(n).step(Batch(inputs, torch.zeros(n, dtype=torch.long, device=self._device), 1))

        return self._seconds(step, max(batch, 2))  # batch norms need two images

    def _extracting(self, settings: Extraction) -> float:
        """For one image. A large model is timed on a share of its units."""
        units = min(settings.k_max, max(layer.width for layer in self._network.layers))

        def one_class(images: int, kept: int) -> None:
            fewer = settings.replace(
                k_max=kept,
                subset=settings.subset * kept / units,
                effect="logit",
                groups=min(settings.groups, images),
            )
            extract(self._network, lambda _: _times(images, self._prefixed), 1, fewer)

        alone = self._seconds(lambda kept: one_class(1, kept), units, _SLOW)
        if alone > 3 * _SLOW:
            return alone
        images = settings.images_per_class
        return self._seconds(lambda n: one_class(n, units), images) / images

    def _table_bytes(self, settings: Extraction, widths: list[int]) -> int:
        kept = [min(settings.k_max, width) for width in widths]
        edges = sum(kept[a] * kept[b] for a, b in links(self._network.layers))
        return settings.groups * (4 * sum(widths) + edges * np.dtype(settings.edge_dtype).itemsize)

    def _seconds(self, work: Callable[[int], object], size: int, enough: float = _BRIEF) -> float:
        seconds = 0.0

        def timed(n: int) -> float:
            """The first pass at a new shape also prepares kernels, so quick ones are repeated."""
            nonlocal seconds
            for _ in range(2 if seconds < _SLOW / 4 else 1):
                started = time.perf_counter()
                work(n)
                self._image[0, 0, 0, 0].item()  # waits for the device
                seconds = time.perf_counter() - started
            return seconds

        return extrapolated(timed, size, enough)


def extrapolated(timed: Callable[[int], float], size: int, enough: float = _BRIEF) -> float:
    """`timed(size)`, from the line through the last two of ever larger timings.

    They end once one takes `enough` and has outgrown its overhead, or is slow.
    """
    n = min(2, size)
    seconds = timed(n)
    while n < size:
        smaller, quicker, n = n, seconds, min(n * (4 if seconds < _SLOW else 2), size)
        seconds = timed(n)
        if seconds > 2 * _SLOW or seconds > max(enough, 2 * quicker):
            slope = np.clip((seconds - quicker) / (n - smaller), 0.1 * seconds / n, seconds / n)
            return float(seconds + slope * (size - n))
    return seconds


def _times(n: int, one: Tensor) -> Tensor:
    return torch.cat([one] * n)
