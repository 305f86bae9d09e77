"""An array with one entry an image, kept in the derived cache as shards computed on first use.

A shard is a run of the distinct images of one domain and split, in order of id. What it holds
therefore depends on no other domain and not on what is cached. Ids are hashes, so every shard is
a fair sample, and the first images of each class lie in the first shards.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from cachetools import LRUCache
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from cas_core.models.device import sent
from cas_core.spec.base import key_of
from cas_core.store.derived import DerivedCache

_MOST_OPEN = 96  # each map holds a file descriptor, and macOS allows 256 in all
_SHARE_OF_FREE_MEMORY = 0.25


class OpenShards:
    """The most recently used memory maps of a cache."""

    def __init__(self, cache: DerivedCache) -> None:
        self.cache = cache
        self._maps = LRUCache[str, NDArray[Any]](_MOST_OPEN)
        self._lock = threading.Lock()

    def get(self, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        with self._lock:
            shard = self._maps.get(key)
        if shard is None:
            shard = self.cache.shard(key, compute)
            with self._lock:
                self._maps[key] = shard
        return shard


@dataclass(frozen=True)
class Content:
    """`compute` makes a shard from its rows, and `key` says all else that it depends on."""

    key: str
    compute: Callable[[pd.DataFrame], NDArray[Any]]
    images_per_shard: int


class ShardedArray:
    def __init__(
        self, rows: pd.DataFrame, content: Content, shards: OpenShards, device: torch.device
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
        """Every index, in the order that reads each shard once."""
        return np.lexsort((self._offset_of, self._shard_of))

    def gather(self, indices: ArrayLike) -> Tensor:
        """The entries at `indices`, on the device."""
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
        """Workers with one backbone want the same shards in the same order, and so take turns."""
        taken = self._shards.cache.is_being_computed
        for later in range(shard + 1, len(self._keys)):
            if not taken(self._keys[shard]):
                return
            if not taken(self._keys[later]):
                self._stored(later)


def _room_on(device: torch.device) -> float:
    """The bytes that one array may keep there. The CPU and MPS share the page cache's memory."""
    if device.type != "cuda":
        return 0
    return _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]
