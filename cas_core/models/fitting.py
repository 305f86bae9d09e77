"""Finds a backbone and its classifier among a checkpoint's tensors. All must fit, or none loads.

1. Find the library's naming, and the wrapper's prefix, under which most of the backbone is there.
2. Set aside what only training uses, and second names for the same tensors.
3. What is left must be one linear layer on the backbone's features.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cas_core.errors import CasError
from cas_core.models.torchvision_names import torchvision_names

State = Mapping[str, Tensor]

# Parts of DomainBed's algorithms, of CIRL, and of timm's and Lightning's checkpoints.
_TRAINING_ONLY = re.compile(
    r"(^|\.)(discriminator|class_embeddings|update_count|q|masker\w*|state_dict_ema|criterion"
    r"|loss(_\w+)?|optimizer\w*|callbacks|mask_token|pooler)(\.|$)"
)
_IN_A_LIST = re.compile(r"(.*\b(?:layer\d\.|blocks\.|features\.|encoder_layer_))\d")
_IGNORE = "If they play no part in predicting, leave them out with --ignore."


class Fit(NamedTuple):
    backbone: dict[str, Tensor]  # under the model's own names
    rest: dict[str, Tensor]  # under the checkpoint's
    from_torchvision: bool  # never for a ResNet, whose names do not tell


def find_backbone(model: Any, state: State) -> Fit:
    """The model's weights, shaped as it takes them. Only the positions of a ViT may differ."""
    wanted = {k: v for k, v in model.state_dict().items() if "num_batches_tracked" not in k}
    own = {key: key for key in wanted}
    in_torchvision = {key: name for key, name in torchvision_names(model).items() if key in own}
    placed = [_placed(names, state) for names in (own, in_torchvision)]
    names = max(placed, key=lambda names: len(state.keys() & names.values()))
    if missing := [name for name in names.values() if name not in state]:
        raise CasError(
            f"It lacks {len(missing)} of the backbone's {len(names)} entries: {_some(missing)}. "
            f"It holds {_some(state.keys() - names.values() or state)}. Is --backbone right?"
        )
    found = {key: _shaped(state[name], wanted[key]) for key, name in names.items()}
    if misfits := [k for k in found if found[k].shape != wanted[k].shape and k != "pos_embed"]:
        shapes = (
            f"{names[key]} is {_shape(found[key])} and not {_shape(wanted[key])}" for key in misfits
        )
        raise CasError(
            f"{len(misfits)} of its entries have another shape than the backbone's: "
            f"{_some(shapes)}. Is --backbone right?"
        )
    used = {name: state[name] for name in names.values()}
    if broken := [name for name, tensor in used.items() if not tensor.isfinite().all()]:
        raise CasError(f"Its weights are not finite in {_some(broken)}.")
    rest = _distinct(state, used)
    # A deeper model of the same family has more blocks in the same numbered lists.
    lists = tuple({match[1] for name in used if (match := _IN_A_LIST.match(name))})
    if extra := [name for name in rest if name.startswith(lists)]:
        raise CasError(
            f"It has {len(extra)} entries that the backbone lacks: {_some(extra)}. "
            "Is --backbone right?"
        )
    return Fit(found, rest, names is placed[1])


def find_classifier(rest: State, feature_width: int) -> nn.Linear:
    weights = [
        name
        for name, tensor in rest.items()
        if name.endswith("weight") and tensor.ndim == 2 and tensor.shape[1] == feature_width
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
    if extra := rest.keys() - {weights[0], bias_name}:
        raise CasError(
            f"Besides a backbone and one linear classifier, it holds {_some(extra)}. {_IGNORE}"
        )
    bias = rest.get(bias_name, weight.new_zeros(len(weight)))
    if bias.shape != weight.shape[:1] or not (weight.isfinite().all() and bias.isfinite().all()):
        raise CasError(f"Its classifier {weights[0]} is not finite, or does not fit its bias.")
    return linear(weight.float(), bias.float())


def linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer


def _placed(names: dict[str, str], state: State) -> dict[str, str]:
    """The names behind the prefix under which most of them are found."""
    sought = set(names.values())
    prefixes = Counter(
        key[:start]
        for key in state
        if not _TRAINING_ONLY.search(key)
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in sought
    )
    prefix = max(prefixes, key=lambda each: (prefixes[each], -len(each)), default="")
    return {key: prefix + name for key, name in names.items()}


def _distinct(state: State, used: State) -> dict[str, Tensor]:
    """The other entries that may matter. DomainBed saves each under two names."""
    by_shape: dict[tuple[str, torch.Size], list[Tensor]] = {}
    rest = {}
    for name, tensor in {**used, **state}.items():
        if name not in used and (tensor.ndim == 0 or _TRAINING_ONLY.search(name)):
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
