"""Requests: what a user asks a run to do. There is one class for each command that starts one.

Each field is a flag of that command and a key of its TOML file, and its description is the flag's
help. A class's docstring is the command's help.
"""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any, ClassVar, get_args, get_origin

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from cas_core.errors import CasError
from cas_core.settings.added import ChannelOrder, CheckpointOptions, Pooling
from cas_core.settings.backbones import backbone_name
from cas_core.settings.base import Settings
from cas_core.settings.measurements import Columns, DataOptions, Window
from cas_core.settings.models import Filter, Value
from cas_core.settings.names import (
    Effect,
    Mode,
    Preset,
    Regularizer,
    ShiftKind,
    Sites,
    Units,
    normalise,
)
from cas_core.settings.objectives import OBJECTIVES, ObjectiveName
from cas_core.settings.plugins import Source, admitted_factory
from cas_core.settings.presets import PRESETS

Overrides = dict[str, Value | list[Value]]

# The packs in `runs/shipped`. The last is of no use without PACS's images.
DIGITS_EXAMPLE, PACS_EXAMPLE, PACS_DOWNLOAD = "digits-example", "pacs-example", "pacs-download"
EXAMPLES = (DIGITS_EXAMPLE, PACS_EXAMPLE)
# A fixed revision, so that a later change on the hub cannot change the images under the models.
PACS_ON_THE_HUB = "hf://flwrlabs/pacs@394113073258ead631f617d2e13bb377c0715c4b"

READING_FLAGS = ("images", "column", "class_map", "window")
DATA_FLAGS = ("domain", "class_", "max_per_class", "layout", *READING_FLAGS)
Limit = Annotated[float, Field(ge=0, le=1)]

REFERENCE = (
    "A network that judges the images: owner/name on the hub, a folder, or `none`. "
    "Default: the study's, else SigLIP and DINOv2-S."
)
PROJNORM = "Measure ProjNorm too, which trains each model again."


def option(default: Any, explanation: str) -> Any:
    """Return a field with its default, and with `explanation` as its flag's help."""
    return Field(default, description=explanation)


def flag_of(field: str) -> str:
    """Return the flag of a field, such as `--max-per-class`."""
    return "--" + field.strip("_").replace("_", "-")


class Request(Settings):
    """What every request has. `verb` is its command's name."""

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
        """Return the command line that gives this request."""
        values = self.model_dump(mode="json", exclude_defaults=True)
        positional = [word for name in self.arguments for word in _words(values.pop(name, []))]
        flags = []
        for name, value in values.items():
            if value is True:
                flags.append(flag_of(name))
                continue
            for word in _words(value):
                flags += [flag_of(name), word]
        plugins = (OBJECTIVES.plugins.get(name) for name in values.get("objective", ()))
        for origin in dict.fromkeys(plugin.origin for plugin in plugins if plugin):
            if isinstance(origin, Source):
                flags += ["--plugin", str(origin.path)]
        if any(word.startswith("-") for word in positional):
            return shlex.join(["cas", self.verb, *flags, "--", *positional])
        return shlex.join(["cas", self.verb, *positional, *flags])


def _words(value: Any) -> list[str]:
    """Return a field's value as the words that follow its flag, one for each repetition."""
    if isinstance(value, dict):
        return [f"{key}={','.join(_words(item))}" for key, item in value.items()]
    return [str(item) for item in (value if isinstance(value, list) else [value])]


class MeasuringRequest(Request):
    """A request that has circuits measured."""

    units: Units | None = option(
        None,
        "`backbone` measures the backbone's own circuits for all these models, and `adapter` for "
        "none. Default: for the model to take.",
    )
    k: PositiveInt | None = option(None, "Store 2K units per layer or more, as noise floors need.")
    effect: tuple[Effect, ...] = option((), "An effect to measure besides the paper's `logit`.")
    mode: Mode | None = option(None, "How effects are measured. Default: the preset's.")
    shift: tuple[ShiftKind, ...] = option((), "Measure one source under this shift, as it grows.")
    projnorm: bool = option(False, PROJNORM)
    extraction: Overrides = option({}, "Change an extraction setting, as in images_per_class=32.")


