"""Empirical risk minimisation: the mean cross-entropy. Our other objectives build on it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from cas_core.training.batches import Batch

Terms = dict[str, Tensor]


@dataclass(frozen=True)
class Context:
    """What an objective knows of its run. It is public, as `register_objective` describes."""

    settings: Mapping[str, Any]  # its own
    steps: int
    domains: int
    encode: Callable[[Tensor], Tensor]  # prefix activations to float32 features
    head: nn.Linear


class Erm(nn.Module):
    """An objective's parameters are those of its own layers, which are dropped after training."""

    warmup = 0  # the steps before the objective is fully on; no checkpoint is chosen from them
    restart_at: int | None = None  # the step at which the optimizer forgets its state
    # Its own layers' learning rate, as a multiple of the recipe's; None for that of the head.
    rate_factor: float | None = 1.0

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context

    def forward(self, batch: Batch, step: int) -> tuple[Tensor, Terms]:
        """What to minimise, and its terms for the history, of which `loss` is the cross-entropy."""
        loss = self.risk(self.context.encode(batch.inputs), batch)
        return loss, {"loss": loss}

    def update(self, batch: Batch, step: int, optimizer: Optimizer) -> Terms:
        """One step. The gradients have been cleared, and the learning rate set."""
        total, terms = self(batch, step)
        total.backward()
        optimizer.step()
        return terms

    def risk(self, features: Tensor, batch: Batch) -> Tensor:
        return cross_entropy(self.context.head(features), batch.labels)

    def diagnose(self, batches: Iterable[Batch]) -> dict[str, Tensor]:
        """Arrays that describe the trained network, from a few training batches."""
        return {}
