"""Which device runs the networks, and batches that fit its memory.

Mixed precision: the network may run in bfloat16, while heads and losses stay in float32.

Keeping the device busy, and within its memory.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import psutil
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cas_core.errors import CasError, is_out_of_memory
from cas_core.settings.models import Recipe
from cas_core.settings.names import DEVICE_VARIABLE, device_named

T = TypeVar("T")

_DEVICE_COUNTS: dict[str, Callable[[], int]] = {
    # The count comes from NVML, which also lists GPUs whose driver is too old for this torch.
    "cuda": lambda: torch.cuda.device_count() if torch.cuda.is_available() else 0,
    "mps": torch.mps.device_count,
    "cpu": lambda: 1,
}
# A CPU gains nothing from larger batches, and several workers share its memory.
_CPU_BATCH_BYTES = 256 * 2**20


Item = TypeVar("Item")
Result = TypeVar("Result")


def choose_device(name: str | None) -> torch.device:
    """The named device; by default that in `CAS_DEVICE`, else CUDA, else MPS, else the CPU."""
    present = [kind for kind, count in _DEVICE_COUNTS.items() if count()]
    name = name or os.environ.get(DEVICE_VARIABLE)
    kind, index = device_named(name)
    if kind == "auto":
        return torch.device(present[0])
    if (index or 0) >= _DEVICE_COUNTS[kind]():
        raise CasError(f"This machine has no device {name!r}. It has: {', '.join(present)}.")
    return torch.device(kind) if index is None else torch.device(kind, index)


def sent(values: ArrayLike, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A few numbers, on the device. CUDA takes them without finishing its work first."""
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=device.type == "cuda")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def batch_size(device: torch.device, item_bytes: float) -> int:
    """How many items, each needing `item_bytes` at its peak, to take at once."""
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        budget = (torch.cuda.mem_get_info(device)[0] + reusable) // 4
    else:
        budget = min(psutil.virtual_memory().available // 4, _CPU_BATCH_BYTES)
    return max(1, int(budget // item_bytes))


def in_batches(work: Callable[[slice], T], count: int, size: int) -> Iterator[T]:
    """Yield `work(rows)` over `count` items in order, halving the batch when memory runs out."""
    start = 0
    while start < count:
        size = min(size, count - start)
        try:
            result = work(slice(start, start + size))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if size == 1:
                raise CasError(
                    "Out of memory even for one image. Use a smaller image size or backbone."
                ) from error
            size //= 2
        else:
            yield result
            start += size


def mixed_precision(device: torch.device, recipe: Recipe) -> torch.autocast:
    """Other hardware stays in float32: float16 would need loss scaling, and can still overflow."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, has_bfloat16(device))
    wanted = recipe.cpu_precision == "bfloat16"
    return torch.autocast("cpu", torch.bfloat16, wanted and has_bfloat16(device))


def ahead(load: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map(load, items)`, with the next result loading in a thread while this one is in use."""
    with ThreadPoolExecutor(1) as thread:
        current = None
        for item in items:
            following = thread.submit(load, item)
            if current is not None:
                yield current.result()
            current = following
        if current is not None:
            yield current.result()


def halving(function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """`function(batch)`, in halves, quarters and so on if the device runs out of memory."""
    size = len(batch)
    return torch.cat(list(in_batches(lambda rows: function(batch[rows]), size, size)))
