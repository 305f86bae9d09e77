"""The conditions under which a network is measured, and images' way onto its device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor

from cas_core.models.device import batch_size, in_batches
from cas_core.models.network import Probed

T = TypeVar("T")

# All that a pass keeps for its backward pass, as a multiple of its input.
PASS_COPIES = 24


@contextmanager
def measuring(network: Probed) -> Iterator[None]:
    """Eval mode, no gradients, and true float32: an effect is a small difference of large sums."""
    # Not the older `allow_tf32`: reading it raises once a program has set `fp32_precision`.
    backends: Any = torch.backends
    kernels = (
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    )
    precisions = [(kernel, kernel.fp32_precision) for kernel in kernels]
    modes = [(module, module.training) for module in network.modules()]
    network.eval()
    for kernel in kernels:
        kernel.fp32_precision = "ieee"
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training
        for kernel, precision in precisions:
            kernel.fp32_precision = precision


def over_images(
    network: Probed, prefixed: Tensor, work: Callable[[Tensor], T], copies: int = PASS_COPIES
) -> Iterator[T]:
    """`work` on batches of `prefixed` that fit, each in float32 on the network's device."""
    weight = network.head.weight
    size = batch_size(weight.device, copies * 4 * prefixed.shape[1:].numel())
    layout = torch.channels_last if prefixed.ndim == 4 else torch.contiguous_format
    return in_batches(
        lambda rows: work(prefixed[rows].to(weight).contiguous(memory_format=layout)),
        len(prefixed),
        size,
    )