class ReadingRequest(Request):
    """A request that reads images, and perhaps a table of them."""

    images: str | None = option(None, "The folder that a list's or manifest's paths start from.")
    column: Columns = option(
        {}, "A table's column for path, class, domain, split or group, as in domain=hospital."
    )
    class_map: str | None = option(None, "A file of names and their classes, as in auto,car.")
    window: Window | None = option(
        None, "Black and white in deep images, as in 0,4095. Default: the study's, or auto."
    )

    def data_options(self) -> DataOptions:
        """Return how the images are to be read."""
        return DataOptions(
            images=self.images, columns=self.column, class_map=self.class_map, window=self.window
        )


class DataRequest(ReadingRequest, MeasuringRequest):
    """A request that reads a data set."""

    preset: Preset = option("quick", "Sized for a laptop (the default), or the paper's recipe.")
    domain: tuple[str, ...] = option((), "Use only this domain.")
    class_: tuple[str, ...] = option((), "Use only this class.")
    max_per_class: PositiveInt | None = option(None, "The most images of a class in a domain.")
    layout: str | None = option(None, "Settles an ambiguous layout, as in class/domain.")
    image_size: PositiveInt | None = option(None, "In pixels. Default: the preset's.")
    crop: bool = option(False, "Cut out the central square, rather than resize the whole image.")

    def data_options(self) -> DataOptions:
        """Return how the images are to be read, and which of them are used."""
        reading = super().data_options()
        return reading.replace(
            domains=self.domain,
            classes=self.class_,
            max_per_class=self.max_per_class,
            layout=self.layout,
        )


class RunRequest(DataRequest):
    """Train a pool of models and extract their circuits. Only what is missing is done.

    With no backbone, objective, regularizer or ratio named, ResNet-18 is trained with every
    built-in objective, and with ERM at r = 1 and 16 too; and DINOv2-S with ERM.
    """

    verb = "run"
    arguments = ("data",)

    data: str
    target: tuple[str, ...] = option((), "A domain to hold out, `all`, or `none` (the default).")
    backbone: tuple[str, ...] = option((), "A timm model (default: resnet18), or owner/name.")
    objective: tuple[ObjectiveName, ...] = option((), "Default: erm.")
    regularizer: tuple[Regularizer, ...] = option((), "Default: none.")
    ratio: tuple[PositiveInt, ...] = option((), "The adapter reduction r. Default: 4.")
    seed: tuple[NonNegativeInt, ...] = option((), "Default: 0.")
    sites: Sites | None = option(None, "Where adapters sit. Default: the preset's.")
    weights: str | None = option(None, "A checkpoint, in place of the backbone's download.")
    finetune: bool = option(False, "Train the whole network. Its circuits are of channels.")
    shuffle_labels: bool = option(False, "Train a control that has nothing to learn.")
    no_circuits: bool = option(False, "Train and predict, but extract nothing.")
    recipe: Overrides = option({}, "Change a setting, as in steps=200, or sweep it: steps=50,200.")
    cirl: Overrides = option({}, "Change or sweep a CIRL setting, as in mask=false.")

    @field_validator("backbone")
    @classmethod
    def _known_backbones(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(backbone_name, names))


class ExtendRequest(MeasuringRequest):
    """Measure more of a study's models (all, unless named), or train their twins."""

    verb = "extend"
    arguments = ("study", "learner")

    learner: tuple[str, ...] = ()
    target: tuple[str, ...] = option((), "Train each twin without this domain; `all` or `none`.")
    ratio: tuple[PositiveInt, ...] = option((), "Train each model's twin at this r.")
    objective: tuple[ObjectiveName, ...] = option(
        (), "Train each model's twin with this objective."
    )
    domain: tuple[str, ...] = option((), "Measure on this assessed domain too.")
    judge: str | None = option(None, "Measure what an estimate and a repair on this domain need.")
    reference: tuple[str, ...] = option((), REFERENCE)
    audit: bool = option(False, "Measure the training images too, to check their labels.")
    no_circuits: bool = option(False, "Predict, but extract nothing.")
    cirl: Overrides = option({}, "Change a CIRL setting of the twin, as in mask=false.")


class CircuitsRequest(Request):
    """Measure the circuits that `assess`, `repair` and `add-model` put off.

    Pages and commands do this when they need them. Do it ahead before the images go, or before
    a dashboard is shown read-only.
    """

    verb = "circuits"
    arguments = ("study", "learner")

    learner: tuple[str, ...] = ()
    domain: tuple[str, ...] = option((), "Only in this domain.")
    units: Units = option("adapter", "`backbone` measures the backbone's own circuits too.")


