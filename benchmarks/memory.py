"""How a real `cas run` grows from 10,000 to 100,000 small synthetic images.

Memory is the peak, over the run, of what its processes hold that is not a mapped file: Linux's
RssAnon.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

DOMAINS, CLASSES, SIDE = 4, 10, 32
GROWTH = 10
_CAS = Path(sys.executable).with_name("cas")


def write_images(folder: Path, count: int) -> None:
    """Noise over a pattern for each class, in a tint for each domain."""
    random = np.random.default_rng(0)
    patterns = random.uniform(0, 128, (CLASSES, 4, 4, 3)).repeat(8, 1).repeat(8, 2)
    tints = random.uniform(0, 64, (DOMAINS, 3))
    for domain, label in product(range(DOMAINS), range(CLASSES)):
        target = folder / f"domain{domain}" / f"class{label}"
        target.mkdir(parents=True)
        for number in range(count // (DOMAINS * CLASSES)):
            pixels = patterns[label] + tints[domain] + random.uniform(0, 63, (SIDE, SIDE, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(
                target / f"{number}.png", compress_level=0
            )


def measure(count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        write_images(Path(scratch, "images"), count)
        command = [_CAS, "run", f"{scratch}/images", "--workspace", f"{scratch}/workspace"]
        command += ["--study", "s", "--backbone", "convnet", "--target", "domain0"]
        # By epoch, and with little pretraining, so that no fixed cost hides the growth.
        command += ["--recipe", "epochs=1", "--recipe", "pretrain_steps=20"]
        started, cpu_before, peak = time.monotonic(), _cpu_seconds(), 0
        process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, OSError):
                peak = max(peak, sum(map(_unmapped, [process, *process.children(recursive=True)])))
            time.sleep(0.05)
        if process.returncode:
            raise SystemExit(f"The run of {count:,} images failed.")
        return {
            "images": count,
            "seconds": time.monotonic() - started,
            "cpu_seconds": _cpu_seconds() - cpu_before,
            "megabytes": peak / 1e6,
        }


def _unmapped(process: psutil.Process) -> int:
    memory = process.memory_info()
    return memory.rss - memory.shared


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000, help="In the smaller run.")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    small, large = measure(options.images), measure(GROWTH * options.images)
    growth = {name: large[name] / small[name] for name in small}
    if options.json:
        print(json.dumps({"runs": [small, large], "growth": growth}))
        return
    print("".join(f"{name:>14}" for name in small))
    for row in (small, large):
        print("".join(f"{value:>14,.0f}" for value in row.values()))
    print("".join(f"{value:>13.2f}×" for value in growth.values()))


if __name__ == "__main__":
    main()
