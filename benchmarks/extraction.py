"""Extraction's speed-up over one full forward pass an ablation, and its recall.

The baseline makes one batched, no-grad pass of the same network for each unit and for each kept
edge source. A sample of those passes is timed, between our runs, and each side's median counts.
Our side includes the prefix and all preparation. Images come from CAS_TEST_PACS.

Beside it stand the peer, Captum at its best batch size, and one forward pass of torch over the
same images: `forward_passes` is our time in those.
"""

import argparse
import json
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import torch
from pacs_learners import class_images, recall, trained
from torch import Tensor

from cas_core.engine.device import choose_device, has_bfloat16
from cas_core.engine.extraction.effects import extract
from cas_core.engine.extraction.passes import measuring
from cas_core.engine.networks.network import Network
from cas_core.settings.measurements import Extraction
from cas_core.study.effects import EffectTable, links

K = 30
SIZE = 224
REPEATS = 3
CASES = ("resnet18:late", "resnet50:late", "resnet18:spread", "dinov2_small:late")


def timed(work: Callable[[], Any], clock: Callable[[], float]) -> tuple[float, Any]:
    start = clock()
    result = work()
    return clock() - start, result


def rows_for(network: Network, images: list[Tensor], options: argparse.Namespace) -> list[dict]:
    clock = time.process_time if options.cpu_time else time.perf_counter
    layers = network.layers
    passes = sum(layer.width for layer in layers)
    passes += sum(min(K, layers[source].width) for source, _ in links(layers))

    def one_pass() -> None:
        with measuring(network):
            for batch in images:
                network(network.backbone.prefix(batch)).cpu()

    def ours(**settings: Any) -> EffectTable:
        extraction = Extraction(k_max=K, **settings)
        with measuring(network), network.backbone.quick_form():  # as a feed computes it
            prefixed = [network.backbone.prefix(batch) for batch in images]
        return extract(network, prefixed.__getitem__, len(images), extraction)[0]

    one_pass()  # the first call prepares kernels
    truth = None if options.no_recall else ours(mode="exhaustive")
    halved = has_bfloat16(images[0].device) and not options.float32_only
    dtypes = ["float32", "bfloat16"] if halved else ["float32"]
    count, rows = sum(map(len, images)), []
    for dtype, mode in product(dtypes, ("exact", "linear")):
        forwards, runs = [timed(one_pass, clock)[0]], []
        for _ in range(REPEATS):
            seconds, table = timed(lambda m=mode, d=dtype: ours(mode=m, precision=d), clock)
            runs.append(seconds)
            forwards.append(timed(one_pass, clock)[0])
        forward, seconds = median(forwards), median(runs)
        rows.append(
            {
                "mode": mode,
                "dtype": dtype,
                "speedup": round(passes * forward / seconds, 1),
                "recall": truth and round(recall(table, truth), 4),
                "seconds_per_image": round(seconds / count, 4),
                "forward_seconds_per_image": round(forward / count, 6),
                "forward_passes": round(seconds / forward, 2),
                "baseline_passes": passes,
                "baseline_passes_timed": len(forwards),
            }
        )
    return rows


def beside_captum(
    network: Network, images: list[Tensor], options: argparse.Namespace
) -> list[dict]:
    from peer import captum_at_its_best  # a GPU machine may lack Captum, and calls `rows_for`

    clock = time.process_time if options.cpu_time else time.perf_counter
    peer = captum_at_its_best(network, torch.cat(images), clock)
    return [
        row
        | {
            "speedup_over_captum": round(peer.seconds_per_image / row["seconds_per_image"], 1),
            "captum_seconds_per_image": round(peer.seconds_per_image, 4),
            "captum_batch": peer.batch,
        }
        for row in rows_for(network, images, options)
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="BACKBONE:SITES")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--classes", type=int, default=2)
    parser.add_argument("--images", type=int, default=8, help="for each class")
    parser.add_argument("--device")
    parser.add_argument("--keep", type=Path, help="a folder in which trained adapters are reused")
    parser.add_argument("--cpu-time", action="store_true", help="steadier on a busy machine")
    parser.add_argument("--float32-only", action="store_true")
    parser.add_argument("--no-recall", action="store_true", help="skip the exhaustive run")
    parser.add_argument("--no-captum", action="store_true")
    options = parser.parse_args(arguments)
    device = choose_device(options.device)
    images = [
        class_images("photo", k, slice(options.images), SIZE).to(device)
        for k in range(options.classes)
    ]
    rows = []
    for case in options.cases:
        backbone, sites = case.split(":")
        network = trained(backbone, sites, SIZE, device, options.keep)
        for row in (rows_for if options.no_captum else beside_captum)(network, images, options):
            rows.append({"backbone": backbone, "sites": sites, **row})
            if not options.json:
                print("  ".join(f"{key} {value}" for key, value in rows[-1].items()), flush=True)
    if options.json:
        print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
