"""The ways in which a checkpoint may be read, tried in turn until one accounts for every weight.

1. With a factory, only as the module that it builds.
2. With a config of transformers: as timm's twin of that model, and then as the model itself.
3. Otherwise as timm's model of that name, with and without its own classifier, and then as
   torchvision's.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import timm
import torch
from timm.models.vgg import VGG
from torch import Tensor, nn

from cas_core.data.saved_models import from_hub
from cas_core.engine.networks.architectures import (
    PLAIN,
    create_model,
    described,
    fit_input_size,
    is_plain_vit,
    known_name,
)
from cas_core.engine.networks.checkpoints import read_checkpoint, tensors_in
from cas_core.engine.networks.families import layout_of
from cas_core.engine.networks.huggingface import (
    CHECKPOINTS,
    build_of,
    in_timm_format,
    is_in_hub_format,
    timm_twin,
    with_weights,
)
from cas_core.engine.networks.inputs import Facts, timm_inputs, torchvision_inputs
from cas_core.engine.networks.matching import MatchedWeights, find_backbone, split_average
from cas_core.engine.networks.trainers import saved_settings
from cas_core.engine.networks.weight_names import (
    arguments_for,
    outputs_in,
    recognised_architecture,
    size_in_weights,
    torchvision_twin,
)
from cas_core.errors import CasError
from cas_core.settings.added import CheckpointOptions
from cas_core.settings.backbones import TORCHVISION, backbone_name, is_hub_name
from cas_core.settings.models import LARGEST_IMAGE, Build
from cas_core.settings.plugins import PluginFault

T = TypeVar("T")

# Types of transformers' models that are known to take -1..1, if no processor was saved.
_NORMALISED_BY_HALVES = ("vit", "siglip")
_FACTORY = "For an architecture of your own, use --factory FILE.py:FUNCTION."


class FittedModel(NamedTuple):
    """A model that holds a checkpoint's weights."""

    name: str
    build: Build
    model: Any
    match: MatchedWeights
    size: int


Attempt = Callable[[], FittedModel]


