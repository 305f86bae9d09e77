"""The backbones that users can name, known without torch."""

import difflib
import re
from collections.abc import Iterable

from cas_core.errors import CasError
from cas_core.spec.names import normalise

# How timm's names in each family start.
FAMILIES = {
    "convnet": "convnet$",
    "resnet": r"(wide_|eca|se)?resne(t|xt)(?!v2)[a-z]*\d|ecaresnetlight|senet154",
    "vit": "(vit|deit3?|flexivit)_|dinov2_small$",
    "mixer": "(g?mixer|resmlp|gmlp)_",
    "vgg": r"vgg\d",
    "mobilenet": "(tf_)?mobilenet(v[1-4]|_edgetpu)_",
    "convnext": "convnext(v2)?_",
}

_ALIASES = {
    "vit_tiny": "vit_tiny_patch16_224",
    "vit_small": "vit_small_patch16_224",
    "vit_large": "vit_large_patch16_224",
    "dinov2_base": "vit_base_patch14_dinov2",
    "dinov2_large": "vit_large_patch14_dinov2",
    "deit_tiny": "deit_tiny_patch16_224",
    "deit_small": "deit_small_patch16_224",
    "deit_base": "deit_base_patch16_224",
    "mixer": "mixer_b16_224",
    "mlp_mixer": "mixer_b16_224",
    "mobilenet": "mobilenetv2_100",
    "mobilenetv2": "mobilenetv2_100",
    "mobilenetv3": "mobilenetv3_large_100",
    "convnext": "convnext_tiny",
}

_USUAL = (
    *("convnet", "resnet18", "resnet34", "resnet50", "resnet101", "vgg19"),
    *("vit_base", "dinov2_small"),
)


def family_of(name: str) -> str | None:
    return next((key for key, pattern in FAMILIES.items() if re.match(pattern, name)), None)


def unsupported(typed: str, known: Iterable[str]) -> CasError:
    nearest = difflib.get_close_matches(normalise(typed), list(known), n=1, cutoff=0.6)
    offer = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return CasError(
        f"Unknown backbone {typed!r}.{offer} These work: convnet, vit_base, dinov2_small, and "
        "timm's ResNet, ViT, DINOv2, DeiT, MLP-Mixer, VGG, MobileNet and ConvNeXt models."
    )


def backbone_name(typed: str) -> str:
    """The name as studies record it. A timm weight tag, as in `resnet50.a1_in1k`, is kept."""
    architecture, dot, tag = typed.strip().partition(".")
    name = normalise(architecture)
    familiar = {known: known for known in (*_USUAL, *_ALIASES.values())} | _ALIASES
    unspaced = {known.replace("_", ""): meant for known, meant in familiar.items()}
    name = unspaced.get(name.replace("_", ""), re.sub(r"^(resnet|vgg)_", r"\1", name))
    if family_of(name) is None or not re.fullmatch(r"[\w.-]+", name + tag):
        raise unsupported(typed, familiar)
    return name + dot + tag.lower()
