"""The base class of all settings, and the keys that name a result by what determines it."""

import hashlib
import json
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from cas_core.errors import CasError
from cas_core.settings.names import choose

# Tables, arrays and random generators all hold a whole number in 64 bits.
_LARGEST = 2**63 - 1

# A count of things that are all held in memory at once. No machine has room for more.
Held = Annotated[int, Field(gt=0, le=2**20)]

# A name of this form can be a flag's value, a column and part of a folder's name.
NAME = r"^[a-z][a-z0-9_]{0,39}$"


class Settings(BaseModel):
    """Immutable, validated settings.

    A stored record holds every field, so a default may change. A new field needs a line in
    `study/migrations.py`, which gives older records the value that they were made with.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, /, **values: Any) -> Self:
        """Return the settings that a user typed, or raise a `CasError` that names the mistake."""
        parsed = cls._validated(values, cls.model_validate)
        # This limit is not in the fields' types, since a stored record beyond it must still open.
        for name in parsed.model_fields_set:
            value = getattr(parsed, name)
            for each in value if isinstance(value, tuple) else (value,):
                if isinstance(each, int) and abs(each) > _LARGEST:
                    raise CasError(f"Bad {name} {each}: the largest is {_LARGEST}.")
        return parsed

    @classmethod
    def recall(cls, values: dict[str, Any]) -> Self:
        """Return stored settings. Unlike typed ones, they may name a plug-in that is not loaded."""
        return cls._validated(values, lambda known: cls.model_validate_json(json.dumps(known)))

    def replace(self, /, **changes: Any) -> Self:
        """Return a copy with these changes, which are checked as `parse` checks them."""
        return self.parse(**{**dict(self), **changes})

    @classmethod
    def _validated(cls, values: dict[str, Any], validate: Callable[[Any], Self]) -> Self:
        known = {choose("setting", name, cls.model_fields): value for name, value in values.items()}
        try:
            return validate(known)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(part for part in first["loc"] if isinstance(part, str))
            if first["type"] == "missing":
                raise CasError(f"The setting {where!r} is required.") from error
            raise CasError(f"Bad {where} {first['input']!r}: {first['msg']}.") from error

    @field_validator("*", mode="before")
    @classmethod
    def _resolve_name(cls, value: Any, info: ValidationInfo) -> Any:
        """Forgive case and dashes in a field that takes one or several of some fixed names."""
        field = str(info.field_name)
        options = literal_values(cls.model_fields[field].annotation)
        if options and isinstance(value, list | tuple):
            return tuple(choose(field, str(name), options) for name in value)
        if options and isinstance(value, str):
            return choose(field, value, options)
        return value


def literal_values(annotation: Any) -> tuple[str, ...]:
    """Return the names in a `Literal`, which may be optional or the type of a tuple's items."""
    for each in (annotation, *get_args(annotation)):
        if get_origin(each) is Literal:
            return get_args(each)
    return ()


def key_of(*parts: Any) -> str:
    """Return 24 hex digits that stand for `parts`: JSON values, or settings with every field."""
    canonical = json.dumps(
        parts,
        sort_keys=True,
        separators=(",", ":"),
        default=lambda settings: settings.model_dump(mode="json"),
    )
    return hashlib.sha256(canonical.encode()).hexdigest()[:24]
