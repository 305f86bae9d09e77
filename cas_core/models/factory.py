"""The user's own `nn.Module`, from a function that they named in this very command or call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

from cas_core.errors import CasError
from cas_core.spec.learner import Build
from cas_core.spec.plugins.factories import Factory, factory_for
from cas_core.spec.plugins.faults import blamed_on
from cas_core.spec.plugins.files import module_of

Given = Callable[[], Any] | Factory | None

_given: ContextVar[Given] = ContextVar("factory", default=None)
_wants_gradients = ContextVar("gradients", default=False)


@contextmanager
def given_factory(factory: Given) -> Iterator[None]:
    """A caller in Python says which factory is meant, whatever a model's record calls it."""
    token = _given.set(factory)
    try:
        yield
    finally:
        _given.reset(token)


def from_factory(build: Build) -> nn.Module:
    factory = _given.get() or factory_for(build)
    model = _called(factory) if isinstance(factory, Factory) else factory()
    if not isinstance(model, nn.Module):
        kind = type(model).__name__
        raise CasError(f"The factory {build.factory} gave a {kind}, not an nn.Module.")
    _overrule_no_grad(model)
    return model.cpu().float()


def _overrule_no_grad(model: nn.Module) -> None:
    """A probe often runs its frozen body under `no_grad`, and maps and effects need gradients."""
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
