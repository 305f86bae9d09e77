"""What the names and shapes of a checkpoint's weights tell about the timm model that they fit.

torchvision's weights load into timm's models, which have the fast paths, after a renaming. Their
ResNets agree already. The weights also show some of the keywords that built a model, such as its
input channels, its size and its pooling.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
import torchvision
from timm.models import ConvNeXt, EfficientNet, VisionTransformer
from timm.models.vgg import VGG
from torch import Tensor, nn

from cas_core.engine.networks.architectures import is_plain_vit
from cas_core.engine.networks.checkpoints import StateDict
from cas_core.settings.backbones import TORCHVISION, torchvision_models

# A pattern in timm's name, and what replaces it.
Renames = list[tuple[str, Any]]

# From timm's name of an architecture to torchvision's.
_ARCHITECTURES: Renames = [
    (r"^mobilenetv3_(large|small)_100$", r"mobilenet_v3_\1"),
    (r"^mobilenetv2_100$", "mobilenet_v2"),
    (r"^vit_([blh])[a-z]+_patch(\d+)_224$", r"vit_\1_\2"),
    (r"^(?:tf_)?efficientnetv2_", "efficientnet_v2_"),
    (r"^swin_([tsb])[a-z]+_patch4_window7_224$", r"swin_\1"),
    (r"^swinv2_([tsb])[a-z]+_window8_256$", r"swin_v2_\1"),
    (r"^regnet([xy])_00([48])(_tv)?$", r"regnet_\1_\g<2>00mf"),
    (r"^regnet([xy])_0(16|32)$", lambda match: f"regnet_{match[1]}_{'_'.join(match[2])}gf"),
    (r"^regnet([xy])_0?([1-9]\d?)0(_tv)?$", r"regnet_\1_\2gf"),
]

# Common architectures that their convolutions give away. ViTs and EfficientNets are not among them:
# each has popular namesakes with the same shapes, and other padding or colours.
_RECOGNISED = (
    *("resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnext50_32x4d"),
    *("wide_resnet50_2", "densenet121", "mobilenetv2_100"),
    *("convnext_tiny", "convnext_small", "convnext_base"),
)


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
    """Return torchvision's name for each entry of a timm model's state dict."""
    renames = _FAMILIES[type(model)](model) if type(model) in _FAMILIES else []
    names = {}
    for key in model.state_dict():
        names[key] = key
        for pattern, replacement in renames:
            names[key] = re.sub(pattern, replacement, names[key])
    return names


def torchvision_twin(name: str) -> str | None:
    """Return torchvision's own model of the architecture that timm calls `name`, if any."""
    name = name.partition(".")[0]
    for pattern, replacement in _ARCHITECTURES:
        name = re.sub(pattern, replacement, name)
    return TORCHVISION + name if name in torchvision_models() else None


def recognised_architecture(state: StateDict) -> str | None:
    """Return timm's name of a common architecture that has just these convolutions, if any."""
    saved = _convolutions(state)
    return next((name for name in _RECOGNISED if _usual_convolutions(name) == saved), None)


@cache
def _usual_convolutions(name: str) -> Counter[torch.Size]:
    with torch.device("meta"):
        model = torchvision.models.get_model(str(torchvision_twin(name)).removeprefix(TORCHVISION))
    return _convolutions(model.state_dict())


def _convolutions(state: StateDict) -> Counter[torch.Size]:
    return Counter(tensor.shape for tensor in state.values() if tensor.ndim == 4)


def pooling_of(model: Any) -> str | None:
    """Return how a timm model pools its positions, such as `avg` or `token`."""
    head = getattr(model, "head", None)
    places = [(head, "global_pool"), (head, "pool_type"), (model, "global_pool")]
    pools = (getattr(owner, name, None) for owner, name in places)
    kinds = (getattr(pool, "pool_type", pool) for pool in pools)
    return next((kind for kind in kinds if isinstance(kind, str)), None)


def arguments_for(plain: Any, state: StateDict, said: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that the trainer `said` or the weights show, if `plain` differs."""
    arguments = {
        key: value
        for key, value in said.items()
        if "drop" not in key and key not in ("num_classes", "in_chans", "img_size")
    }
    first = plain.pretrained_cfg.get("first_conv")
    stem = _entry(state, f"{first}.weight") if isinstance(first, str) else None
    if stem is not None and stem.shape[1:2] == (1,):
        arguments["in_chans"] = 1
    if hasattr(plain, "fc_norm"):
        # A ViT with a head on its mean token normalises after the pooling, and not before.
        after, usually = _entry(state, "fc_norm.weight") is not None, _has(plain.fc_norm)
        if after and not usually and pooling_of(plain) == "token":
            arguments.setdefault("global_pool", "avg")
        repooled = arguments.get("global_pool", pooling_of(plain)) != pooling_of(plain)
        if isinstance(plain, VisionTransformer) and (repooled or after != usually):
            arguments["fc_norm"] = after
    if arguments.get("global_pool") in (pooling_of(plain), ""):
        arguments.pop("global_pool", None)
    return arguments


def size_in_weights(model: Any, state: StateDict) -> int | None:
    """Return the input size of a ViT's weights, which have a position for each patch."""
    if not is_plain_vit(model):
        return None
    positions = _entry(state, "pos_embed")
    if positions is None:
        positions = _entry(state, "pos_embedding")  # torchvision's
    if positions is None or model.pos_embed is None or positions.ndim != 3:
        return None
    patches = positions.shape[1] - (model.pos_embed.shape[1] - model.patch_embed.num_patches)
    return math.isqrt(max(patches, 1)) * model.patch_embed.patch_size[0]


def outputs_in(plain: Any, state: StateDict) -> int | None:
    """Return how many outputs the checkpoint has in the place of timm's own classifier."""
    names = plain.pretrained_cfg.get("classifier") or ""
    weight = _entry(state, f"{names if isinstance(names, str) else names[0]}.weight")
    return None if weight is None else len(weight)


def _entry(state: StateDict, name: str) -> Tensor | None:
    """Return the tensor with this name, under the shortest prefix."""
    keys = [key for key in state if f".{key}".endswith(f".{name}")]
    return state[min(keys, key=len)] if keys else None


def _has(layer: nn.Module | None) -> bool:
    return layer is not None and not isinstance(layer, nn.Identity)
