"""Weights for `convnet`, which has no published ones, from a fold's source domains."""

from torch import Tensor

from cas_core.models.registry import load_backbone
from cas_core.spec.learner import LearnerSpec, Recipe
from cas_core.spec.presets import recipe_for
from cas_core.training.batches import TrainingData
from cas_core.training.loop import Progress, train

_IMAGES_PER_STEP = 48


def pretrain(
    recipe: Recipe, classes: int, data: TrainingData, progress: Progress | None = None
) -> dict[str, Tensor]:
    """The state dict of a `convnet` trained whole by ERM, from the same random start each time."""
    per_domain = max(1, _IMAGES_PER_STEP // data.training["domain"].nunique())
    # What is taken from `recipe` must be part of `pretraining_key`.
    whole = recipe_for("quick", "convnet", finetune=True).replace(
        preprocessing=recipe.preprocessing,
        steps=recipe.pretrain_steps,
        batch_size=per_domain,
        balance_classes=recipe.balance_classes,
    )
    spec = LearnerSpec(backbone="convnet", ratio=None, recipe=whole)
    backbone = load_backbone(spec.backbone, whole.sites, whole.preprocessing.size, "random")
    trained = train(spec, backbone, classes, data, progress=progress).network.backbone
    return {name: tensor.cpu().contiguous() for name, tensor in trained.state_dict().items()}
