"""Deep CORAL (Sun and Saenko, arXiv 1607.01719), over every pair of source domains."""

import torch
from torch import Tensor

from cas_core.training.batches import Batch
from cas_core.training.objectives.erm import Erm, Terms


def coral_penalty(features: Tensor) -> Tensor:
    """The mean over pairs of domains of the mean squared gaps between their means and covariances.

    `features` is [domains, n, d]. Covariances are compared through Gram matrices of the images,
    ⟨XᵀX, YᵀY⟩ = ‖XYᵀ‖², so none of size d × d is formed. One domain gives 0.
    """
    domains, n, d = features.shape
    means = features.mean(1)
    centred = features - means[:, None]
    grams = torch.einsum("aid,bjd->abij", centred, centred) / (max(n - 1, 1) * d)
    inner = grams.square().sum((2, 3)) + means @ means.T / d
    # The sum over pairs of ‖a − b‖² = ⟨a, a⟩ + ⟨b, b⟩ − 2⟨a, b⟩.
    gaps = domains * inner.diagonal().sum() - inner.sum()
    return gaps / max(domains * (domains - 1) // 2, 1)


class Coral(Erm):
    def forward(self, batch: Batch, step: int) -> tuple[Tensor, Terms]:
        features = self.context.encode(batch.inputs)
        loss = self.risk(features, batch)
        penalty = coral_penalty(features.unflatten(0, (batch.domains, -1)))
        total = loss + self.context.settings["coral_weight"] * penalty
        return total, {"loss": loss, "penalty": penalty}
