"""Exports one model as a file, and gives the few lines that load that file.

The file's suffix chooses the format:

- `.onnx` runs without this package, and holds the classes and preprocessing as metadata.
- `.pt` is an added checkpoint's state dict under its own keys. A JSON file beside it gives the
  classes and preprocessing.
- `.safetensors` is our own, for `cas_core.load_model`.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cas_core.data.preprocessing import resized_side
from cas_core.errors import CasError
from cas_core.settings.added import CheckpointFacts
from cas_core.settings.models import Preprocessing
from cas_core.settings.tasks import ExportFormat, ExportModel
from cas_core.study.files import read_header, write_bytes
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader
from cas_core.workers import address_of, ask, call

_FORMATS: dict[str, ExportFormat] = {
    ".onnx": "onnx",
    ".pt": "state_dict",
    ".pth": "state_dict",
    ".safetensors": "safetensors",
    "": "safetensors",
}

_ONNX_LINES = """\
import json

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

model = onnxruntime.InferenceSession({name!r})
classes = json.loads(model.get_modelmeta().custom_metadata_map["classes"])
image = ImageOps.exif_transpose(Image.open("picture.png")).convert("RGB")
{resizing}
images = np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255
logits = model.run(None, {{"images": images}})[0]
print(classes[logits[0].argmax()])
"""
_SAFETENSORS_LINES = """\
from cas_core import load_model

model = load_model({arguments})
logits = model(model.prepare(["picture.png"]))
print(model.classes[logits[0].argmax()])
"""
_STATE_DICT_LINES = """\
import torch

# `model` is your own, built and fed as when you trained it.
{loading}
classes = {classes!r}  # {meaning}
"""


def format_of(name: str | Path) -> ExportFormat:
    """Return the format that a file's suffix asks for, or refuse an unknown one."""
    suffix = Path(name).suffix.lower()
    if suffix not in _FORMATS:
        raise CasError(f"A model cannot be written as {suffix}. Use .onnx, .pt or .safetensors.")
    return _FORMATS[suffix]


def export_suffixes(study: StudyReader, learner: Learner) -> list[str]:
    """Return the suffixes that a model can be exported with, the most widely useful first."""
    if learner.record.is_live or not learner.folder.has_weights():
        return []
    if _checkpoint_facts(study, learner) is None:
        return [".onnx", ".safetensors"]
    return [".onnx", ".pt", ".safetensors"]


def export_model(study: StudyReader, learner: Learner, path: Path) -> list[Path]:
    """Write a model to `path` from this process, and return every file that was written."""
    request = _request(study, learner, path)
    call(request)
    if request.format != "state_dict":
        return [path]
    beside = path.with_name(f"{path.name}.json")
    write_bytes(beside, json.dumps(_description(study, learner), indent=1).encode())
    return [path, beside]


def model_file(study: StudyReader, learner: Learner, suffix: str = ".safetensors") -> bytes:
    """Return the bytes of an exported model, from the warm worker."""
    with TemporaryDirectory() as folder:
        path = Path(folder, f"model{suffix}")
        ask(_request(study, learner, path))
        return path.read_bytes()


def loading_lines(study: StudyReader, learner: Learner, name: str) -> str:
    """Return the Python that loads a model which was exported under this file name."""
    kind = format_of(name)
    if kind == "onnx":
        resizing = resizing_lines(learner.spec.recipe.preprocessing)
        return _ONNX_LINES.format(name=name, resizing=resizing)
    if kind == "state_dict":
        return _state_dict_lines(study, learner, name)
    factory = learner.spec.build.factory
    arguments = f"{name!r}, factory={factory!r}" if factory else repr(name)
    return _SAFETENSORS_LINES.format(arguments=arguments)


