"""The requests that train: `cas run`, `cas extend` and `cas mend`."""

from pydantic import (
    NonNegativeInt,
    PositiveInt,
    field_validator,
)

from cas_core.spec.backbones import backbone_name
from cas_core.spec.names import Regularizer, Sites
from cas_core.spec.objectives import ObjectiveName
from cas_core.spec.requests.base import MeasuringRequest, Overrides, Request, option
from cas_core.spec.requests.data import DataRequest


class RunRequest(DataRequest):
    """Train a pool of models and extract their circuits. Only what is missing is done.

    With no backbone, objective, regularizer or ratio named, every built-in objective is trained,
    and ERM at r = 1 and 16 too.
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
    audit: bool = option(False, "Measure the training images too, to check their labels.")
    no_circuits: bool = option(False, "Predict, but extract nothing.")
    cirl: Overrides = option({}, "Change a CIRL setting of the twin, as in mask=false.")


class MendRequest(Request):
    """Redo a study's damaged and missing files, and nothing else."""

    verb = "mend"
    arguments = ("study",)
