"""Reads the tensors of a safetensors or `torch.save` file, without running any code in it."""

import argparse
import pickle
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from cas_core.errors import CasError

_NUMPY_BUILDERS = {
    "scalar": np.float64().__reduce__()[0],
    "_reconstruct": np.zeros(0).__reduce__()[0],
}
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
    (OrderedDict, "pytorch_lightning.utilities.parsing.AttributeDict"),
    (OrderedDict, "lightning_fabric.utilities.data.AttributeDict"),
    (OrderedDict, "lightning.fabric.utilities.data.AttributeDict"),
]


def read_checkpoint(path: Path) -> Mapping[Any, Any]:
    """All that the file holds. The content tells the format, whatever the file's suffix."""
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        if is_safetensors:
            return load_file(path)
        with path.open("rb") as file, torch.serialization.safe_globals(_HARMLESS):
            content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if pickled := re.search(r"GLOBAL (\S+)", str(error)):
            raise CasError(
                f"It holds a pickled {pickled[1]}, and loading that could run code. "
                "Save the weights alone, with torch.save(model.state_dict(), path)."
            ) from error
        raise _unreadable() from error
    except (SafetensorError, RuntimeError, OSError, EOFError, LookupError, ValueError) as error:
        raise _unreadable() from error
    if not isinstance(content, Mapping):
        raise CasError(f"It holds a {type(content).__name__}, and not a state dict.")
    return content


def tensors_in(content: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """The entries of every state dict within, under dotted names such as `model_dict.fc.bias`."""
    tensors = {str(key): value for key, value in content.items() if isinstance(value, Tensor)}
    # Other tensors are an optimizer's state, or a log.
    if any(key.rpartition(".")[2] == "weight" for key in tensors):
        yield from ((prefix + key, tensor) for key, tensor in tensors.items())
    for key, value in content.items():
        if isinstance(value, Mapping):
            yield from tensors_in(value, f"{prefix}{key}.")


def _unreadable() -> CasError:
    return CasError("It is cut off, or is neither safetensors nor a state dict from torch.save.")
