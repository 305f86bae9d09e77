"""The trainings of `training.py`. Each is a track, and changes to the first `quick` recipes."""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from cas_core.settings.models import Cirl, LearnerSpec, Preprocessing, Recipe
from cas_core.settings.objectives import with_objective
from cas_core.settings.presets import PRESETS
from experiments.folds import DESIGN_FOLDS, DIGITS, TEST_FOLDS
from experiments.side_by_side import Row


class Track(NamedTuple):
    data: str  # `pacs-150` has up to 150 images of a class in a domain
    backbone: str
    finetune: bool


TRACKS = {
    "long": Track("pacs", "resnet18.tv_in1k", True),
    "quick --finetune": Track("pacs-150", "resnet18", True),
    "quick": Track("pacs-150", "resnet18", False),
    "demo": Track("digits", "convnet", False),
}

# Where `quick --finetune` started from. Today's preset is what these trainings led to.
_PLAIN_FINETUNING = {
    "learning_rate": 3e-4,
    "relative_rate": False,
    "head_rate_factor": 10,
    "batch_norm": "learning",
    "greyscale": 0,
    "head_first": False,
    "blend": 0,
}


def spec_of(case: Row) -> LearnerSpec:
    track = TRACKS[case["track"]]
    changes = dict(word.split("=") for word in case["changes"].split())
    cirl = {key: changes.pop(key) for key in changes.keys() & Cirl.model_fields.keys()}
    if track.data != "digits":  # as on a GPU; the digits' network is too small to gain from it
        changes["cpu_precision"] = "bfloat16"
    if "size" in changes:
        changes["preprocessing"] = Preprocessing(size=changes.pop("size"))
    quick = PRESETS["quick"].training(track.backbone, track.finetune)
    if track.finetune:
        changes = _PLAIN_FINETUNING | changes
    recipe = {key: value for key, value in changes.items() if key in Recipe.model_fields}
    spec = LearnerSpec(
        backbone=track.backbone,
        ratio=None if track.finetune else 4,
        seed=case["seed"],
        recipe=quick.recipe.replace(**recipe),
    )
    spec = with_objective(spec, case["objective"], {**quick.objective_settings, **changes})
    return spec.replace(cirl=Cirl.parse(**cirl))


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


ALL_FOLDS = DESIGN_FOLDS + TEST_FOLDS
FROZEN = "batch_norm=frozen"
RELATIVE = f"{FROZEN} relative_rate=true learning_rate=3e-05 head_rate_factor=100"
FLIPS_ONLY, GREY = "smallest_crop=1 jitter=0", "greyscale=0.1"
MODULES = ("mask=false factorization=false", "mask=false", "", "mask_kind=soft")
LATE, GENTLE = "warmup=0.5", "mask_strength=0.3 warmup=0.5"
MASKS = ("mask_strength=0.3", LATE, GENTLE)
# As many as CIRL has. Twice the steps see as many images as CIRL does with its mixes.
ERM_CHANGES = (
    "",
    *either("learning_rate", 3e-4, 3e-3),
    *either("head_rate_factor", 10),
    *either("weight_decay", 1e-3),
    "augment=cached",
    "steps=160",
)
LARGER = "steps=320 size=176 learning_rate=5e-05 head_rate_factor=60"
# Each costs about as much as the others.
LONG_CHANGES = (
    "steps=600",
    "steps=600 batch_norm=learning learning_rate=0.0001 head_rate_factor=30",
    LARGER,
)

STAGES: dict[str, list[Row]] = {
    "adapters": [
        *grid("demo", "cirl", (*MODULES, *MASKS), seeds=(0, 1), folds=DIGITS),
        *grid("quick", "cirl", (*MODULES, *MASKS), seeds=(0, 1)),
        *grid("demo", "erm", ERM_CHANGES, seeds=(0, 1), folds=DIGITS),
        *grid("quick", "erm", ERM_CHANGES, seeds=(0, 1)),
    ],
    "fine-tuning": [
        *grid("quick --finetune", "erm", ("", FROZEN)),
        *grid("quick --finetune", "erm", RELATIVE, (FLIPS_ONLY, GREY)),
        *grid("quick --finetune", "erm", RELATIVE, "learning_rate=0.0001 head_rate_factor=30"),
    ],
    "modules": grid("quick --finetune", "cirl", RELATIVE, GREY, (*MODULES, *MASKS)),
    "long-tuning": grid("long", "erm", RELATIVE, GREY, LONG_CHANGES),
    # The stages above chose the presets. These test them, on other seeds and on every fold.
    "fresh": [
        *grid("demo", "erm", "", seeds=(2, 3, 4), folds=DIGITS),
        *grid("demo", "cirl", LATE, seeds=(2, 3, 4), folds=DIGITS),
        *grid("quick", "erm", ("", "steps=160"), seeds=(2, 3), folds=ALL_FOLDS),
        *grid("quick", "cirl", LATE, seeds=(2, 3), folds=ALL_FOLDS),
        *grid("quick --finetune", "erm", RELATIVE, GREY, seeds=(2,), folds=ALL_FOLDS),
        *grid("quick --finetune", "cirl", RELATIVE, GREY, GENTLE, seeds=(2,), folds=ALL_FOLDS),
    ],
    "long": [
        *grid("long", "erm", RELATIVE, GREY, LARGER, folds=ALL_FOLDS),
        *grid("long", "cirl", RELATIVE, GREY, LARGER, GENTLE, folds=ALL_FOLDS),
    ],
}
