"""Mixup between domains (Yan et al., arXiv 2001.00677), on prefix activations."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cas_core.models.device import sent
from cas_core.training.batches import Batch
from cas_core.training.objectives.erm import Erm, Terms

_ALPHA = 0.2


class Mixup(Erm):
    """Each image is mixed with one from another domain, or with one source from its own."""

    def forward(self, batch: Batch, step: int) -> tuple[Tensor, Terms]:
        inputs, labels = batch.inputs, batch.labels
        n = len(labels)
        shift = 1
        if batch.domains > 1:
            shift = n // batch.domains * int(torch.randint(1, batch.domains, ()))
        share = sent(torch.distributions.Beta(_ALPHA, _ALPHA).sample((n,)).numpy(), inputs.device)
        weights = share.view(n, *[1] * (inputs.ndim - 1))
        mixed = weights * inputs + (1 - weights) * inputs.roll(shift, 0)
        logits = self.context.head(self.context.encode(mixed))
        own, other = (
            cross_entropy(logits, y, reduction="none") for y in (labels, labels.roll(shift))
        )
        loss = (share * own + (1 - share) * other).mean()
        return loss, {"loss": loss}
