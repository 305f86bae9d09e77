import pytest

from cas_core.data.saved_models import downloading
from cas_core.errors import CasError
from cas_core.settings.models import Recipe
from cas_core.settings.pools import learner_specs, twin_specs
from cas_core.settings.presets import PRESETS, recipe_for
from cas_core.settings.requests import ExtendRequest, RunRequest


def test_paper_is_the_default_recipe_and_fine_tunes_as_cirl_does():
    assert recipe_for("paper", "resnet18") == Recipe()
    tuning = recipe_for("paper", "resnet18", finetune=True)
    assert (tuning.optimizer, tuning.learning_rate, tuning.epochs) == ("sgd", 1e-3, 50)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("finetune", [False, True])
def test_digits_are_small_and_never_mirrored(preset, finetune):
    recipe = recipe_for(preset, "convnet", finetune)
    assert (recipe.preprocessing.size, recipe.flip) == (32, False)


def test_the_paper_presets_start_from_the_papers_weights_unless_others_are_named():
    def backbone(**flags):
        request = RunRequest.parse(study="s", data="", objective="erm", **flags)
        return learner_specs(request)[0].backbone

    assert backbone(preset="paper") == backbone(preset="paper", finetune=True) == "resnet18.tv_in1k"
    assert backbone(preset="paper", backbone="resnet18.a1_in1k") == "resnet18.a1_in1k"
    assert backbone(preset="paper", weights="mine.pt") == backbone() == "resnet18"


def test_weights_that_cannot_be_downloaded_name_the_others():
    for name, offers in (("resnet50.tv_in1k", True), ("resnet50", False)):
        with pytest.raises(CasError, match="offline") as failure, downloading(name):
            raise OSError("offline")
        assert ("--backbone resnet50.a1_in1k" in str(failure.value)) == offers


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("backbone", ["resnet18", "convnet"])
@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("objective", ["cirl", "irm"])
def test_a_twin_is_the_model_that_a_run_would_train(objective, preset, backbone, finetune):
    flags = {"preset": preset, "backbone": backbone, "finetune": finetune, "recipe": {"epochs": 3}}
    request = RunRequest.parse(study="s", data="", objective=("erm", objective), **flags)
    erm, other = learner_specs(request)
    assert twin_specs(ExtendRequest(study="s", objective=objective), erm) == [other]
