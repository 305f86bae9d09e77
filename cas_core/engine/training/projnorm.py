"""ProjNorm (Yu et al., arXiv 2202.05834): how far a model's view of a target pulls the weights.

From one starting point, train once on the model's pseudo-labels of the target and once on the
source labels. The further apart the two end, the higher the error to expect on the target.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.training.batches import TrainingData
from cas_core.engine.training.loop import train
from cas_core.settings.base import key_of
from cas_core.settings.models import LearnerSpec
from cas_core.settings.objectives import with_objective

_MOST_STEPS = 500  # two whole trainings for one score would cost too much


def projnorm(
    spec: LearnerSpec, backbone: Backbone, classes: int, sources: TrainingData, target: TrainingData
) -> float:
    """Return the Euclidean distance, so lower is better. `target`'s `y` is the model's prediction.

    Both trainings are plain ERM for equally many steps of equally many images, and keep their last
    weights. Models that differ only in objective or regularizer share the one on source labels.
    """
    recipe = spec.recipe.replace(
        steps=min(spec.recipe.steps or _MOST_STEPS, _MOST_STEPS), balance_classes=False
    )
    plain = spec.replace(regularizer="none", shuffle_labels=False, recipe=recipe)
    plain = with_objective(plain, "erm")
    reference = replace(sources, validation=sources.validation.iloc[:0])
    key = key_of("projnorm", plain, backbone.identity, classes, reference.key)
    from_sources = sources.images.cache.shard(
        key_of(key, sources.images.device.type),
        lambda: _trained_parameters(plain, backbone, classes, reference),
    )
    images_per_step = recipe.batch_size * sources.training["domain"].nunique()
    from_target = _trained_parameters(
        plain.replace(recipe=recipe.replace(batch_size=images_per_step)),
        backbone,
        classes,
        target,
    )
    return float(np.linalg.norm(from_target - from_sources))


def _trained_parameters(
    spec: LearnerSpec, backbone: Backbone, classes: int, data: TrainingData
) -> NDArray[np.float32]:
    parameters = train(spec, backbone, classes, data).network.parameters()
    return torch.cat([p.detach().flatten() for p in parameters if p.requires_grad]).cpu().numpy()
