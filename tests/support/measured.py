"""Runs a command as a user would, and measures its time and the memory of all its processes."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

CAS = Path(sys.executable).with_name("cas")


class Measured(NamedTuple):
    seconds: float
    gigabytes: float


def measured(*command, each_moment=lambda: None):
    started, peak = time.monotonic(), 0
    process = subprocess.Popen([str(word) for word in command])
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(process.pid)
            family = [parent, *parent.children(recursive=True)]
            # Proportional sizes count once the libraries and shards that all workers map.
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        each_moment()
        time.sleep(0.1)
    assert process.returncode == 0
    return Measured(time.monotonic() - started, peak / 1e9)
