"""An objective that owns its update step: GroupDRO (Sagawa et al., 2020), over source domains.

    cas run images --study dro --target all --plugin examples/groupdro.py \\
        --objective erm --objective groupdro --recipe groupdro_eta=0.01,0.1
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cas_core import register_objective


@register_objective("groupdro", label="GroupDRO", settings={"groupdro_eta": 0.01})
class GroupDro(nn.Module):
    """Minimises Σ q_d · risk_d, while q_d ∝ q_d · exp(η · risk_d) turns to the worst domains."""

    def __init__(self, context: Any) -> None:
        super().__init__()
        self.context = context
        # A buffer moves to the model's device, and survives an interrupted training.
        self.register_buffer("log_weights", torch.zeros(context.domains))

    def update(self, batch: Any, step: int, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
        logits = self.context.head(self.context.encode(batch.inputs))
        losses = cross_entropy(logits, batch.labels, reduction="none")
        risks = losses.view(batch.domains, -1).mean(dim=1)

        self.log_weights += self.context.settings["groupdro_eta"] * risks.detach()
        weights = self.log_weights.softmax(dim=0)

        optimizer.zero_grad()
        (weights @ risks).backward()
        optimizer.step()
        return {"loss": risks.mean(), "worst_risk": risks.max(), "top_weight": weights.max()}
