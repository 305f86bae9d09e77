"""From a backbone's name to the backbone, with its weights."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from cas_core.errors import CasError
from cas_core.models.adopting import adopt_backbone
from cas_core.models.architectures import PLAIN, create_model, fit_input_size, known_name
from cas_core.models.backbone import Backbone, Normalisation
from cas_core.models.fitting import find_backbone
from cas_core.models.huggingface import CHECKPOINTS, build_of, in_timm_format, timm_twin
from cas_core.models.segments import Uncuttable
from cas_core.spec.added import KEPT_HEAD, Asked
from cas_core.spec.backbones import TORCHVISION, is_hub_name
from cas_core.spec.learner import Build
from cas_core.spec.names import Sites
from cas_core.store.saved_models import CONFIG, checkpoint_in, download_failed, from_hub, read_json

Weights = Path | Mapping[str, Tensor] | Literal["pretrained", "random"]


def load_backbone(
    name: str,
    sites: Sites,
    image_size: int,
    weights: Weights = "pretrained",
    normalisation: Normalisation | None = None,
    build: Build = PLAIN,
) -> Backbone:
    """The frozen backbone, on the CPU. Random weights are the same at every call.

    A file is safetensors, and holds the model's state dict as a study keeps it.
    """
    if build == PLAIN and not is_hub_name(name):
        name = known_name(name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if is_hub_name(name):
            name, build, model = _from_hub(name, image_size, weights == "pretrained")
        else:
            model = _download(name) if weights == "pretrained" else create_model(name, build)
    if not isinstance(weights, str):
        _load(model, _read(weights) if isinstance(weights, Path) else weights, image_size, build)
    size = fit_input_size(model, image_size, build)
    try:
        backbone = Backbone(model, sites, size, normalisation, build)
    except Uncuttable as error:
        raise CasError(
            f"{name} cannot take adapters: {error}. Train it elsewhere, and use `cas add-model`."
        ) from error
    backbone.name = name
    return backbone


def _from_hub(repository: str, image_size: int, pretrained: bool) -> tuple[str, Build, Any]:
    folder = from_hub(repository, weights=pretrained)
    if pretrained:
        model, found = adopt_backbone(checkpoint_in(folder), Asked(image_size=image_size))
        return found.backbone, found.build, model
    config = read_json(folder / CONFIG)
    if "architecture" in config:
        name, build = (
            config["architecture"],
            Build(arguments=json.dumps(config.get("model_args", {}))),
        )
    else:
        name, build = timm_twin(config) or (config["model_type"], build_of(config))
    return name, build, create_model(name, build)


def _download(name: str) -> Any:
    if not (name in CHECKPOINTS or name.startswith(TORCHVISION) or timm.is_model_pretrained(name)):
        raise CasError(f"The backbone {name!r} has no published weights.")
    try:
        if name not in CHECKPOINTS:
            return create_model(name, pretrained=True)
        path = hf_hub_download(CHECKPOINTS[name].repository, "model.safetensors")
    except Exception as error:  # the hub's client, its HTTP library and timm each have their own
        raise download_failed(name, error) from error
    model = create_model(name)
    model.load_state_dict(find_backbone(model, in_timm_format(load_file(path))).backbone)
    return model


def _read(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise CasError(f"Cannot read the weights in {path}: {error}") from error


def _load(model: Any, state: Mapping[str, Tensor], image_size: int, build: Build) -> None:
    """Load every weight or none. Beside them lies only an added model's head."""
    wanted = model.state_dict()
    if all(key.startswith("model.") for key in state) and state.keys().isdisjoint(wanted):
        state = {
            key.removeprefix("model."): tensor for key, tensor in state.items()
        }  # `Backbone`'s
    if any(state[key].shape != wanted[key].shape for key in {"pos_embed"} & {*state} & {*wanted}):
        fit_input_size(model, image_size, build)  # the file may have been saved at that size
        wanted = model.state_dict()
    faults = [key for key in wanted if key not in state or state[key].shape != wanted[key].shape]
    faults += [key for key in state if key not in wanted and not key.startswith(("fc.", KEPT_HEAD))]
    if faults:
        raise CasError(
            f"The weights do not fit {build.factory or 'this backbone'}: {len(faults)} are "
            f"missing, unexpected or of another shape, such as {', '.join(faults[:3])}."
        )
    model.load_state_dict({key: state[key] for key in wanted})
