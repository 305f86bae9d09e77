"""The requests that bring a model from elsewhere."""

import re
from typing import Any, get_args

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from cas_core.errors import CasError
from cas_core.spec.added import Asked, Pooling
from cas_core.spec.backbones import backbone_name
from cas_core.spec.names import Sites, normalise
from cas_core.spec.plugins.factories import admitted_factory
from cas_core.spec.presets import PRESETS
from cas_core.spec.requests.base import option
from cas_core.spec.requests.data import DataRequest


class AddingRequest(DataRequest):
    """A request that brings a model from elsewhere, as a file or as a live module."""

    data: str | None = option(None, "The images. Default: those that the study used last.")
    trained_on: tuple[str, ...] = option((), "A domain that it was trained on, or `all`.")
    target: str | None = option(
        None, "The domain that it has not seen. Alone, it implies the rest."
    )
    class_order: tuple[str, ...] = option((), "Its outputs, as in dog,cat. Default: the file's.")
    class_list: str | None = option(None, "A text file of its outputs' classes, one a line.")
    validation: tuple[str, ...] = option((), "A list or folder of images that it did not train on.")
    image_size: PositiveInt | None = option(None, "In pixels. Default: the file's, or 224.")
    mean: tuple[float, ...] = option((), "As in 0.5 or 0.485,0.456,0.406. Default: the file's.")
    std: tuple[PositiveFloat, ...] = option((), "Like --mean.")

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _for_each_colour(cls, value: Any) -> Any:
        typed = value if isinstance(value, list | tuple) else [value]
        numbers = [word for each in typed for word in re.findall(r"[^\s,()\[\]]+", str(each))]
        if len(numbers) not in (0, 1, 3):
            raise ValueError("give one number, or three")
        return numbers * 3 if len(numbers) == 1 else numbers


class AddModelRequest(AddingRequest):
    """Add models that were trained elsewhere, and measure their circuits of channels.

    A checkpoint is safetensors, a state dict from torch.save, a folder from save_pretrained, or
    owner/name on the Hugging Face hub. With --data, this starts a study.
    """

    verb = "add-model"
    arguments = ("study", "checkpoint")

    checkpoint: tuple[str, ...] = Field(min_length=1)
    backbone: str | None = option(None, "The architecture, such as resnet50. Default: the file's.")
    # It only names the code. The typed flag lets that run, and a TOML file or a form cannot.
    factory: str | None = option(None, "FILE.py:FUNCTION, which returns the nn.Module.")
    sites: tuple[str, ...] = option(
        (), "Where its channels are read: late, spread, or submodules. Default: the preset's."
    )
    pooling: Pooling | None = option(None, "How a timm model pools. Default: the file's.")
    ema: bool = option(False, "Take the moving average that was saved beside the weights.")
    ignore: tuple[str, ...] = option((), "Leave out the entries whose names contain this.")

    @field_validator("backbone")
    @classmethod
    def _known_backbone(cls, name: str | None) -> str | None:
        return name if name is None else backbone_name(name)

    @property
    def scheme(self) -> Sites:
        typed = [scheme for scheme in get_args(Sites) if [scheme] == [*map(normalise, self.sites)]]
        return typed[0] if typed else PRESETS[self.preset].adapters.recipe.sites

    def asked(self) -> Asked:
        if self.factory and (self.backbone or self.pooling):
            raise CasError("--factory builds the whole model: leave out --backbone and --pooling.")
        names = [name.strip() for typed in self.sites for name in typed.split(",") if name.strip()]
        return Asked(
            backbone=self.backbone,
            image_size=self.image_size,
            ignored=self.ignore,
            pooling=self.pooling,
            ema=self.ema,
            factory=admitted_factory(self.factory).build if self.factory else None,
            scheme=self.scheme,
            sites=() if [*map(normalise, names)] == [self.scheme] else tuple(dict.fromkeys(names)),
        )
