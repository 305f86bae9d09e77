"""From a checkpoint to the model that its trainer meant, and an account of how it was read.

1. Find the reading that accounts for every weight (`readings.py`).
2. Cut the model at its sites, and see its last layers as one linear head.
3. Take what the trainer saved about the input, and its library's usual settings for the rest.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import get_args

import torch
from torch import Tensor, nn

from cas_core.engine.networks.architectures import fit_input_size, keeps_classifier
from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.hooks import Hooks, proposed_sites
from cas_core.engine.networks.huggingface import CHECKPOINTS, is_in_hub_format
from cas_core.engine.networks.matching import find_classifier, require_nothing_else
from cas_core.engine.networks.readings import CheckpointReading, FittedModel
from cas_core.engine.networks.readout import Readout, classifier, find_readout
from cas_core.engine.networks.saved_keys import find_saved_keys
from cas_core.engine.networks.segments import Uncuttable
from cas_core.engine.networks.weight_names import pooling_of
from cas_core.errors import CasError
from cas_core.settings.added import KEPT_HEAD, CheckpointFacts, CheckpointOptions
from cas_core.settings.models import Filter

_POOLINGS = {"avg": "their mean", "max": "their maximum", "token": "the class token"}
# transformers fits a single output to labels of 0 and 1 by least squares, so it estimates a
# probability. The logit 4 (z − 0.5) gives the same value and slope at that threshold.
_REGRESSION_THRESHOLD, _REGRESSION_SLOPE = 0.5, 4.0


def adopt_backbone(path: Path, asked: CheckpointOptions) -> tuple[nn.Module, CheckpointFacts]:
    """Return a checkpoint's backbone, to train on. Any classifier in it plays no part."""
    reading = CheckpointReading(path, asked, needs_classifier=False)
    fitted = reading.first(lambda fitted: fitted)
    facts, usual = _facts(reading, fitted), fitted.model.pretrained_cfg
    if reason := facts.unclear.get("mean") or facts.unclear.get("std"):
        raise CasError(reason)
    if asked.backbone in CHECKPOINTS and fitted.name == CHECKPOINTS[asked.backbone].architecture:
        facts = facts.replace(backbone=asked.backbone)  # the ids of its models hold this name
    is_known = "mean" in facts.told_by or fitted.match.from_torchvision
    if is_known and (facts.mean, facts.std) != (usual["mean"], usual["std"]):
        facts = facts.replace(build=facts.build.replace(normalisation=(facts.mean, facts.std)))
    return fitted.model, facts


def adopt_model(path: Path, asked: CheckpointOptions) -> tuple[dict[str, Tensor], CheckpointFacts]:
    """Return a whole classifier's tensors as a study keeps them, and what is known of it."""
    reading = CheckpointReading(path, asked, needs_classifier=True)
    return reading.first(partial(_with_head, reading))


def _with_head(
    reading: CheckpointReading, fitted: FittedModel
) -> tuple[dict[str, Tensor], CheckpointFacts]:
    # Copied before the model is fitted to another input size, which resamples some.
    weights = {key: tensor.clone() for key, tensor in fitted.model.state_dict().items()}
    backbone = _as_backbone(fitted, reading.asked)
    head, layers = _head(fitted, backbone)
    has_one_logit = head.out_features == 2 and not head.weight[0].any()
    threshold, slope = _threshold(reading, has_one_logit)
    if has_one_logit:
        head = classifier(slope * head.weight[1:], slope * (head.bias[1:] - threshold))
        layers = [(weight, slope * share) for weight, share in layers]
    keys, extra = find_saved_keys(reading.content, reading.state, weights, layers)
    from_transformers = bool(fitted.build.config) or is_in_hub_format(reading.state)
    fitted = fitted._replace(build=backbone.build, size=reading.size or backbone.input_size)
    notes = list(_account(reading, fitted, backbone))
    if has_one_logit:
        notes.append(f"Its one output names the second class when it is above {threshold:g}.")
    facts = _facts(reading, fitted).replace(
        outputs=head.out_features,
        threshold=threshold if has_one_logit else None,
        notes=notes,
        saved_keys=keys.replace(from_transformers=from_transformers and not fitted.build.factory),
    )
    return weights | head.state_dict(prefix=KEPT_HEAD) | extra, facts


def _as_backbone(fitted: FittedModel, asked: CheckpointOptions) -> Backbone:
    """Return the model as a backbone, whose build names any sites that the scheme cannot find."""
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


