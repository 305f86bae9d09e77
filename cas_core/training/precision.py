"""Mixed precision: on CUDA the network runs in bfloat16, and heads and losses in float32."""

import torch


def mixed_precision(device: torch.device) -> torch.autocast:
    """Older GPUs stay in float32: float16 would need loss scaling, and can still overflow."""
    enabled = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda", torch.bfloat16, enabled)
