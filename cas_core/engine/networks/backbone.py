"""A model cut at its sites into a prefix, one stage a site, and a neck.

The prefix takes images in 0..1, resizes and normalises them, and runs all that comes before the
first unit. Its output can so be cached for every model on the same frozen backbone.
"""

import hashlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cas_core.engine.networks.architectures import PLAIN, keeps_classifier
from cas_core.engine.networks.families import ChainBlock, Layout, layout_of
from cas_core.engine.networks.readout import Readout, find_readout
from cas_core.engine.networks.segments import Cut, Uncuttable, cut, uncut
from cas_core.engine.networks.taps import Heads, as_tokens
from cas_core.engine.winograd import quick_convolutions
from cas_core.errors import CasError
from cas_core.settings.base import key_of
from cas_core.settings.models import Build
from cas_core.settings.names import Sites

LUMA = (0.299, 0.587, 0.114)  # the weights of grey, as in Pillow and torchvision
_BYTES_A_PIXEL = 512  # of a pass without gradients: two float32 maps of 64 channels, as in VGG
_LOGITS_COMPARED = 8  # enough to tell that a factory builds another function


class Site(NamedTuple):
    """`lead`, `heads` and `rest`, in turn, take the stream from the site before to this one."""

    name: str
    width: int
    lead: nn.Sequential
    heads: Heads | None
    rest: nn.Sequential

    @property
    def stage(self) -> nn.Sequential:
        """All of the modules from the site before to this one."""
        return nn.Sequential(*self.lead, *([self.heads] if self.heads else []), *self.rest)


class Normalisation(NamedTuple):
    """The mean and deviation of red, green and blue, for values in 0..1."""

    mean: Sequence[float]
    std: Sequence[float]


def _site_names(blocks: list[ChainBlock], sites: Sites) -> dict[int, str]:
    """Return the names of the sites, by the index of the block that each ends."""
    if sites == "spread":
        ends = [(index, block.ends_stage) for index, block in enumerate(blocks) if block.ends_stage]
        return dict(ends[-4:])
    names = [block.ends_stage or block.name for block in blocks[:-1]] + [blocks[-1].name]
    return dict(list(enumerate(names))[-3:])


class _PooledFeatures(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, stream: Tensor) -> Tensor:
        return self.model.forward_head(stream, pre_logits=True)


def _cut_by_layout(model: nn.Module, layout: Layout, sites: Sites) -> Cut:
    names = _site_names(layout.blocks, sites)
    stages = [
        [module for block in layout.blocks[start + 1 : end + 1] for module in block.modules]
        for start, end in pairwise([-1, *names])
    ]
    # The prefix takes all that comes before the first unit, which in a ViT is a head.
    first = stages[0]
    end = len(first) - 2 if len(first) > 1 and isinstance(first[-2], Heads) else len(first)
    stages[0] = first[end:]
    return Cut(
        nn.Sequential(*layout.stem, *first[:end]),
        dict(zip(names.values(), stages, strict=True)),
        nn.Sequential(*layout.neck, _PooledFeatures(model)),
    )


