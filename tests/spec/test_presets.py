from typing import get_args

import pytest

from cas_core.spec.learner import Recipe
from cas_core.spec.names import Preset
from cas_core.spec.presets import PRESETS, recipe_for


def test_every_preset_is_defined():
    assert set(PRESETS) == set(get_args(Preset))


def test_paper_is_the_default_recipe_and_fine_tunes_as_cirl_does():
    assert recipe_for("paper", "resnet18") == Recipe()
    tuning = recipe_for("paper", "resnet18", finetune=True)
    assert (tuning.optimizer, tuning.learning_rate, tuning.epochs) == ("sgd", 1e-3, 50)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("finetune", [False, True])
def test_digits_are_small_and_never_mirrored(preset, finetune):
    recipe = recipe_for(preset, "convnet", finetune)
    assert (recipe.preprocessing.size, recipe.flip) == (32, False)
