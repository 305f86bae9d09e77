"""The one training loop.

1. Draw equally many images from each source domain, as prefix activations.
2. Take a step on the objective's loss.
3. After each epoch, or each fifth of a run that is given in steps, measure source validation.
4. Keep the weights that did best there, the later on a tie.

Weights for `convnet`, which has no published ones, from a fold's source domains.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.network import Network
from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.training.batches import Batches, TrainingData
from cas_core.engine.training.objectives import Terms
from cas_core.engine.training.state import History, Run, Validation, build_network, seeded
from cas_core.settings.base import key_of
from cas_core.settings.models import LearnerSpec, Recipe
from cas_core.settings.pools import pretraining_spec

Progress = Callable[[int, int, History], None]

SECONDS_BETWEEN_SAVES = 60.0
_CURVE_POINTS = 50
_FEWEST_VALIDATIONS, _MOST_STEPS_UNVALIDATED = 5, 500
_DIAGNOSED_STEPS = 4


@dataclass(frozen=True)
class Trained:
    """A network in eval mode, and how it came about.

    `history` holds `step` with the mean `loss` and other terms up to each; `validation_step` with
    `validation_accuracy` and `feature_dependence` at each; and the one `chosen_step`.
    """

    network: Network
    history: History
    diagnostics: dict[str, NDArray[np.float32]]


def train(
    spec: LearnerSpec,
    backbone: Backbone,
    classes: int,
    data: TrainingData,
    checkpoint: Path | None = None,
    progress: Progress | None = None,
) -> Trained:
    """Train a model. `backbone` moves to the data's device, and keeps its weights.

    An interrupted training goes on from `checkpoint`, which is written about once a minute and
    deleted at the end. `progress(step, steps, history)` is called about 50 times.
    """
    if spec.shuffle_labels:
        data = data.with_shuffled_labels(spec.seed)
    network = build_network(spec, backbone, classes).to(data.images.device)
    batches = Batches(spec, network.backbone, data)
    validation = Validation(spec, network, data)
    steps, period = _length(spec.recipe, batches.row_count, batches.domains)
    run = Run(spec, network, steps, batches.domains)
    key = key_of(spec, backbone.identity, classes, data.key)
    if checkpoint is not None:
        run.resume(checkpoint, key)
    if run.record.step == 0:
        _validate(run, validation)

    pending: list[Terms] = []
    saved_at = time.monotonic()
    network.train()
    for batch in batches.at(range(run.record.step, steps)):
        pending.append(run.step(batch))
        step = run.record.step
        validating = step % period == 0 or step == steps
        if not validating and step % math.ceil(steps / _CURVE_POINTS):
            continue
        # Reading a loss makes the CPU wait for the device, so it is not done at every step.
        means = {name: torch.stack([t[name] for t in pending]).mean().item() for name in pending[0]}
        run.log({"step": step, **means})
        pending.clear()
        if validating:
            _validate(run, validation)
            network.train()
        if checkpoint is not None and time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
            run.save(checkpoint, key)
            saved_at = time.monotonic()
        if progress is not None:
            progress(step, steps, run.record.history)

    network.load_own_state(run.best)
    network.eval().zero_grad()
    with torch.no_grad(), seeded(spec.seed, device=run.device):
        arrays = run.objective.diagnose(batches.at(range(_DIAGNOSED_STEPS)))
    if checkpoint is not None:
        checkpoint.unlink(missing_ok=True)
    return Trained(network, run.record.history, {n: a.cpu().numpy() for n, a in arrays.items()})


def _length(recipe: Recipe, images: int, domains: int) -> tuple[int, int]:
    """The number of steps in all, and between validations."""
    if recipe.steps is None:
        epoch = math.ceil(images / (recipe.batch_size * domains))
        return recipe.epochs * epoch, epoch
    return recipe.steps, min(math.ceil(recipe.steps / _FEWEST_VALIDATIONS), _MOST_STEPS_UNVALIDATED)


def _validate(run: Run, validation: Validation) -> None:
    """Without validation images every point ties, so the last weights are kept."""
    record, accuracy = run.record, 0.0
    if len(validation):
        measured = validation.measure()
        run.log({"validation_step": record.step, **measured})
        accuracy = measured["validation_accuracy"]
    if record.step > run.objective.warmup and accuracy >= record.best_accuracy:
        run.best, record.best_accuracy = run.network.own_state(), accuracy
        record.history["chosen_step"] = [record.step]


def pretrain(
    recipe: Recipe, classes: int, data: TrainingData, progress: Progress | None = None
) -> dict[str, Tensor]:
    """The state dict of a `convnet` trained whole by ERM, from the same random start each time."""
    spec = pretraining_spec(recipe, data.training["domain"].nunique())
    backbone = load_backbone(spec.backbone, spec.recipe.sites, recipe.preprocessing.size, "random")
    trained = train(spec, backbone, classes, data, progress=progress).network.backbone
    return {name: tensor.cpu().contiguous() for name, tensor in trained.state_dict().items()}
