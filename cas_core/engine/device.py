"""The device that runs the networks: its choice, its precision, and batches that fit it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import psutil
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cas_core.errors import CasError, is_out_of_memory
from cas_core.settings.models import Recipe
from cas_core.settings.names import DEVICE_VARIABLE, device_named

Item = TypeVar("Item")
Result = TypeVar("Result")

# The fastest kind comes first.
_DEVICE_COUNTS: dict[str, Callable[[], int]] = {
    # The count comes from NVML, which also lists GPUs whose driver is too old for this torch.
    "cuda": lambda: torch.cuda.device_count() if torch.cuda.is_available() else 0,
    "mps": torch.mps.device_count,
    "cpu": lambda: 1,
}
# A CPU gains nothing from larger batches, and several workers share its memory.
_CPU_BATCH_BYTES = 256 * 2**20


def choose_device(name: str | None) -> torch.device:
    """Return the named device; by default that in `CAS_DEVICE`, else CUDA, MPS or the CPU."""
    present = [kind for kind, count in _DEVICE_COUNTS.items() if count()]
    name = name or os.environ.get(DEVICE_VARIABLE)
    kind, index = device_named(name)
    if kind == "auto":
        return torch.device(present[0])
    if (index or 0) >= _DEVICE_COUNTS[kind]():
        raise CasError(f"This machine has no device {name!r}. It has: {', '.join(present)}.")
    return torch.device(kind) if index is None else torch.device(kind, index)


def sent(values: ArrayLike, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Return a few numbers on the device. CUDA takes them without finishing its work first."""
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=device.type == "cuda")


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware multiplies in bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):  # torch answers for the current GPU
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device, recipe: Recipe) -> torch.autocast:
    """Return the context in which a network trains: bfloat16 where the hardware has it.

    Other hardware stays in float32, since float16 would need loss scaling, and can still overflow.
    """
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, has_bfloat16(device))
    wanted = recipe.cpu_precision == "bfloat16"
    return torch.autocast("cpu", torch.bfloat16, wanted and has_bfloat16(device))


@contextmanager
def deterministic() -> Iterator[None]:
    """Keep cuDNN to the algorithms that give the same result every time."""
    cudnn = torch.backends.cudnn
    with _set(cudnn, "deterministic", True), _set(cudnn, "benchmark", False):
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """Multiply in true float32 and deterministically, whatever the program has chosen."""
    backends: Any = torch.backends
    cpu = backends.mkldnn
    with deterministic(), ExitStack() as undo:
        for kernel in (backends.cuda.matmul, backends.cudnn.conv, cpu.matmul, cpu.conv):
            # Not the older `allow_tf32`: reading it raises once a program has set this one.
            undo.enter_context(_set(kernel, "fp32_precision", "ieee"))
        yield


@contextmanager
def _set(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def batch_size(device: torch.device, item_bytes: float) -> int:
    """Return how many items fit a quarter of the free memory, if each needs `item_bytes`."""
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        budget = (torch.cuda.mem_get_info(device)[0] + reusable) // 4
    else:
        budget = min(psutil.virtual_memory().available // 4, _CPU_BATCH_BYTES)
    return max(1, int(budget // item_bytes))


def in_batches(work: Callable[[slice], Result], count: int, size: int) -> Iterator[Result]:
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


def for_batches(work: Callable[[slice], None], count: int, size: int) -> None:
    """Call `work(rows)` as `in_batches` does, for work that stores its own results."""
    for _ in in_batches(work, count, size):
        pass


def halving(function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """Return `function(batch)`, in halves, quarters and so on if the device runs out of memory."""
    size = len(batch)
    return torch.cat(list(in_batches(lambda rows: function(batch[rows]), size, size)))


def side_by_side(
    function: Callable[[Tensor], Tensor], batches: Sequence[Tensor], at_once: int
) -> Tensor:
    """Return `function` of all batches, without gradients. So many run `at_once`, a core each.

    That is quicker than all cores on one batch, and its rounding does not depend on their number.
    With `at_once` at 1 the batches take turns in this thread, so `function` may keep a state.
    """

    @torch.no_grad()
    def of_batch(batch: Tensor) -> Tensor:
        return halving(function, batch)

    if at_once == 1:
        return torch.cat([*map(of_batch, batches)])
    with torch_threads(1), ThreadPoolExecutor(at_once) as pool:
        return torch.cat([*pool.map(of_batch, batches)])


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Have each of torch's operations use so many threads within the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def ahead(load: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `load` of each item, with the next one loading in a thread while this is in use."""
    with ThreadPoolExecutor(1) as thread:
        current = None
        for item in items:
            following = thread.submit(load, item)
            if current is not None:
                yield current.result()
            current = following
        if current is not None:
            yield current.result()
