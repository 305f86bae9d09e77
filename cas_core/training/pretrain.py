"""Weights for `convnet`, which has no published ones, from a fold's source domains."""

from torch import Tensor

from cas_core.models.registry import load_backbone
from cas_core.spec.learner import Recipe
from cas_core.spec.pool import pretraining_spec
from cas_core.training.batches import TrainingData
from cas_core.training.loop import Progress, train


def pretrain(
    recipe: Recipe, classes: int, data: TrainingData, progress: Progress | None = None
) -> dict[str, Tensor]:
    """The state dict of a `convnet` trained whole by ERM, from the same random start each time."""
    spec = pretraining_spec(recipe, data.training["domain"].nunique())
    backbone = load_backbone(spec.backbone, spec.recipe.sites, recipe.preprocessing.size, "random")
    trained = train(spec, backbone, classes, data, progress=progress).network.backbone
    return {name: tensor.cpu().contiguous() for name, tensor in trained.state_dict().items()}
