"""Reads a safetensors or `torch.save` file, without running any code in it.

torch's `weights_only` loader imports nothing. Each class or function that it does not know, such as
an optimizer, a scheduler or a config, is given an inert stand-in that only holds its data.
"""

import argparse
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from cas_core.data.saved_models import shards_of
from cas_core.errors import CasError

StateDict = Mapping[str, Tensor]

_NUMPY_BUILDERS = {
    "scalar": np.float64().__reduce__()[0],
    "_reconstruct": np.zeros(0).__reduce__()[0],
}
_DEEPEST = 4  # levels of saved settings; objects may refer to each other in a circle
_OTHER_FORMATS = {
    ".onnx": "an ONNX",
    ".h5": "a Keras",
    ".keras": "a Keras",
    ".pb": "a TensorFlow",
    ".tflite": "a TensorFlow Lite",
    ".msgpack": "a Flax",
    ".pt2": "a torch.export",
    ".engine": "a TensorRT",
}
_SAVE_WEIGHTS = "Save the weights alone, with torch.save(model.state_dict(), path)."
# The plain data that training scripts save beside their weights, under each name it has had.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"},
    *(
        (builder, f"numpy.{core}.multiarray.{name}")
        for name, builder in _NUMPY_BUILDERS.items()
        for core in ("core", "_core")
    ),
    *((PurePosixPath, f"{module}.PosixPath") for module in ("pathlib", "pathlib._local")),
    *((PureWindowsPath, f"{module}.WindowsPath") for module in ("pathlib", "pathlib._local")),
]


class _InertDict:
    """A stand-in for a mapping. The loader sets items only in true dicts."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


class _InertObject(list[Any]):
    """A stand-in for any other object, which keeps its items and attributes."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else [state]:
            vars(self).update(part if isinstance(part, dict) else {})


def read_checkpoint(path: Path) -> Mapping[Any, Any]:
    """Return all that a file holds. The content tells the format, whatever the suffix."""
    return {key: value for shard in shards_of(path) for key, value in _read(shard).items()}


def _read(path: Path) -> Mapping[Any, Any]:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    unknown: list[str] = []
    try:
        if _is_torchscript(path):
            raise CasError(f"It is a TorchScript file, which holds code. {_SAVE_WEIGHTS}")
        content = load_file(path) if is_safetensors else _unpickled(path, unknown)
    except CasError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        if not unknown:
            raise _unreadable(path) from error
        content = {}
    if unknown and not (isinstance(content, Mapping) and any(tensors_in(content))):
        raise CasError(
            f"It holds a pickled {unknown[0]}, and loading that could run code. {_SAVE_WEIGHTS}"
        )
    if not isinstance(content, Mapping):
        raise CasError(f"It holds a {type(content).__name__}, and not a state dict.")
    return content


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _unreadable(path: Path) -> CasError:
    if kind := _OTHER_FORMATS.get(path.suffix.lower()):
        return CasError(f"It is {kind} file, and only PyTorch's weights are read. {_SAVE_WEIGHTS}")
    return CasError(
        "It is cut off, or is neither safetensors nor a state dict from torch.save with its "
        "default pickle protocol."
    )


def _unpickled(path: Path, unknown: list[str]) -> Any:
    """Load a pickle, and add to `unknown` the names that needed a stand-in."""
    try:
        return _with_stand_ins(path, unknown, lambda name: _InertDict)
    except (pickle.UnpicklingError, TypeError, ValueError):
        return _with_stand_ins(
            path, unknown, lambda name: _InertDict if "dict" in name.lower() else _InertObject
        )


def _with_stand_ins(path: Path, unknown: list[str], stand_in: Callable[[str], type]) -> Any:
    while True:
        # torch's message drops the module of a built-in.
        inert = [(stand_in(name), home + name) for name in unknown for home in ("", "builtins.")]
        try:
            with path.open("rb") as file, torch.serialization.safe_globals([*_HARMLESS, *inert]):
                return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            named = re.search(r"GLOBAL (\S+)", str(error))
            if not named or named[1] in unknown:
                raise
            unknown.append(named[1])


def plain(value: Any, depth: int = _DEEPEST) -> Any:
    """Return saved settings as dicts and lists, whichever class held them."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return value.tolist() if value.ndim <= 1 else None
    fields = getattr(value, "__dict__", {}) if not isinstance(value, type) else {}
    if omegaconf := fields.keys() & {"_content", "_val"}:
        return plain(fields[omegaconf.pop()], depth)
    if isinstance(value, Mapping) or fields:
        items = {**fields, **value} if isinstance(value, Mapping) else fields
        return {key: plain(item, depth - 1) for key, item in items.items()} if depth else None
    if isinstance(value, list | tuple):
        return [plain(item, depth - 1) for item in value] if depth else None
    return value


def state_dicts_in(content: Mapping[Any, Any], place: str = "") -> Iterator[tuple[str, StateDict]]:
    """Yield each state dict within, after its place in the file, such as `model_dict.`."""
    tensors = {str(key): value for key, value in content.items() if isinstance(value, Tensor)}
    # Other tensors are an optimizer's state, or a log.
    if any(key.rpartition(".")[2] == "weight" for key in tensors):
        yield place, tensors
    for key, value in content.items():
        if isinstance(value, Mapping):
            yield from state_dicts_in(value, f"{place}{key}.")


def tensors_in(content: Mapping[Any, Any]) -> Iterator[tuple[str, Tensor]]:
    """Yield the entries of every state dict within, under names such as `model_dict.fc.bias`."""
    for place, state in state_dicts_in(content):
        yield from ((place + key, tensor) for key, tensor in state.items())