class Backbone(nn.Module):
    """A frozen `model`, for images that it takes at `input_size`.

    A family with a layout is cut by that, and any other model where a recorded pass allows. If the
    sites that `build` names allow no cut, `sites` is empty and the neck is the whole model.
    """

    name: str  # of the architecture, which a hub's name does not tell
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model: Any,
        sites: Sites,
        input_size: int,
        normalisation: Normalisation | None = None,
        build: Build = PLAIN,
    ) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        self.scheme, self.input_size, self.build = sites, input_size, build
        config = model.pretrained_cfg
        mean, std = normalisation or build.normalisation or (config["mean"], config["std"])
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)
        self.eval()
        self.layout = None if keeps_classifier(build) or build.sites else layout_of(model)
        try:
            self.readout = Readout()
            if keeps_classifier(build):
                self.readout = find_readout(model, self.examples())
            # A tuple keeps these second references to the model's modules out of the state dict.
            self._parts = _cut_by_layout(model, self.layout, sites) if self.layout else self._cut()
            self._survey()
        except (RuntimeError, AssertionError, ValueError) as error:
            raise CasError(
                f"A {type(model).__name__} cannot take images of {input_size} px: {error}"
            ) from error
        if build.logits and not np.allclose(self.logits(), build.logits, rtol=1e-2, atol=1e-2):
            raise CasError(
                f"The factory {build.factory} now builds a model that gives other logits than the "
                "one that was added. Restore its code, or add the model again."
            )

    def examples(self) -> Tensor:
        """Return two fixed inputs of the model."""
        shape = (2, 3, self.input_size, self.input_size)
        noise = torch.rand(shape, generator=torch.Generator().manual_seed(0), device="cpu")
        return self._normalised(noise.to(self.mean)).contiguous()

    def logits(self) -> tuple[float, ...]:
        """Return a classifier's first logits on a fixed input, to tell if its code changed."""
        features = self.readout.features(partial(self.model, self._ramp()))
        logits = self.readout.head()(features)[0, :_LOGITS_COMPARED]
        return tuple(float(f"{logit:.3g}") for logit in logits.tolist())

    def _ramp(self) -> Tensor:
        """Return an input that depends on no normalisation and no generator."""
        like = self.examples()[:1]
        return torch.arange(like.numel()).remainder(7).view_as(like).to(like) / 3 - 1

    def _cut(self) -> Cut:
        try:
            return cut(self.model, self.readout, self.examples(), self.build.sites or self.scheme)
        except Uncuttable:
            if not self.build.sites:
                raise
        return uncut(self.model, self.readout)

    def _survey(self) -> None:
        """Learn the sites' widths by passing one image through."""
        stream = self.prefix(torch.zeros(1, 3, self.input_size, self.input_size))
        sites = []
        for name, stage in self._parts.stages.items():
            stream = nn.Sequential(*stage)(stream)
            heads = stage[-2] if len(stage) > 1 and isinstance(stage[-2], Heads) else None
            lead, rest = (stage[:-2], stage[-1:]) if heads else (stage, [])
            width = as_tokens(stream).shape[-1]
            sites.append(Site(name, width, nn.Sequential(*lead), heads, nn.Sequential(*rest)))
        self.sites = tuple(sites)
        self.feature_width: int = self.neck(stream).shape[-1]

    @cached_property
    def identity(self) -> str:
        """A hash of all that determines the prefix's output. Fine-tuning does not renew it."""
        digest = hashlib.sha256()
        for name, tensor in (*self.state_dict().items(), ("mean", self.mean), ("std", self.std)):
            digest.update(name.encode())
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        architecture = self.model.pretrained_cfg.get("architecture")
        sites = [site.name for site in self.sites]
        return key_of(architecture, digest.hexdigest(), sites, self.input_size, self.build)

    @cached_property
    def magnitude(self) -> float:
        """The sum Σ|w|. It tells other weights apart, and unlike a hash it survives rounding."""
        return sum(float(weight.detach().abs().sum()) for weight in self.parameters())

    def prefix(self, images: Tensor) -> Tensor:
        """Return the stream before the first unit, for images [n, 3, h, w] in 0..1."""
        inputs = self.model_inputs(images).contiguous(memory_format=torch.channels_last)
        return self._parts.prefix(inputs)

    def batches_at_once(self, images: int) -> int:
        """Return how many batches of so many images should pass side by side, on a core each.

        They get a quarter of the memory at most. Only families with a layout are known to keep no
        state.
        """
        if not (self.layout and self.mean.is_cpu) or torch.is_autocast_enabled("cpu"):
            return 1
        each = images * self.input_size**2 * _BYTES_A_PIXEL
        return max(1, min(torch.get_num_threads(), psutil.virtual_memory().total // 4 // each))

    def quick_form(self, *parts: nn.Module) -> AbstractContextManager[None]:
        """Return a context in which these parts, or else the prefix, take Winograd's form.

        A model without a layout is left alone, since its code may rely on its tensors' strides.
        """
        return quick_convolutions(*parts or [self._parts.prefix]) if self.layout else nullcontext()

    def model_inputs(self, images: Tensor) -> Tensor:
        """Return images [n, 3, h, w] in 0..1 at the model's size, in its colours and normalised."""
        size = (self.input_size, self.input_size)
        if images.shape[2:] != size:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        return self._normalised(images)

    def neck(self, stream: Tensor) -> Tensor:
        """Return the pooled features [n, d] of the stream that leaves the last site."""
        return self._parts.neck(stream)

    def _normalised(self, images: Tensor) -> Tensor:
        if self.build.channels == "grey":
            grey = (images * images.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
            return (grey - self.mean.mean()) / self.std.mean()
        normalised = (images - self.mean) / self.std
        return normalised.flip(1) if self.build.channels == "bgr" else normalised

    def forward(self, images: Tensor) -> Tensor:
        """Return the features [n, d] of images in 0..1."""
        stream = self.prefix(images)
        for site in self.sites:
            stream = site.stage(stream)
        return self.neck(stream)
