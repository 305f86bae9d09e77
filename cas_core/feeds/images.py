"""The way from catalog rows to tensors, by way of the derived cache."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cas_core.data.reader import ImageReader
from cas_core.data.shifts import apply_shift
from cas_core.errors import CasError
from cas_core.feeds.feed import Feed, PixelFeed, as_images
from cas_core.feeds.flow import ahead, halving
from cas_core.feeds.shards import Content, OpenShards, ShardedArray
from cas_core.models.backbone import Backbone
from cas_core.spec.base import key_of
from cas_core.spec.learner import Preprocessing
from cas_core.spec.measure import Shift
from cas_core.store.derived import DerivedCache

# Shards and batches are sized in pixels, since activations grow with them.
_SHARD_PIXELS, _LARGEST_SHARD = 2**24, 4096
_BATCH_PIXELS, _LARGEST_BATCH = 2**19, 256
_CUDA_BATCH_PIXELS = 2**23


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
        """The prefix is cached, unless it is fine-tuned or, for `spread` sites, too large."""
        fine_tuned = any(parameter.requires_grad for parameter in backbone.parameters())
        if fine_tuned or backbone.scheme == "spread":
            return self.pixel_feed(rows, backbone, shift)
        return self._activations(rows, backbone, shift, Alteration())

    def altered_feed(self, rows: pd.DataFrame, backbone: Backbone, alteration: Alteration) -> Feed:
        """As `feed`, for one altered copy of each image."""
        return self._activations(rows, backbone, None, alteration)

    def pixel_feed(
        self, rows: pd.DataFrame, backbone: Backbone, shift: Shift | None = None
    ) -> Feed:
        """Runs the prefix in float32 at every use, on cached pixels."""
        return PixelFeed(self.pixels(rows, shift), backbone.to(self.device).prefix)

    def pixels(self, rows: pd.DataFrame, shift: Shift | None = None) -> ShardedArray:
        """Decoded bytes [n, h, w, 3]."""
        key = key_of("pixels", self.preprocessing, shift)
        return self._sharded(rows, key, partial(self.decode, shift=shift))

    def decode(self, rows: pd.DataFrame, shift: Shift | None = None) -> NDArray[np.uint8]:
        """Bytes [n, h, w, 3], past the cache."""
        pixels = self._reader.pixels(rows["path"].tolist(), self.preprocessing)
        return pixels if shift is None else apply_shift(pixels, rows["id"].to_numpy(), shift)

    def to_images(self, pixels: NDArray[np.uint8]) -> Tensor:
        return as_images(torch.tensor(pixels).to(self.device))

    def _activations(
        self, rows: pd.DataFrame, backbone: Backbone, shift: Shift | None, alteration: Alteration
    ) -> Feed:
        backbone.to(self.device)

        @torch.no_grad()
        def compute(shard: pd.DataFrame) -> NDArray[np.float16]:
            size = self.batch_size
            batches = [shard.iloc[start : start + size] for start in range(0, len(shard), size)]
            decoded, pieces = ahead(partial(self.decode, shift=shift), batches), []
            for batch, pixels in zip(batches, decoded, strict=True):
                images = alteration.apply(self.to_images(pixels), batch)
                piece = halving(backbone.prefix, images).half()
                if not piece.isfinite().all():
                    raise CasError("The backbone's activations overflow; its weights look broken.")
                pieces.append(piece.contiguous().cpu().numpy())
            return np.concatenate(pieces)

        # Devices round differently, and a CPU's results must not depend on who filled the cache.
        precision = f"float16 from {self.device.type}"
        key = key_of(backbone.identity, self.preprocessing, shift, alteration.key, precision)
        return Feed(self._sharded(rows, key, compute))

    def _sharded(
        self, rows: pd.DataFrame, key: str, compute: Callable[[pd.DataFrame], NDArray]
    ) -> ShardedArray:
        content = Content(key, compute, self._images_per_shard)
        return ShardedArray(rows, content, self._shards, self.device)
