"""The keywords with which timm builds the model that a checkpoint's weights belong to."""

import math
from collections.abc import Mapping
from typing import Any

from timm.models import VisionTransformer
from torch import Tensor, nn

from cas_core.models.architectures import is_plain_vit

State = Mapping[str, Tensor]


def pooling_of(model: Any) -> str | None:
    head = getattr(model, "head", None)
    places = [(head, "global_pool"), (head, "pool_type"), (model, "global_pool")]
    pools = (getattr(owner, name, None) for owner, name in places)
    kinds = (getattr(pool, "pool_type", pool) for pool in pools)
    return next((kind for kind in kinds if isinstance(kind, str)), None)


def arguments_for(plain: Any, state: State, said: Mapping[str, Any]) -> dict[str, Any]:
    """What the trainer `said` and the weights show, where that differs from the `plain` model."""
    arguments = {
        key: value
        for key, value in said.items()
        if "drop" not in key and key not in ("num_classes", "in_chans", "img_size")
    }
    first = plain.pretrained_cfg.get("first_conv")
    if isinstance(first, str) and (stem := entry(state, f"{first}.weight")) is not None:
        arguments |= {"in_chans": 1} if stem.shape[1:2] == (1,) else {}
    if hasattr(plain, "fc_norm"):
        # A ViT with a head on its mean token normalises after the pooling, and not before.
        after, usually = entry(state, "fc_norm.weight") is not None, _has(plain.fc_norm)
        if after and not usually and pooling_of(plain) == "token":
            arguments.setdefault("global_pool", "avg")
        repooled = arguments.get("global_pool", pooling_of(plain)) != pooling_of(plain)
        if isinstance(plain, VisionTransformer) and (repooled or after != usually):
            arguments["fc_norm"] = after
    if arguments.get("global_pool") in (pooling_of(plain), ""):
        arguments.pop("global_pool", None)
    return arguments


def size_in_weights(model: Any, state: State) -> int | None:
    """A ViT has a position for each patch."""
    positions = entry(state, "pos_embed") if is_plain_vit(model) else None
    if positions is None and is_plain_vit(model):
        positions = entry(state, "pos_embedding")  # torchvision's
    if positions is None or model.pos_embed is None or positions.ndim != 3:
        return None
    patches = positions.shape[1] - (model.pos_embed.shape[1] - model.patch_embed.num_patches)
    return math.isqrt(max(patches, 1)) * model.patch_embed.patch_size[0]


def outputs_in(plain: Any, state: State) -> int | None:
    """Of the classifier that timm itself gives this model."""
    names = plain.pretrained_cfg.get("classifier") or ""
    weight = entry(state, f"{names if isinstance(names, str) else names[0]}.weight")
    return None if weight is None else len(weight)


def entry(state: State, name: str) -> Tensor | None:
    """Under the shortest prefix."""
    keys = [key for key in state if f".{key}".endswith(f".{name}")]
    return state[min(keys, key=len)] if keys else None


def _has(layer: nn.Module | None) -> bool:
    return layer is not None and not isinstance(layer, nn.Identity)
