"""Brings what earlier versions stored up to today's format, in memory, as it is read.

Each function takes a file's JSON and returns it as today's code would have written it. A study can
hold files of several formats, so each file says its own; one that does not is of format 1.

Format 1 is that of version 0.1. Where it lacks a setting, the tables here give the value that its
code behaved as. They are facts about the past: add to them, and never change one.
"""

import re
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from cas_core.settings.base import key_of

Json = dict[str, Any]

FORMAT_VERSION = 2

_PREPROCESSING_1 = {
    "size": 224,
    "crop": False,
    "crop_share": 1.0,
    "filter": "bilinear",
    "rounding": "none",
}
_RECIPE_1 = {
    "batch_norm": "learning",
    "relative_rate": False,
    "greyscale": 0.0,
    "head_first": False,
    "blend": 0.0,
}
_CIRL_1 = {"mask_kind": "adversarial", "mask_strength": 1.0, "warmup": 0.1}
_BUILD_1: Json = {
    "arguments": "{}",
    "config": "",
    "factory": "",
    "factory_digest": "",
    "logits": [],
    "sites": [],
    "norm_epsilon": None,
    "channels": "rgb",
    "normalisation": None,
}
_EXTRACTION_1 = {"units": "adapter"}
_SETTING_1 = {"units": "adapter"}
_LEARNER_1: Json = {"repaired": None, "pooled_as": None}
# Format 1 kept the settings of all these objectives in every model's recipe.
_OBJECTIVE_SETTINGS_1 = {
    "irm": ("irm_warmup", "irm_weight"),
    "coral": ("coral_weight",),
    "dann": ("dann_weight",),
}
# One image's entry in a file of labels: its id, and an object whose strings may hold braces.
_LABEL_1 = re.compile(rb'"(-?\d+)"\s*:\s*(\{(?:"(?:[^"\\\n]|\\.)*"|[^"{}])*\})')


class _Label1(BaseModel, extra="forbid"):
    name: str
    random: bool = False


class _Labels1(BaseModel, extra="forbid"):
    domain: str
    images: dict[int, _Label1] = {}


def learner_record(stored: Json) -> Json:
    """Return a model's `learner.json` in today's format."""
    if "format_version" in stored:
        return stored
    record = _LEARNER_1 | stored
    spec = _spec(record["spec"])
    pooled_as = record["pooled_as"] and _recipe(record["pooled_as"])
    return record | {
        "format_version": FORMAT_VERSION,
        "spec": spec,
        "pooled_as": None if pooled_as == spec["recipe"] else pooled_as,
        "pretrained": _pretrained(record),
        "extractions": [_EXTRACTION_1 | extraction for extraction in record["extractions"]],
    }


def measurement_header(stored: Json) -> Json:
    """Return the header of a measurement's file in today's format."""
    if "format_version" in stored:
        return stored
    measurement = dict(stored["measurement"])
    for part, lacking in (("extraction", _EXTRACTION_1), ("setting", _SETTING_1)):
        if measurement[part]:
            measurement[part] = lacking | measurement[part]
    return stored | {"format_version": FORMAT_VERSION, "measurement": measurement}


def exported_model(stored: Json) -> Json:
    """Return the header of a file from `cas export-model` in today's format."""
    if stored["format_version"] > 1:
        return stored
    return stored | {"format_version": FORMAT_VERSION, "spec": _spec(stored["spec"])}


def run_record(stored: Json) -> Json:
    """Return a run's `run.json` in today's format."""
    if "orders" not in stored:
        return stored
    return stored | {"requests": stored["orders"]}


def _spec(stored: Json) -> Json:
    keys = _OBJECTIVE_SETTINGS_1.get(stored["objective"], ())
    plugin = stored.get("plugin")
    settings = plugin["settings"] if plugin else [[key, stored["recipe"][key]] for key in keys]
    build = _BUILD_1 | stored.get("build", {})
    if stored["backbone"] == "torchvision:efficientnet_v2_l" and not build["normalisation"]:
        # Format 1 gave all of torchvision's models ImageNet's colours, and this one has others.
        build["normalisation"] = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]
    return stored | {
        "build": build,
        "recipe": _recipe(stored["recipe"]),
        "cirl": _CIRL_1 | stored["cirl"],
        "objective_settings": settings,
        "plugin": plugin["version"] if plugin else None,
    }


def _recipe(stored: Json) -> Json:
    moved = {key for keys in _OBJECTIVE_SETTINGS_1.values() for key in keys}
    recipe = _RECIPE_1 | {key: value for key, value in stored.items() if key not in moved}
    return recipe | {"preprocessing": _PREPROCESSING_1 | stored["preprocessing"]}


def _pretrained(stored: Json) -> str | None:
    """Return the key of a model's `convnet`, which format 1 derived from its settings."""
    spec, recipe = stored["spec"], stored["spec"]["recipe"]
    if spec["backbone"] != "convnet" or spec["weights"] or not spec["ratio"]:
        return None
    # Its keys left out every setting that had its default.
    seen = dict(recipe["preprocessing"].items() - _PREPROCESSING_1.items())
    return key_of(stored["fold"], seen, recipe["pretrain_steps"], recipe["balance_classes"])


def label_journal(content: bytes, populations: list[list[int]]) -> list[Json | None]:
    """Return a domain's `labels/KEY.json` as the entries of a journal. None marks a damaged part.

    Its labels that are marked `random` were a simple random sample, but it does not say of which
    images. So they stand for the first of `populations`, the domain's catalogs from the earliest
    on, that holds them all.
    """
    entries: list[Json | None] = []
    try:
        labels = _Labels1.model_validate_json(content).images
    except ValidationError:
        entries.append(None)
        labels = {}
        for image, label in _LABEL_1.findall(content):
            with suppress(ValidationError):
                labels[int(image)] = _Label1.model_validate_json(label)
    for image, label in labels.items():
        entries.append({"kind": "label", "step": str(image), "image": image, "name": label.name})
    drawn = [image for image, label in labels.items() if label.random]
    population = next((ids for ids in populations if set(drawn) <= set(ids)), None)
    if drawn and population:
        entries.append({"kind": "sample", "population": population, "images": drawn})
    return entries
