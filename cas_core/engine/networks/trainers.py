"""What a trainer wrote about its model, in the checkpoint and in the files beside it.

No weight shows the order of the classes, the pooling, the normalisation, the input size or the
held-out domains. Where two places speak, the later of these wins: any script's saved settings,
timm's arguments, `config.json`, `preprocessor_config.json`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from cas_core.data.saved_models import (
    CONFIG,
    PREPROCESSOR,
    TIMM_ARGUMENTS,
    neighbours_of,
    read_json,
)
from cas_core.engine.networks.checkpoints import plain, tensors_in
from cas_core.errors import CasError
from cas_core.settings.added import IMAGENET_MEAN, IMAGENET_STD

Saved = Mapping[Any, Any]

_SETTINGS = ("meta", "cfg", "config", "opt", "hparams", "hyper_parameters", "args")
_ARCHITECTURE = ("arch", "architecture", "model_name", "model", "backbone")
_SIZE = ("val_crop_size", "input_size", "img_size", "image_size", "model_input_shape")
_CLASSES = (
    *("id2label", "idx_to_class", "idx2label", "label2id", "class_to_idx", "label_to_idx"),
    *("class_names", "classnames", "label_names", "classes", "CLASSES", "labels"),
)
_SOURCES = ("source_domains", "train_domains", "source")
_TARGETS = ("target_domains", "target_domain", "test_domains", "test_domain", "target")


@dataclass
class Said:
    facts: dict[str, Any] = field(default_factory=dict)  # fields of `Found`
    told_by: dict[str, str] = field(default_factory=dict)
    architecture: str | None = None
    by_timm: bool = False  # then `architecture` is certainly timm's name
    arguments: dict[str, Any] = field(default_factory=dict)  # for `timm.create_model`
    config: Saved | None = None  # of `transformers`
    predicts_with_average: bool = False
    bgr: bool = False
    crop_share: float | None = None  # of the shorter side, in its evaluation

    def tell(self, where: str, **facts: Any) -> None:
        known = {name: value for name, value in facts.items() if value is not None}
        self.facts |= known
        self.told_by |= dict.fromkeys(known, where)


def said_of(checkpoint: Path, content: Saved, published: Path | None = None) -> Said:
    """`published` is the folder of the hub's model that it was fine-tuned from."""
    said, beside = Said(), neighbours_of(checkpoint)
    if published:
        _folder(said, neighbours_of(published / CONFIG))
        said.facts.pop("classes", None)
    saved = {
        key: plain(value)
        for key, value in content.items()
        if "." not in str(key) and not (isinstance(value, Mapping) and any(tensors_in(value)))
    }
    places = {"the checkpoint": saved} | {f"its {key}": saved.get(key) for key in _SETTINGS}
    places["its dataset_meta"] = _mapping(saved.get("meta")).get("dataset_meta")
    if TIMM_ARGUMENTS in beside and not saved.get("args"):
        places[TIMM_ARGUMENTS] = _read_yaml(beside[TIMM_ARGUMENTS])
    for where, settings in places.items():
        _any_script(said, where, _mapping(settings))
        if "gp" in _mapping(settings):
            _timm_script(said, where, _mapping(settings))
    if "arch" in saved and saved.get("version") == 2:  # timm's saver, without the arguments
        said.tell("timm", natural_order=True)
    if "model_dict" in content:
        _domainbed(said, saved, content)
    _folder(said, beside)
    return said


def _folder(said: Said, beside: Mapping[str, Path]) -> None:
    config = _mapping(read_json(beside[CONFIG])) if CONFIG in beside else {}
    if "architecture" in config and ("pretrained_cfg" in config or "first_conv" in config):
        _timm_config(said, config)
    elif "model_type" in config:
        said.config = config
        said.tell(CONFIG, classes=_classes(config), image_size=_side(config.get("image_size")))
    else:
        _any_script(said, CONFIG, config)
    if PREPROCESSOR in beside:
        _preprocessor(said, _mapping(read_json(beside[PREPROCESSOR])))


def _any_script(said: Said, where: str, settings: Saved) -> None:
    names = (settings.get(key) for key in _ARCHITECTURE)
    said.architecture = next((name for name in names if isinstance(name, str)), said.architecture)
    mean, std = (
        _first(settings, (n, f"image_{n}", f"norm_{n}"), _colours) for n in ("mean", "std")
    )
    scale = 255 if max(std or [0]) > 2 else 1
    said.tell(
        where,
        mean=mean and [value / scale for value in mean],
        std=std and [value / scale for value in std],
        image_size=_first(settings, _SIZE, _side),
        classes=_classes(settings),
        trained_on=_first(settings, _SOURCES, _names),
        unseen=_first(settings, _TARGETS, _names),
    )
    # SWAD's arguments list every run of a sweep, and its checkpoint names this run's.
    if "held_out" not in said.facts:
        said.tell(where, held_out=_first(settings, ("real_test_envs", "test_envs"), _numbers))
    if (pooling := settings.get("global_pool")) and isinstance(pooling, str | bool):
        said.arguments["global_pool"] = "avg" if pooling is True else pooling  # MAE's is a switch


