"""Reads the tensors of a safetensors or `torch.save` file, without running any code in it.

torch's `weights_only` loader imports nothing. Each class or function that it does not know, such
as an optimizer, a scheduler or a config, is given an inert stand-in that only holds its data.

Finds a backbone and its classifier among a checkpoint's tensors. All must fit, or none loads.

1. Of the weights and a moving average of them, keep one.
2. Find the library's naming, and the wrapper's prefix, under which most of the backbone is there.
3. Set aside what only training uses, and second names for the same tensors.
4. What is left must be one linear layer on the backbone's features.
"""

import argparse
import pickle
import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cas_core.data.saved_models import shards_of
from cas_core.engine.networks.readout import classifier
from cas_core.engine.networks.weight_names import torchvision_names
from cas_core.errors import CasError

_NUMPY_BUILDERS = {
    "scalar": np.float64().__reduce__()[0],
    "_reconstruct": np.zeros(0).__reduce__()[0],
}
_DEEPEST = 4


State = Mapping[str, Tensor]

# Parts of DomainBed's algorithms, of CIRL, of Inception, and of Lightning's checkpoints.
_TRAINING_ONLY = re.compile(
    r"(^|\.)(discriminator|class_embeddings|update_count|q$|network_s|masker\w*|criterion"
    r"|loss(_\w+)?|optimizer\w*|callbacks|current_model_state|mask_token|pooler|AuxLogits)(\.|$)"
)
_AVERAGE = re.compile(r".*?((?<![a-z])(ema|swa|sma|avg|averaged?|shadow)|EMA|Ema)(?![a-z])[^.]*\.?")
_IN_A_LIST = re.compile(r"(?!classifier)(.+?[._])\d+\.")
_IGNORE = "If they play no part in predicting, leave them out with --ignore."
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
    """The loader sets items only in true dicts, whose state must then be a dict too."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


class _InertObject(list[Any]):
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else [state]:
            vars(self).update(part if isinstance(part, dict) else {})


def read_checkpoint(path: Path) -> Mapping[Any, Any]:
    """All that the file holds. The content tells the format, whatever the file's suffix."""
    return {key: value for shard in shards_of(path) for key, value in _read(shard).items()}


def _read(path: Path) -> Mapping[Any, Any]:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    unknown: list[str] = []
    try:
        content = load_file(path) if is_safetensors else _unpickled(path, unknown)
    except Exception as error:  # a damaged pickle can raise anything
        if not unknown:
            raise _unreadable() from error
        content = {}
    if unknown and not (isinstance(content, Mapping) and any(tensors_in(content))):
        raise CasError(
            f"It holds a pickled {unknown[0]}, and loading that could run code. "
            "Save the weights alone, with torch.save(model.state_dict(), path)."
        )
    if not isinstance(content, Mapping):
        raise CasError(f"It holds a {type(content).__name__}, and not a state dict.")
    return content


def _unpickled(path: Path, unknown: list[str]) -> Any:
    """Adds to `unknown` the names that needed a stand-in."""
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
    """Saved settings as dicts and lists, whichever class held them."""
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
    return CasError(
        "It is cut off, or is neither safetensors nor a state dict from torch.save with its "
        "default pickle protocol."
    )


class Fit(NamedTuple):
    backbone: dict[str, Tensor]  # under the model's own names
    rest: dict[str, Tensor]  # under the checkpoint's
    from_torchvision: bool  # never for a ResNet, whose names do not tell
    set_aside: list[str]  # the parts that only training is taken to use


def split_average(state: State) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The weights and their moving average, which is empty unless the state holds both.

    A layer may have such a name too, so an average must be about as large as the rest.
    """
    roots = {key: match[0] for key in state if (match := _AVERAGE.match(key))}
    others = sum(tensor.numel() for key, tensor in state.items() if key not in roots)
    sizes = Counter[str]()
    for key, root in roots.items():
        # mmcv flattens each name, so that `ema_` is all that its entries share.
        roots[key] = root if root.endswith(".") else ""
        sizes[roots[key]] += state[key].numel()
    copies = {root for root, size in sizes.items() if others / 4 <= size <= others * 4}
    average = {key: state[key] for key, root in roots.items() if root in copies}
    return {key: tensor for key, tensor in state.items() if key not in average}, average


def find_backbone(model: Any, state: State, resizable: Collection[str] = ()) -> Fit:
    """The model's weights, shaped as it takes them. Only the `resizable` may differ."""
    wanted = {k: v for k, v in model.state_dict().items() if "num_batches_tracked" not in k}
    own = {key: key for key in wanted}
    in_torchvision = {key: name for key, name in torchvision_names(model).items() if key in own}
    namings = [own, in_torchvision, _numbered(model, own), *map(_unwrapped, (own, in_torchvision))]
    prefixes = [_prefix(naming, state) for naming in namings]
    placed = [
        {key: prefix + name for key, name in naming.items()}
        for prefix, naming in zip(prefixes, namings, strict=True)
    ]
    best = max(range(len(placed)), key=lambda i: len(state.keys() & placed[i].values()))
    names, prefix = placed[best], prefixes[best]
    if missing := [name for name in names.values() if name not in state]:
        raise CasError(
            f"It lacks {len(missing)} of the backbone's {len(names)} entries: {_some(missing)}. "
            f"It holds {_some(state.keys() - names.values() or state)}. Is --backbone right?"
        )
    found = {key: _shaped(state[name], wanted[key]) for key, name in names.items()}
    if misfits := [k for k in found if found[k].shape != wanted[k].shape and k not in resizable]:
        shapes = (
            f"{names[key]} is {_shape(found[key])} and not {_shape(wanted[key])}" for key in misfits
        )
        raise CasError(
            f"{len(misfits)} of its entries have another shape than the backbone's: "
            f"{_some(shapes)}. Is --backbone right?"
        )
    used = {name: state[name] for name in names.values()}
    unbounded = {names[key] for key in names if not wanted[key].isfinite().all()}  # a mask or limit
    if broken := [k for k, v in used.items() if k not in unbounded and not v.isfinite().all()]:
        raise CasError(f"Its weights are not finite in {_some(broken)}.")
    # Older versions of a library saved buffers that it now computes.
    computed = {prefix + name for name, _ in model.named_buffers()} - used.keys()
    rest = _distinct({k: v for k, v in state.items() if k not in computed}, used)
    # A deeper model of the same family has more blocks in the same numbered lists.
    in_lists = map(_IN_A_LIST.match, namings[best].values())
    lists = tuple({prefix + match[1] for match in in_lists if match})
    if extra := [name for name in rest if name.startswith(lists)]:
        raise CasError(
            f"It has {len(extra)} entries that the backbone lacks: {_some(extra)}. "
            "Is --backbone right?"
        )
    unused = (key for key in state if key not in used and "num_batches_tracked" not in key)
    aside = {m[2] if (m := _TRAINING_ONLY.search(k)) else k for k in unused if _is_aside(k, state)}
    return Fit(found, rest, best in (1, 4), sorted(aside))


