"""The machine that a worker runs on, and one model's turn at it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
import torch

from cas_core.models.device import choose_device
from cas_core.spec.task import Machine

# Training seeds torch's global generator, and a Dask worker may have several threads.
_one_at_a_time = threading.Lock()


def describe(device_name: str | None) -> Machine:
    """Without an index, `cuda` stands for every visible GPU."""
    device = choose_device(device_name)
    devices = [str(device)]
    name = f"{torch.get_num_threads()}-thread CPU" if device.type == "cpu" else "Apple GPU"
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
        if device.index is None:
            devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return Machine(
        name=name,
        devices=tuple(devices),
        threads=torch.get_num_threads(),
        memory=psutil.virtual_memory().total,
    )


@contextmanager
def turn(threads: int) -> Iterator[None]:
    with _one_at_a_time, ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        yield
