"""Scores against held-out accuracy, in a pool that really varies: five backbones, 32 models a fold.

    python -m experiments.pool PACS_FOLDER      # trains and scores what its table still lacks
    python -m experiments.pool                  # prints the tables

Only what the scores need is measured, on the sources alone. Training and first-order edges are in
bfloat16 where the machine has it.
"""

import argparse
from functools import partial

from cas_core.ranking.scores import Scoring, scored
from cas_core.runs.plans import Wanted
from cas_core.settings.measurements import FAIR_EFFECT, Measurement, Setting
from cas_core.settings.names import EFFECTS
from cas_core.settings.requests import RunRequest
from experiments import side_by_side
from experiments.folds import DESIGN_FOLDS, DIGITS, TEST_FOLDS, digits_folder
from experiments.one_model import carried_out, registered
from experiments.pool_tables import tables
from experiments.side_by_side import RESULTS, Row

TABLE, STUDY = RESULTS / "pool.csv", "pool"
FOLDS = DESIGN_FOLDS + DIGITS + TEST_FOLDS
SIZE, PER_CLASS = 112, 100
# Objective, steps, learning rate and augmentation. The rest is the `quick` preset's.
VARIANTS = (
    ("erm", 80, 1e-3, "none"),
    ("erm", 40, 3e-3, "none"),
    ("coral", 40, 1e-3, "cached"),
    ("irm", 80, 3e-4, "none"),
    ("erm", 320, 1e-3, "cached"),
    ("dann", 160, 3e-3, "none"),
    ("mixup", 320, 3e-4, "none"),
)
# ViT-B costs as much as the other four together, and so has only the short trainings.
BACKBONES = {
    "resnet18": VARIANTS,
    "resnet50": VARIANTS,
    "dinov2_small": VARIANTS,
    "vit_base": VARIANTS[:4],
    "microsoft/swin-tiny-patch4-window7-224": VARIANTS,
    "convnet": VARIANTS,  # on the digits
}
DESIGN_BACKBONES = ("resnet18", "resnet50", "dinov2_small", "convnet")
SCORES = ("cas", "cas_fair", "cas_neurons", "recommended", "source_accuracy", "cka", "atc")
VARIED = ("objective", "steps", "learning_rate", "augment")


def cases(backbones: list[str], targets: list[str]) -> list[Row]:
    return [
        {"target": target, "backbone": backbone, **dict(zip(VARIED, variant, strict=True))}
        for target in targets
        for backbone in backbones
        if (target in DIGITS) == (backbone == "convnet")
        for variant in BACKBONES[backbone]
    ]


def is_for_design(target: str | None, backbone: str) -> bool:
    return target not in TEST_FOLDS and backbone in DESIGN_BACKBONES


def planned(data: str, case: Row) -> Wanted:
    digits = case["target"] in DIGITS
    request = RunRequest(
        data=digits_folder() if digits else data,
        study=STUDY,
        target=case["target"],
        backbone=case["backbone"],
        objective=case["objective"],
        image_size=None if digits else SIZE,
        max_per_class=PER_CLASS,
        recipe={name: case[name] for name in VARIED[1:]} | {"cpu_precision": "bfloat16"},
        extraction={"k_max": Setting().k, "precision": "bfloat16"},
    )
    return registered(request)


def needed(wanted: Wanted) -> tuple[Measurement, ...]:
    sources = wanted.record.fold.sources
    answers = [x for x in wanted.measurements if x.kind == "predictions"]
    tables = [x for x in wanted.measurements if x.kind == "effects" and x.images.domain in sources]
    designing = is_for_design(wanted.record.target, wanted.record.spec.backbone)
    screens = [
        x.replace(kind="screen", extraction=x.extraction.method.replace(effect=effect))
        for x in tables
        for effect in (EFFECTS if designing else [FAIR_EFFECT])
    ]
    return (*answers, *tables, *screens)


def measure(plans: dict[tuple, Wanted], case: Row) -> Row:
    wanted = plans[*case.values()]
    learner = carried_out(STUDY, wanted, needed(wanted))
    scoring = Scoring([learner], Setting(), learner.target)
    scores = {name: float(scored(scoring, name)["value"].iloc[0]) for name in SCORES}
    device = learner.folder.training().device
    return {"device": device, "accuracy": learner.target_accuracy()} | scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--backbone", action="append", choices=BACKBONES)
    parser.add_argument("--target", action="append", choices=FOLDS)
    side_by_side.add_flags(parser)
    flags = parser.parse_args()
    if flags.data:
        due = cases(flags.backbone or [*BACKBONES], flags.target or [*FOLDS])
        plans = {(*case.values(),): planned(flags.data, case) for case in due}
        side_by_side.work_off(partial(measure, plans), due, TABLE, flags)
    else:
        for title, table in tables(side_by_side.read_table(TABLE), SCORES):
            print(f"\n{title}\n{table.round(2).to_string()}")


if __name__ == "__main__":
    main()
