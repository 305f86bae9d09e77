"""Exact circuits of 48 ResNet-18 models, and the speed-up of extraction, on the best device here.

Circuits are of CAS_TEST_PACS at 224 px: every domain, 16 images a class. Decoding and the prefix
are timed. The 48 share one trained set of weights, since the cost does not depend on the objective.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import extraction
import torch
from pacs_learners import CLASSES, DOMAINS, class_images, trained

from cas_core.engine.device import choose_device
from cas_core.engine.extraction.effects import extract
from cas_core.engine.networks.network import Network
from cas_core.engine.tasks import describe
from cas_core.settings.measurements import Extraction

RESULT = Path(__file__).resolve().parents[1] / "experiments" / "results" / "gpu.json"


def pool_seconds(network: Network, models: int, images: int, device: torch.device) -> float:
    start = time.perf_counter()
    prefixed = {
        (domain, k): network.backbone.prefix(
            class_images(domain, k, slice(images), extraction.SIZE).to(device)
        )
        for domain, k in product(DOMAINS, range(CLASSES))
    }
    for _, domain in product(range(models), DOMAINS):
        extract(network, lambda k, d=domain: prefixed[d, k], CLASSES, Extraction(mode="exact"))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=48)
    parser.add_argument("--images", type=int, default=16, help="for each class")
    flags, device = parser.parse_args(), choose_device(None)
    network = trained("resnet18.tv_in1k", "late", extraction.SIZE, device, None)
    photos = [class_images("photo", k, slice(4 * flags.images), extraction.SIZE) for k in range(2)]
    plain = argparse.Namespace(cpu_time=False, no_recall=False, float32_only=False)
    found = {
        "machine": describe(None).name,
        "extraction": extraction.rows_for(network, [x.to(device) for x in photos], plain),
        **vars(flags),
        "seconds": round(pool_seconds(network, flags.models, flags.images, device), 1),
    }
    print(json.dumps(found))
    if device.type == "cuda":
        RESULT.write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    main()