def find_classifier(rest: State, feature_width: int) -> nn.Linear:
    weights = [
        name
        for name, tensor in rest.items()
        if name.endswith("weight") and tensor.shape[1:] in ((feature_width,), (feature_width, 1, 1))
    ]
    if not weights:
        others = (f"{name} ({_shape(tensor)})" for name, tensor in rest.items())
        raise CasError(
            f"It has no linear classifier on the backbone's {feature_width} features"
            f"{f', only {_some(others)}' if rest else ''}."
        )
    if len(weights) > 1:
        raise CasError(
            f"Any of {_some(weights)} may be its classifier. Drop the rest with --ignore."
        )
    weight, bias_name = rest[weights[0]], weights[0].removesuffix("weight") + "bias"
    require_nothing_else(rest.keys() - {weights[0], bias_name})
    bias = rest.get(bias_name, weight.new_zeros(len(weight)))
    if bias.shape != weight.shape[:1] or not (weight.isfinite().all() and bias.isfinite().all()):
        raise CasError(f"Its classifier {weights[0]} is not finite, or does not fit its bias.")
    return classifier(weight.flatten(1).float(), bias.float())


def require_nothing_else(extra: Collection[str]) -> None:
    if extra:
        raise CasError(f"Besides the model and its classifier, it holds {_some(extra)}. {_IGNORE}")


def _numbered(model: nn.Module, names: dict[str, str]) -> dict[str, str]:
    """As in `nn.Sequential(*model.children())`."""
    numbers = {child: str(number) for number, (child, _) in enumerate(model.named_children())}
    parts = {key: name.partition(".") for key, name in names.items()}
    return {key: numbers.get(top, top) + dot + rest for key, (top, dot, rest) in parts.items()}


def _unwrapped(names: dict[str, str]) -> dict[str, str]:
    """As when a wrapper holds `model.features`, and that has every weight."""
    if len({name.partition(".")[0] for name in names.values()}) > 1:
        return names
    return {key: name.partition(".")[2] for key, name in names.items()}


def _prefix(names: dict[str, str], state: State) -> str:
    """The one behind which most of the names are found."""
    sought = set(names.values())
    prefixes = Counter(
        key[:start]
        for key in state
        if not _TRAINING_ONLY.search(key)
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in sought
    )
    return max(prefixes, key=lambda each: (prefixes[each], -len(each)), default="")


def _is_aside(name: str, state: State) -> bool:
    return state[name].ndim == 0 or bool(_TRAINING_ONLY.search(name))


def _distinct(state: State, used: State) -> dict[str, Tensor]:
    """The other entries that may matter. DomainBed saves each under two names."""
    by_shape: dict[tuple[str, torch.Size], list[Tensor]] = {}
    rest = {}
    for name, tensor in {**used, **state}.items():
        if name not in used and _is_aside(name, state):
            continue
        alike = by_shape.setdefault((name.rpartition(".")[2], tensor.shape), [])
        if name not in used and not any(torch.equal(tensor, other) for other in alike):
            rest[name] = tensor
        alike.append(tensor)
    return rest


def _shaped(tensor: Tensor, like: Tensor) -> Tensor:
    """torchvision has linear layers where timm's VGG has convolutions, and pads some shapes."""
    alike = tensor.ndim != like.ndim and tensor.numel() == like.numel()
    return tensor.reshape(like.shape) if alike and len(tensor) == len(like) else tensor


def _shape(tensor: Tensor) -> str:
    return " × ".join(map(str, tensor.shape))


def _some(names: Iterable[str]) -> str:
    every = sorted(names)
    return (
        ", ".join(every[:3]) + (f" and {len(every) - 3} more" if len(every) > 3 else "") or "none"
    )
