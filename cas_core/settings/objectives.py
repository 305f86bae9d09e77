"""The training objectives by name, each with its own settings. Nothing here imports torch.

A model's spec holds the settings of its own objective alone. So changing one objective's setting
neither trains the others' models again nor splits their pool.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, NonNegativeFloat, TypeAdapter, ValidationError

from cas_core.errors import CasError
from cas_core.settings.base import NAME
from cas_core.settings.models import Cirl, LearnerSpec, Recipe, Value
from cas_core.settings.plugins import UNLOADED, Registry

Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class Objective:
    """A way to train, as the registry holds it."""

    label: str
    code: type | str  # a class, or its `module:name`, which only a worker imports
    settings: Mapping[str, Value] = field(default_factory=dict)  # with their defaults
    compares_domains: bool = False  # so it needs two sources


OBJECTIVES: Registry[Objective] = Registry("objective")
ObjectiveName = Annotated[str, OBJECTIVES]

_CODE = "cas_core.engine.training.objectives"
# `irm_warmup` is the share of the steps before the penalty has its full weight.
_IRM_SETTINGS = {"irm_weight": 100.0, "irm_warmup": 0.1}
_BUILT_IN = {
    "erm": Objective("ERM", f"{_CODE}:Erm"),
    "irm": Objective("IRM", f"{_CODE}:Irm", _IRM_SETTINGS, compares_domains=True),
    "coral": Objective("CORAL", f"{_CODE}:Coral", {"coral_weight": 1.0}, compares_domains=True),
    "dann": Objective("DANN", f"{_CODE}:Dann", {"dann_weight": 1.0}, compares_domains=True),
    "mixup": Objective("Mixup", f"{_CODE}:Mixup"),
    "cirl": Objective("CIRL", "cas_core.engine.training.cirl:CirlObjective"),  # with `Cirl`
}
for _name, _objective in _BUILT_IN.items():
    OBJECTIVES.register(_name, _objective)

# What the built-in settings take. A plug-in's takes any value of its default's type.
_SETTING_TYPES: dict[str, Any] = {
    "irm_weight": NonNegativeFloat,
    "irm_warmup": Annotated[float, Field(ge=0, lt=1)],
    "coral_weight": NonNegativeFloat,
    "dann_weight": NonNegativeFloat,
}


def register_objective(
    name: str, *, label: str | None = None, settings: Mapping[str, Value] | None = None
) -> Callable[[Class], Class]:
    """Add a training objective, for `--objective NAME`. Decorate a `torch.nn.Module` class with it.

    The class is built once a model, with one argument, `context`, which has:

    - `encode(inputs)`: the features [n, d] of a batch's inputs;
    - `head`: the `nn.Linear` from features to logits;
    - `settings`, `steps` (in all) and `domains` (the number of sources).

    It defines one of two methods. `forward(batch, step)` returns the loss to minimise and a dict
    of terms to record. `update(batch, step, optimizer)` takes the whole step itself, and returns
    that dict. The dict holds at least `loss`. A `batch` has `inputs`, `labels` and `domains`:
    equally many source images from each domain, one domain after another. The module's own
    parameters train with the model, and its buffers survive an interruption.

    Parameters
    ----------
    name : str
        Lower-case letters, digits and underscores.
    label : str, optional
        What pages call it. By default, the name in capitals.
    settings : dict, optional
        Its own settings and their defaults, which `--recipe KEY=A,B,C` changes and sweeps.

    Examples
    --------
    >>> @register_objective("smooth", label="Smoothing", settings={"smoothing": 0.1})
    ... class Smooth(torch.nn.Module):
    ...     def __init__(self, context):
    ...         super().__init__()
    ...         self.context = context
    ...         self.risk = torch.nn.CrossEntropyLoss(label_smoothing=context.settings["smoothing"])
    ...
    ...     def forward(self, batch, step):
    ...         loss = self.risk(self.context.head(self.context.encode(batch.inputs)), batch.labels)
    ...         return loss, {"loss": loss}
    """
    OBJECTIVES.check_name(name)
    for key, default in (settings or {}).items():
        if key in (*Recipe.model_fields, *_SETTING_TYPES) or not re.fullmatch(NAME, key):
            raise CasError(f"The setting {key!r} is taken or no name. Try {name}_weight, or such.")
        if not isinstance(default, Value):
            raise CasError(f"The default of {key!r} must be a number, a text, True or False.")

    def register(code: Class) -> Class:
        if not (isinstance(code, type) and hasattr(code, "state_dict")):
            raise CasError(f"The objective {name!r} must be a subclass of torch.nn.Module.")
        entry = Objective(label or name.upper(), code, dict(settings or {}))
        OBJECTIVES.register(name, entry, code)
        return code

    return register


def objective_label(name: str) -> str:
    """Return what pages call an objective, whose plug-in may not be loaded."""
    return OBJECTIVES[name].label if name in OBJECTIVES else name.upper()


def own_settings(spec: LearnerSpec) -> dict[str, Any]:
    """Return the settings of a model's objective. They are known without its plug-in."""
    if spec.objective == "cirl":
        return dict(spec.cirl)
    defaults = _BUILT_IN[spec.objective].settings if spec.objective in _BUILT_IN else {}
    return {**defaults, **dict(spec.objective_settings)}


def with_objective(
    spec: LearnerSpec, name: str, values: Mapping[str, Value] | None = None
) -> LearnerSpec:
    """Return `spec` under an objective, which takes its settings from among `values`."""
    settings = tuple(
        (key, _checked(key, (values or {}).get(key, default), default))
        for key, default in sorted(OBJECTIVES.require(name).settings.items())
    )
    changes = {
        "objective": name,
        "objective_settings": settings,
        "cirl": Cirl(),
        "plugin": OBJECTIVES.version(name),
    }
    return spec.model_copy(update=changes)


def require_code(spec: LearnerSpec) -> Objective:
    """Return the objective that `spec` was planned with. Other code never trains under its id."""
    if spec.objective not in OBJECTIVES and UNLOADED:
        latest_fault = list(UNLOADED.values())[-1]
        raise CasError(f"The objective {spec.objective!r} is not loaded. {latest_fault}")
    entry = OBJECTIVES.require(spec.objective)
    if OBJECTIVES.version(spec.objective) != spec.plugin:
        raise CasError(
            f"The code of the objective {spec.objective!r} is not what this model was planned "
            "with. `cas run` trains a new model with it."
        )
    return entry


def objective_class(spec: LearnerSpec) -> Any:
    """Return the class that trains a model. It imports torch, so call it only in a worker."""
    code = require_code(spec).code
    return resolve_name(code) if isinstance(code, str) else code


def _checked(key: str, typed: Value, default: Value) -> Value:
    """Return a typed value as one of its setting's type."""
    plain = next(kind for kind in (bool, int, float, str) if isinstance(default, kind))
    adapter = TypeAdapter(_SETTING_TYPES.get(key, plain), config=ConfigDict(allow_inf_nan=False))
    try:
        return adapter.validate_python(typed)
    except ValidationError as error:
        raise CasError(f"Bad {key} {typed!r}: {error.errors()[0]['msg']}.") from error
