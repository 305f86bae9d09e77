"""The presets: the papers' recipes, and ones sized for a laptop.

A study keeps the edition that it was made with, so that repeating its command trains nothing. So a
released edition never changes: add another.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cas_core.settings.measurements import Extraction
from cas_core.settings.models import PAPERS_WEIGHTS, Cirl, Preprocessing, Recipe
from cas_core.settings.names import Preset


class Training(NamedTuple):
    recipe: Recipe
    cirl: Cirl = Cirl()


@dataclass(frozen=True)
class PresetSettings:
    adapters: Training  # on a frozen backbone
    finetuning: Training  # of every weight
    from_scratch: Training  # the same for `convnet`, which starts from random weights
    extraction: Extraction
    weights: Mapping[str, str] = field(default_factory=dict)  # what a bare backbone's name means

    def training(self, backbone: str, finetune: bool) -> Training:
        if backbone != "convnet":
            return self.finetuning if finetune else self.adapters
        recipe, cirl = self.from_scratch if finetune else self.adapters
        # It is made for digits, which are small and change their meaning in a mirror.
        return Training(recipe.replace(preprocessing=Preprocessing(size=32), flip=False), cirl)


Edition = Mapping[Preset, PresetSettings]

_QUICK = Recipe(
    preprocessing=Preprocessing(size=128),
    sites="late",
    steps=80,
    batch_size=16,
    learning_rate=1e-3,
    head_rate_factor=3,
    schedule="cosine",
    irm_weight=3,
    irm_warmup=0.5,
    dann_weight=0.3,
    augment="none",
)

# CIRL's published configuration. Its 32 originals a step are 11 from each of three sources.
_CIRL = Recipe(
    sites="late",
    epochs=50,
    batch_size=11,
    optimizer="sgd",
    learning_rate=1e-3,
    head_rate_factor=10,
    schedule="step",
    weight_decay=5e-4,
    smallest_crop=0.8,
    jitter=0.4,
)

_QUICK_FROM_SCRATCH = _QUICK.replace(
    steps=600, learning_rate=5e-3, head_rate_factor=1, augment="fresh"
)

_FIRST: Edition = {
    "quick": PresetSettings(
        adapters=Training(_QUICK),
        finetuning=Training(
            _QUICK.replace(batch_size=11, learning_rate=3e-4, head_rate_factor=10, augment="fresh")
        ),
        from_scratch=Training(_QUICK_FROM_SCRATCH),
        extraction=Extraction(mode="linear", images_per_class=16),
    ),
    "paper": PresetSettings(
        adapters=Training(Recipe()),
        finetuning=Training(_CIRL),
        from_scratch=Training(_CIRL.replace(learning_rate=0.05, head_rate_factor=1)),
        extraction=Extraction(),
    ),
}

# In a short run, CIRL's other losses harm a classifier that has not fitted yet.
_LATE_CIRL = Cirl(warmup=0.5)

PRESETS: Edition = {
    "quick": replace(
        _FIRST["quick"],
        adapters=Training(_QUICK, _LATE_CIRL),
        finetuning=Training(
            _FIRST["quick"].finetuning.recipe.replace(
                batch_norm="frozen",
                relative_rate=True,
                learning_rate=3e-5,
                head_rate_factor=100,
                greyscale=0.1,
            ),
            _LATE_CIRL.replace(mask_strength=0.3),
        ),
    ),
    "paper": replace(_FIRST["paper"], weights=PAPERS_WEIGHTS),
}

EDITIONS = {1: _FIRST, 2: PRESETS}


def extraction_for(preset: Preset, channels: bool) -> Extraction:
    """Switching off a whole channel is too large a step to take to first order."""
    extraction = PRESETS[preset].extraction
    return extraction.replace(mode="exact") if channels else extraction


def recipe_for(
    preset: Preset, backbone: str, finetune: bool = False, edition: Edition = PRESETS
) -> Recipe:
    """The recipe of a preset for one backbone, with adapters or with every weight training."""
    return edition[preset].training(backbone, finetune).recipe


def cirl_beside(recipe: Recipe, backbone: str, finetune: bool, edition: Edition) -> Cirl:
    """CIRL's settings in the preset whose recipe is most like this one."""
    trainings = (preset.training(backbone, finetune) for preset in edition.values())
    return max(trainings, key=lambda each: len({*each.recipe} & {*recipe})).cirl
