"""The optimizer of a recipe, and its learning rate at each step."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import nn

from cas_core.spec.learner import LearnerSpec

Group = tuple[Iterable[nn.Parameter], float]

_WEIGHT_DECAY = 1e-4
_USUAL_SCALE = 0.02  # the root mean square of the kernels of torchvision's ResNet-18
_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "sgd": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
}
# The share of the full rate, from the share of the run that is done after the step.
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: min(10 * done, (1 + math.cos(math.pi * done)) / 2),
    "step": lambda done: 1.0 if done <= 0.8 else 0.1,
}


def body_groups(spec: LearnerSpec, body: list[nn.Parameter]) -> list[Group]:
    """Under `relative_rate`, kernels move by the same share of their size at any scale.

    Before a batch norm, a kernel's gradient shrinks as the kernel grows. Adam undoes that, and
    SGD needs the factor twice.
    """
    if spec.ratio is not None or not spec.recipe.relative_rate:
        return [(body, 1.0)]
    kernels = [parameter for parameter in body if parameter.ndim > 1]
    squares = torch.stack([kernel.detach().square().sum() for kernel in kernels]).sum().item()
    scale = math.sqrt(squares / sum(kernel.numel() for kernel in kernels)) / _USUAL_SCALE
    factor = scale**2 if spec.recipe.optimizer == "sgd" else scale
    return [(kernels, factor), ([parameter for parameter in body if parameter.ndim <= 1], 1.0)]


def make_optimizer(spec: LearnerSpec, groups: Iterable[Group]) -> torch.optim.Optimizer:
    """Each group is some parameters, and their learning rate as a multiple of the recipe's."""
    decay = spec.recipe.weight_decay + _WEIGHT_DECAY * (spec.regularizer == "weight_decay")
    settings = [{"params": list(parameters), "factor": factor} for parameters, factor in groups]
    return _OPTIMIZERS[spec.recipe.optimizer](settings, weight_decay=decay)


def set_rate(optimizer: torch.optim.Optimizer, spec: LearnerSpec, done: float) -> None:
    rate = spec.recipe.learning_rate * _SCHEDULES[spec.recipe.schedule](done)
    for group in optimizer.param_groups:
        group["lr"] = rate * group["factor"]
