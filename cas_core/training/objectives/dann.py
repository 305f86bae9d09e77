"""Domain-adversarial training (Ganin et al., arXiv 1505.07818), among the source domains."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cas_core.training.batches import Batch
from cas_core.training.objectives.erm import Context, Erm, Terms

_WIDTH = 256


class Dann(Erm):
    """A discriminator learns to name the domain, and the features get its gradient reversed."""

    rate_factor = 2.0

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        width = context.head.in_features
        self.discriminator = nn.Sequential(
            # Otherwise features can raise its loss without limit, just by growing.
            nn.LayerNorm(width, elementwise_affine=False),
            nn.Linear(width, _WIDTH),
            nn.ReLU(),
            nn.Linear(_WIDTH, _WIDTH),
            nn.ReLU(),
            nn.Linear(_WIDTH, context.domains),
        )

    def forward(self, batch: Batch, step: int) -> tuple[Tensor, Terms]:
        features = self.context.encode(batch.inputs)
        loss = self.risk(features, batch)
        fixed, weight = features.detach(), self.context.settings["dann_weight"]
        guesses = self.discriminator(fixed - weight * (features - fixed))
        domains = torch.arange(len(features), device=features.device)
        confusion = cross_entropy(guesses, domains // (len(features) // batch.domains))
        return loss + confusion, {"loss": loss, "discriminator_loss": confusion}