def resizing_lines(seen: Preprocessing) -> str:
    """Return the Pillow code that does to `image` what `preprocess` does."""
    size, method = seen.size, f"Image.Resampling.{seen.filter.upper()}"
    if seen.rounding == "none" and seen.crop:
        return f"image = ImageOps.fit(image, ({size}, {size}), {method})"
    if seen.rounding == "none":
        return f"image = image.resize(({size}, {size}), {method})"
    target = resized_side(seen)
    if not seen.crop:
        sides = f"{target}, {target}"
    elif seen.rounding == "paddle":
        sides = f"(round(side * ({target} / min(image.size))) for side in image.size)"
    else:
        sides = f"(int({target} * side / min(image.size)) for side in image.size)"
    if seen.rounding in ("timm", "torchvision"):
        corner = f"round((width - {size}) / 2), round((height - {size}) / 2)"
    else:
        corner = f"(width - {size}) // 2, (height - {size}) // 2"
    return (
        f"width, height = {sides}\n"
        f"left, top = {corner}\n"
        f"image = image.resize((width, height), {method})\n"
        f"image = image.crop((left, top, left + {size}, top + {size}))"
    )


def _request(study: StudyReader, learner: Learner, path: Path) -> ExportModel:
    kind = format_of(path)
    if learner.record.is_live:
        raise CasError(f"{learner.id} was a live module, whose weights the study does not keep.")
    if kind == "state_dict":
        _require_checkpoint(study, learner)
    return ExportModel(address_of(study, learner), path, kind)


def _checkpoint_facts(study: StudyReader, learner: Learner) -> CheckpointFacts | None:
    """Return what was read from an added model's checkpoint, if that includes its keys."""
    file = study.folder.weights_path(str(learner.spec.weights))
    header = read_header(file) if learner.record.added and file.exists() else None
    return CheckpointFacts(**header) if header and header.get("saved_keys") else None


def _require_checkpoint(study: StudyReader, learner: Learner) -> CheckpointFacts:
    if facts := _checkpoint_facts(study, learner):
        return facts
    if learner.record.added:
        raise CasError(
            f"The study lacks the keys of {learner.id}'s checkpoint. Export it as .onnx, or add "
            "the checkpoint again with `cas add-model` and export that model."
        )
    raise CasError(
        f"{learner.id} was trained here, so no class of yours takes its state dict. "
        "Export it as .onnx or .safetensors."
    )


def _output_classes(learner: Learner, facts: CheckpointFacts) -> list[str | None]:
    """Return the class of each of a checkpoint's outputs, or None for one that the study lacks."""
    assert learner.record.added is not None
    named = dict(zip(learner.record.added.outputs, learner.classes, strict=True))
    return [named.get(output) for output in range(facts.outputs)]


def _description(study: StudyReader, learner: Learner) -> dict[str, Any]:
    """Return what a state dict cannot hold. The mean and deviation are of red, green and blue."""
    facts, added = _require_checkpoint(study, learner), learner.record.added
    assert added is not None
    return {
        "model": learner.id,
        "classes": _output_classes(learner, facts),
        "threshold": facts.threshold,
        "preprocessing": learner.spec.recipe.preprocessing.model_dump(),
        "channels": learner.spec.build.channels,
        "mean": added.mean,
        "std": added.std,
        "window": study.catalog_of(learner).window,
    }


def _state_dict_lines(study: StudyReader, learner: Learner, name: str) -> str:
    facts = _require_checkpoint(study, learner)
    assert facts.saved_keys is not None
    parts = [place.removesuffix(".") for place in facts.saved_keys.state_dicts]
    if facts.saved_keys.from_transformers:
        loading = (
            f"state = torch.load({name!r})\n"
            "model = type(model).from_pretrained(None, config=model.config, state_dict=state)"
        )
    elif len(parts) > 1:
        loading = f"parts = torch.load({name!r})  # a state dict under each of {parts!r}"
    else:
        loading = f"model.load_state_dict(torch.load({name!r}))"
    meaning = "of its outputs, in order"
    if facts.threshold is not None:
        meaning = f"the second where its one output is above {facts.threshold:g}"
    classes = _output_classes(learner, facts)
    return _STATE_DICT_LINES.format(loading=loading, classes=classes, meaning=meaning)
