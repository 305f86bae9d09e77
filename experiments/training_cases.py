"""The trainings of `training.py`. Each is a track, and changes to the first `quick` recipes."""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from cas_core.spec.learner import Cirl, LearnerSpec, Preprocessing
from cas_core.spec.presets import EDITIONS, recipe_for
from experiments.folds import DESIGN_FOLDS, DIGITS
from experiments.side_by_side import Row


class Track(NamedTuple):
    data: str  # `pacs-150` has up to 150 images of a class in a domain
    backbone: str
    finetune: bool


TRACKS = {
    "long": Track("pacs", "resnet18.tv_in1k", True),
    "long, timm's weights": Track("pacs", "resnet18", True),
    "quick --finetune": Track("pacs-150", "resnet18", True),
    "quick": Track("pacs-150", "resnet18", False),
    "demo": Track("digits", "convnet", False),
}


def spec_of(case: Row) -> LearnerSpec:
    track = TRACKS[case["track"]]
    changes = dict(word.split("=") for word in case["changes"].split())
    cirl = {key: changes.pop(key) for key in changes.keys() & Cirl.model_fields.keys()}
    if "size" in changes:
        changes["preprocessing"] = Preprocessing(size=changes.pop("size"))
    return LearnerSpec(
        backbone=track.backbone,
        objective=case["objective"],
        ratio=None if track.finetune else 4,
        seed=case["seed"],
        recipe=recipe_for("quick", track.backbone, track.finetune, EDITIONS[1]).replace(**changes),
        cirl=Cirl.parse(**cirl),
    )


def grid(
    track: str,
    objective: str,
    *choices: str | Iterable[str],
    seeds: Iterable[int] = (0,),
    folds: Iterable[str] = DESIGN_FOLDS,
) -> list[Row]:
    """Every combination of the `choices`, each `KEY=VALUE …` or a list of such. The last wins."""
    rows = []
    listed = [[each] if isinstance(each, str) else each for each in choices]
    for seed, chosen, target in product(seeds, product(*listed), folds):
        changes = dict(word.split("=") for word in " ".join(chosen).split())
        words = " ".join(f"{key}={value}" for key, value in sorted(changes.items()))
        rows.append(
            {"track": track, "objective": objective, "changes": words}
            | {"target": target, "seed": seed}
        )
    return rows


def either(key: str, *values: object) -> list[str]:
    return [f"{key}={value}" for value in values]


FROZEN = "batch_norm=frozen"
NORMS = ("", FROZEN)
FLIPS_ONLY = "smallest_crop=1 jitter=0"
AUGMENTATIONS = (FLIPS_ONLY, "greyscale=0.1")
MODULES = ("mask=false factorization=false", "mask=false", "", "mask_kind=soft")
MASKS = ("mask_strength=0.3", "warmup=0.5", "mask_kind=soft mask_strength=0.5")
SLOWER = ("learning_rate=3e-05", "optimizer=sgd learning_rate=0.002")

STAGES: dict[str, list[Row]] = {
    "fine-tuning": [
        *grid("long", "erm", "steps=800", NORMS, either("learning_rate", 3e-5, 1e-4)),
        *grid("long", "erm", "steps=800 optimizer=sgd learning_rate=0.002", NORMS),
        *grid("long", "erm", "steps=800 learning_rate=0.0001", FROZEN, AUGMENTATIONS),
        *grid(
            "long, timm's weights",
            "erm",
            "steps=800 learning_rate=0.0001 relative_rate=true",
            NORMS,
        ),
        *grid("quick --finetune", "erm", NORMS, ("", FLIPS_ONLY), seeds=(0, 1)),
        *grid(
            "quick --finetune",
            "erm",
            FROZEN,
            "relative_rate=true",
            (
                "learning_rate=3e-05 head_rate_factor=100",
                "learning_rate=0.0001 head_rate_factor=30",
            ),
            ("", *AUGMENTATIONS),
            seeds=(0, 1),
        ),
    ],
    "modules": [
        *grid("long", "cirl", "steps=400 learning_rate=0.0001", NORMS, MODULES),
        *grid("quick", "erm", "", seeds=(0, 1, 2)),
        *grid("quick", "cirl", (*MODULES, *MASKS, "mask=false tau=1"), seeds=(0, 1, 2)),
        *grid("demo", "erm", "", seeds=(0, 1), folds=DIGITS),
        *grid("demo", "cirl", (*MODULES, *MASKS), seeds=(0, 1), folds=DIGITS),
    ],
    "rates": [
        *grid("long", "erm", "steps=800 learning_rate=0.0001", AUGMENTATIONS),
        *grid("long", "cirl", "steps=400 mask_kind=soft", NORMS, SLOWER),
        *grid("long", "cirl", "steps=400 mask_kind=soft learning_rate=0.0001 greyscale=0.1", NORMS),
        *grid(
            "quick --finetune",
            "cirl",
            FROZEN,
            "relative_rate=true learning_rate=0.0001 head_rate_factor=30",
            (*MODULES, *MASKS),
            seeds=(0, 1),
        ),
        *grid("quick", "cirl", "copies=6", MODULES[1:], seeds=(0, 1, 2)),
    ],
}
