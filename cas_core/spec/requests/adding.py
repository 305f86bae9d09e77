"""The requests that bring a model from elsewhere."""

import re
from typing import Any

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from cas_core.spec.backbones import backbone_name
from cas_core.spec.names import Sites
from cas_core.spec.requests.base import option
from cas_core.spec.requests.data import DataRequest


class AddingRequest(DataRequest):
    """A request that brings a model from elsewhere, as a file or as a live module."""

    data: str | None = option(None, "The images. Default: those that the study used last.")
    trained_on: tuple[str, ...] = option((), "A domain that it was trained on, or `all`.")
    target: str | None = option(
        None, "The domain that it has not seen. Alone, it implies the rest."
    )
    class_order: tuple[str, ...] = option((), "Its outputs, as in dog,cat. Default: alphabetical.")
    class_list: str | None = option(None, "A text file of its outputs' classes, one a line.")
    validation: tuple[str, ...] = option((), "A list or folder of images that it did not train on.")
    image_size: PositiveInt | None = option(None, "In pixels. Default: 224.")
    mean: tuple[float, ...] = option((), "As in 0.5 or 0.485,0.456,0.406. Default: its library's.")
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

    A checkpoint is safetensors or a state dict from torch.save. With --data, this starts a study.
    """

    verb = "add-model"
    arguments = ("study", "checkpoint")

    checkpoint: tuple[str, ...] = Field(min_length=1)
    backbone: str = option(..., "The architecture, by timm's name, such as resnet50.")
    sites: Sites | None = option(None, "Where its channels are read. Default: the preset's.")
    ignore: tuple[str, ...] = option((), "Leave out the entries whose names contain this.")

    @field_validator("backbone")
    @classmethod
    def _known_backbone(cls, name: str) -> str:
        return backbone_name(name)
