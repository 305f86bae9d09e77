"""Invariant risk minimisation (IRMv1; Arjovsky et al., arXiv 1907.02893)."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cas_core.training.batches import Batch
from cas_core.training.objectives.erm import Context, Erm, Terms


def irm_penalty(logits: Tensor, labels: Tensor) -> Tensor:
    """(∂ risk(w · logits) / ∂w)² at w = 1, for one domain.

    It is the product of the slopes on two halves of the batch, which estimates it without bias.
    """
    expected = (logits.softmax(1) * logits).sum(1)
    slopes = expected - logits.gather(1, labels[:, None])[:, 0]
    if len(slopes) == 1:
        return slopes[0] ** 2
    return slopes[::2].mean() * slopes[1::2].mean()


class Irm(Erm):
    """The penalty weighs 1 during the warm-up, then in full, with the optimizer restarted."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.warmup = self.restart_at = int(context.steps * context.settings["irm_warmup"])

    def forward(self, batch: Batch, step: int) -> tuple[Tensor, Terms]:
        logits = self.context.head(self.context.encode(batch.inputs))
        domains = zip(logits.chunk(batch.domains), batch.labels.chunk(batch.domains), strict=True)
        penalty = torch.stack([irm_penalty(*domain) for domain in domains]).mean()
        loss, full = cross_entropy(logits, batch.labels), self.context.settings["irm_weight"]
        weight = full if step >= self.warmup else min(full, 1.0)
        return loss + weight * penalty, {"loss": loss, "penalty": penalty}
