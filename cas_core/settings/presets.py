"""The presets: the papers' recipes (`paper`), and ones sized for a laptop (`quick`).

A preset may improve from one version to the next. A stored model keeps its own settings, and a run
that would train another beside it says so first (`runs/matching.py`).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from cas_core.settings.backbones import PAPERS_WEIGHTS
from cas_core.settings.measurements import Extraction
from cas_core.settings.models import Cirl, Preprocessing, Recipe, Value
from cas_core.settings.names import Preset

# `convnet` is made for digits, which are small.
_DIGITS = Preprocessing(size=32)


@dataclass(frozen=True)
class Training:
    """A recipe, with the settings that the objectives take beside it."""

    recipe: Recipe
    cirl: Cirl = field(default_factory=Cirl)
    objective_settings: Mapping[str, Value] = field(default_factory=dict)  # where not the default


@dataclass(frozen=True)
class PresetSettings:
    """How one preset trains and measures."""

    adapters: Training  # on a frozen backbone
    finetuning: Training  # of every weight
    from_scratch: Training  # the same for `convnet`, which starts from random weights
    extraction: Extraction
    weights: Mapping[str, str] = field(default_factory=dict)  # what a bare backbone's name means

    def training(self, backbone: str, finetune: bool) -> Training:
        """Return how a backbone trains, with adapters or with every weight."""
        if backbone != "convnet":
            return self.finetuning if finetune else self.adapters
        training = self.from_scratch if finetune else self.adapters
        # A digit changes its meaning in a mirror.
        return replace(training, recipe=training.recipe.replace(preprocessing=_DIGITS, flip=False))


_QUICK = Recipe(
    preprocessing=Preprocessing(size=128),
    sites="late",
    steps=80,
    batch_size=16,
    learning_rate=1e-3,
    head_rate_factor=3,
    schedule="cosine",
    augment="none",
)
_QUICK_FINETUNING = _QUICK.replace(
    batch_size=11,
    learning_rate=3e-5,
    relative_rate=True,
    head_rate_factor=100,
    batch_norm="frozen",
    head_first=True,
    blend=0.5,
    augment="fresh",
    greyscale=0.1,
)
_QUICK_FROM_SCRATCH = _QUICK.replace(
    steps=600, learning_rate=5e-3, head_rate_factor=1, augment="fresh"
)
# Other losses harm a classifier that has not fitted yet, and a short run has no time to recover.
# So they come later and weigh less.
_GENTLE_PENALTIES = {"irm_weight": 3.0, "irm_warmup": 0.5, "dann_weight": 0.3}
_LATE_CIRL = Cirl(warmup=0.5)

# CIRL's published configuration. Its 32 originals a step are 11 from each of three sources.
_CIRL_PAPER = Recipe(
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

PRESETS: Mapping[Preset, PresetSettings] = {
    "quick": PresetSettings(
        adapters=Training(_QUICK, _LATE_CIRL, _GENTLE_PENALTIES),
        finetuning=Training(
            _QUICK_FINETUNING, _LATE_CIRL.replace(mask_strength=0.3), _GENTLE_PENALTIES
        ),
        from_scratch=Training(_QUICK_FROM_SCRATCH, objective_settings=_GENTLE_PENALTIES),
        extraction=Extraction(mode="linear", images_per_class=16),
    ),
    "paper": PresetSettings(
        adapters=Training(Recipe()),
        finetuning=Training(_CIRL_PAPER),
        from_scratch=Training(_CIRL_PAPER.replace(learning_rate=0.05, head_rate_factor=1)),
        extraction=Extraction(),
        weights=PAPERS_WEIGHTS,
    ),
}


def recipe_for(preset: Preset, backbone: str, finetune: bool = False) -> Recipe:
    """Return a preset's recipe for one backbone, with adapters or with every weight training."""
    return PRESETS[preset].training(backbone, finetune).recipe


def extraction_for(preset: Preset, channels: bool) -> Extraction:
    """Return how a preset measures effects.

    Channels are always ablated exactly: switching one off is too large a step for first order.
    """
    extraction = PRESETS[preset].extraction
    return extraction.replace(mode="exact") if channels else extraction


def training_like(recipe: Recipe, backbone: str, finetune: bool) -> Training:
    """Return the training of the preset whose recipe shares the most settings with this one."""
    trainings = [preset.training(backbone, finetune) for preset in PRESETS.values()]
    return max(trainings, key=lambda training: len(set(training.recipe) & set(recipe)))
