"""The ImageNet head that a published backbone came with. It lies in the backbone's own file."""

from pathlib import Path

import torch
import torchvision
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file
from timm.data import ImageNetInfo
from timm.models import get_pretrained_cfg
from torch import Tensor

from cas_core.errors import Undefined
from cas_core.models.huggingface import CHECKPOINTS
from cas_core.spec.backbones import TORCHVISION

_SUBSETS = {1000: "imagenet-1k", 11821: "imagenet-12k", 21841: "imagenet-22k"}


def imagenet_head(backbone: str) -> tuple[Tensor, Tensor, list[str]] | None:
    """Its weight [classes, d], its bias and its classes' names."""
    state, layer = _published(backbone)
    weight = state.get(f"{layer}.weight")
    if weight is None or len(weight) not in _SUBSETS:
        return None
    bias = state.get(f"{layer}.bias", torch.zeros(len(weight)))
    synonyms = ImageNetInfo(_SUBSETS[len(weight)]).label_descriptions()
    return weight.flatten(1).float(), bias.float(), [each.split(",")[0] for each in synonyms]


def _published(backbone: str) -> tuple[dict[str, Tensor], str]:
    """The state dict, and the name of the classifier in it."""
    if backbone.startswith(TORCHVISION):
        weights = torchvision.models.get_model_weights(backbone.removeprefix(TORCHVISION)).DEFAULT
        _at_hand(Path(torch.hub.get_dir(), "checkpoints", Path(weights.url).name), backbone)
        state = weights.get_state_dict(progress=False)
        return state, [key for key in state if state[key].ndim == 2][-1].removesuffix(".weight")
    if backbone in CHECKPOINTS:
        repository, layer = CHECKPOINTS[backbone].repository, "classifier"
    elif (config := get_pretrained_cfg(backbone)) and config.hf_hub_id:
        repository, layer = config.hf_hub_id, str(config.classifier)
    else:
        return {}, ""
    path = _at_hand(try_to_load_from_cache(repository, "model.safetensors"), backbone)
    return load_file(path), layer


def _at_hand(path: object, backbone: str) -> Path:
    """A caption is not worth a download."""
    if isinstance(path, str | Path) and Path(path).exists():
        return Path(path)
    raise Undefined(f"The weights of {backbone} are not on this machine.")
