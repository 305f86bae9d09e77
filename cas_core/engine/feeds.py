"""The way from catalog rows to a network's input, through the derived cache.

1. A `ShardedArray` has one entry an image, in shards that are computed on first use. A shard is a
   run of the distinct images of one domain and split, in order of id, so what it holds depends on
   no other domain and not on what is cached. Ids are hashes, so every shard is a fair sample, and
   the first images of each class lie in the first shards.
2. A `Feed` gives prefix activations from such an array. A frozen prefix is cached as float16.
   Otherwise the pixels are cached, and the prefix runs at every use.
3. `Images` makes the feeds of one data set.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from cachetools import LRUCache
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from cas_core.data.images import ImageReader
from cas_core.data.shifts import apply_shift
from cas_core.engine.device import ahead, full_precision, halving, sent, side_by_side
from cas_core.engine.networks.backbone import Backbone
from cas_core.errors import CasError
from cas_core.settings.base import key_of
from cas_core.settings.measurements import Shift
from cas_core.settings.models import Preprocessing
from cas_core.study.cache import DerivedCache

_MOST_OPEN = 96  # each map holds a file descriptor, and macOS allows 256 in all
_SHARE_OF_FREE_MEMORY = 0.25  # of a GPU's, for one array that stays there
# Shards and batches are sized in pixels, since activations grow with them.
_SHARD_PIXELS, _LARGEST_SHARD = 2**24, 4096
_BATCH_PIXELS, _LARGEST_BATCH = 2**19, 256
_CUDA_BATCH_PIXELS = 2**23


class OpenShards:
    """The most recently used memory maps of a cache."""

    def __init__(self, cache: DerivedCache) -> None:
        self.cache = cache
        self._maps = LRUCache[str, NDArray[Any]](_MOST_OPEN)
        self._lock = threading.Lock()

    def get(self, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Return the shard with this key, computing it if the cache lacks it."""
        with self._lock:
            shard = self._maps.get(key)
        if shard is None:
            shard = self.cache.shard(key, compute)
            with self._lock:
                self._maps[key] = shard
        return shard


@dataclass(frozen=True)
class ShardContent:
    """What an array holds: `compute` makes a shard from its rows, and `key` names the recipe."""

    key: str
    compute: Callable[[pd.DataFrame], NDArray[Any]]
    images_per_shard: int


class ShardedArray:
    """An array with one entry for each row. It stays on the device if it fits there."""

    def __init__(
        self, rows: pd.DataFrame, content: ShardContent, shards: OpenShards, device: torch.device
    ) -> None:
        self._rows, self._content, self._shards, self._device = rows, content, shards, device
        self._shard_of = np.empty(len(rows), np.int64)
        self._offset_of = np.empty(len(rows), np.int64)
        self._members: list[NDArray[np.int64]] = []
        self._keys: list[str] = []
        self._resident: dict[int, Tensor] = {}
        self._fits: bool | None = None
        ids, size = rows["id"].to_numpy(), content.images_per_shard
        for _, group in sorted(rows.groupby(["domain", "split"]).indices.items()):
            distinct, first, rank = np.unique(ids[group], return_index=True, return_inverse=True)
            self._shard_of[group] = len(self._keys) + rank // size
            self._offset_of[group] = rank % size
            for start in range(0, len(distinct), size):
                self._members.append(group[first[start : start + size]])
                self._keys.append(key_of(content.key, distinct[start : start + size].tolist()))

    def __len__(self) -> int:
        return len(self._rows)

    def stored_order(self) -> NDArray[np.int64]:
        """Return every index, in the order that reads each shard once."""
        return np.lexsort((self._offset_of, self._shard_of))

    def gather(self, indices: ArrayLike) -> Tensor:
        """Return the entries at `indices`, on the device."""
        indices = np.asarray(indices, np.int64)
        shards, offsets = self._shard_of[indices], self._offset_of[indices]
        pieces = [self._read(shard, offsets[shards == shard]) for shard in np.unique(shards)]
        return torch.cat(pieces)[sent(np.argsort(np.argsort(shards, kind="stable")), self._device)]

    def _read(self, shard: int, offsets: NDArray[np.int64]) -> Tensor:
        if shard not in self._resident:
            self._help_while_waiting_for(shard)
            stored = self._stored(shard)
            if self._fits is None:
                self._fits = stored[0].nbytes * len(self) <= _room_on(self._device)
            if not self._fits:
                return torch.from_numpy(stored[offsets]).to(self._device)
            self._resident[shard] = torch.from_numpy(np.array(stored)).to(self._device)
        return self._resident[shard][sent(offsets, self._device)]

    def _stored(self, shard: int) -> NDArray[Any]:
        members = self._members[shard]
        return self._shards.get(
            self._keys[shard], lambda: self._content.compute(self._rows.iloc[members])
        )

    def _help_while_waiting_for(self, shard: int) -> None:
        """Compute later shards while another worker, with the same backbone, computes this one."""
        taken = self._shards.cache.is_being_computed
        for later in range(shard + 1, len(self._keys)):
            if not taken(self._keys[shard]):
                return
            if not taken(self._keys[later]):
                self._stored(later)