def _timm_script(said: Said, where: str, arguments: Saved) -> None:
    said.architecture, said.by_timm = arguments.get("model") or said.architecture, True
    typed = {"global_pool": arguments["gp"], "bn_eps": arguments.get("bn_eps")}
    said.arguments |= {key: value for key, value in typed.items() if value}
    said.arguments |= _mapping(arguments.get("model_kwargs"))
    said.crop_share = arguments.get("crop_pct")
    class_map = str(arguments.get("class_map") or "").replace("\\", "/").rpartition("/")[2]
    said.tell(where, natural_order=True, class_list=class_map or None)


def _domainbed(said: Said, saved: Saved, content: Saved) -> None:
    said.tell("DomainBed", source_count=saved.get("model_num_domains"))
    if "mean" not in said.facts:
        said.tell("DomainBed's convention", mean=IMAGENET_MEAN, std=IMAGENET_STD)
    # ERM++ and Ensemble of Averages predict with it.
    said.predicts_with_average = any("network_sma." in key for key, _ in tensors_in(content))


def _timm_config(said: Said, config: Saved) -> None:
    """From `save_for_hf`, or from `transformers`' wrapper of a timm model."""
    usual = _mapping(config.get("pretrained_cfg", config))
    _any_script(said, CONFIG, usual)
    _any_script(said, CONFIG, config)
    said.architecture, said.by_timm = config["architecture"], True
    said.arguments |= _mapping(config.get("model_args"))
    said.crop_share = usual.get("crop_pct")


def _preprocessor(said: Said, settings: Saved) -> None:
    """All that it does to a pixel, as one mean and deviation of values in 0..1."""
    mean, std = np.zeros(3), np.ones(3)
    # MobileViT's, which alone flips the channels, saves a mean that it never uses.
    usually = "image_mean" in settings and "do_flip_channel_order" not in settings
    if settings.get("do_normalize", usually):
        given = [_colours(settings.get(key), alone=True) for key in ("image_mean", "image_std")]
        if None in given:
            raise CasError(f"{PREPROCESSOR} normalises, but lacks image_mean or image_std.")
        mean, std = map(np.array, given)
    if settings.get("include_top"):  # EfficientNet's divides twice
        std = std * np.array(_colours(settings["image_std"], alone=True))
    rescales = settings.get("do_rescale", True)
    gain = 255 * settings.get("rescale_factor", 1 / 255) if rescales else 255
    mean = mean + bool(rescales and settings.get("rescale_offset"))
    crops = settings.get("do_center_crop") and settings.get("crop_size")
    resized = _side(settings.get("size"))
    size = _side(settings["crop_size"]) if crops else resized
    colours = (np.round(values / gain, 12).tolist() for values in (mean, std))
    said.tell(PREPROCESSOR, image_size=size, **dict(zip(("mean", "std"), colours, strict=True)))
    said.bgr = bool(settings.get("do_flip_channel_order"))
    said.crop_share = size / resized if crops and size and resized else settings.get("crop_pct")


def _classes(settings: Saved) -> list[str] | None:
    return _first(settings, _CLASSES, _in_order)


def _in_order(value: Any) -> list[str] | None:
    """From a list of names, or a table of names and numbers either way round."""
    if isinstance(value, Mapping) and value:
        by_name = all(isinstance(number, int) for number in value.values())
        pairs = [(n, name) for name, n in value.items()] if by_name else value.items()
        names = {str(number): str(name) for number, name in pairs}
        value = [names.get(str(number)) for number in range(len(names))]
    if not (isinstance(value, list) and value and all(isinstance(name, str) for name in value)):
        return None
    return None if value == [f"LABEL_{n}" for n in range(len(value))] else value


def _side(value: Any) -> int | None:
    """Of the square that a size stands for. 0 for an oblong."""
    if isinstance(value, Mapping):
        value = value.get("shortest_edge") or [value.get("height"), value.get("width")]
    sides = value[-2:] if isinstance(value, list | tuple) else [value]
    if not (sides and all(isinstance(side, int) and 8 <= side <= 1024 for side in sides)):
        return None
    return sides[0] if len(set(sides)) == 1 else 0


def _colours(value: Any, alone: bool = False) -> list[float] | None:
    """A lone number may be a mean of anything, so it counts only where that is known."""
    values = [value] if alone and isinstance(value, int | float) else value
    if not isinstance(values, list | tuple) or len(values) not in (1, 3):
        return None
    numeric = all(isinstance(number, int | float) for number in values)
    return list(values) * (3 // len(values)) if numeric else None


def _names(value: Any) -> list[str] | None:
    names = [value] if isinstance(value, str) else value
    is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return names if is_list and names else None


def _numbers(value: Any) -> list[int] | None:
    while isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]
    numbers = [value] if isinstance(value, int) else value
    return numbers if isinstance(numbers, list) and all(type(n) is int for n in numbers) else None


def _first(settings: Saved, keys: tuple[str, ...], read: Any) -> Any:
    return next((found for key in keys if (found := read(settings.get(key))) is not None), None)


def _mapping(value: Any) -> Saved:
    return value if isinstance(value, Mapping) else {}


def _read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise CasError(f"{path.name} beside it is not plain YAML. Move it away.") from error
