"""The ways in which a checkpoint may be read, such as by timm's names or torchvision's.

They are tried in turn, and the first that accounts for every weight is taken.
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
from cas_core.engine.networks.checkpoints import (
    Fit,
    find_backbone,
    read_checkpoint,
    split_average,
    tensors_in,
)
from cas_core.engine.networks.families import layout_of
from cas_core.engine.networks.huggingface import (
    CHECKPOINTS,
    build_of,
    in_timm_format,
    is_in_hub_format,
    timm_twin,
    with_weights,
)
from cas_core.engine.networks.trainers import said_of
from cas_core.engine.networks.weight_names import (
    arguments_for,
    outputs_in,
    size_in_weights,
    torchvision_twin,
)
from cas_core.errors import CasError
from cas_core.settings.added import CheckpointOptions
from cas_core.settings.models import TORCHVISION, Build, backbone_name, is_hub_name
from cas_core.settings.plugins import PluginFault

T = TypeVar("T")

_FACTORY = "For an architecture of your own, use --factory FILE.py:FUNCTION."


class Fitted(NamedTuple):
    name: str
    build: Build
    model: Any  # with the checkpoint's weights
    fit: Fit
    size: int


Attempt = Callable[[], Fitted]


class CheckpointReading:
    def __init__(self, path: Path, asked: CheckpointOptions, needs_classifier: bool) -> None:
        content = read_checkpoint(path)
        on_hub = asked.backbone if is_hub_name(asked.backbone or "") else None
        self.asked, self._needs_classifier = asked, needs_classifier
        self._typed = None if on_hub else asked.backbone
        self.said = said_of(path, content, from_hub(on_hub, weights=False) if on_hub else None)
        entries = tensors_in(content)
        self._all = {k: v for k, v in entries if not any(part in k for part in asked.ignored)}
        weights, average = split_average(self._all)
        if asked.ema and not average:
            raise CasError("It holds no moving average beside its weights. Leave out --ema.")
        self.has_average = bool(average)
        self.averaged = self.has_average and (asked.ema or self.said.predicts_with_average)
        self._state = average if self.averaged else weights
        # Of the weights that timm's script started from, where its own arguments are silent.
        self.timms = timm.get_pretrained_cfg(self._said_name() or "") if self.said.by_timm else None
        if self.timms and "image_size" not in self.said.facts:
            self.said.tell("timm's settings for it", image_size=self.timms.input_size[-1])
        self.size: int | None = asked.image_size or self.said.facts.get("image_size")
        if self.size == 0:
            raise CasError("It takes oblong images, and ours are square. Give an --image-size.")

    def first(self, finish: Callable[[Fitted], T]) -> T:
        """If no reading fits, the error is that of the one that came furthest."""
        faults: list[tuple[int, CasError]] = []
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            for attempt in self._attempts():
                stage = 0
                try:
                    fitted, stage = attempt(), 1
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
            states = [self._state, self._all] if self.has_average else [self._state]
            yield from (partial(self._by_factory, state) for state in states)
            return
        in_hub_format = is_in_hub_format(self._state)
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
        if twin_name := name if name.startswith(TORCHVISION) else torchvision_twin(name):
            yield partial(self._fitted, twin_name, PLAIN, self._state)

    def _name(self) -> str:
        said = (self._said_name() or "").partition(".")[0]
        if not (name := self._typed or said or self.asked.usual_backbone):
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
        state, said = in_timm_format(self._state), dict(self.said.arguments)
        if name in CHECKPOINTS and not is_in_hub_format(self._state):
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
            heads = [variant, *([variant | {"num_classes": outputs}] if outputs else [])]
            # A layout has the fast paths. Otherwise the whole model leaves least to be assumed.
            for each in heads[:: 1 if layout_of(plain) or not self._needs_classifier else -1]:
                built = build.replace(arguments=_as_json(each))
                yield partial(self._fitted, name, built, state, None if each else plain)

    def _fitted(
        self, name: str, build: Build, state: dict[str, Tensor], model: Any = None
    ) -> Fitted:
        model = create_model(name, build) if model is None else model
        side = size_in_weights(model, state)
        size = self.size or side or self.asked.usual_size(name)
        fit = find_backbone(model, state, resizable=["pos_embed"] if side else [])
        if side and fit.backbone["pos_embed"].shape != model.pos_embed.shape:
            if fit_input_size(model, size) != side:  # or a study could not tell it from `size`
                arguments = json.loads(build.arguments) | {"img_size": side}
                build = build.replace(arguments=_as_json(arguments))
                model = create_model(name, build)
            fit = find_backbone(model, state)
        if (
            isinstance(model, VGG)
            and fit.from_torchvision
            and size > 224
            and self._needs_classifier
        ):
            raise CasError("Above 224 px timm's VGG pools in another way than torchvision's.")
        model.load_state_dict(model.state_dict() | fit.backbone)
        return Fitted(name, self._with_channels(build, model), model, fit, size)

    def _by_factory(self, state: dict[str, Tensor]) -> Fitted:
        build = self.asked.factory or PLAIN
        model = create_model("factory", build)
        fit = find_backbone(model, state)
        model.load_state_dict(model.state_dict() | fit.backbone)
        size = self.size or self.asked.usual_size(None)
        return Fitted(type(model).__name__, self._with_channels(build, model), model, fit, size)

    def _by_transformers(self) -> Fitted:
        config = self.said.config
        assert config is not None
        if self.asked.pooling:
            raise CasError("--pooling is for timm's models. This pools as its config.json says.")
        name, build = config["model_type"], build_of(config, self._state)
        model = with_weights(create_model(name, build), self._state, self._needs_classifier)
        size = self.size or self.asked.usual_size(name)
        build, nothing_left = self._with_channels(build, model), Fit({}, {}, False, [])
        return Fitted(name, build, described(model, name), nothing_left, size)

    def _with_channels(self, build: Build, model: nn.Module) -> Build:
        stem = next((part for part in model.modules() if isinstance(part, nn.Conv2d)), None)
        grey = stem is not None and stem.in_channels == 1
        return build.replace(channels="grey" if grey else "bgr" if self.said.bgr else "rgb")


def _as_json(arguments: dict[str, Any]) -> str:
    try:
        return json.dumps(arguments, sort_keys=True)
    except TypeError as error:
        raise CasError(f"Its model's arguments hold more than plain data. {_FACTORY}") from error
