"""The runs behind `pacs.py`: what each step adds to which study."""

from itertools import product

from cas_core.jobs.example import BACKBONES, example_pool, fold_runs, ratio_run
from cas_core.spec.orders import RunOrder

ONE_FOLD, CONTROLS = "-one-fold", "-controls"  # the ends of the other studies' names
# `recommended` was designed on the first two, and frozen before the others were looked at.
TARGETS = ("sketch", "art_painting", "cartoon", "photo")
VARIANTS = ("margin", "logit_mean", "margin_mean")
# The likely causes of the gap to the paper, as changes to the recipe.
CAUSES = {
    "Four times the steps": {"steps": 320},
    "Augmentation": {"augment": "cached"},
    "`spread` sites": {"sites": "spread"},
}


def laptop(data: str) -> RunOrder:
    return example_pool(data, "pacs")


def paper(data: str) -> RunOrder:
    regularizers = ("none", "dropout", "weight_decay")
    return laptop(data).replace(
        study="pacs-paper",
        preset="paper",
        regularizer=regularizers,
        max_per_class=None,
        recipe={},
        extraction={},
    )


def steps(base: RunOrder) -> dict[str, list[RunOrder]]:
    first = base.replace(target=TARGETS[0])
    # Enough units for CAS at the default K, though not for a noise floor.
    narrow = base.extraction | {"k_max": 30}
    side = first.replace(study=base.study + ONE_FOLD, extraction=narrow)
    causes = []
    if base.preset == "quick":
        side = side.replace(backbone=BACKBONES[0], regularizer=("none", "dropout"))
        causes = [side.replace(recipe=base.recipe | change) for change in CAUSES.values()]
    control = base.replace(
        study=base.study + CONTROLS, objective="erm", regularizer=(), shuffle_labels=True
    )
    return {
        **{target: fold_runs(base.replace(target=target)) for target in TARGETS},
        "example": [*fold_runs(base.replace(target="none")), ratio_run(base)],
        "controls": [
            control.replace(target=t, backbone=b, extraction=narrow, no_circuits=b != BACKBONES[0])
            for t, b in product(TARGETS, BACKBONES)
        ],
        "settings": [
            side.replace(extraction=base.extraction | {"k_max": 164}),
            side.replace(ratio=(1, 16)),
        ],
        "causes": causes,
        "effects": [first.replace(effect=VARIANTS, extraction=narrow)],
        "projnorm": [first.replace(projnorm=True)],
    }
