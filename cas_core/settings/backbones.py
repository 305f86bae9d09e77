"""The backbones that users can name, known without torch.

A name is one of timm's, with or without a weight tag; one of torchvision's; a short name of ours;
or owner/name on the Hugging Face hub. Case, spaces and dashes do not matter.
"""

import difflib
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from cas_core.errors import CasError
from cas_core.settings.names import normalise

TORCHVISION = "torchvision:"  # before the name of a model that this library builds

# Both papers start from torchvision's weights. A bare name means timm's own, which differ greatly.
PAPERS_WEIGHTS = {name: f"{name}.tv_in1k" for name in ("resnet18", "resnet50")}

_OURS = ("convnet", "vit_base", "dinov2_small")
# Short names for what people usually mean by them.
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
    "swin_tiny": "swin_tiny_patch4_window7_224",
}
_ON_THE_HUB = {"google/vit-base-patch16-224": "vit_base", "facebook/dinov2-small": "dinov2_small"}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_HUB_PREFIX = re.compile(r"^(hf[-_]hub:|hf:(//)?|https://huggingface\.co/)")
_FILE_SUFFIXES = (".pt", ".pth", ".tar", ".pkl", ".ckpt", ".bin", ".safetensors")
# Their head is not linear, or what they do to an image depends on how they were first loaded.
_NOT_FROM_TORCHVISION = ("squeezenet", "googlenet", "inception")


@cache
def _registered(library: str) -> frozenset[str]:
    """Return a library's models, from its source: importing it takes seconds and brings torch."""
    found = find_spec(library)
    files = Path(found.origin).with_name("models").glob("*.py") if found and found.origin else ()
    builder = re.compile(r"^@register_model.*\n(?:[@ )].*\n)*def (\w+)", re.MULTILINE)
    return frozenset(name for file in files for name in builder.findall(file.read_text("utf-8")))


def timm_models() -> frozenset[str]:
    """Return the names of timm's architectures."""
    return _registered("timm")


def torchvision_models() -> set[str]:
    """Return the names of torchvision's classifiers that can be measured."""
    return {n for n in _registered("torchvision") if not n.startswith(_NOT_FROM_TORCHVISION)}


def is_hub_name(name: str) -> bool:
    """Return whether a name has the form owner/name."""
    return bool(_HUB_NAME.fullmatch(name))


def hub_repository(typed: str, folder: Path = Path()) -> str | None:
    """Return owner/name if a checkpoint is typed so. A path that starts in `folder` is a path."""
    if prefix := _HUB_PREFIX.match(typed):
        return typed[prefix.end() :]
    is_path = typed.endswith(_FILE_SUFFIXES) or (folder / typed.partition("/")[0]).is_dir()
    return typed if is_hub_name(typed) and not is_path else None


def backbone_name(typed: str) -> str:
    """Return the name as studies record it. A weight tag, as in `resnet50.a1_in1k`, is kept."""
    name = _HUB_PREFIX.sub("", typed.strip()).removeprefix("timm/")
    if is_hub_name(name):
        return _ON_THE_HUB.get(name, name)
    architecture, dot, tag = name.partition(".")
    library, _, architecture = normalise(architecture).rpartition(":")
    known = {name: TORCHVISION + name for name in sorted(torchvision_models()) if not dot}
    if f"{library}:" != TORCHVISION:
        known |= {name: name for name in (*sorted(timm_models()), *_OURS)} | _ALIASES
    unspaced = {name.replace("_", "").lower(): meant for name, meant in known.items()}
    exact = architecture in timm_models() and not library
    meant = architecture if exact else unspaced.get(architecture.replace("_", ""))
    if meant and library in ("", "torchvision") and re.fullmatch(r"[\w.-]*", tag):
        return meant + dot + tag.lower()
    nearest = difflib.get_close_matches(architecture, list(known), n=1, cutoff=0.6)
    offer = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise CasError(
        f"Unknown backbone {typed!r}.{offer} Name a model of timm's or torchvision's, or one on "
        "the Hugging Face hub. A saved model's folder goes with --weights, and a model of your "
        "own with `cas add-model --factory FILE.py:FUNCTION`."
    )
