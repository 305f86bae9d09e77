"""From a checkpoint to weights that this package's backbones load, and what it says of itself."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cas_core.errors import CasError
from cas_core.models.backbone import Backbone
from cas_core.models.checkpoints import read_checkpoint, tensors_in
from cas_core.models.fitting import find_backbone
from cas_core.models.huggingface import CHECKPOINTS, in_timm_format
from cas_core.models.registry import create_model, fit_input_size
from cas_core.spec.added import Found


class Adopted(NamedTuple):
    weights: dict[str, Tensor]  # the backbone's whole state dict, in float32
    rest: dict[str, Tensor]  # the checkpoint's other entries, among them any classifier
    feature_width: int
    found: Found


def adopt(path: Path, backbone: str, image_size: int, ignored: Sequence[str] = ()) -> Adopted:
    content = read_checkpoint(path)
    state = {k: v for k, v in tensors_in(content) if not any(part in k for part in ignored)}
    if any("patch_embeddings" in key for key in state):
        state = in_timm_format(state)
    elif backbone in CHECKPOINTS:  # whose layer norms are not quite timm's or torchvision's
        backbone = CHECKPOINTS[backbone].architecture
    with torch.random.fork_rng(devices=[]):
        model = create_model(backbone)
    fit = find_backbone(model, state)
    if (positions := fit.backbone.get("pos_embed")) is not None:
        _fit_positions(model, positions, image_size)
    model.load_state_dict(model.state_dict() | fit.backbone)
    weights = {key: tensor.contiguous().clone() for key, tensor in model.state_dict().items()}
    width = Backbone(model, "late", fit_input_size(model, image_size)).feature_width

    found = Found(backbone=backbone)
    if "model_dict" in content:
        found = found.replace(**_domainbed_domains(content))
    elif not fit.from_torchvision:
        said = _arguments(content)  # timm's training script keeps them
        config = model.pretrained_cfg
        found = found.replace(**{n: _colours(said.get(n)) or config[n] for n in ("mean", "std")})
    return Adopted(weights, fit.rest, width, found)


def _fit_positions(model: Any, positions: Tensor, image_size: int) -> None:
    """A ViT was saved at its native size, or else at the size that it is used at."""
    if positions.shape != model.pos_embed.shape:
        fit_input_size(model, image_size)
    if positions.shape != model.pos_embed.shape:
        raise CasError(
            f"Its position embedding has the shape {tuple(positions.shape)}, and images of "
            f"{image_size} px need {tuple(model.pos_embed.shape)}. Give its --image-size."
        )


def _arguments(content: Mapping[Any, Any]) -> Mapping[str, Any]:
    arguments = content.get("args")
    if isinstance(arguments, argparse.Namespace):
        return vars(arguments)
    return arguments if isinstance(arguments, Mapping) else {}


def _colours(value: Any) -> list[Any] | None:
    if not isinstance(value, list | tuple) or len(value) not in (1, 3):
        return None
    return list(value) * (3 // len(value))


def _domainbed_domains(content: Mapping[Any, Any]) -> dict[str, Any]:
    return {
        "held_out": _arguments(content).get("test_envs"),
        "source_count": content.get("model_num_domains"),
    }
