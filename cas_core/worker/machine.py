"""Describes the machine that a worker runs on."""

import time

import psutil
import torch

from cas_core.models.device import choose_device
from cas_core.spec.task import Machine

_CALIBRATION_SECONDS = 0.1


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
        gflops=_gflops(device),
        memory=psutil.virtual_memory().total,
    )


def _gflops(device: torch.device) -> float:
    """The best of several short matrix products, since any one may be interrupted."""
    side = 256 if device.type == "cpu" else 4096
    matrix = torch.ones(side, side, device=device)
    times: list[float] = []
    while len(times) < 10 or sum(times[1:]) < _CALIBRATION_SECONDS:
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times) / 1e9
