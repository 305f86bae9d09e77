"""Writes an added model's state dict again, under the keys that its checkpoint had.

Reading a checkpoint renames, joins and leaves out entries. So that none of this has to be undone,
each saved entry is looked up by its values among the tensors that the study keeps, and the few
that are not there are kept as well. A repair changes only the head, and that change is added to
the checkpoint's own last layer.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from cas_core.engine.networks.checkpoints import StateDict, state_dicts_in
from cas_core.errors import CasError
from cas_core.settings.added import KEPT_EXTRA, SavedEntry, SavedKeys, SavedLayer


def find_saved_keys(
    content: Mapping[Any, Any],
    chosen: Iterable[str],
    kept: StateDict,
    layers: Sequence[tuple[Tensor, float]],
) -> tuple[SavedKeys, dict[str, Tensor]]:
    """Return where each saved entry lies among the kept tensors, and the further ones to keep.

    Args:
        content: all that the checkpoint holds.
        chosen: the full names of the entries that were read, which tell weights from an average.
        kept: the backbone's tensors, as the study keeps them.
        layers: the weight of each linear layer that gives the logits, and its share in them.
    """
    places = _places(kept)
    heads, column = {}, 0
    for weight, share in layers:
        heads[_digest(weight)] = share, column
        column += weight.shape[1]
    state_dicts, head, extra = {}, [], {}
    wanted, chosen = places.keys() | heads.keys(), set(chosen)
    for place, state in state_dicts_in(content):
        digests = {key: _digest(tensor) for key, tensor in state.items()}
        weights = {digests[k] for k in state if state[k].ndim > 1 and place + k in chosen}
        if not weights & wanted:  # it is a copy, or belongs to training
            continue
        wanted -= weights
        entries = {}
        for key, tensor in state.items():
            name, start = places.get(digests[key], (KEPT_EXTRA + place + key, 0))
            if name not in kept:
                is_exotic = tensor.dtype == torch.bfloat16  # NumPy lacks it
                extra[name] = tensor.detach().float() if is_exotic else tensor.detach()
            dtype = str(tensor.dtype).removeprefix("torch.")
            entries[key] = SavedEntry(name, start, tuple(tensor.shape), dtype)
            if digests[key] in heads and tensor.ndim > 1:
                head.append(SavedLayer(place, key, *heads[digests[key]]))
        state_dicts[place] = entries
    if wanted & heads.keys():  # a layer computes its weight, as under weight normalisation
        head = []
    return SavedKeys(state_dicts=state_dicts, head=tuple(head)), extra


def saved_state(keys: SavedKeys, kept: StateDict, change: tuple[Tensor, Tensor]) -> dict[str, Any]:
    """Return the checkpoint's state dict, with `change` added to its head's weight and bias.

    A model that was saved as several state dicts, such as an encoder and a classifier, is
    returned as a dict of those.
    """
    state_dicts = {
        place: {key: _entry(kept, entry) for key, entry in entries.items()}
        for place, entries in keys.state_dicts.items()
    }
    if any(part.any() for part in change):
        if not keys.head:
            raise CasError("Its last layer is no plain linear one, so the new head has no keys.")
        for layer in keys.head:
            _change_layer(state_dicts[layer.state_dict], layer, *change)
    if len(state_dicts) == 1:
        return next(iter(state_dicts.values()))
    return {place.removesuffix("."): state for place, state in state_dicts.items()}


def _change_layer(
    state: dict[str, Tensor], layer: SavedLayer, weight: Tensor, bias: Tensor
) -> None:
    saved, bias_key = state[layer.weight], layer.weight.removesuffix("weight") + "bias"
    if len(saved) == 1:  # its one logit is the second class's less the first's
        weight, bias = weight.diff(dim=0), bias.diff(dim=0)
    own = weight[:, layer.column : layer.column + saved.shape[1]]
    saved += own.reshape(saved.shape) / layer.share
    if layer.column == 0 and bias.any():
        if bias_key not in state:
            raise CasError("Its last layer has no bias, and the new head needs one.")
        state[bias_key] += bias / layer.share


def _places(kept: StateDict) -> dict[bytes, tuple[str, int]]:
    """Return each kept tensor's name by its values, and those of q, k and v where they join."""
    places = {}
    for name, tensor in kept.items():
        places[_digest(tensor)] = name, 0
        if ".qkv." in name and tensor.numel() % 3 == 0:
            for number, part in enumerate(tensor.flatten().chunk(3)):
                places[_digest(part)] = name, number * len(part)
    return places


def _entry(kept: StateDict, entry: SavedEntry) -> Tensor:
    values = kept[entry.tensor].flatten()[entry.start :][: torch.Size(entry.shape).numel()]
    dtype = getattr(torch, entry.dtype, None)
    if not isinstance(dtype, torch.dtype):
        raise CasError(f"Its kept weights name an unknown type, {entry.dtype!r}.")
    return values.reshape(entry.shape).to(dtype, copy=True)


def _digest(tensor: Tensor) -> bytes:
    """Return a hash of the values, whatever their shape and whether they were saved as halves."""
    if tensor.dtype in (torch.float16, torch.bfloat16):
        tensor = tensor.float()
    values = tensor.detach().contiguous().numpy()
    return hashlib.sha256(values.dtype.str.encode() + values.tobytes()).digest()
