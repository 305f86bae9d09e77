"""What a trainer wrote about its model, in the checkpoint and in the files beside it.

No weight shows the order of the classes, the pooling, the preprocessing or the held-out domains.
Where two places speak, the later of these wins: any script's saved settings, timm's arguments,
`config.json`, the image processor. A setting that changes the input is never passed over: one
that cannot be followed is marked as unclear, and a flag must then give it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from cas_core.data.saved_models import (
    CONFIG,
    PREPROCESSOR,
    PROCESSOR,
    TIMM_ARGUMENTS,
    neighbours_of,
    read_json,
)
from cas_core.engine.networks.checkpoints import plain, tensors_in
from cas_core.engine.networks.inputs import ImageProcessor
from cas_core.errors import CasError
from cas_core.settings.added import IMAGENET_MEAN, IMAGENET_STD, is_on_byte_scale

Saved = Mapping[Any, Any]

# The keys under which scripts keep settings, at any depth.
_SECTIONS = (
    *("meta", "dataset_meta", "cfg", "config", "opt", "hparams", "hyper_parameters"),
    *("datamodule_hyper_parameters", "args", "data", "dataset", "datamodule", "data_config"),
    *("transform", "transforms", "preprocessing", "data_preprocessor", "img_norm_cfg"),
    *("normalize", "normalization"),
)
# The usual names of each setting, the most telling first.
_ARCHITECTURE = ("arch", "architecture", "model_name", "model", "backbone")
_SIZE = ("val_crop_size", "crop_size", "input_size", "img_size", "image_size", "model_input_shape")
_RESIZE = ("val_resize_size", "resize_size")
_CHANNEL_ORDER = ("channel_order", "color_order", "input_space", "input_format")
_CLASSES = (
    *("id2label", "idx_to_class", "idx2label", "label2id", "class_to_idx", "label_to_idx"),
    *("class_names", "classnames", "label_names", "classes", "CLASSES", "labels"),
)
_SOURCES = ("source_domains", "train_domains", "source")
_TARGETS = ("target_domains", "target_domain", "test_domains", "test_domain", "target")
_TOP = "the checkpoint"
_WHOLE_PICTURE = {"crop_mode": "squash", "crop_share": 1.0, "filter": "bilinear"}


@dataclass
class SavedSettings:
    """All that was saved about a model. `facts` holds fields of `CheckpointFacts`."""

    facts: dict[str, Any] = field(default_factory=dict)
    told_by: dict[str, str] = field(default_factory=dict)
    unclear: dict[str, str] = field(default_factory=dict)
    architecture: str | None = None
    by_timm: bool = False  # then `architecture` is certainly timm's name
    arguments: dict[str, Any] = field(default_factory=dict)  # for `timm.create_model`
    config: Saved | None = None  # of `transformers`
    predicts_with_average: bool = False
    bgr: bool = False

    def tell(self, where: str, **facts: Any) -> None:
        """Note the facts that are not None, and where they were read."""
        for name, value in facts.items():
            if value is not None:
                self.facts[name], self.told_by[name] = value, where
                self.unclear.pop(name, None)


def saved_settings(
    checkpoint: Path, content: Saved, published: Path | None = None
) -> SavedSettings:
    """Return what was saved. `published` is the folder of the hub's model that was fine-tuned."""
    said, beside = SavedSettings(), neighbours_of(checkpoint)
    if published:
        _folder(said, neighbours_of(published / CONFIG))
        said.facts.pop("classes", None)
    saved = {
        key: plain(value)
        for key, value in content.items()
        if "." not in str(key) and not (isinstance(value, Mapping) and any(tensors_in(value)))
    }
    if "model_dict" in content:
        _domainbed(said, saved, content)
    if "encoder_state_dict" in content:
        said.tell("CIRL's convention", **_WHOLE_PICTURE)
    places = list(_sections(_TOP, saved))
    if TIMM_ARGUMENTS in beside and not saved.get("args"):
        places += _sections(TIMM_ARGUMENTS, _mapping(_read_yaml(beside[TIMM_ARGUMENTS])))
    for where, settings in places:
        _any_script(said, where, settings)
        if "gp" in settings:
            _timm_script(said, where, settings)
    if "arch" in saved and saved.get("version") == 2:  # timm's saver, without the arguments
        said.tell("timm", natural_order=True)
    _folder(said, beside)
    return said


