"""Empirical risk minimisation: the mean cross-entropy. Every other objective builds on it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cas_core.spec.learner import LearnerSpec
from cas_core.training.batches import Batch

Terms = dict[str, Tensor]


@dataclass(frozen=True)
class Context:
    """What an objective knows of its run."""

    spec: LearnerSpec
    steps: int
    domains: int
    encode: Callable[[Tensor], Tensor]  # prefix activations to float32 features
    head: nn.Linear


class Erm(nn.Module):
    """An objective's parameters are those of its own layers, which are dropped after training."""

    warmup = 0  # the steps before the objective is fully on; no checkpoint is chosen from them
    restart_at: int | None = None  # the step at which the optimizer forgets its state
    rate_factor = 1.0  # its own layers' learning rate, as a multiple of the recipe's

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context

    def forward(self, batch: Batch, step: int) -> tuple[Tensor, Terms]:
        """What to minimise, and its terms for the history, of which `loss` is the cross-entropy."""
        loss = self.risk(self.context.encode(batch.inputs), batch)
        return loss, {"loss": loss}

    def risk(self, features: Tensor, batch: Batch) -> Tensor:
        return cross_entropy(self.context.head(features), batch.labels)

    def diagnose(self, batches: Iterable[Batch]) -> dict[str, Tensor]:
        """Arrays that describe the trained network, from a few training batches."""
        return {}
