"""From a backbone's name to the backbone, with published, stored or random weights."""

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

from cas_core.data.saved_models import CONFIG, checkpoint_in, downloading, from_hub, read_json
from cas_core.engine.networks.adopting import adopt_backbone
from cas_core.engine.networks.architectures import PLAIN, create_model, fit_input_size, known_name
from cas_core.engine.networks.backbone import Backbone, Normalisation
from cas_core.engine.networks.huggingface import CHECKPOINTS, build_of, in_timm_format, timm_twin
from cas_core.engine.networks.matching import find_backbone
from cas_core.engine.networks.segments import Uncuttable
from cas_core.errors import CasError
from cas_core.settings.added import KEPT_EXTRA, KEPT_HEAD, CheckpointOptions
from cas_core.settings.backbones import TORCHVISION, is_hub_name
from cas_core.settings.models import Build
from cas_core.settings.names import Sites

Weights = Path | Mapping[str, Tensor] | Literal["pretrained", "random"]

# What a file may hold beside a backbone's weights. Early studies call an added model's head `fc`.
_BESIDE = (KEPT_HEAD, KEPT_EXTRA, "fc.")


def load_backbone(
    name: str,
    sites: Sites,
    image_size: int,
    weights: Weights = "pretrained",
    normalisation: Normalisation | None = None,
    build: Build = PLAIN,
) -> Backbone:
    """Return the frozen backbone, on the CPU. Random weights are the same at every call.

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
    """Return the architecture's name, the build and the model of a repository on the hub."""
    folder = from_hub(repository, weights=pretrained)
    if pretrained:
        options = CheckpointOptions(image_size=image_size)
        model, found = adopt_backbone(checkpoint_in(folder), options)
        return found.backbone, found.build, model
    config = read_json(folder / CONFIG)
    if "architecture" in config:
        name = config["architecture"]
        build = Build(arguments=json.dumps(config.get("model_args", {})))
    else:
        name, build = timm_twin(config) or (config["model_type"], build_of(config))
    return name, build, create_model(name, build)


def _download(name: str) -> Any:
    if not (name in CHECKPOINTS or name.startswith(TORCHVISION) or timm.is_model_pretrained(name)):
        raise CasError(f"The backbone {name!r} has no published weights.")
    with downloading(name):
        if name not in CHECKPOINTS:
            return create_model(name, pretrained=True)
        path = hf_hub_download(CHECKPOINTS[name].repository, "model.safetensors")
    model = create_model(name)
    model.load_state_dict(find_backbone(model, in_timm_format(load_file(path))).backbone)
    return model


def _read(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise CasError(f"Cannot read the weights in {path}: {error}") from error


def _load(model: Any, state: Mapping[str, Tensor], image_size: int, build: Build) -> None:
    """Load every weight or none."""
    wanted = model.state_dict()
    if all(key.startswith("model.") for key in state) and state.keys().isdisjoint(wanted):
        # A pretrained `convnet` is kept as the state of its `Backbone`.
        state = {key.removeprefix("model."): tensor for key, tensor in state.items()}
    has_positions = "pos_embed" in state and "pos_embed" in wanted
    if has_positions and state["pos_embed"].shape != wanted["pos_embed"].shape:
        fit_input_size(model, image_size, build)  # the file may have been saved at that size
        wanted = model.state_dict()
    faults = [key for key in wanted if key not in state or state[key].shape != wanted[key].shape]
    faults += [key for key in state if key not in wanted and not key.startswith(_BESIDE)]
    if faults:
        raise CasError(
            f"The weights do not fit {build.factory or 'this backbone'}: {len(faults)} are "
            f"missing, unexpected or of another shape, such as {', '.join(faults[:3])}."
        )
    model.load_state_dict({key: state[key] for key in wanted})
