"""How far first-order effects can be trusted, at the `quick` preset's size, on CAS_TEST_PACS.

`recall`: for each kind of unit, the share of the exhaustive top K that the screen alone (`linear`)
and `exact` keep, and how many units `exact` ablates. `cas`: CAS between two source domains in both
modes, beside its standard error from the choice of images (a jackknife over the groups).
"""

import argparse
import copy
import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pacs_learners import CLASSES, class_images, recall, trained
from torch import Tensor

from cas_core.circuits.kernels.registry import similarity
from cas_core.circuits.similarity import alignment
from cas_core.engine.device import choose_device
from cas_core.engine.extraction.effects import extract
from cas_core.engine.networks.network import Network
from cas_core.settings.measurements import Extraction
from cas_core.study.effects import EffectTable, prune

SIZE = 128
K = 30


def prefixed(network: Network, domain: str, classes: int, images: int) -> list[Tensor]:
    device = network.head.weight.device
    pictures = (class_images(domain, k, slice(images), SIZE).to(device) for k in range(classes))
    return [network.backbone.prefix(batch).detach() for batch in pictures]


def table_of(network: Network, batches: list[Tensor], **settings: object) -> EffectTable:
    return extract(network, batches.__getitem__, len(batches), Extraction.parse(**settings))[0]


def recall_rows(network: Network, options: argparse.Namespace) -> Iterator[dict]:
    # The same classifier as a model from elsewhere would be: no adapters, so units are channels.
    bare = Network(copy.deepcopy(network.backbone), CLASSES, None)
    bare.head = network.head
    batches = prefixed(network, "photo", options.classes or 2, options.images)
    for subject, kind, k in ((network, "neuron", K), (network, "head", 3), (bare, "channel", K)):
        layers = [i for i, layer in enumerate(subject.layers) if layer.kind == kind]
        if not layers or kind not in options.kinds:
            continue
        truth, linear, exact = (
            table_of(subject, batches, mode=mode, k_max=k)
            for mode in ("exhaustive", "linear", "exact")
        )
        yield {
            "kind": kind,
            "k": k,
            "recall_linear": round(recall(linear, truth, kind), 3),
            "recall_exact": round(recall(exact, truth, kind), 3),
            "ablated": [float(exact.exact[i].sum(1).mean()) for i in layers],
            "widths": [subject.layers[i].width for i in layers],
        }


def cas_of(tables: list[EffectTable], groups: list[int]) -> float:
    first, second = (prune(table, K, 1e-4, groups) for table in tables)
    return alignment(similarity("treelet", first, second)).cas


def cas_rows(network: Network, options: argparse.Namespace) -> Iterator[dict]:
    classes = options.classes or CLASSES
    domains = [prefixed(network, name, classes, options.images) for name in ("photo", "cartoon")]
    groups = list(range(Extraction().groups))
    for mode in ("exact", "linear"):
        start = time.process_time()
        tables = [table_of(network, batches, mode=mode) for batches in domains]
        seconds = (time.process_time() - start) / (len(domains) * classes * options.images)
        left_out = [cas_of(tables, [g for g in groups if g != out]) for out in groups]
        yield {
            "mode": mode,
            "cas": round(cas_of(tables, groups), 4),
            "standard_error": round(float(np.sqrt((len(groups) - 1) * np.var(left_out))), 4),
            "cpu_seconds_per_image": round(seconds, 4),
        }


def main() -> None:
    questions = {"recall": recall_rows, "cas": cas_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", choices=questions)
    parser.add_argument("backbones", nargs="*", default=["resnet18"])
    parser.add_argument("--kinds", nargs="+", default=["neuron", "head", "channel"])
    parser.add_argument("--classes", type=int)
    parser.add_argument("--images", type=int, default=16, help="for each class")
    parser.add_argument("--device")
    parser.add_argument("--keep", type=Path, help="a folder in which trained adapters are reused")
    options = parser.parse_args()
    for backbone in options.backbones:
        network = trained(backbone, "late", SIZE, choose_device(options.device), options.keep)
        for row in questions[options.question](network, options):
            print(json.dumps({"backbone": backbone, **row}), flush=True)


if __name__ == "__main__":
    main()
