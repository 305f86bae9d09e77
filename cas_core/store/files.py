"""Reading and writing the two kinds of file in a study: JSON, and safetensors with a header."""

import json
import os
import secrets
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cas_core.errors import CasError

Arrays = dict[str, NDArray[Any]]
Record = TypeVar("Record", bound=BaseModel)

PARTIAL_SUFFIX = ".partial"
_REDO = "Run the study again to redo it."


class DamagedFile(CasError):
    def __init__(self, path: Path, cause: str = "", remedy: str = _REDO) -> None:
        super().__init__(path, cause, remedy)
        self.path, self.cause, self.remedy = path, cause, remedy

    def __str__(self) -> str:
        return f"{self.path} is damaged{self.cause and f' ({self.cause})'}. {self.remedy}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name that becomes `path` on success, so no reader ever sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_record(path: Path, record: BaseModel) -> None:
    write_bytes(path, record.model_dump_json(indent=1).encode())


def read_record(path: Path, kind: type[Record], remedy: str = _REDO) -> Record:
    try:
        return kind.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise DamagedFile(path, "it is not UTF-8 text", remedy) from error
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise DamagedFile(path, cause, remedy) from error
    except CasError as error:  # a name that the settings do not know
        raise DamagedFile(path, str(error).rstrip("."), remedy) from error


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]], header: Any = None) -> None:
    """Write arrays with a JSON header, and a checksum that `read_arrays` verifies."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    # One metadata entry, because safetensors writes several in no fixed order.
    metadata = {"cas": json.dumps({"checksum": checksum(contiguous), "header": header})}
    write_bytes(path, save(contiguous, metadata))


def read_header(path: Path) -> Any:
    with _naming_damage(path), safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["cas"])["header"]


def read_arrays(path: Path) -> Arrays:
    with _naming_damage(path), safe_open(path, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        if checksum(arrays) != json.loads(file.metadata()["cas"])["checksum"]:
            raise DamagedFile(path)
        return arrays


def checksum(arrays: Arrays) -> int:
    crc = 0
    for name in sorted(arrays):
        crc = zlib.crc32(np.ravel(arrays[name]).view(np.uint8).data, crc)
    return crc


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(path) from error