def _head(fitted: FittedModel, backbone: Backbone) -> tuple[nn.Linear, list[tuple[Tensor, float]]]:
    """Return the head, and the saved weights that it is made of, each with its share."""
    if not keeps_classifier(fitted.build):
        weight, bias = find_classifier(fitted.match.rest, backbone.feature_width)
        return classifier(weight, bias), [(weight, 1.0)]
    require_nothing_else(fitted.match.rest)
    readout = backbone.readout
    if readout.width:  # a module that only acts as a linear layer
        return readout.head(), []
    pairs = zip(readout.layers, readout.shares, strict=True)
    return readout.head(), [(layer.weight, share) for layer, share in pairs]


def _threshold(reading: CheckpointReading, has_one_logit: bool) -> tuple[float, float]:
    """Return where a single output parts two classes, and the logit's slope there."""
    typed = reading.asked.threshold
    if typed is not None and not has_one_logit:
        raise CasError("--threshold is for a model with one output, and this has several.")
    if has_one_logit and (reading.said.config or {}).get("problem_type") == "regression":
        return _REGRESSION_THRESHOLD if typed is None else typed, _REGRESSION_SLOPE
    return typed or 0.0, 1.0


def _facts(reading: CheckpointReading, fitted: FittedModel) -> CheckpointFacts:
    """Return what was saved, with the library's usual settings where nothing was."""
    said = reading.said
    library, usual = reading.usual_inputs(fitted.name, fitted.model, fitted.match)
    facts = usual | said.facts | {"image_size": fitted.size}
    told_by, unclear = dict(said.told_by), dict(said.unclear)
    is_fixed = fitted.model.pretrained_cfg.get("fixed_input_size") and not fitted.build.factory
    if is_fixed and not reading.size:
        told_by["image_size"] = "its weights"

    mode = facts.pop("crop_mode", "center" if "crop_share" in facts else "squash")
    share, method = facts.pop("crop_share", 1.0), facts.pop("filter", "bilinear")
    if mode in ("center", "squash") and isinstance(share, int | float) and 0 < share <= 1:
        facts |= {"crop": mode == "center", "crop_share": share}
    else:
        unclear["crop_mode"] = f"It pads or crops in a way that we lack ({mode}, {share})."
    method = str(method).lower().rpartition(".")[2]  # as in InterpolationMode.BICUBIC
    if method in get_args(Filter):
        facts["filter"] = method
    else:
        unclear["filter"] = f"It resizes with an unknown filter, {method!r}."
    return CheckpointFacts.parse(
        backbone=fitted.name,
        build=fitted.build,
        averaged=reading.averaged,
        told_by=told_by,
        library=library,
        unclear=unclear,
        **facts,
    )


def _account(reading: CheckpointReading, fitted: FittedModel, backbone: Backbone) -> Iterator[str]:
    """Yield a sentence on each choice that was made in reading the weights."""
    build, said = fitted.build, reading.said
    keywords = {k: v for k, v in json.loads(build.arguments).items() if k != "num_classes"}
    if build.factory:
        yield f"Architecture: the factory {build.factory}."
    elif build.config:
        yield f"Architecture: transformers' {fitted.name}."
    else:
        settings = "".join(f", {key}={value}" for key, value in keywords.items())
        hint = " (assumed from its weights; see --backbone)" if reading.is_recognised else ""
        yield f"Architecture: {fitted.name}{settings}{hint}."
    if reading.averaged:
        yield "Weights: their moving average."
    elif reading.has_average:
        yield "Weights: not the moving average beside them, which --ema takes."
    pooling = None if build.config or build.factory else pooling_of(fitted.model)
    if pooling:
        told = reading.asked.pooling or said.config or "global_pool" in said.arguments | keywords
        hint = "" if told else " (assumed; see --pooling)"
        yield f"Pooling of positions: {_POOLINGS.get(pooling, pooling)}{hint}."
    sites = build.sites or [site.name for site in backbone.sites]
    basis = "as typed" if reading.asked.sites else "proposed; see --sites"
    slow = "" if backbone.sites else " The model cannot be cut there, so measuring is slower."
    yield f"Sites: {', '.join(sites)} ({basis}).{slow}"
    if backbone.input_size != fitted.size:
        yield f"It takes {backbone.input_size} px, so images are resized once more."
    if build.channels != "rgb":
        yield f"It sees images {'in grey' if build.channels == 'grey' else 'as BGR'}."
    if fitted.match.set_aside:
        yield f"Left out, as no part of predicting: {', '.join(fitted.match.set_aside)}."
