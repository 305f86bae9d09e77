"""A model cut at its sites into a prefix, one stage a site, and a neck."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cas_core.errors import CasError
from cas_core.models.families import Block, layout_of
from cas_core.models.taps import Heads, as_tokens
from cas_core.spec.base import key_of
from cas_core.spec.names import Sites


class Site(NamedTuple):
    """`lead`, `heads` and `rest`, in turn, take the stream from the site before to this one."""

    name: str
    width: int
    lead: nn.Sequential
    heads: Heads | None
    rest: nn.Sequential

    @property
    def stage(self) -> nn.Sequential:
        return nn.Sequential(*self.lead, *([self.heads] if self.heads else []), *self.rest)


class Normalisation(NamedTuple):
    mean: Sequence[float]
    std: Sequence[float]


def _site_names(blocks: list[Block], sites: Sites) -> dict[int, str]:
    """The blocks that end at a site, by index."""
    if sites == "spread":
        return dict([(i, b.ends_stage) for i, b in enumerate(blocks) if b.ends_stage][-4:])
    names = [block.ends_stage or block.name for block in blocks[:-1]] + [blocks[-1].name]
    return dict(list(enumerate(names))[-3:])


class Backbone(nn.Module):
    """A frozen `model` of a supported family, for images that it takes at `input_size`."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, model: Any, sites: Sites, input_size: int, normalisation: Normalisation | None = None
    ) -> None:
        super().__init__()
        layout = layout_of(model)
        if layout is None:
            raise CasError(f"A {type(model).__name__} is in none of the supported families.")
        self.model = model.requires_grad_(False)
        self.scheme = sites
        self.input_size = input_size
        config = model.pretrained_cfg
        mean, std = normalisation or (config["mean"], config["std"])
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)
        self.eval()

        names = _site_names(layout.blocks, sites)
        stages = [
            [module for block in layout.blocks[start + 1 : end + 1] for module in block.modules]
            for start, end in pairwise([-1, *names])
        ]
        # The prefix takes all that comes before the first unit, which in a ViT is a head.
        first = stages[0]
        cut = len(first) - 2 if len(first) > 1 and isinstance(first[-2], Heads) else len(first)
        stages[0] = first[cut:]
        # Tuples keep these second references to the model's modules out of the state dict.
        self._prefix = (*layout.stem, *first[:cut])
        self._neck = tuple(layout.neck)
        try:
            self._survey(list(names.values()), stages)
        except RuntimeError as error:
            raise CasError(
                f"A {type(model).__name__} cannot take images of {input_size} px: {error}"
            ) from error

    def _survey(self, names: list[str], stages: list[list[nn.Module]]) -> None:
        """Learn the sites' widths by passing one image through."""
        stream = self.prefix(torch.zeros(1, 3, self.input_size, self.input_size))
        sites = []
        for name, stage in zip(names, stages, strict=True):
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
        return key_of(architecture, digest.hexdigest(), sites, self.input_size)

    @cached_property
    def magnitude(self) -> float:
        """Σ|w|: it tells other weights apart, and unlike a hash it survives rounding."""
        return sum(float(weight.detach().abs().sum()) for weight in self.parameters())

    def prefix(self, images: Tensor) -> Tensor:
        """The stream before the first unit, for images [n, 3, h, w] in 0..1."""
        size = (self.input_size, self.input_size)
        if images.shape[2:] != size:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        stream = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        for module in self._prefix:
            stream = module(stream)
        return stream

    def neck(self, stream: Tensor) -> Tensor:
        """The pooled features [n, d] of the stream that leaves the last site."""
        for module in self._neck:
            stream = module(stream)
        return self.model.forward_head(stream, pre_logits=True)

    def forward(self, images: Tensor) -> Tensor:
        stream = self.prefix(images)
        for site in self.sites:
            stream = site.stage(stream)
        return self.neck(stream)