def _room_on(device: torch.device) -> float:
    """Return the bytes that one array may keep there. The CPU and MPS use the page cache."""
    if device.type != "cuda":
        return 0
    return _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]


def as_images(pixels: Tensor) -> Tensor:
    """Return bytes [n, h, w, 3] as floats [n, 3, h, w] in 0..1."""
    return pixels.permute(0, 3, 1, 2).float() / 255


class Feed:
    """Float32 prefix activations on the device, indexed by position in the feed's rows.

    `backbone` is the one that they are for. A live module has none.
    """

    def __init__(self, activations: ShardedArray, backbone: Backbone | None) -> None:
        self._stored, self._backbone = activations, backbone

    def __len__(self) -> int:
        return len(self._stored)

    def take(self, indices: ArrayLike) -> Tensor:
        """Return the activations of the rows at `indices`."""
        return self._finish(self._stored.gather(indices))

    @torch.no_grad()
    def apply(
        self, function: Callable[[Tensor], Tensor], size: int, indices: ArrayLike | None = None
    ) -> Tensor:
        """Return `function` of every image, or of those at the distinct `indices`, in row order.

        It sees batches of `size`, on a CPU several at once. Each shard is read once, and a batch
        that runs out of memory is halved.
        """
        order = self._stored.stored_order()
        if indices is not None:
            order = order[np.isin(order, indices)]
        at_once = self._backbone.batches_at_once(size) if self._backbone else 1
        rounds = np.split(order, range(size * at_once, len(order), size * at_once))
        with self._streaming(rounds) as gathered:
            results = [
                side_by_side(
                    lambda batch: function(self._finish(batch)), stored.split(size), at_once
                )
                for stored in gathered
            ]
        return torch.cat(results)[np.argsort(order)]

    @contextmanager
    def _streaming(self, pieces: list[NDArray[np.int64]]) -> Iterator[Iterator[Tensor]]:
        yield map(self._stored.gather, pieces)

    def _finish(self, stored: Tensor) -> Tensor:
        return stored.float()


