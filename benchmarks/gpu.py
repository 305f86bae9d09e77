"""The speed of the references and of extraction, on the best device here.

The references have random weights in the real ones' configurations, which cost the same and need
no download. Extraction is of ResNet-18 at 224 px: against plain ablation, and then the exact
circuits of 48 models for every domain and 16 images a class. The 48 share one trained set of
weights, since the cost does not depend on the objective. Images come from CAS_TEST_PACS.
"""

import argparse
import json
import os
import time
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import extraction
import numpy as np
import torch
import transformers
from pacs_learners import CLASSES, DOMAINS, class_images, trained

from cas_core.engine.device import choose_device
from cas_core.engine.extraction.effects import extract
from cas_core.engine.networks.network import Network
from cas_core.engine.references import embed_images
from cas_core.engine.tasks import describe
from cas_core.runs.judging import DEFAULT_REFERENCES, GPU_REQUEST_IMAGES
from cas_core.settings.measurements import AUTO, Extraction
from cas_core.settings.tasks import EmbedImages

_COMPARED = 4  # images whose features the CPU computes too


class Scale(NamedTuple):
    """How much work is timed."""

    reference_layers: int
    reference_images: int
    size: int  # of ResNet-18's input, in pixels
    models: int
    images: int  # of each class


FULL = Scale(12, GPU_REQUEST_IMAGES, size=extraction.SIZE, models=48, images=16)
SMALL = Scale(1, _COMPARED, size=32, models=1, images=1)


def random_references(folder: Path, layers: int) -> list[tuple[Path, int]]:
    """Write SigLIP-B/16 and DINOv2-S with random weights, and return their folders and sizes."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    siglip = transformers.SiglipConfig(
        vision_config={"num_hidden_layers": layers},  # the defaults are those of B/16
        text_config={"num_hidden_layers": 1, "hidden_size": 12},  # never loaded
    )
    dinov2 = transformers.Dinov2Config(
        hidden_size=384, num_attention_heads=6, num_hidden_layers=layers, image_size=518
    )
    models = {
        "google/siglip-base-patch16-224": (siglip, transformers.SiglipImageProcessor()),
        "facebook/dinov2-small": (dinov2, transformers.BitImageProcessor()),
    }
    for name, (config, processor) in models.items():
        transformers.AutoModel.from_config(config).save_pretrained(folder / name)
        processor.save_pretrained(folder / name)
    return [(folder / name, size) for name, size in DEFAULT_REFERENCES.items()]


def reference_speed(scale: Scale, device: torch.device) -> dict:
    """Return how fast both references see a folder, and how near their features are to a CPU's."""
    root = Path(os.environ["CAS_TEST_PACS"])
    paths = [path.relative_to(root).as_posix() for path in sorted(root.glob("*/*/*"))]
    paths = paths[: scale.reference_images]
    with TemporaryDirectory() as folder:
        references = random_references(Path(folder), scale.reference_layers)

        def embed(paths: list[str], device: str) -> list[np.ndarray]:
            request = EmbedImages(references, root, AUTO, paths, device, threads=1, in_floats=True)
            return embed_images(request)

        def timed() -> tuple[float, list[np.ndarray]]:
            return extraction.timed(lambda: embed(paths, str(device)), time.perf_counter)

        first, found = timed()
        seconds = median(timed()[0] for _ in range(extraction.REPEATS))
        expected = embed(paths[:_COMPARED], "cpu")
    errors = []
    for ours, cpus in zip(found, expected, strict=True):
        difference = ours[:_COMPARED].astype(float) - cpus
        errors.append(np.linalg.norm(difference) / np.linalg.norm(cpus.astype(float)))
    return {
        "weights": f"random, not the real ones; {scale.reference_layers} of their 12 layers",
        "images": len(paths),
        "first_seconds_with_loading": round(first, 2),
        "images_per_second_with_decoding": round(len(paths) / seconds, 1),
        "relative_difference_from_cpu": round(max(errors), 5),
    }


def pool_seconds(network: Network, scale: Scale, device: torch.device) -> float:
    """Return the seconds that a pool's exact circuits take, with decoding and the prefix."""
    start = time.perf_counter()
    prefixed = {
        (domain, k): network.backbone.prefix(
            class_images(domain, k, slice(scale.images), scale.size).to(device)
        )
        for domain, k in product(DOMAINS, range(CLASSES))
    }
    for _, domain in product(range(scale.models), DOMAINS):
        extract(network, lambda k, d=domain: prefixed[d, k], CLASSES, Extraction(mode="exact"))
    return time.perf_counter() - start


def main() -> None:
    """Print each result as it comes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int)
    parser.add_argument("--images", type=int, help="for each class")
    parser.add_argument("--small", action="store_true", help="a rehearsal, which measures nothing")
    parser.add_argument("--to", type=Path, help="a JSON file for the results")
    flags, device, results = parser.parse_args(), choose_device(None), {}
    scale = SMALL if flags.small else FULL
    scale = scale._replace(models=flags.models or scale.models, images=flags.images or scale.images)

    def keep(name: str, value: object) -> None:
        results[name] = value
        print(name, json.dumps(value), flush=True)
        if flags.to:
            flags.to.write_text(json.dumps(results, indent=1) + "\n")

    photos = [class_images("photo", k, slice(4 * scale.images), scale.size) for k in range(2)]
    keep("machine", describe(None).name)
    keep("scale", scale._asdict())
    keep("references", reference_speed(scale, device))
    network = trained("resnet18.tv_in1k", "late", scale.size, device, None)
    options = argparse.Namespace(cpu_time=False, no_recall=False, float32_only=False)
    keep("extraction", extraction.rows_for(network, [x.to(device) for x in photos], options))
    keep("pool_seconds", round(pool_seconds(network, scale, device), 1))


if __name__ == "__main__":
    main()
