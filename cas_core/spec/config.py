"""An order as a TOML file, whose keys are the command's flags."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from cas_core.errors import CasError
from cas_core.spec.names import choose
from cas_core.spec.orders import Order

_PATHS = ("data", "weights", "images")


def read_config(path: Path, kind: type[Order]) -> dict[str, Any]:
    """The fields that a file sets. Its relative paths start from the file's own folder."""
    try:
        written = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise CasError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        hint = " Put a path with backslashes in single quotes." if "\\" in str(error) else ""
        raise CasError(f"{path} is not valid TOML: {error}.{hint}") from error
    values = {choose("setting", key, kind.model_fields): value for key, value in written.items()}
    for name in _PATHS:
        if isinstance(values.get(name), str) and "://" not in values[name]:
            values[name] = str(path.parent / Path(values[name]).expanduser())
    return values


def as_config(order: Order) -> str:
    values = order.model_dump(mode="json", exclude_defaults=True)
    return tomli_w.dumps({name.strip("_"): value for name, value in values.items()})
