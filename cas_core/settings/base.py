"""The base of all settings, and the keys that name results by what determines them.

Versions that follow the source, so that nobody has to remember to raise one.
"""

import hashlib
import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from cas_core.errors import CasError
from cas_core.settings.names import choose

# Tables, arrays and random generators all hold a whole number in 64 bits.
_LARGEST = 2**63 - 1


_PACKAGE = Path(__file__).parents[1]

# A count of things that are all held at once. No machine has room for more.
Held = Annotated[int, Field(gt=0, le=2**20)]

NAME = r"^[a-z][a-z0-9_]{0,39}$"  # it becomes a flag's value, a column and part of a folder's name


class Settings(BaseModel):
    """Immutable, validated settings.

    A field at its default stays out of every key, so a field added later changes no stored key.
    For the same reason a default must never change: change a preset instead.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, /, **values: Any) -> Self:
        """Validate what a user typed; a mistake becomes a `CasError`."""
        parsed = cls._validated(values, cls.model_validate)
        for name in parsed.model_fields_set:  # not in the fields' types: a stored one must open
            value = getattr(parsed, name)
            for each in value if isinstance(value, tuple) else (value,):
                if isinstance(each, int) and abs(each) > _LARGEST:
                    raise CasError(f"Bad {name} {each}: the largest is {_LARGEST}.")
        return parsed

    @classmethod
    def recall(cls, values: dict[str, Any]) -> Self:
        """As `parse`, for stored values, which may name a plug-in that is not loaded."""
        return cls._validated(values, lambda known: cls.model_validate_json(json.dumps(known)))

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

    def replace(self, /, **changes: Any) -> Self:
        return self.parse(**{**dict(self), **changes})

    @field_validator("*", mode="before")
    @classmethod
    def _resolve_name(cls, value: Any, info: ValidationInfo) -> Any:
        assert info.field_name is not None
        annotation = cls.model_fields[info.field_name].annotation
        # A name may stand alone, be optional, or be one of several.
        literals = [a for a in (annotation, *get_args(annotation)) if get_origin(a) is Literal]
        if not literals:
            return value
        resolve = partial(choose, info.field_name, options=get_args(literals[0]))
        if isinstance(value, list | tuple):
            return tuple(resolve(str(name)) for name in value)
        return resolve(value) if isinstance(value, str) else value


def key_of(*parts: Any) -> str:
    """A hash of the canonical JSON of `parts`, which may hold `Settings`."""
    canonical = json.dumps(
        parts,
        sort_keys=True,
        separators=(",", ":"),
        default=lambda settings: settings.model_dump(mode="json", exclude_defaults=True),
    )
    return hashlib.sha256(canonical.encode()).hexdigest()[:24]


@cache
def source_version(*folders: str) -> str:
    """A hash of the code in these folders of `cas_core`; without any, of all of it."""
    digest = hashlib.sha256()
    for folder in folders or ("",):
        for path in sorted((_PACKAGE / folder).rglob("[!.]*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
