"""ViT checkpoints in the `transformers` library's format, loaded into timm's ViT."""

import re
from typing import NamedTuple

import torch
from torch import Tensor


class Checkpoint(NamedTuple):
    repository: str
    architecture: str  # timm's name
    norm_epsilon: float


CHECKPOINTS = {
    "vit_base": Checkpoint("google/vit-base-patch16-224", "vit_base_patch16_224", 1e-12),
    "dinov2_small": Checkpoint("facebook/dinov2-small", "vit_small_patch14_dinov2", 1e-6),
}

_RENAMES = (
    (r"^vit\.", ""),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer", "blocks"),
    (r"^layernorm", "norm"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.attention", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
)


def in_timm_format(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys and join q, k and v. A state in timm's format passes unchanged."""
    renamed = {}
    for key, tensor in state.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        renamed[key] = tensor
    for key in [key for key in renamed if ".attn.query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("query", "qkv")] = torch.cat(parts)
    return renamed
