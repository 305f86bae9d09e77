"""From a backbone's name and build to its `nn.Module`, as its own library makes it.

The library is timm, torchvision or transformers, or a factory: a function that the user named in
this very command or call. Every model gets timm's `pretrained_cfg`, which holds its usual
normalisation and input size.
"""

import copy
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import timm
import torch
import torchvision
from timm.layers import PatchEmbed
from timm.models import MlpMixer, VisionTransformer
from torch import nn

from cas_core.engine.networks.families import ConvNet, layout_of
from cas_core.engine.networks.huggingface import CHECKPOINTS, from_config
from cas_core.errors import CasError
from cas_core.settings.added import IMAGENET_MEAN, IMAGENET_STD
from cas_core.settings.backbones import TORCHVISION, backbone_name
from cas_core.settings.models import Build
from cas_core.settings.names import choose
from cas_core.settings.plugins import Factory, blamed_on, factory_for, module_of

FactoryArgument = Callable[[], Any] | Factory | None

PLAIN = Build()
# A study may come from a stranger, and these keywords of timm's would read files or the network.
_LOADER_ARGUMENTS = ("pretrained", "checkpoint", "cache_dir", "model_name", "features_only")

_given: ContextVar[FactoryArgument] = ContextVar("factory", default=None)
_wants_gradients = ContextVar("gradients", default=False)


@contextmanager
def given_factory(factory: FactoryArgument) -> Iterator[None]:
    """Build a factory's model with this function, whatever the model's record calls it."""
    token = _given.set(factory)
    try:
        yield
    finally:
        _given.reset(token)


def _from_factory(build: Build) -> nn.Module:
    factory = _given.get() or factory_for(build)
    model = _called(factory) if isinstance(factory, Factory) else factory()
    if not isinstance(model, nn.Module):
        kind = type(model).__name__
        raise CasError(f"The factory {build.factory} gave a {kind}, not an nn.Module.")
    _overrule_no_grad(model)
    return model.cpu().float()


def _overrule_no_grad(model: nn.Module) -> None:
    """Give gradients back to a frozen body that runs under `no_grad`. Effects need them."""
    model.register_forward_pre_hook(_note_grad_mode)
    for module in model.modules():
        if module is not model:
            module.register_forward_pre_hook(_restore_grad_mode)
    model.register_forward_hook(_forget_grad_mode, always_call=True)


def _note_grad_mode(*_: Any) -> None:
    _wants_gradients.set(torch.is_grad_enabled())


def _restore_grad_mode(*_: Any) -> None:
    if _wants_gradients.get():
        torch.set_grad_enabled(True)


def _forget_grad_mode(*_: Any) -> None:
    _wants_gradients.set(False)


def _called(factory: Factory) -> Any:
    source, name = factory
    if not callable(function := getattr(module_of(source, "factory"), name, None)):
        raise CasError(f"{source.path.name} has no function {name!r}.")
    with blamed_on(f"The factory {factory.build.factory}", str(source.path)):
        return function()


def create_model(name: str, build: Build = PLAIN, pretrained: bool = False) -> Any:
    """Return the model at its native size, with a classifier only if the build keeps one."""
    if build.factory:
        model = described(_from_factory(build), name)
    elif build.config:
        model = described(from_config(json.loads(build.config)), name)
    elif name == "convnet":
        model = ConvNet()
    elif name.startswith(TORCHVISION):
        model = _from_torchvision(backbone_name(name), pretrained)
    else:
        model = _from_timm(known_name(name), json.loads(build.arguments), pretrained)
    epsilon = build.norm_epsilon
    if epsilon is None and name in CHECKPOINTS:
        epsilon = CHECKPOINTS[name].norm_epsilon
    if epsilon:
        for norm in model.modules():
            if isinstance(norm, nn.LayerNorm):
                norm.eps = epsilon
    return model


def keeps_classifier(build: Build) -> bool:
    """Return whether the model gives logits, rather than features."""
    return bool(build.factory or build.config or json.loads(build.arguments).get("num_classes"))


def described(model: Any, name: str) -> Any:
    """Give a model from another library the `pretrained_cfg` that timm's have."""
    side = getattr(getattr(model, "config", model), "image_size", 224)
    side = side[0] if isinstance(side, list | tuple) else side
    usual = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD, "input_size": (3, side, side)}
    model.pretrained_cfg = usual | getattr(model, "pretrained_cfg", {}) | {"architecture": name}
    return model


def known_name(typed: str) -> str:
    """Return a backbone's name as `backbone_name` does, and check its weight tag too."""
    architecture, dot, tag = backbone_name(typed).partition(".")
    if dot:
        tagged = timm.list_pretrained(f"{architecture}.*")
        tag = choose(f"{architecture} weight tag", tag, (n.partition(".")[2] for n in tagged))
    return architecture + dot + tag


def torchvision_transforms(name: str) -> Any:
    """Return the evaluation transforms of a torchvision model's default weights."""
    return torchvision.models.get_model_weights(name.removeprefix(TORCHVISION)).DEFAULT.transforms()


def is_plain_vit(model: nn.Module) -> bool:
    """Return whether a model is timm's ViT on plain patches, whose input size can change."""
    return isinstance(model, VisionTransformer) and type(model.patch_embed) is PatchEmbed


def fit_input_size(model: Any, image_size: int, build: Build = PLAIN) -> int:
    """Adapt the model to the nearest size that it can take, and return that size."""
    if build.factory:
        return image_size
    if isinstance(model, MlpMixer):
        return model.stem.img_size[0]
    if is_plain_vit(model):
        patch = model.patch_embed.patch_size[0]
        image_size = max(1, round(image_size / patch)) * patch
        model.set_input_size(img_size=(image_size, image_size))
        return image_size
    if layout_of(model) and not isinstance(model, VisionTransformer):
        return image_size
    config = model.pretrained_cfg
    native = json.loads(build.arguments).get("img_size", config["input_size"][-1])
    if image_size == native or config.get("fixed_input_size"):
        return native
    channels = 1 if build.channels == "grey" else 3
    return image_size if _runs_at(model, image_size, channels) else native


@torch.no_grad()
def _runs_at(model: nn.Module, size: int, channels: int) -> bool:
    # Swin in `transformers` shrinks its windows for good at a small size.
    tried = copy.deepcopy(model) if hasattr(model, "config") else model
    try:
        tried.eval()(torch.zeros(1, channels, size, size))
    except (RuntimeError, ValueError, AssertionError):
        return False
    return True


def _from_timm(name: str, arguments: dict[str, Any], pretrained: bool) -> Any:
    if name in CHECKPOINTS:
        name = CHECKPOINTS[name].architecture
    allowed = {k: v for k, v in arguments.items() if not k.startswith(_LOADER_ARGUMENTS)}
    keywords: dict[str, Any] = {"num_classes": 0} | allowed
    try:
        return timm.create_model(name, pretrained=pretrained, **keywords)
    except (TypeError, ValueError, AssertionError, KeyError) as error:
        if not allowed:
            raise
        raise CasError(f"timm cannot build {name} with {allowed}: {error}") from error


def _from_torchvision(name: str, pretrained: bool) -> Any:
    weights = "DEFAULT" if pretrained else None
    model = torchvision.models.get_model(name.removeprefix(TORCHVISION), weights=weights)
    layers = [path for path, part in model.named_modules() if isinstance(part, nn.Linear)]
    model.set_submodule(layers[-1], nn.Identity())
    transforms = torchvision_transforms(name)
    model.pretrained_cfg = {"mean": tuple(transforms.mean), "std": tuple(transforms.std)}
    return described(model, name)
