"""From a checkpoint to the model that its trainer meant, and an account of how it was read."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from cas_core.engine.networks.architectures import fit_input_size, keeps_classifier
from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.checkpoints import find_classifier, require_nothing_else
from cas_core.engine.networks.huggingface import CHECKPOINTS
from cas_core.engine.networks.live import Hooks, proposed_sites
from cas_core.engine.networks.readings import CheckpointReading, Fitted
from cas_core.engine.networks.readout import Readout, find_readout
from cas_core.engine.networks.segments import Uncuttable
from cas_core.engine.networks.weight_names import pooling_of
from cas_core.settings.added import IMAGENET_MEAN, IMAGENET_STD, CheckpointFacts, CheckpointOptions

_POOLINGS = {"avg": "their mean", "max": "their maximum", "token": "the class token"}


def adopt_backbone(path: Path, asked: CheckpointOptions) -> tuple[nn.Module, CheckpointFacts]:
    """To train on. Whatever classifier the checkpoint holds plays no part."""
    reading = CheckpointReading(path, asked, needs_classifier=False)
    fitted = reading.first(lambda fitted: fitted)
    found, usual = _found(reading, fitted), fitted.model.pretrained_cfg
    if asked.backbone in CHECKPOINTS and fitted.name == CHECKPOINTS[asked.backbone].architecture:
        found = found.replace(backbone=asked.backbone)  # the ids of its models hold this name
    if "mean" in found.told_by and (found.mean, found.std) != (usual["mean"], usual["std"]):
        found = found.replace(build=found.build.replace(normalisation=(found.mean, found.std)))
    return fitted.model, found


def adopt_model(
    path: Path, asked: CheckpointOptions
) -> tuple[dict[str, Tensor], nn.Linear, CheckpointFacts]:
    """The model's weights at the size that they were saved at, and the head on its features."""
    reading = CheckpointReading(path, asked, needs_classifier=True)

    def with_head(fitted: Fitted) -> tuple[dict[str, Tensor], nn.Linear, CheckpointFacts]:
        weights = {key: tensor.clone() for key, tensor in fitted.model.state_dict().items()}
        backbone = _as_backbone(fitted, asked)
        if keeps_classifier(fitted.build):
            require_nothing_else(fitted.fit.rest)
            head = backbone.readout.head()
        else:
            head = find_classifier(fitted.fit.rest, backbone.feature_width)
        fitted = fitted._replace(build=backbone.build, size=reading.size or backbone.input_size)
        notes = tuple(_account(reading, fitted, backbone, head))
        return weights, head, _found(reading, fitted).replace(outputs=len(head.bias), notes=notes)

    return reading.first(with_head)


def _as_backbone(fitted: Fitted, asked: CheckpointOptions) -> Backbone:
    """Its build names the sites, unless the scheme finds them by itself."""
    model, build = fitted.model, fitted.build.replace(sites=asked.sites)
    size = fit_input_size(model, fitted.size, build)
    make = partial(Backbone, model, asked.scheme, size)
    try:
        backbone = make(build=build)
    except Uncuttable:
        example = torch.zeros(1, 1 if build.channels == "grey" else 3, size, size)
        readout = find_readout(model, example) if keeps_classifier(build) else Readout()
        proposed = proposed_sites(model, readout, example, asked.scheme)
        backbone = make(build=build.replace(sites=proposed))
    if not backbone.sites:
        Hooks(model, backbone.readout, backbone.build.sites, backbone.examples())  # checks them
    if build.factory:
        sites = backbone.build.sites or [site.name for site in backbone.sites]
        backbone.build = build.replace(sites=sites, logits=backbone.logits())
    return backbone


def _found(reading: CheckpointReading, fitted: Fitted) -> CheckpointFacts:
    said, usual = reading.said, fitted.model.pretrained_cfg
    told_by = dict(said.told_by)
    if not reading.size and usual.get("fixed_input_size") and not fitted.build.factory:
        told_by["image_size"] = "its weights"
    if fitted.fit.from_torchvision:
        usual = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
    elif reading.timms:
        usual = reading.timms.to_dict()
    elif fitted.build.config and fitted.name == "vit":
        usual = {"mean": (0.5,) * 3, "std": (0.5,) * 3}
    facts = {"mean": usual["mean"], "std": usual["std"]} | said.facts | {"image_size": fitted.size}
    return CheckpointFacts.parse(
        backbone=fitted.name,
        build=fitted.build,
        averaged=reading.averaged,
        told_by=told_by,
        **facts,
    )


def _account(
    reading: CheckpointReading, fitted: Fitted, backbone: Backbone, head: nn.Linear
) -> Iterator[str]:
    build, said = fitted.build, reading.said
    library = "transformers' " if build.config else "the factory " if build.factory else ""
    keywords = {k: v for k, v in json.loads(build.arguments).items() if k != "num_classes"}
    settings = "".join(f", {key}={value}" for key, value in keywords.items())
    yield f"Architecture: {library}{build.factory or fitted.name}{settings}."
    if reading.averaged:
        yield "Weights: their moving average."
    elif reading.has_average:
        yield "Weights: not the moving average beside them, which --ema takes."
    if not (build.config or build.factory) and (pooling := pooling_of(fitted.model)):
        told = reading.asked.pooling or said.config or "global_pool" in said.arguments | keywords
        hint = "" if told else " (assumed; see --pooling)"
        yield f"Pooling of positions: {_POOLINGS.get(pooling, pooling)}{hint}."
    sites = build.sites or [site.name for site in backbone.sites]
    basis = "as typed" if reading.asked.sites else "proposed; see --sites"
    slow = "" if backbone.sites else " The model cannot be cut there, so measuring is slower."
    yield f"Sites: {', '.join(sites)} ({basis}).{slow}"
    if backbone.input_size != fitted.size:
        yield f"It takes {backbone.input_size} px, so images are resized once more."
    if (share := said.crop_share) and share < 1:
        yield f"Its trainer evaluates on a picture's central {share:.0%}. --crop comes nearest."
    if build.channels != "rgb":
        yield f"It sees images {'in grey' if build.channels == 'grey' else 'as BGR'}."
    if head.out_features == 2 and not head.weight[0].any():
        yield "Its one logit is that of the second class."
    if fitted.fit.set_aside:
        yield f"Left out, as no part of predicting: {', '.join(fitted.fit.set_aside)}."
