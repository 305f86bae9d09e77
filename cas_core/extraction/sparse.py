"""Matrix products that skip the channels a ReLU has closed.

After a ReLU a difference is zero wherever the intact input was well below zero, so all ablations
of one image share nearly the same few open channels at each position: about a tenth of them at the
end of ResNet-50.
"""

import torch
from torch import Tensor

# The costs of one sparse product on a CPU, in multiply-adds: to call it, and to fetch a weight.
_CALL_COST = 600_000
_FETCH_COST = 50


def project(difference: Tensor, weight: Tensor, out: Tensor) -> Tensor:
    """`difference @ weight`, for [..., ablations, channels] and a contiguous weight."""
    ablations, channels = difference.shape[-2:]
    dense_cost = ablations * weight.numel()
    if difference.device.type != "cpu" or dense_cost < 12 * _CALL_COST:
        return torch.matmul(difference, weight, out=out)
    cells = difference.reshape(-1, ablations, channels)
    is_open = (cells.amax(1) != 0) | (cells.amin(1) != 0)
    counts = is_open.sum(1).tolist()
    share = sum(counts) / is_open.numel()
    if _CALL_COST + share * (ablations + _FETCH_COST) * weight.numel() > dense_cost:
        return torch.matmul(difference, weight, out=out)
    results = out.view(len(cells), ablations, -1)
    channels_of = is_open.nonzero()[:, 1].split(counts)
    for cell, chosen, result in zip(cells, channels_of, results, strict=True):
        values = cell.gather(1, chosen.expand(ablations, -1))
        torch.mm(values, weight.index_select(0, chosen), out=result)
    return out
