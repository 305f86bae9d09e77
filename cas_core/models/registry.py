"""From a backbone's name to the backbone."""

from pathlib import Path
from typing import Any, Literal

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.models import MlpMixer, VisionTransformer
from torch import Tensor, nn

from cas_core.errors import CasError
from cas_core.models.backbone import Backbone, Normalisation
from cas_core.models.convnet import ConvNet
from cas_core.models.huggingface import CHECKPOINTS, in_timm_format
from cas_core.spec.backbones import backbone_name, family_of, unsupported
from cas_core.spec.names import Sites, choose

_TIMM_MODULES = [
    "resnet",
    "vision_transformer",
    "deit",
    "mlp_mixer",
    "vgg",
    "mobilenetv3",
    "efficientnet",
    "convnext",
]


def supported_names() -> list[str]:
    in_timm = (name for name in timm.list_models(module=_TIMM_MODULES) if family_of(name))
    return ["convnet", *CHECKPOINTS, *in_timm]


def load_backbone(
    name: str,
    sites: Sites,
    image_size: int,
    weights: Path | Literal["pretrained", "random"] = "pretrained",
    normalisation: Normalisation | None = None,
) -> Backbone:
    """The frozen backbone, on the CPU. Random weights are the same at every call.

    A file is safetensors: a backbone's own state dict, or timm's or Hugging Face's checkpoint.
    """
    name = _known(name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = _download(name) if weights == "pretrained" else create_model(name)
    if isinstance(weights, Path):
        _load(model, _read(weights), image_size)
    return Backbone(model, sites, fit_input_size(model, image_size), normalisation)


def create_model(name: str, pretrained: bool = False) -> Any:
    """The architecture at its native size, without a classifier."""
    name = _known(name)
    if name == "convnet":
        return ConvNet()
    if name not in CHECKPOINTS:
        return timm.create_model(name, pretrained=pretrained, num_classes=0)
    model = timm.create_model(CHECKPOINTS[name].architecture, num_classes=0)
    for module in model.modules():
        if isinstance(module, nn.LayerNorm):
            module.eps = CHECKPOINTS[name].norm_epsilon
    return model


def fit_input_size(model: Any, image_size: int) -> int:
    """Adapt the model to the nearest size that it can take, and return that size."""
    if isinstance(model, MlpMixer):
        return model.stem.img_size[0]
    if isinstance(model, VisionTransformer):
        patch = model.patch_embed.patch_size[0]
        image_size = max(1, round(image_size / patch)) * patch
        model.set_input_size(img_size=(image_size, image_size))
    return image_size


def _known(typed: str) -> str:
    name = backbone_name(typed)
    architecture, dot, tag = name.partition(".")
    if architecture not in supported_names():
        raise unsupported(typed, supported_names())
    if dot:
        tagged = timm.list_pretrained(f"{architecture}.*")
        tag = choose(f"{architecture} weight tag", tag, (n.partition(".")[2] for n in tagged))
    return architecture + dot + tag


def _download(name: str) -> Any:
    if name not in CHECKPOINTS and not timm.is_model_pretrained(name):
        raise CasError(f"The backbone {name!r} has no published weights.")
    try:
        if name not in CHECKPOINTS:
            return create_model(name, pretrained=True)
        path = hf_hub_download(CHECKPOINTS[name].repository, "model.safetensors")
    except Exception as error:  # the hub's client, its HTTP library and timm each have their own
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise CasError(f"Could not download the weights of {name!r}: {cause}") from error
    model = create_model(name)
    _load(model, _read(Path(path)), model.patch_embed.img_size[0])
    return model


def _read(path: Path) -> dict[str, Tensor]:
    try:
        state = load_file(path)
    except (OSError, SafetensorError) as error:
        raise CasError(f"Cannot read the weights in {path}: {error}") from error
    return in_timm_format({key.removeprefix("model."): value for key, value in state.items()})


def _load(model: Any, state: dict[str, Tensor], image_size: int) -> None:
    """Load every weight or none. Entries beyond the backbone may only be a classifier's."""
    wanted = model.state_dict()
    if any(state[key].shape != wanted[key].shape for key in {"pos_embed"} & {*state} & {*wanted}):
        fit_input_size(model, image_size)  # the file may have been saved at that size
        wanted = model.state_dict()
    spare = ("fc.", "head.", "head_dist.", "classifier.", "pooler.", "mask_token")
    faults = [key for key in wanted if key not in state or state[key].shape != wanted[key].shape]
    faults += [key for key in state if key not in wanted and not key.startswith(spare)]
    if faults:
        raise CasError(
            f"The weights do not fit this backbone: {len(faults)} are missing, unexpected or of "
            f"another shape, such as {', '.join(faults[:3])}."
        )
    model.load_state_dict({key: state[key] for key in wanted})
