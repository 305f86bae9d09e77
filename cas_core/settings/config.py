"""A request as a TOML file, whose keys are the command's flags."""

import os
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from cas_core.errors import CasError
from cas_core.settings.backbones import hub_repository
from cas_core.settings.names import choose
from cas_core.settings.requests import Request

# The fields of requests that hold paths.
PATHS = (
    "data",
    "weights",
    "images",
    "class_map",
    "checkpoint",
    "folder",
    "class_list",
    "factory",
    "validation",
    "reference",
)


def request_from(kind: type[Request], typed: dict[str, Any], config: Path | None) -> Request:
    """Return the request of some flags and a TOML file. A typed flag wins, key by key."""
    values = read_config(config, kind) if config else {}
    for name, value in typed.items():
        both = isinstance(values.get(name), dict) and isinstance(value, dict)
        values[name] = values[name] | value if both else value
    return kind.parse(**values)


def read_config(path: Path, kind: type[Request]) -> dict[str, Any]:
    """Return the fields that a file sets. Its relative paths start from its own folder."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CasError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise CasError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return anchored(parse_config(text, kind, str(path)), path.parent)


def parse_config(text: str, kind: type[Request], source: str) -> dict[str, Any]:
    """Return the fields that some TOML sets. Messages call it `source`."""
    try:
        written = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = " Put a path with backslashes in single quotes." if "\\" in text else ""
        raise CasError(f"{source} is not valid TOML: {error}.{hint}") from error
    values = {}
    for key, value in written.items():
        name = choose("setting", key, kind.model_fields)
        if name in values:
            raise CasError(f"{source} sets {name.strip('_')!r} twice.")
        values[name] = value
    return values


def as_config(request: Request) -> str:
    """Return the TOML that gives a request."""
    values = request.model_dump(mode="json", exclude_defaults=True)
    return tomli_w.dumps({name.strip("_"): value for name, value in values.items()})


def anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return a request's values, with relative paths started from `folder`."""

    def anchor(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [anchor(name, each) for each in value]
        may_be_on_hub = isinstance(value, str) and name in ("checkpoint", "weights", "reference")
        if name == "reference" and value == "none":
            return value
        if may_be_on_hub and (repository := hub_repository(value, folder)):
            return f"hf://{repository}"
        if isinstance(value, str) and value.strip() and "://" not in value:
            return str(folder / os.path.expanduser(value))  # noqa: PTH111 - it never raises
        return value

    return {name: anchor(name, value) if name in PATHS else value for name, value in values.items()}
