"""Reads and writes the two kinds of file in a study: JSON records, and safetensors with a header.

A file is written under a temporary name and then renamed, so no reader ever sees half of one.
Arrays carry a checksum. What goes wrong becomes one line: a `DamagedFile`, or which disk is full.
"""

import errno
import json
import os
import secrets
import shutil
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import humanize
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cas_core.errors import CasError, is_out_of_memory

Arrays = dict[str, NDArray[Any]]
Record = TypeVar("Record", bound=BaseModel)
Result = TypeVar("Result")

PARTIAL_SUFFIX = ".partial"
_NAME_KEPT = 56  # characters of up to four bytes, so that a temporary name fits in 255
# Seconds to wait, one after another, for a file that Windows holds open.
_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2) if sys.platform == "win32" else ()
_ROWS_VERIFIED = 8192  # at once
_REDO = "Run the study again to redo it."


def free_bytes(path: Path) -> int:
    """Return the room on the disk that holds `path`, or would."""
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


def bytes_in(folder: Path) -> int:
    """Return the size of all files under a folder."""
    return sum(status.st_size for _, status in files_in(folder))


def files_in(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield each file under a folder, with its status. Files may come and go meanwhile."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            try:
                yield path, path.lstat()
            except FileNotFoundError:
                continue


def size_words(size: float) -> str:
    """Return a number of bytes in words, such as `1.2 GB`."""
    return humanize.naturalsize(size)


def is_full(error: BaseException) -> bool:
    """Return whether an error says that a disk or a quota is full."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Give a full disk's error this path, so that `explain_error` can say which disk it is."""
    try:
        yield
    except OSError as error:
        if is_full(error) and error.filename is None:
            error.filename = str(path)
        raise


def explain_error(error: BaseException) -> str:
    """Return one line on why work stopped."""
    if is_full(error):
        file = getattr(error, "filename", None)
        disk = f"The disk that holds {Path(file).parent}" if isinstance(file, str) else "A disk"
        return f"{disk} is full. Finished work is kept: make room, and run the same command again."
    if isinstance(error, MemoryError) or is_out_of_memory(error):
        return "It ran out of memory. Use a smaller image size, batch size or backbone."
    words = str(error) if isinstance(error, CasError | OSError) else repr(error)
    return words.partition("\n")[0]


class DamagedFile(CasError):
    """A stored file cannot be read. The message names it, the cause and the remedy."""

    def __init__(self, path: Path, cause: str = "", remedy: str = _REDO) -> None:
        super().__init__(path, cause, remedy)
        self.path, self.cause, self.remedy = path, cause, remedy

    def __str__(self) -> str:
        cause = f" ({self.cause})" if self.cause else ""
        return f"{self.path} is damaged{cause}. {self.remedy}"


class MissingFile(DamagedFile):
    """A file that a study cannot do without is not there."""

    def __str__(self) -> str:
        return f"{self.path} is missing. {self.remedy}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:_NAME_KEPT]}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with writing_to(path):
            yield partial
        _once_free(lambda: partial.replace(path))
    finally:
        partial.unlink(missing_ok=True)


def _once_free(act: Callable[[], Result]) -> Result:
    """Windows refuses to replace a file that is open, and to open one that is being replaced."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return act()
        time.sleep(pause)
    return act()


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file whole, and flush it to the disk."""
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_record(path: Path, record: BaseModel) -> None:
    """Write a record as JSON, with every field."""
    write_bytes(path, record.model_dump_json(indent=1).encode())


def read_record(
    path: Path,
    kind: type[Record],
    remedy: str = _REDO,
    migrate: Callable[[Any], Any] | None = None,
) -> Record:
    """Read a JSON record, or raise `DamagedFile`. `migrate` brings an older one up to date."""
    try:
        text = _once_free(lambda: path.read_text(encoding="utf-8-sig"))
        if migrate:
            # Where it is malformed, validating it as it is names the fault.
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                text = json.dumps(migrate(json.loads(text)))
        return kind.model_validate_json(text)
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
    """Read the header that `write_arrays` was given."""
    with _naming_damage(path), safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["cas"])["header"]


def read_arrays(path: Path) -> Arrays:
    """Read all of a file's arrays, and verify their checksum."""
    with _naming_damage(path), safe_open(path, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        if checksum(arrays) != json.loads(file.metadata()["cas"])["checksum"]:
            raise DamagedFile(path)
        return arrays


def read_rows(path: Path, name: str, rows: slice = slice(None)) -> NDArray[Any]:
    """Read some rows of one array. Nothing is checked: that is for `verify_arrays`."""
    with _naming_damage(path), safe_open(path, "numpy") as file:
        stored = file.get_slice(name)
        shape = stored.get_shape()
        if not (shape and shape[0]):  # these cannot be sliced
            return file.get_tensor(name)
        return stored[slice(*rows.indices(shape[0])[:2])]


def read_slices(path: Path, name: str, places: Iterable[int]) -> NDArray[Any]:
    """Read some places along one array's second axis. As with `read_rows`, nothing is checked."""
    with _naming_damage(path), safe_open(path, "numpy") as file:
        stored = file.get_slice(name)
        return np.concatenate([stored[:, place : place + 1] for place in places], axis=1)


def verify_arrays(path: Path) -> None:
    """Raise what `read_arrays` would, without holding the whole file in memory."""
    with _naming_damage(path), safe_open(path, "numpy") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.offset_keys()}
        lengths = {name: shape[0] if shape else 1 for name, shape in shapes.items()}
        pieces = (
            read_rows(path, name, slice(start, start + _ROWS_VERIFIED))
            for name in sorted(shapes)
            for start in range(0, lengths[name], _ROWS_VERIFIED)
        )
        if _crc(pieces) != json.loads(file.metadata()["cas"])["checksum"]:
            raise DamagedFile(path)


def checksum(arrays: Arrays) -> int:
    """Return the CRC-32 of the arrays' bytes, in the order of their names."""
    return _crc(arrays[name] for name in sorted(arrays))


def _crc(arrays: Iterable[NDArray[Any]]) -> int:
    crc = 0
    for array in arrays:
        crc = zlib.crc32(np.ravel(array).view(np.uint8).data, crc)
    return crc


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(path) from error
