"""What torchvision calls the weights of timm's models. Their ResNets agree already.

The keywords with which timm builds the model that a checkpoint's weights belong to.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from timm.models import ConvNeXt, EfficientNet, VisionTransformer
from timm.models.vgg import VGG
from torch import Tensor, nn

from cas_core.engine.networks.architectures import is_plain_vit
from cas_core.settings.models import TORCHVISION, torchvision_models

# A pattern in timm's name, and what replaces it.
Renames = list[tuple[str, Any]]


State = Mapping[str, Tensor]


_ARCHITECTURES: Renames = [
    (r"^mobilenetv3_(large|small)_100$", r"mobilenet_v3_\1"),
    (r"^(?:tf_)?efficientnetv2_", "efficientnet_v2_"),
    (r"^swin_([tsb])[a-z]+_patch4_window7_224$", r"swin_\1"),
    (r"^swinv2_([tsb])[a-z]+_window8_256$", r"swin_v2_\1"),
    (r"^regnet([xy])_00([48])(_tv)?$", r"regnet_\1_\g<2>00mf"),
    (r"^regnet([xy])_0(16|32)$", lambda match: f"regnet_{match[1]}_{'_'.join(match[2])}gf"),
    (r"^regnet([xy])_0?([1-9]\d?)0(_tv)?$", r"regnet_\1_\2gf"),
]


def _vgg(model: Any) -> Renames:
    return [(r"^pre_logits\.fc1", "classifier.0"), (r"^pre_logits\.fc2", "classifier.3")]


def _vit(model: Any) -> Renames:
    return [
        (r"^cls_token", "class_token"),
        (r"^pos_embed", "encoder.pos_embedding"),
        (r"^patch_embed\.proj", "conv_proj"),
        (r"^norm\.", "encoder.ln."),
        (r"^blocks\.", "encoder.layers.encoder_layer_"),
        (r"\.norm(\d)", r".ln_\1"),
        (r"attn\.qkv\.", "self_attention.in_proj_"),
        (r"attn\.proj", "self_attention.out_proj"),
        (r"mlp\.fc1", "mlp.0"),
        (r"mlp\.fc2", "mlp.3"),
    ]


def _convnext(model: Any) -> Renames:
    stages = range(len(model.stages))
    return [
        (r"^stem", "features.0"),
        (r"^head\.norm", "classifier.0"),
        *((rf"^stages\.{i}\.downsample", f"features.{2 * i}") for i in stages),
        *((rf"^stages\.{i}\.blocks", f"features.{2 * i + 1}") for i in stages),
        (r"gamma$", "layer_scale"),
        (r"conv_dw", "block.0"),
        (r"\.norm\.", ".block.2."),
        (r"mlp\.fc1", "block.3"),
        (r"mlp\.fc2", "block.5"),
    ]


def _mobilenet_v2(model: Any) -> Renames:
    blocks = [(i, j) for i, stage in enumerate(model.blocks) for j in range(len(stage))]
    last = len(blocks) + 1
    renames = [
        (r"^conv_stem", "features.0.0"),
        (r"^bn1", "features.0.1"),
        (r"^conv_head", f"features.{last}.0"),
        (r"^bn2", f"features.{last}.1"),
    ]
    for number, (i, j) in enumerate(blocks, 1):
        parts = {"conv_dw": "0.0", "bn1": "0.1", "conv_pw": "1", "bn2": "2"}
        if number > 1:  # all but the first block expand their input
            parts = {"conv_pw": "0.0", "bn1": "0.1", "conv_dw": "1.0", "bn2": "1.1"}
            parts |= {"conv_pwl": "2", "bn3": "3"}
        renames += [
            (rf"^blocks\.{i}\.{j}\.{ours}\.", f"features.{number}.conv.{theirs}.")
            for ours, theirs in parts.items()
        ]
    return renames


_FAMILIES: dict[type, Callable[[Any], Renames]] = {
    VGG: _vgg,
    VisionTransformer: _vit,
    ConvNeXt: _convnext,
    EfficientNet: _mobilenet_v2,
}


def torchvision_names(model: Any) -> dict[str, str]:
    """torchvision's name for each entry of the model's state dict."""
    renames = _FAMILIES[type(model)](model) if type(model) in _FAMILIES else []
    names = {}
    for key in model.state_dict():
        names[key] = key
        for pattern, replacement in renames:
            names[key] = re.sub(pattern, replacement, names[key])
    return names


def torchvision_twin(name: str) -> str | None:
    """torchvision's own model of the architecture that timm calls `name`, if it has one."""
    name = name.partition(".")[0]
    for pattern, replacement in _ARCHITECTURES:
        name = re.sub(pattern, replacement, name)
    return TORCHVISION + name if name in torchvision_models() else None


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