class MendRequest(Request):
    """Redo a study's damaged and missing files, and nothing else."""

    verb = "mend"
    arguments = ("study",)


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
    crop: bool = option(False, "Show it a central square, as its library does, or else 87.5 %.")
    crop_share: PositiveFloat | None = option(None, "Crop to this share of the shorter side.")
    no_crop: bool = option(False, "Resize the whole picture. Default: as the model's library does.")
    filter: Filter | None = option(None, "How pictures are resized. Default: the file's.")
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
    """Add models that were trained elsewhere, and measure their accuracy.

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
    channels: ChannelOrder | None = option(None, "The order of its colours. Default: the file's.")
    threshold: float | None = option(None, "Where a single output parts two classes.")
    ignore: tuple[str, ...] = option((), "Leave out the entries whose names contain this.")

    @field_validator("backbone")
    @classmethod
    def _known_backbone(cls, name: str | None) -> str | None:
        return name if name is None else backbone_name(name)

    @property
    def scheme(self) -> Sites:
        """The scheme that --sites names, or else the preset's."""
        typed = [scheme for scheme in get_args(Sites) if [scheme] == [*map(normalise, self.sites)]]
        return typed[0] if typed else PRESETS[self.preset].adapters.recipe.sites

    def asked(self) -> CheckpointOptions:
        """Return what the flags say about reading a checkpoint."""
        if self.factory and (self.backbone or self.pooling):
            raise CasError("--factory builds the whole model: leave out --backbone and --pooling.")
        names = [name.strip() for typed in self.sites for name in typed.split(",") if name.strip()]
        return CheckpointOptions(
            backbone=self.backbone,
            image_size=self.image_size,
            ignored=self.ignore,
            pooling=self.pooling,
            ema=self.ema,
            channels=self.channels,
            threshold=self.threshold,
            factory=admitted_factory(self.factory).build if self.factory else None,
            scheme=self.scheme,
            sites=() if [*map(normalise, names)] == [self.scheme] else tuple(dict.fromkeys(names)),
        )


class AssessRequest(ReadingRequest):
    """Say which model to take for a new folder of images, and what fails there. Needs no labels."""

    verb = "assess"
    arguments = ("study", "folder")

    folder: str
    name: str | None = option(None, "The new domain's name. Default: the folder's.")
    learner: str | None = option(None, "The model to report on. Default: the one to take there.")
    reference: tuple[str, ...] = option((), REFERENCE)
    min_accuracy: Limit | None = option(
        None, "Exit with 1 if the accuracy lies below this share, and with 3 if it cannot tell."
    )
    min_recall: Limit | None = option(None, "The same, for the recall of every class.")
    projnorm: bool = option(False, PROJNORM)

    @field_validator("min_accuracy", "min_recall", mode="before")
    @classmethod
    def _share_or_percentage(cls, value: Any) -> Any:
        is_percentage = isinstance(value, str) and value.strip().endswith("%")
        return float(value.strip()[:-1]) / 100 if is_percentage else value

    @property
    def has_limits(self) -> bool:
        """Whether it gates a release."""
        return self.min_accuracy is not None or self.min_recall is not None

    @property
    def domain(self) -> str:
        """The name that the new domain gets: --name, or else that of its folder or file."""
        place = Path(self.folder).expanduser()
        return self.name or (place.stem if os.path.isfile(place) else place.resolve().name)  # noqa: PTH113


class DemoRequest(Request):
    """Build the digits demo. It needs no download."""

    verb = "demo"
    arguments = ()

    study: str = option("demo", "The study's name. Default: demo.")
    small: bool = option(False, "One fold of four digits, built in seconds.")


class RebuildExampleRequest(Request):
    """Train the shipped example's models on a copy of PACS, which brings its images and maps."""

    verb = "rebuild-example"
    arguments = ("data",)

    data: str
    study: str = option(PACS_EXAMPLE, f"The study's name. Default: {PACS_EXAMPLE}.")


class DownloadPacsRequest(Request):
    """Download PACS, and open a study of it whose models are shipped trained and measured."""

    verb = "download-pacs"
    arguments = ()

    data: str = option(PACS_ON_THE_HUB, "Where PACS is. Default: a revision of hf://flwrlabs/pacs.")
    study: str = option(PACS_DOWNLOAD, f"The study's name. Default: {PACS_DOWNLOAD}.")
