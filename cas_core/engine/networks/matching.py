"""Finds a backbone and its classifier among a checkpoint's tensors. All must fit, or none loads.

1. Of the weights and a moving average of them, keep one.
2. Find the library's naming, and the wrapper's prefix, under which most of the backbone is there.
3. Set aside what only training uses, and second names for the same tensors.
4. What is left must be one linear layer on the backbone's features.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cas_core.engine.networks.checkpoints import StateDict
from cas_core.engine.networks.weight_names import torchvision_names
from cas_core.errors import CasError

# Parts of DomainBed's algorithms, of CIRL, of Inception, and of Lightning's checkpoints.
_TRAINING_ONLY = re.compile(
    r"(^|\.)(discriminator|class_embeddings|update_count|q$|network_s|masker\w*|criterion"
    r"|loss(_\w+)?|optimizer\w*|callbacks|current_model_state|mask_token|pooler|AuxLogits)(\.|$)"
)
# The start of a key, up to and with a part that names a moving average.
_AVERAGE = re.compile(r".*?((?<![a-z])(ema|swa|sma|avg|averaged?|shadow)|EMA|Ema)(?![a-z])[^.]*\.?")
# The start of a key, up to the number of an item in a list of blocks.
_IN_A_LIST = re.compile(r"(?!classifier)(.+?[._])\d+\.")
_IGNORE = "If they play no part in predicting, leave them out with --ignore."


class MatchedWeights(NamedTuple):
    """A checkpoint's tensors, parted into the backbone's and the rest."""

    backbone: dict[str, Tensor]  # under the model's own names
    rest: dict[str, Tensor]  # under the checkpoint's
    from_torchvision: bool  # never for a ResNet, whose names do not tell
    set_aside: list[str]  # the parts that only training is taken to use


def split_average(state: StateDict) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the weights and their moving average, which is empty unless the state holds both.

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


def find_backbone(model: Any, state: StateDict, resizable: Collection[str] = ()) -> MatchedWeights:
    """Return the model's weights, shaped as it takes them. Only the `resizable` may differ."""
    wanted = {k: v for k, v in model.state_dict().items() if "num_batches_tracked" not in k}
    naming, prefix, from_torchvision = _best_naming(model, wanted, state)
    names = {key: prefix + name for key, name in naming.items()}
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
    in_lists = map(_IN_A_LIST.match, naming.values())
    lists = tuple({prefix + match[1] for match in in_lists if match})
    if extra := [name for name in rest if name.startswith(lists)]:
        raise CasError(
            f"It has {len(extra)} entries that the backbone lacks: {_some(extra)}. "
            "Is --backbone right?"
        )
    return MatchedWeights(found, rest, from_torchvision, _set_aside(state, used))


def find_classifier(rest: StateDict, feature_width: int) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of the one linear layer that is left beside the backbone."""
    weights = [
        name
        for name, tensor in rest.items()
        if name.endswith("weight") and tensor.shape[1:] in ((feature_width,), (feature_width, 1, 1))
    ]
    if not weights:
        others = (f"{name} ({_shape(tensor)})" for name, tensor in rest.items())
        only = f", only {_some(others)}" if rest else ""
        raise CasError(
            f"It has no linear classifier on the backbone's {feature_width} features{only}."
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
    return weight.flatten(1).float(), bias.float()


def require_nothing_else(extra: Collection[str]) -> None:
    """Refuse a checkpoint with entries that nothing accounts for."""
    if extra:
        raise CasError(f"Besides the model and its classifier, it holds {_some(extra)}. {_IGNORE}")


def _best_naming(
    model: nn.Module, keys: Iterable[str], state: StateDict
) -> tuple[dict[str, str], str, bool]:
    """Return the names and the prefix that find most of the keys, and if they are torchvision's."""
    own = {key: key for key in keys}
    theirs = {key: name for key, name in torchvision_names(model).items() if key in own}
    namings = [
        (own, False),
        (theirs, True),
        (_numbered(model, own), False),
        (_unwrapped(own), False),
        (_unwrapped(theirs), True),
    ]
    placed = [(names, _prefix(names, state), are_theirs) for names, are_theirs in namings]

    def entries_found(candidate: tuple[dict[str, str], str, bool]) -> int:
        names, prefix, _ = candidate
        return sum(prefix + name in state for name in set(names.values()))

    return max(placed, key=entries_found)


def _numbered(model: nn.Module, names: dict[str, str]) -> dict[str, str]:
    """Return the names as they are in `nn.Sequential(*model.children())`."""
    numbers = {child: str(number) for number, (child, _) in enumerate(model.named_children())}
    parts = {key: name.partition(".") for key, name in names.items()}
    return {key: numbers.get(top, top) + dot + rest for key, (top, dot, rest) in parts.items()}


def _unwrapped(names: dict[str, str]) -> dict[str, str]:
    """Return the names as they are when a wrapper holds the one child that has every weight."""
    if len({name.partition(".")[0] for name in names.values()}) > 1:
        return names
    return {key: name.partition(".")[2] for key, name in names.items()}


def _prefix(names: dict[str, str], state: StateDict) -> str:
    """Return the prefix behind which most of the names are found."""
    sought = set(names.values())
    prefixes = Counter(
        key[:start]
        for key in state
        if not _TRAINING_ONLY.search(key)
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in sought
    )
    return max(prefixes, key=lambda each: (prefixes[each], -len(each)), default="")


def _set_aside(state: StateDict, used: StateDict) -> list[str]:
    """Return the names of the parts that only training is taken to use."""
    parts = set()
    for key in state.keys() - used.keys():
        if _is_aside(key, state) and "num_batches_tracked" not in key:
            known = _TRAINING_ONLY.search(key)
            parts.add(known[2] if known else key)
    return sorted(parts)


def _is_aside(name: str, state: StateDict) -> bool:
    return state[name].ndim == 0 or bool(_TRAINING_ONLY.search(name))


def _distinct(state: StateDict, used: StateDict) -> dict[str, Tensor]:
    """Return the unused entries that may matter, once each. DomainBed saves each twice."""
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
    """Reshape a tensor that differs only in form, as torchvision's linear layers in VGG do."""
    alike = tensor.ndim != like.ndim and tensor.numel() == like.numel()
    return tensor.reshape(like.shape) if alike and len(tensor) == len(like) else tensor


def _shape(tensor: Tensor) -> str:
    return " × ".join(map(str, tensor.shape))


def _some(names: Iterable[str]) -> str:
    every = sorted(names)
    if len(every) > 3:
        return f"{', '.join(every[:3])} and {len(every) - 3} more"
    return ", ".join(every) or "none"