class CheckpointReading:
    """One checkpoint, with what its trainer `said` and what the user `asked`.

    `state` holds the tensors to choose from: the weights or their moving average.
    """

    def __init__(self, path: Path, asked: CheckpointOptions, needs_classifier: bool) -> None:
        self.content = read_checkpoint(path)
        on_hub = asked.backbone if is_hub_name(asked.backbone or "") else None
        self.asked, self._needs_classifier = asked, needs_classifier
        self._typed = None if on_hub else asked.backbone
        published = from_hub(on_hub, weights=False) if on_hub else None
        self.said = saved_settings(path, self.content, published)
        entries = tensors_in(self.content)
        self._all = {k: v for k, v in entries if not any(part in k for part in asked.ignored)}
        weights, average = split_average(self._all)
        if asked.ema and not average:
            raise CasError("It holds no moving average beside its weights. Leave out --ema.")
        self.has_average = bool(average)
        self.averaged = self.has_average and (asked.ema or self.said.predicts_with_average)
        self.is_recognised = False  # whether only its weights' shapes name its architecture
        self.state = average if self.averaged else weights
        # Of the weights that timm's script started from, where its own arguments are silent.
        self._timms = None
        if self.said.by_timm:
            self._timms = timm.get_pretrained_cfg(self._said_name() or "")
        if self._timms and "image_size" not in self.said.facts:
            self.said.tell("timm's settings for it", image_size=self._timms.input_size[-1])
        self.size: int | None = asked.image_size or self.said.facts.get("image_size")
        if self.size == 0:
            raise CasError("It takes oblong images, and ours are square. Give an --image-size.")
        if self.size and self.size > LARGEST_IMAGE:
            raise CasError(f"It takes {self.size} px. Give an --image-size up to {LARGEST_IMAGE}.")

    def usual_inputs(self, name: str, model: Any, match: MatchedWeights) -> tuple[str, Facts]:
        """Return the model's library, if it is known, and how that prepares a picture for it."""
        if name.startswith(TORCHVISION):
            return "torchvision", torchvision_inputs(name)
        if match.from_torchvision:
            return "torchvision", torchvision_inputs(torchvision_twin(name))
        if self._timms:
            return "timm", timm_inputs(self._timms.to_dict())
        config = model.pretrained_cfg
        if "crop_pct" in config and not is_in_hub_format(self.state):
            return "timm", timm_inputs(config)
        if name in _NORMALISED_BY_HALVES:
            return "", {"mean": (0.5,) * 3, "std": (0.5,) * 3}
        return "", {"mean": config["mean"], "std": config["std"]}

    def first(self, finish: Callable[[FittedModel], T]) -> T:
        """Return `finish` of the first reading that fits, or raise the furthest one's error."""
        faults: list[tuple[int, CasError]] = []
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            for attempt in self._attempts():
                stage = 0
                try:
                    fitted = attempt()
                    stage = 1
                    return finish(fitted)
                except PluginFault:
                    raise
                except CasError as error:
                    faults.append((stage, error))
        fault = max(faults, key=lambda each: each[0])[1]
        if self.asked.factory:
            raise CasError(str(fault).replace("--backbone", "the factory")) from fault
        hint = self._needs_classifier and "--factory" not in str(fault)
        raise CasError(f"{fault} {_FACTORY}" if hint else str(fault)) from fault

    def _attempts(self) -> Iterator[Attempt]:
        typed, config = self._typed, self.said.config
        if self.asked.factory:
            # The module may hold its own average.
            states = [self.state, self._all] if self.has_average else [self.state]
            yield from (partial(self._by_factory, state) for state in states)
            return
        in_hub_format = is_in_hub_format(self.state)
        if config:
            # `cas run` trains on the backbone that it was given, in whichever format.
            if typed and in_hub_format and not self._needs_classifier:
                yield from self._by_timm(typed, PLAIN)
            if in_hub_format and (twin := timm_twin(config)):
                yield from self._by_timm(*twin)
            yield self._by_transformers
            if in_hub_format or not typed:
                return
        name = self._name()
        if not name.startswith(TORCHVISION):
            yield from self._by_timm(name, PLAIN)
        in_torchvision = name if name.startswith(TORCHVISION) else torchvision_twin(name)
        if in_torchvision:
            yield partial(self._by_torchvision, in_torchvision)

    def _name(self) -> str:
        """Return the typed, saved or recognised architecture. Nothing overrules timm's record."""
        said = (self._said_name() or "").partition(".")[0]
        name = self._typed or said or self.asked.usual_backbone
        if not name:
            name, self.is_recognised = recognised_architecture(self.state), True
        if not name:
            raise CasError(f"It does not name its architecture. Give --backbone. {_FACTORY}")
        in_timm = CHECKPOINTS[name].architecture if name in CHECKPOINTS else name.partition(".")[0]
        if self.said.by_timm and said not in ("", in_timm):
            raise CasError(f"It says that it is a {said}, and not a {name}. Leave out --backbone.")
        return name

    def _said_name(self) -> str | None:
        with suppress(CasError):
            name = backbone_name(self.said.architecture or "")
            return None if is_hub_name(name) else known_name(name)
        return None

    def _by_timm(self, name: str, build: Build) -> Iterator[Attempt]:
        """Yield the readings as timm's model, with each set of keywords that may have built it."""
        state, said = in_timm_format(self.state), dict(self.said.arguments)
        if name in CHECKPOINTS and not is_in_hub_format(self.state):
            name = CHECKPOINTS[name].architecture  # whose layer norms are not quite the same
        if self.asked.pooling:
            said["global_pool"] = self.asked.pooling
        if not self._needs_classifier:
            said.pop("global_pool", None)
        plain = create_model(name, build)
        arguments, usual = arguments_for(plain, state, said), plain.pretrained_cfg
        variants = [arguments]
        if is_plain_vit(plain):
            pass  # its weights tell its size
        elif side := said.get("img_size"):
            variants = [arguments | {"img_size": side if isinstance(side, int) else side[0]}]
        elif usual.get("fixed_input_size") and self.size not in (None, usual["input_size"][-1]):
            variants.insert(0, arguments | {"img_size": self.size})
        outputs = outputs_in(plain, state)
        for variant in variants:
            choices = [variant]
            if outputs:
                choices.append(variant | {"num_classes": outputs})
            # A layout has the fast paths. Otherwise the whole model leaves least to be assumed.
            if self._needs_classifier and not layout_of(plain):
                choices.reverse()
            for keywords in choices:
                built = build.replace(arguments=_as_json(keywords))
                yield partial(self._fitted, name, built, state, None if keywords else plain)

    def _by_torchvision(self, name: str) -> FittedModel:
        if self.asked.pooling:
            raise CasError("--pooling is for timm's models, and this one is torchvision's.")
        return self._fitted(name, PLAIN, self.state)

    def _fitted(
        self, name: str, build: Build, state: dict[str, Tensor], model: Any = None
    ) -> FittedModel:
        model = create_model(name, build) if model is None else model
        side = size_in_weights(model, state)
        match = find_backbone(model, state, resizable=["pos_embed"] if side else [])
        size = self.size or side or self._usual_size(name, model, match)
        if side and match.backbone["pos_embed"].shape != model.pos_embed.shape:
            if fit_input_size(model, size) != side:  # or a study could not tell it from `size`
                arguments = json.loads(build.arguments) | {"img_size": side}
                build = build.replace(arguments=_as_json(arguments))
                model = create_model(name, build)
            match = find_backbone(model, state)
        is_their_vgg = isinstance(model, VGG) and match.from_torchvision
        if is_their_vgg and size > 224 and self._needs_classifier:
            raise CasError("Above 224 px timm's VGG pools in another way than torchvision's.")
        model.load_state_dict(model.state_dict() | match.backbone)
        return FittedModel(name, self._with_channels(build, model), model, match, size)

    def _by_factory(self, state: dict[str, Tensor]) -> FittedModel:
        build = self.asked.factory or PLAIN
        model = create_model("factory", build)
        match, name = find_backbone(model, state), type(model).__name__
        model.load_state_dict(model.state_dict() | match.backbone)
        size = self.size or self._usual_size(name, model, match)
        return FittedModel(name, self._with_channels(build, model), model, match, size)

    def _by_transformers(self) -> FittedModel:
        config = self.said.config
        assert config is not None
        if self.asked.pooling:
            raise CasError("--pooling is for timm's models. This pools as its config.json says.")
        name, build = config["model_type"], build_of(config, self.state)
        model = with_weights(create_model(name, build), self.state, self._needs_classifier)
        size = self.size or self.asked.usual_size(name)
        build, nothing_left = self._with_channels(build, model), MatchedWeights({}, {}, False, [])
        return FittedModel(name, build, described(model, name), nothing_left, size)

    def _usual_size(self, name: str, model: Any, match: MatchedWeights) -> int:
        """Return the size to assume. A backbone to train on takes the recipe's in any case."""
        usual = self.usual_inputs(name, model, match)[1] if self._needs_classifier else {}
        return usual.get("image_size") or self.asked.usual_size(name)

    def _with_channels(self, build: Build, model: nn.Module) -> Build:
        stem = next((part for part in model.modules() if isinstance(part, nn.Conv2d)), None)
        if stem is None or stem.in_channels != 1:
            saved = "bgr" if self.said.bgr else "rgb"
            return build.replace(channels=self.asked.channels or saved)
        if self.asked.channels:
            raise CasError("It takes grey images. Leave out --channels.")
        return build.replace(channels="grey")


def _as_json(arguments: dict[str, Any]) -> str:
    try:
        return json.dumps(arguments, sort_keys=True)
    except TypeError as error:
        raise CasError(f"Its model's arguments hold more than plain data. {_FACTORY}") from error
