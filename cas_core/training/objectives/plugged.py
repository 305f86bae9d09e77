"""Builds a model's objective. A user's is wrapped, so that the loop meets only our interface."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.optim import Optimizer

from cas_core.errors import CasError, is_out_of_memory
from cas_core.spec.learner import LearnerSpec
from cas_core.spec.objectives import OBJECTIVES, objective_class
from cas_core.spec.plugins.faults import PluginFault
from cas_core.training.batches import Batch
from cas_core.training.objectives.erm import Context, Erm, Terms

_OUR_TERMS = {"step", "validation_step", "validation_accuracy", "feature_dependence", "chosen_step"}


def build_objective(spec: LearnerSpec, context: Context) -> Erm:
    return Plugged(spec, context) if spec.plugin else objective_class(spec)(context)


class Plugged(Erm):
    def __init__(self, spec: LearnerSpec, context: Context) -> None:
        super().__init__(context)
        kind, self._plugin = objective_class(spec), OBJECTIVES.plugins[spec.objective]
        with self._blamed():
            self.inner = kind(context)
        # It may keep the head as its attribute, and the optimizer already has that one's weights.
        self._heads = set(context.head.parameters())

    def parameters(self, recurse: bool = True) -> Iterator[torch.nn.Parameter]:
        return (each for each in super().parameters(recurse) if each not in self._heads)

    def forward(self, batch: Batch, step: int) -> tuple[torch.Tensor, Terms]:
        answer = self.inner(batch, step)
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise CasError('forward must return the loss and its terms, as in loss, {"loss": loss}')
        return answer

    def update(self, batch: Batch, step: int, optimizer: Optimizer) -> Terms:
        with self._blamed():
            terms = getattr(self.inner, "update", super().update)(batch, step, optimizer)
            if not (isinstance(terms, dict) and "loss" in terms):
                raise CasError('its terms must be a dict that holds "loss"')
            if taken := _OUR_TERMS & terms.keys():
                raise CasError(f"the name of its term {taken.pop()!r} is taken")
            return {name: torch.as_tensor(term).float().mean() for name, term in terms.items()}

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Running out of memory is not its fault: the loop then tries smaller pieces."""
        try:
            with self._plugin.blamed():
                yield
        except PluginFault as fault:
            if is_out_of_memory(cause := fault.__cause__ or fault):
                raise cause from None
            raise
