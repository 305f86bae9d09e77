"""On a machine with CUDA: the `gpu` tests, the extraction benchmark, and the goal for one H100.

The goal is exact extraction for 48 ResNet-18 models in under 2 minutes, on CAS_TEST_PACS at
224 px: every domain, 16 images a class (a fifth of `pacs-80`). Decoding and the prefix are timed.
The 48 share one trained set of weights, since the cost does not depend on the objective.
"""

import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import extraction
import torch
from pacs_learners import CLASSES, DOMAINS, class_images, trained

from cas_core.extraction.effects import extract
from cas_core.spec.measure import Extraction

LEARNERS = 48
IMAGES = 16
GOAL_SECONDS = 120


def pool_seconds(device: torch.device) -> float:
    network = trained("resnet18", "late", extraction.SIZE, device, None)
    start = time.perf_counter()
    prefixed = {
        (domain, k): network.backbone.prefix(
            class_images(domain, k, slice(IMAGES), extraction.SIZE).to(device)
        )
        for domain, k in product(DOMAINS, range(CLASSES))
    }
    for _, domain in product(range(LEARNERS), DOMAINS):
        extract(network, lambda k, d=domain: prefixed[d, k], CLASSES, Extraction(mode="exact"))
    return time.perf_counter() - start


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This machine has no CUDA device.")
    print(torch.cuda.get_device_name(), flush=True)
    root = Path(__file__).resolve().parents[1]
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu"], cwd=root)
    extraction.main(["--device", "cuda", "--images", "64"])
    seconds = pool_seconds(torch.device("cuda"))
    print(f"{LEARNERS} models: {seconds:.0f} s (the goal on one H100 is {GOAL_SECONDS} s)")
    raise SystemExit(tests.returncode)


if __name__ == "__main__":
    main()
