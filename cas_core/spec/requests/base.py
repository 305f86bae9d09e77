"""Requests: what a user asks a run to do. Each field is a flag, and a key of the TOML file."""

import shlex
from typing import Any, ClassVar, get_origin

from pydantic import (
    Field,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from cas_core.spec.base import Settings
from cas_core.spec.learner import Value
from cas_core.spec.names import Effect, Mode, ShiftKind, Units
from cas_core.spec.objectives import OBJECTIVES
from cas_core.spec.plugins.files import PLUGINS

Overrides = dict[str, Value | list[Value]]

PROJNORM = "Measure ProjNorm too, which trains each model again."


def option(default: Any, explanation: str) -> Any:
    return Field(default, description=explanation)


def flag_of(field: str) -> str:
    return "--" + field.strip("_").replace("_", "-")


class Request(Settings):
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
        """The command line that gives this request."""
        values = self.model_dump(mode="json", exclude_defaults=True)
        positional = [word for name in self.arguments for word in _words(values.pop(name, []))]
        flags = []
        for name, value in values.items():
            flag = flag_of(name)
            flags += [flag] if value is True else [w for v in _words(value) for w in (flag, v)]
        origins = {
            p.origin for n, p in OBJECTIVES.plugins.items() if n in values.get("objective", ())
        }
        flags += [w for file in map(str, PLUGINS) if file in origins for w in ("--plugin", file)]
        if any(word.startswith("-") for word in positional):
            return shlex.join(["cas", self.verb, *flags, "--", *positional])
        return shlex.join(["cas", self.verb, *positional, *flags])


def _words(value: Any) -> list[str]:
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
