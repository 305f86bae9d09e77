"""The objectives by name, each with the settings that it owns. Nothing here imports torch."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from cas_core.errors import CasError
from cas_core.settings.base import NAME
from cas_core.settings.models import Cirl, LearnerSpec, Plugged, Recipe, Value
from cas_core.settings.plugins import UNLOADED, Registry

Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class Objective:
    label: str
    code: type | str  # a class, or its `module:name`, which only a worker imports
    settings: Mapping[str, Value] = field(default_factory=dict)  # with their defaults


OBJECTIVES: Registry[Objective] = Registry("objective")
ObjectiveName = Annotated[str, OBJECTIVES]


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
        if key in Recipe.model_fields or not re.fullmatch(NAME, key):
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


def _ours(name: str, label: str, *settings: str) -> None:
    """Their settings are stored as fields of `Recipe`, which released ids were made from."""
    module = "cirl" if name == "cirl" else "objectives"
    code = f"cas_core.engine.training.{module}:{name.title()}"
    defaults = {key: Recipe.model_fields[key].default for key in settings}
    OBJECTIVES.register(name, Objective(label, code, defaults))


_ours("erm", "ERM")
_ours("irm", "IRM", "irm_weight", "irm_warmup")
_ours("coral", "CORAL", "coral_weight")
_ours("dann", "DANN", "dann_weight")
_ours("mixup", "Mixup")
_ours("cirl", "CIRL")

# The fields of `Recipe` that only one objective reads, with their defaults.
OWNED = {key: value for name in OBJECTIVES.ours for key, value in OBJECTIVES[name].settings.items()}


def objective_label(name: str) -> str:
    return OBJECTIVES[name].label if name in OBJECTIVES else name.upper()


def own_settings(spec: LearnerSpec) -> dict[str, Any]:
    """The settings of the model's objective. They are known without its plug-in."""
    if spec.plugin:
        return dict(spec.plugin.settings)
    if spec.objective == "cirl":
        return dict(spec.cirl)
    keys = OBJECTIVES[spec.objective].settings if spec.objective in OBJECTIVES.ours else ()
    return {key: getattr(spec.recipe, key) for key in keys}


def shared_recipe(recipe: Recipe) -> Recipe:
    """The recipe less every objective's own settings."""
    return recipe.model_copy(update=OWNED)


def essence(spec: LearnerSpec) -> LearnerSpec:
    """The spec less other objectives' settings: two with one essence train to the same weights."""
    own = own_settings(spec)
    others = {key: default for key, default in OWNED.items() if key not in own}
    return spec.model_copy(update={"recipe": spec.recipe.model_copy(update=others)})


def with_objective(
    spec: LearnerSpec, name: str, typed: Mapping[str, Value] | None = None
) -> LearnerSpec:
    """`spec` under another objective. A plug-in's takes its settings from among `typed`."""
    if name == spec.objective:
        return spec
    entry, plugin = OBJECTIVES.require(name), None
    if version := OBJECTIVES.version(name):
        settings = tuple(
            (key, _like(default, key, (typed or {}).get(key, default)))
            for key, default in sorted(entry.settings.items())
        )
        plugin = Plugged(version=version, settings=settings)
    return spec.model_copy(update={"objective": name, "cirl": Cirl(), "plugin": plugin})


def require_code(spec: LearnerSpec) -> Objective:
    """The objective that `spec` was planned with. Other code never trains under its id."""
    if spec.objective not in OBJECTIVES and UNLOADED:
        raise CasError(
            f"The objective {spec.objective!r} is not loaded. {[*UNLOADED.values()][-1]}"
        )
    entry = OBJECTIVES.require(spec.objective)
    if OBJECTIVES.version(spec.objective) != (spec.plugin and spec.plugin.version):
        raise CasError(
            f"The code of the objective {spec.objective!r} is not what this model was planned "
            "with. `cas run` trains a new model with it."
        )
    return entry


def objective_class(spec: LearnerSpec) -> Any:
    """In a worker."""
    code = require_code(spec).code
    return resolve_name(code) if isinstance(code, str) else code


def _like(default: Value, key: str, typed: Value) -> Value:
    """A typed value, as one of its default's type."""
    kind: Any = next(kind for kind in (bool, int, float, str) if isinstance(default, kind))
    try:
        return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python(typed)
    except ValidationError as error:
        raise CasError(f"Bad {key} {typed!r}: {error.errors()[0]['msg']}.") from error