def _sections(where: str, settings: Saved) -> Iterator[tuple[str, Saved]]:
    """Yield some settings and each section within them, with the words for where it lies."""
    yield where, settings
    for key in _SECTIONS:
        if isinstance(settings.get(key), Mapping):
            yield from _sections(f"its {key}" if where == _TOP else where, settings[key])


def _folder(said: SavedSettings, beside: Mapping[str, Path]) -> None:
    config = _mapping(read_json(beside[CONFIG])) if CONFIG in beside else {}
    if "architecture" in config and ("pretrained_cfg" in config or "first_conv" in config):
        _timm_config(said, config)
        return
    if "model_type" in config:
        said.config = config
        said.tell(CONFIG, classes=_classes(config), image_size=_side(config.get("image_size")))
    else:
        for where, settings in _sections(CONFIG, config):
            _any_script(said, where, settings)
    nested = _mapping(read_json(beside[PROCESSOR])) if PROCESSOR in beside else {}
    if "image_processor" in nested:
        _processor(said, beside[PROCESSOR], _mapping(nested["image_processor"]))
    elif PREPROCESSOR in beside:
        _processor(said, beside[PREPROCESSOR], _mapping(read_json(beside[PREPROCESSOR])))


def _any_script(said: SavedSettings, where: str, settings: Saved) -> None:
    names = (settings.get(key) for key in _ARCHITECTURE)
    said.architecture = next((name for name in names if isinstance(name, str)), said.architecture)
    said.tell(
        where,
        classes=_classes(settings),
        trained_on=_first(settings, _SOURCES, _names),
        unseen=_first(settings, _TARGETS, _names),
    )
    _geometry(said, where, settings)
    _normalisation(said, where, settings)
    # SWAD's arguments list every run of a sweep, and its checkpoint names this run's.
    if "held_out" not in said.facts:
        said.tell(where, held_out=_first(settings, ("real_test_envs", "test_envs"), _numbers))
    pooling = settings.get("global_pool")
    if pooling and isinstance(pooling, str | bool):
        said.arguments["global_pool"] = "avg" if pooling is True else pooling  # MAE's is a switch


def _geometry(said: SavedSettings, where: str, settings: Saved) -> None:
    """Read the size, crop and filter, under timm's names and those of torchvision's script."""
    size, resized = _first(settings, _SIZE, _side), _first(settings, _RESIZE, _side)
    said.tell(where, image_size=size, filter=settings.get("interpolation") or None)
    if size and resized:
        share = size / resized
        said.tell(where, crop_mode="center", crop_share=share, rounding="torchvision")
    elif settings.get("crop_pct"):
        said.tell(where, crop_share=settings["crop_pct"], rounding="timm")
    said.tell(where, crop_mode=settings.get("crop_mode") or None)


def _normalisation(said: SavedSettings, where: str, settings: Saved) -> None:
    """Read the channel order, and the mean and deviation as those of red, green, blue in 0..1."""
    orders = (str(settings.get(key)).lower() for key in _CHANNEL_ORDER)
    if "bgr" in orders or settings.get("to_rgb") is False or settings.get("bgr") is True:
        said.bgr = True
    found = {}
    for name in ("mean", "std"):
        value = _first(settings, (name, f"image_{name}", f"norm_{name}"), lambda value: value)
        if value is None or (where == _TOP and not isinstance(value, list)):
            continue  # a lone number beside the weights may be the mean of anything
        colours = _colours(value)
        if colours and max(colours) <= 255:
            found[name] = colours
        else:
            said.unclear[name] = f"The {name} in {where} is not 1 or 3 numbers up to 255."
    scale = 255 if is_on_byte_scale(*found.values()) else 1
    for name, colours in found.items():
        in_rgb = reversed(colours) if said.bgr else colours
        said.tell(where, **{name: [value / scale for value in in_rgb]})


