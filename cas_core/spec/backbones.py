"""The backbones that users can name, and what each roughly costs, known without torch."""

import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple

from cas_core.errors import CasError
from cas_core.spec.names import Sites, normalise


class _Family(NamedTuple):
    pattern: str  # how timm's names in this family start
    typical: str  # the member whose costs stand in for one that is not listed


FAMILIES = {
    "convnet": _Family("convnet$", "convnet"),
    "resnet": _Family(
        r"(wide_|eca|se)?resne(t|xt)(?!v2)[a-z]*\d|ecaresnetlight|senet154", "resnet50"
    ),
    "vit": _Family("(vit|deit3?|flexivit)_|dinov2_small$", "vit_base"),
    "mixer": _Family("(g?mixer|resmlp|gmlp)_", "mixer_b16_224"),
    "vgg": _Family(r"vgg\d", "vgg19"),
    "mobilenet": _Family("(tf_)?mobilenet(v[1-4]|_edgetpu)_", "mobilenetv2_100"),
    "convnext": _Family("convnext(v2)?_", "convnext_tiny"),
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


class BackboneCost(NamedTuple):
    """One image's forward pass, without adapters. A multiply-add is two operations."""

    prefix_gflops: float
    suffix_gflops: float
    prefix_bytes: int  # of the prefix's output, in float32
    site_widths: tuple[int, ...]


_COSTED_SIZE = 224
_COSTS: dict[str, dict[Sites, BackboneCost]] = {
    "convnet": {
        "late": BackboneCost(0.244, 0.0329, 802_816, (256, 256, 256)),
        "spread": BackboneCost(0.244, 0.0329, 802_816, (256, 256, 256)),
    },
    "resnet18": {
        "late": BackboneCost(2.81, 0.822, 200_704, (256, 512, 512)),
        "spread": BackboneCost(1.16, 2.47, 802_816, (64, 128, 256, 512)),
    },
    "resnet34": {
        "late": BackboneCost(6.4, 0.925, 100_352, (512, 512, 512)),
        "spread": BackboneCost(1.62, 5.7, 802_816, (64, 128, 256, 512)),
    },
    "resnet50": {
        "late": BackboneCost(7.3, 0.873, 401_408, (2048, 2048, 2048)),
        "spread": BackboneCost(1.57, 6.6, 3_211_264, (256, 512, 1024, 2048)),
    },
    "resnet101": {
        "late": BackboneCost(14.7, 0.873, 401_408, (2048, 2048, 2048)),
        "spread": BackboneCost(1.57, 14, 3_211_264, (256, 512, 1024, 2048)),
    },
    "vit_small_patch16_224": {
        "late": BackboneCost(6.93, 1.69, 302_592, (384, 384, 384)),
        "spread": BackboneCost(1.63, 6.99, 302_592, (384, 384, 384, 384)),
    },
    "vit_base": {
        "late": BackboneCost(26.4, 6.52, 605_184, (768, 768, 768)),
        "spread": BackboneCost(6.05, 26.9, 605_184, (768, 768, 768, 768)),
    },
    "dinov2_small": {
        "late": BackboneCost(9.21, 2.25, 394_752, (384, 384, 384)),
        "spread": BackboneCost(2.14, 9.33, 394_752, (384, 384, 384, 384)),
    },
    "mixer_b16_224": {
        "late": BackboneCost(21, 4.16, 602_112, (768, 768, 768)),
        "spread": BackboneCost(6.47, 18.7, 602_112, (768, 768, 768, 768)),
    },
    "vgg19": {
        "late": BackboneCost(37.2, 2.09, 401_408, (512, 512, 512)),
        "spread": BackboneCost(9.42, 29.8, 6_422_528, (128, 256, 512, 512)),
    },
    "mobilenetv2_100": {
        "late": BackboneCost(0.482, 0.117, 31_360, (160, 160, 320)),
        "spread": BackboneCost(0.304, 0.295, 50_176, (64, 96, 160, 320)),
    },
    "convnext_tiny": {
        "late": BackboneCost(7.98, 0.932, 150_528, (768, 768, 768)),
        "spread": BackboneCost(1.5, 7.4, 1_204_224, (96, 192, 384, 768)),
    },
}


def family_of(name: str) -> str | None:
    return next((key for key, family in FAMILIES.items() if re.match(family.pattern, name)), None)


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
    familiar = {known: known for known in _COSTS} | _ALIASES
    unspaced = {known.replace("_", ""): meant for known, meant in familiar.items()}
    name = unspaced.get(name.replace("_", ""), re.sub(r"^(resnet|vgg)_", r"\1", name))
    if family_of(name) is None or not re.fullmatch(r"[\w.-]+", name + tag):
        raise unsupported(typed, familiar)
    return name + dot + tag.lower()


def backbone_cost(name: str, sites: Sites, image_size: int) -> BackboneCost:
    """Rough figures for estimating a run; a model that is not listed takes its family's."""
    architecture = backbone_name(name).partition(".")[0]
    family = family_of(architecture)
    assert family is not None
    cost = _COSTS.get(architecture, _COSTS[FAMILIES[family].typical])[sites]
    # A Mixer's token weights fix its input size, so its images are resized to that.
    area = 1 if family == "mixer" else (image_size / _COSTED_SIZE) ** 2
    return BackboneCost(
        cost.prefix_gflops * area,
        cost.suffix_gflops * area,
        round(cost.prefix_bytes * area),
        cost.site_widths,
    )
