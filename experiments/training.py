"""How fine-tuning and CIRL were tuned, and how the frozen recipes then did.

    python -m experiments.training PACS_FOLDER [--stage STAGE]   # trains what its table lacks
    python -m experiments.training                               # prints the tables

`training_cases.py` lists the stages. No weights are kept.
"""

import argparse
import time
from functools import cache, partial
from pathlib import Path

import pandas as pd
from filelock import FileLock
from safetensors.torch import save_file

from cas_core.data.catalog import Catalog
from cas_core.data.files import locate
from cas_core.data.images import ImageReader
from cas_core.data.scan import Scanned, scan
from cas_core.data.splits import image_set, make_fold, rows_of, training_rows, validation_rows
from cas_core.engine.device import choose_device
from cas_core.engine.extraction.passes import measuring
from cas_core.engine.feeds import Images
from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.training.batches import TrainingData
from cas_core.engine.training.loop import pretrain, train
from cas_core.settings.measurements import DataOptions, Fold
from cas_core.settings.models import LearnerSpec
from cas_core.settings.pools import pretraining_id
from cas_core.study.workspace import Workspace
from experiments import side_by_side
from experiments.folds import digits_folder
from experiments.side_by_side import RESULTS, Row
from experiments.training_cases import STAGES, TRACKS, spec_of

TABLE = RESULTS / "training.csv"

_backbone = cache(load_backbone)


def scanned(data: str, pacs: str) -> Scanned:
    folder = digits_folder() if data == "digits" else pacs
    options = DataOptions(max_per_class=150 if data == "pacs-150" else None)
    return scan(locate(folder), options, Workspace.find().derived, lambda done, total: None)


def measure(sets: dict[str, Scanned], case: Row) -> Row:
    spec, found = spec_of(case), sets[TRACKS[case["track"]].data]
    catalog: Catalog = found.catalog
    fold = make_fold(catalog, [name for name in catalog.domains if name != case["target"]])
    device, recipe = choose_device(None), spec.recipe
    images = Images(ImageReader(found.root), Workspace.find().derived, recipe.preprocessing, device)
    data = TrainingData(images, training_rows(catalog, fold), validation_rows(catalog, fold))
    weights = _weights(spec, fold, data)
    backbone = _backbone(spec.backbone, recipe.sites, recipe.preprocessing.size, weights)
    started = time.monotonic()
    trained = train(spec, backbone, len(fold.classes), data)
    seconds, history = time.monotonic() - started, trained.history

    held_out = rows_of(catalog, fold, image_set(fold, case["target"]))
    with measuring(trained.network):
        feed = images.feed(held_out, trained.network.backbone)
        named = feed.apply(trained.network, images.batch_size).argmax(1).cpu().numpy()
    chosen = history["validation_step"].index(history["chosen_step"][0])
    return {
        "device": device.type,
        "seconds": round(seconds),
        "source_accuracy": history["validation_accuracy"][chosen],
        "accuracy": float((named == held_out["y"]).mean()),
    }


def _weights(spec: LearnerSpec, fold: Fold, data: TrainingData) -> Path | str:
    if not (key := pretraining_id(spec, fold)):
        return "pretrained"
    path = Workspace.find().path / "data" / f"{key}.safetensors"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            save_file(pretrain(spec.recipe, len(fold.classes), data), path)
    return path


def table_of(stage: str) -> pd.DataFrame:
    """Held-out accuracy in points, over seeds. The deviation is of a seed's mean over folds."""
    rows = pd.DataFrame(STAGES[stage]).drop_duplicates().merge(side_by_side.read_table(TABLE))
    recipe = ["track", "objective", "changes"]
    seeds = 100 * rows.pivot(index=[*recipe, "seed"], columns="target", values="accuracy")
    means = seeds.mean(axis=1).groupby(recipe)
    table = seeds.groupby(recipe).mean()
    sources = 100 * rows.groupby(recipe)["source_accuracy"].mean()
    summary = {"mean": means.mean(), "±": means.std(), "seeds": means.size(), "sources": sources}
    return table.assign(**summary).round(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--stage", action="append", choices=STAGES)
    side_by_side.add_flags(parser)
    flags = parser.parse_args()
    if flags.data:
        cases = [case for stage in flags.stage or STAGES for case in STAGES[stage]]
        names = {TRACKS[case["track"]].data for case in cases}
        sets = {name: scanned(name, flags.data) for name in names}
        side_by_side.work_off(partial(measure, sets), cases, TABLE, flags)
    else:
        for stage in flags.stage or STAGES:
            print(f"\n{stage}\n{table_of(stage).to_string(na_rep='')}")


if __name__ == "__main__":
    main()