def _timm_script(said: SavedSettings, where: str, arguments: Saved) -> None:
    said.architecture, said.by_timm = arguments.get("model") or said.architecture, True
    typed = {"global_pool": arguments["gp"], "bn_eps": arguments.get("bn_eps")}
    said.arguments |= {key: value for key, value in typed.items() if value}
    said.arguments |= _mapping(arguments.get("model_kwargs"))
    class_map = str(arguments.get("class_map") or "").replace("\\", "/").rpartition("/")[2]
    said.tell(where, natural_order=True, class_list=class_map or None)


def _domainbed(said: SavedSettings, saved: Saved, content: Saved) -> None:
    said.tell("DomainBed", source_count=saved.get("model_num_domains"))
    said.tell("DomainBed's convention", mean=IMAGENET_MEAN, std=IMAGENET_STD, **_WHOLE_PICTURE)
    # ERM++ and Ensemble of Averages predict with it.
    said.predicts_with_average = any("network_sma." in key for key, _ in tensors_in(content))


def _timm_config(said: SavedSettings, config: Saved) -> None:
    """Read the config of `save_for_hf`, or of transformers' wrapper of a timm model."""
    _any_script(said, CONFIG, _mapping(config.get("pretrained_cfg")))
    _any_script(said, CONFIG, config)
    said.architecture, said.by_timm = config["architecture"], True
    said.arguments |= _mapping(config.get("model_args"))


def _processor(said: SavedSettings, file: Path, settings: Saved) -> None:
    try:
        processor = ImageProcessor(file, settings)
    except CasError as error:
        said.unclear |= dict.fromkeys(("mean", "std", "crop_mode"), str(error))
        return
    said.tell(file.name, image_size=processor.size, **processor.colours())
    said.bgr = processor.is_bgr
    if geometry := processor.geometry():
        said.tell(file.name, **geometry)
    else:
        said.unclear["crop_mode"] = f"Its {file.name} does not resize and crop to a square."


def _classes(settings: Saved) -> list[str] | None:
    return _first(settings, _CLASSES, _in_order)


def _in_order(value: Any) -> list[str] | None:
    """Return class names by output, from a list, or a table of names and numbers either way."""
    if isinstance(value, Mapping) and value:
        by_name = all(isinstance(number, int) for number in value.values())
        pairs = [(n, name) for name, n in value.items()] if by_name else value.items()
        names = {str(number): str(name) for number, name in pairs}
        value = [names.get(str(number)) for number in range(len(names))]
    if not (isinstance(value, list) and value and all(isinstance(name, str) for name in value)):
        return None
    return None if value == [f"LABEL_{n}" for n in range(len(value))] else value


def _side(value: Any) -> int | None:
    """Return the side of the square that a size stands for, or 0 for an oblong."""
    if isinstance(value, Mapping):
        value = value.get("shortest_edge") or [value.get("height"), value.get("width")]
    sides = value[-2:] if isinstance(value, list | tuple) else [value]
    if not (sides and all(isinstance(side, int) and side >= 8 for side in sides)):
        return None
    return sides[0] if len(set(sides)) == 1 else 0


def _colours(value: Any) -> list[float] | None:
    """Return three numbers, from one or three in a list or in text."""
    if isinstance(value, str):
        value = value.strip("()[] ").replace(",", " ").split()
    try:
        numbers = [float(each) for each in (value if isinstance(value, list) else [value])]
    except (TypeError, ValueError):
        return None
    return numbers * (3 // len(numbers)) if len(numbers) in (1, 3) else None


def _names(value: Any) -> list[str] | None:
    names = [value] if isinstance(value, str) else value
    is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return names if is_list and names else None


def _numbers(value: Any) -> list[int] | None:
    while isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]
    numbers = [value] if isinstance(value, int) else value
    return numbers if isinstance(numbers, list) and all(type(n) is int for n in numbers) else None


def _first(settings: Saved, keys: tuple[str, ...], read: Callable[[Any], Any]) -> Any:
    """Return the first value under these keys that `read` understands."""
    found = (read(settings.get(key)) for key in keys)
    return next((value for value in found if value is not None), None)


def _mapping(value: Any) -> Saved:
    return value if isinstance(value, Mapping) else {}


def _read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise CasError(f"{path.name} beside it is not plain YAML. Move it away.") from error
