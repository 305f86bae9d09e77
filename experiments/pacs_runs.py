"""The runs behind `pacs.py`: what each step adds to which study."""

from cas_core.runs.examples import BACKBONES, example_pool, fold_runs, ratio_run
from cas_core.settings.requests import RunRequest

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


def laptop(data: str) -> RunRequest:
    return example_pool(data, "pacs")


def paper(data: str) -> RunRequest:
    """The authors' 48 models a fold."""
    regularizers = ("none", "dropout", "weight_decay")
    return laptop(data).replace(
        study="pacs-paper",
        preset="paper",
        backbone=("resnet18", "resnet50", "vit_small", "mixer"),  # the authors' script's
        regularizer=regularizers,
        max_per_class=None,
        recipe={},
        extraction={},
    )


def steps(base: RunRequest) -> dict[str, list[RunRequest]]:
    # In float32, which every CPU has, and with enough units for CAS at the default K.
    plain = base.replace(recipe={}, extraction={"k_max": 30})
    side = plain.replace(study=base.study + ONE_FOLD, target=TARGETS[0])
    control = plain.replace(
        study=base.study + CONTROLS,
        target=TARGETS,
        objective="erm",
        regularizer=(),
        shuffle_labels=True,
    )
    causes, projected = [], base.replace(target=TARGETS)
    if base.preset == "quick":
        side = projected = side.replace(backbone=BACKBONES[0], regularizer=("none", "dropout"))
        control = control.replace(backbone=BACKBONES[0])
        causes = [side.replace(recipe=change) for change in CAUSES.values()]
    runs = fold_runs if base.preset == "quick" else lambda pool: [pool]
    example = [*runs(base.replace(target="none")), ratio_run(base)]
    return {
        **{target: runs(base.replace(target=target)) for target in TARGETS},
        "example": example if base.preset == "quick" else [],
        "controls": [control],
        "settings": [side.replace(extraction={"k_max": 164})],
        "ratios": [side.replace(ratio=(1, 16))],
        "causes": causes,
        "effects": [side.replace(effect=VARIANTS)],
        "projnorm": [projected.replace(projnorm=True)],
    }
