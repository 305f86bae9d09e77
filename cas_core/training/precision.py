"""Mixed precision: the network may run in bfloat16, while heads and losses stay in float32."""

import torch

from cas_core.models.device import has_bfloat16
from cas_core.spec.learner import Recipe


def mixed_precision(device: torch.device, recipe: Recipe) -> torch.autocast:
    """Other hardware stays in float32: float16 would need loss scaling, and can still overflow."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, has_bfloat16(device))
    wanted = recipe.cpu_precision == "bfloat16"
    return torch.autocast("cpu", torch.bfloat16, wanted and has_bfloat16(device))
