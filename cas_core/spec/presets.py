"""The presets: the papers' recipes, and ones sized for a laptop."""

from dataclasses import dataclass

from cas_core.spec.learner import Preprocessing, Recipe
from cas_core.spec.measure import Extraction
from cas_core.spec.names import Preset


@dataclass(frozen=True)
class PresetSettings:
    recipe: Recipe  # for adapters on a frozen backbone
    finetuning: Recipe  # for training every weight
    from_scratch: Recipe  # the same for `convnet`, which starts from random weights
    extraction: Extraction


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

PRESETS: dict[Preset, PresetSettings] = {
    "quick": PresetSettings(
        recipe=_QUICK,
        finetuning=_QUICK.replace(
            batch_size=11, learning_rate=3e-4, head_rate_factor=10, augment="fresh"
        ),
        from_scratch=_QUICK_FROM_SCRATCH,
        extraction=Extraction(mode="linear", images_per_class=16),
    ),
    "paper": PresetSettings(
        recipe=Recipe(),
        finetuning=_CIRL,
        from_scratch=_CIRL.replace(learning_rate=0.05, head_rate_factor=1),
        extraction=Extraction(),
    ),
}


def extraction_for(preset: Preset, channels: bool) -> Extraction:
    """Switching off a whole channel is too large a step to take to first order."""
    extraction = PRESETS[preset].extraction
    return extraction.replace(mode="exact") if channels else extraction


def recipe_for(preset: Preset, backbone: str, finetune: bool = False) -> Recipe:
    """The recipe of a preset for one backbone, with adapters or with every weight training."""
    settings = PRESETS[preset]
    if backbone != "convnet":
        return settings.finetuning if finetune else settings.recipe
    recipe = settings.from_scratch if finetune else settings.recipe
    # It is made for digits, which are small and change their meaning in a mirror.
    return recipe.replace(preprocessing=Preprocessing(size=32), flip=False)
