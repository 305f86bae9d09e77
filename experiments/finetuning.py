"""Fine-tuning at `quick` against adapters, with and without a fitted head and a blend.

    python -m experiments.finetuning DATA_FOLDER --source DOMAIN --target DOMAIN

It prints each variant's accuracy on the target, for ResNet-18 and ERM.
"""

import argparse
from pathlib import Path

from cas_core.data.images import ImageReader
from cas_core.data.scan import scan
from cas_core.data.splits import image_set, make_fold, rows_of, training_rows, validation_rows
from cas_core.engine.device import choose_device
from cas_core.engine.extraction.passes import measuring
from cas_core.engine.feeds import Images
from cas_core.engine.networks.network import Network
from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.training.batches import TrainingData
from cas_core.engine.training.finetuning import blend, fit_head
from cas_core.engine.training.loop import train
from cas_core.engine.training.state import build_network
from cas_core.settings.models import LearnerSpec
from cas_core.settings.presets import recipe_for
from cas_core.study.workspace import Workspace

BACKBONE = "resnet18"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--source", action="append", required=True)
    parser.add_argument("--target", required=True)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()

    scanned, recipe = scan(flags.data), recipe_for("quick", BACKBONE)
    catalog, reader = scanned.catalog, ImageReader(scanned.root)
    fold = make_fold(catalog, flags.source)
    images = Images(reader, Workspace.find().derived, recipe.preprocessing, choose_device(None))
    data = TrainingData(images, training_rows(catalog, fold), validation_rows(catalog, fold))
    held_out = rows_of(catalog, fold, image_set(fold, flags.target))
    backbone = load_backbone(BACKBONE, recipe.sites, recipe.preprocessing.size)
    classes = len(fold.classes)

    def report(name: str, network: Network) -> None:
        with measuring(network):
            logits = images.feed(held_out, network.backbone).apply(network, images.batch_size)
        accuracy = (logits.argmax(1).cpu().numpy() == held_out["y"]).mean()
        print(f"{name}: {accuracy:.1%} of {len(held_out)}", flush=True)

    adapters = LearnerSpec(backbone=BACKBONE, seed=flags.seed, recipe=recipe)
    report("Adapters", train(adapters, backbone, classes, data).network)

    plain = recipe_for("quick", BACKBONE, finetune=True).replace(head_first=False, blend=0)
    spec = adapters.replace(ratio=None, recipe=plain)
    report("Fine-tuned from a random head", train(spec, backbone, classes, data).network)

    start = build_network(spec, backbone, classes).to(images.device)
    fit_head(start, data, plain.balance_classes)
    report("The fitted head alone", start)
    spec = spec.replace(recipe=plain.replace(head_first=True))
    tuned = train(spec, backbone, classes, data).network
    report("Fine-tuned from the fitted head", tuned)
    tuned.load_own_state(blend(start.own_state(), tuned.own_state(), 0.5))
    report("The same, blended half and half", tuned)


if __name__ == "__main__":
    main()
