"""Orders: what a user asks a run to do. Each field is a flag, and a key of the TOML file."""

import re
import shlex
from pathlib import Path
from typing import Any, ClassVar, get_origin

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from cas_core.spec.backbones import backbone_name
from cas_core.spec.base import Settings
from cas_core.spec.names import Effect, Mode, Objective, Preset, Regularizer, ShiftKind, Sites

Overrides = dict[str, bool | int | float | str]

EXAMPLE = "pacs-example"
_PROJNORM = "Measure ProjNorm too, which trains each learner again."


def option(default: Any, explanation: str) -> Any:
    return Field(default, description=explanation)


def flag_of(field: str) -> str:
    return "--" + field.strip("_").replace("_", "-")


class Order(Settings):
    verb: ClassVar[str]
    arguments: ClassVar[tuple[str, ...]]  # the fields that the command takes by position

    study: str = option(..., "The study's name.")
    device: str | None = option(None, "Such as cpu or cuda:1. Default: CUDA, else MPS, else CPU.")
    scheduler: str | None = option(None, "A Dask scheduler, as in tcp://host:8786.")

    @field_validator("*", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any, info: ValidationInfo) -> Any:
        many = get_origin(cls.model_fields[str(info.field_name)].annotation) is tuple
        return (value,) if many and isinstance(value, str | int) else value

    def command(self) -> str:
        """The command line that gives this order."""
        values = self.model_dump(mode="json", exclude_defaults=True)
        positional = [word for name in self.arguments for word in _words(values.pop(name, []))]
        flags = []
        for name, value in values.items():
            flag = flag_of(name)
            flags += [flag] if value is True else [w for v in _words(value) for w in (flag, v)]
        if any(word.startswith("-") for word in positional):
            return shlex.join(["cas", self.verb, *flags, "--", *positional])
        return shlex.join(["cas", self.verb, *positional, *flags])


def _words(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{key}={item}" for key, item in value.items()]
    return [str(item) for item in (value if isinstance(value, list) else [value])]


class MeasuringOrder(Order):
    """An order that has circuits measured."""

    k: PositiveInt | None = option(None, "Store 2K units a site or more, as noise floors need.")
    effect: tuple[Effect, ...] = option((), "An effect to measure besides the paper's `logit`.")
    mode: Mode | None = option(None, "How effects are measured. Default: the preset's.")
    shift: tuple[ShiftKind, ...] = option((), "Measure one source under this shift, as it grows.")
    projnorm: bool = option(False, _PROJNORM)
    extraction: Overrides = option({}, "Change an extraction setting, as in images_per_class=32.")


class DataOrder(MeasuringOrder):
    """An order that reads a data set."""

    preset: Preset = option("quick", "Sized for a laptop (the default), or the paper's recipe.")
    domain: tuple[str, ...] = option((), "Use only this domain.")
    class_: tuple[str, ...] = option((), "Use only this class.")
    max_per_class: PositiveInt | None = option(None, "The most images of a class in a domain.")
    layout: str | None = option(None, "Settles an ambiguous layout, as in class/domain.")
    images: str | None = option(None, "The folder that a list's or manifest's paths start from.")
    image_size: PositiveInt | None = option(None, "In pixels. Default: the preset's.")
    crop: bool = option(False, "Cut out the central square, rather than resize the whole image.")


class RunOrder(DataOrder):
    """Train a pool of learners and extract their circuits. Only what is missing is done.

    With no backbone, objective, regularizer or ratio named, every objective is trained, and ERM at
    r = 1 and 16 too.
    """

    verb = "run"
    arguments = ("data",)

    data: str
    target: tuple[str, ...] = option((), "A domain to hold out, `all`, or `none` (the default).")
    backbone: tuple[str, ...] = option((), "A timm model, such as resnet18 (the default).")
    objective: tuple[Objective, ...] = option((), "Default: erm.")
    regularizer: tuple[Regularizer, ...] = option((), "Default: none.")
    ratio: tuple[PositiveInt, ...] = option((), "r, by which adapters narrow. Default: 4.")
    seed: tuple[NonNegativeInt, ...] = option((), "Default: 0.")
    sites: Sites | None = option(None, "Where adapters sit. Default: the preset's.")
    weights: str | None = option(None, "A checkpoint, in place of the backbone's download.")
    finetune: bool = option(False, "Train the whole network. Its circuits are of channels.")
    shuffle_labels: bool = option(False, "Train a control that has nothing to learn.")
    no_circuits: bool = option(False, "Train and predict, but extract nothing.")
    recipe: Overrides = option({}, "Change a training setting, as in steps=200.")
    cirl: Overrides = option({}, "Change a CIRL setting, as in mask=false.")

    @field_validator("backbone")
    @classmethod
    def _known_backbones(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(backbone_name, names))


class AddingOrder(DataOrder):
    """An order that brings a model from elsewhere, as a file or as a live module."""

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


class AddModelOrder(AddingOrder):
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


class ExtendOrder(MeasuringOrder):
    """Measure more of a study's learners (all, unless named), or train their twins."""

    verb = "extend"
    arguments = ("study", "learner")

    learner: tuple[str, ...] = ()
    target: tuple[str, ...] = option((), "Train each twin without this domain; `all` or `none`.")
    ratio: tuple[PositiveInt, ...] = option((), "Train each learner's twin at this r.")
    objective: tuple[Objective, ...] = option((), "Train each learner's twin with this objective.")
    cirl: Overrides = option({}, "Change a CIRL setting of the twin, as in mask=false.")


class AssessOrder(Order):
    """Hold a study's learners against a new folder of images, with or without labels."""

    verb = "assess"
    arguments = ("study", "folder")

    folder: str
    name: str | None = option(None, "The new domain's name. Default: the folder's.")
    projnorm: bool = option(False, _PROJNORM)

    @property
    def domain(self) -> str:
        return self.name or Path(self.folder).expanduser().resolve().name


class DemoOrder(Order):
    """Build the digits demo. It needs no download."""

    verb = "demo"
    arguments = ()

    study: str = option("demo", "The study's name. Default: demo.")
    small: bool = option(False, "One fold of four digits, built in seconds.")


class RebuildExampleOrder(Order):
    """Train the shipped example's learners on a copy of PACS, which brings its images and maps."""

    verb = "rebuild-example"
    arguments = ("data",)

    data: str
    study: str = option(EXAMPLE, f"The study's name. Default: {EXAMPLE}.")