class PixelFeed(Feed):
    """A feed that keeps decoded pixels, and runs the prefix on them each time."""

    def __init__(
        self, pixels: ShardedArray, backbone: Backbone | None, prefix: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__(pixels, backbone)
        self._prefix = prefix

    @contextmanager
    def _streaming(self, pieces: list[NDArray[np.int64]]) -> Iterator[Iterator[Tensor]]:
        with self._backbone.quick_form() if self._backbone else nullcontext():
            yield ahead(self._stored.gather, pieces)

    @torch.no_grad()
    def _finish(self, stored: Tensor) -> Tensor:
        return halving(self._prefix, as_images(stored))


@dataclass(frozen=True)
class Alteration:
    """A seeded change to a batch of images, given their rows. `key` says all it depends on."""

    key: str = ""
    apply: Callable[[Tensor, pd.DataFrame], Tensor] = lambda images, rows: images


class Images:
    """A data set's images under one preprocessing, for one device.

    Feeds share shards when they are given all the rows of a domain and split: ask for those, then
    `take` the few that are wanted. Only the shards that are touched are computed.
    """

    def __init__(
        self,
        reader: ImageReader,
        cache: DerivedCache,
        preprocessing: Preprocessing,
        device: torch.device | str,
    ) -> None:
        self.cache, self.preprocessing, self.device = cache, preprocessing, torch.device(device)
        self._reader, self._shards = reader, OpenShards(cache)
        area = preprocessing.size**2
        batch_pixels = _CUDA_BATCH_PIXELS if self.device.type == "cuda" else _BATCH_PIXELS
        self.batch_size = min(max(batch_pixels // area, 1), _LARGEST_BATCH)
        self._images_per_shard = min(_SHARD_PIXELS // area, _LARGEST_SHARD)

    def feed(self, rows: pd.DataFrame, backbone: Backbone, shift: Shift | None = None) -> Feed:
        """Return the rows' feed. It caches the prefix, unless that trains or is too large."""
        fine_tuned = any(parameter.requires_grad for parameter in backbone.parameters())
        if fine_tuned or backbone.scheme == "spread":
            return self.pixel_feed(rows, backbone, shift)
        return self._activations(rows, backbone, shift, Alteration())

    def altered_feed(self, rows: pd.DataFrame, backbone: Backbone, alteration: Alteration) -> Feed:
        """Return a feed that caches the prefix of one altered copy of each image."""
        return self._activations(rows, backbone, None, alteration)

    def pixel_feed(
        self, rows: pd.DataFrame, backbone: Backbone, shift: Shift | None = None
    ) -> Feed:
        """Return a feed that runs the prefix in float32 at every use, on cached pixels."""
        return PixelFeed(self.pixels(rows, shift), backbone, backbone.to(self.device).prefix)

    def pixels(self, rows: pd.DataFrame, shift: Shift | None = None) -> ShardedArray:
        """Return the rows' preprocessed bytes [n, h, w, 3], through the cache."""
        key = key_of("pixels", self.preprocessing, shift)
        return self._sharded(rows, key, partial(self.decode, shift=shift))

    def decode(self, rows: pd.DataFrame, shift: Shift | None = None) -> NDArray[np.uint8]:
        """Return the rows' preprocessed bytes [n, h, w, 3], past the cache."""
        pixels = self._reader.pixels(rows["path"].tolist(), self.preprocessing)
        return pixels if shift is None else apply_shift(pixels, rows["id"].to_numpy(), shift)

    def to_images(self, pixels: NDArray[np.uint8]) -> Tensor:
        """Return bytes [n, h, w, 3] as floats [n, 3, h, w] in 0..1 on the device."""
        return as_images(torch.tensor(pixels).to(self.device))

    def _activations(
        self, rows: pd.DataFrame, backbone: Backbone, shift: Shift | None, alteration: Alteration
    ) -> Feed:
        backbone.to(self.device)

        @torch.no_grad()
        @full_precision()  # training and measuring share these shards, whichever comes first
        def compute(shard: pd.DataFrame) -> NDArray[np.float16]:
            size, at_once = self.batch_size, backbone.batches_at_once(self.batch_size)
            batches = [shard.iloc[start : start + size] for start in range(0, len(shard), size)]
            decoded, pieces = ahead(partial(self.decode, shift=shift), batches), []
            # An alteration is seeded by its batch, so that size must not depend on the machine.
            altered = map(alteration.apply, map(self.to_images, decoded), batches)
            with backbone.quick_form():
                while together := list(islice(altered, at_once)):
                    pieces.append(_as_stored(side_by_side(backbone.prefix, together, at_once)))
            return np.concatenate(pieces)

        # Devices round differently, and a CPU's results must not depend on who filled the cache.
        precision = f"float16 from tiled float32 on {self.device.type}"
        key = key_of(backbone.identity, self.preprocessing, shift, alteration.key, precision)
        return Feed(self._sharded(rows, key, compute), backbone)

    def _sharded(
        self, rows: pd.DataFrame, key: str, compute: Callable[[pd.DataFrame], NDArray]
    ) -> ShardedArray:
        content = ShardContent(key, compute, self._images_per_shard)
        return ShardedArray(rows, content, self._shards, self.device)


def _as_stored(activations: Tensor) -> NDArray[np.float16]:
    halved = activations.half()
    if not halved.isfinite().all():
        raise CasError("The backbone's activations overflow; its weights look broken.")
    return halved.contiguous().cpu().numpy()
