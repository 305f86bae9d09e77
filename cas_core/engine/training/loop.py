"""The one training loop.

1. Draw equally many images from each source domain, as prefix activations.
2. Take a step on the objective's loss.
3. After each epoch, or each fifth of a recipe that is given in steps, measure source validation.
4. Keep the weights that did best there, the later on a tie.

A recipe may also fit the head before step 1, and blend after step 4 (`finetuning.py`).
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cas_core.engine.device import deterministic
from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.network import Network
from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.training.batches import Batches, TrainingData
from cas_core.engine.training.finetuning import blend, fit_head
from cas_core.engine.training.objectives import Terms
from cas_core.engine.training.state import History, Trainer, Validation, build_network, seeded
from cas_core.settings.base import key_of
from cas_core.settings.models import LearnerSpec, Recipe
from cas_core.settings.pools import pretraining_spec

StepProgress = Callable[[int, int, History], None]

SECONDS_BETWEEN_SAVES = 60.0  # the most work that a kill can cost
_CURVE_POINTS = 50  # of the loss, in the history
_FEWEST_VALIDATIONS, _MOST_STEPS_UNVALIDATED = 5, 500  # of a recipe that is given in steps
_DIAGNOSED_STEPS = 4  # the batches that an objective's diagnostics come from


@dataclass(frozen=True)
class Trained:
    """A network in eval mode, and how it came about.

    `history` holds `step` with the mean `loss` and other terms up to each; `validation_step` with
    `validation_accuracy` and `feature_dependence` at each; and the one `chosen_step`. These are
    of the weights before any blend.
    """

    network: Network
    history: History
    diagnostics: dict[str, NDArray[np.float32]]


@deterministic()
def train(
    spec: LearnerSpec,
    backbone: Backbone,
    classes: int,
    data: TrainingData,
    checkpoint: Path | None = None,
    progress: StepProgress | None = None,
) -> Trained:
    """Train a model. `backbone` moves to the data's device, and keeps its weights.

    An interrupted training goes on from `checkpoint`, which is written about once a minute and
    deleted at the end. `progress(step, steps, history)` is called about 50 times.
    """
    if spec.shuffle_labels:
        data = data.with_shuffled_labels(spec.seed)
    network = build_network(spec, backbone, classes).to(data.images.device)
    if spec.recipe.head_first:
        fit_head(network, data, spec.recipe.balance_classes)
    start = network.own_state() if spec.recipe.blend else None
    batches = Batches(spec, network.backbone, data)
    validation = Validation(spec, network, data)
    steps, period = _length(spec.recipe, batches.row_count, batches.domains)
    trainer = Trainer(spec, network, steps, batches.domains)
    key = key_of(spec, backbone.identity, classes, data.key)
    save = None
    if checkpoint is not None:
        trainer.resume(checkpoint, key)
        save = partial(trainer.save, checkpoint, key)
    with network.backbone.quick_form(*(step.lead for step in network.steps)):
        _take_steps(trainer, batches, validation, period, save, progress)

    best = trainer.best
    network.load_own_state(blend(start, best, spec.recipe.blend) if start else best)
    network.eval().zero_grad()
    with torch.no_grad(), seeded(spec.seed, device=trainer.device):
        arrays = trainer.objective.diagnose(batches.at(range(_DIAGNOSED_STEPS)))
    if checkpoint is not None:
        checkpoint.unlink(missing_ok=True)
    diagnostics = {name: array.cpu().numpy() for name, array in arrays.items()}
    return Trained(network, trainer.record.history, diagnostics)


def _take_steps(
    trainer: Trainer,
    batches: Batches,
    validation: Validation,
    period: int,
    save: Callable[[], None] | None,
    progress: StepProgress | None,
) -> None:
    """Take the steps that are left, and validate after every `period` of them."""
    if trainer.record.step == 0:
        _validate(trainer, validation)

    steps = trainer.steps
    pending: list[Terms] = []
    saved_at = time.monotonic()
    trainer.network.train()
    for batch in batches.at(range(trainer.record.step, steps)):
        pending.append(trainer.step(batch))
        step = trainer.record.step
        validating = step % period == 0 or step == steps
        if not validating and step % math.ceil(steps / _CURVE_POINTS):
            continue
        # Reading a loss makes the CPU wait for the device, so it is not done at every step.
        means = {name: torch.stack([t[name] for t in pending]).mean().item() for name in pending[0]}
        trainer.log({"step": step, **means})
        pending.clear()
        if validating:
            _validate(trainer, validation)
            trainer.network.train()
        if save is not None and time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
            save()
            saved_at = time.monotonic()
        if progress is not None:
            progress(step, steps, trainer.record.history)


def _length(recipe: Recipe, images: int, domains: int) -> tuple[int, int]:
    """Return the number of steps in all, and between validations."""
    if recipe.steps is None:
        epoch = math.ceil(images / (recipe.batch_size * domains))
        return recipe.epochs * epoch, epoch
    return recipe.steps, min(math.ceil(recipe.steps / _FEWEST_VALIDATIONS), _MOST_STEPS_UNVALIDATED)


def _validate(trainer: Trainer, validation: Validation) -> None:
    """Keep the weights if they are the best so far. Without images, the last ones are."""
    record, accuracy = trainer.record, 0.0
    if len(validation):
        measured = validation.measure()
        trainer.log({"validation_step": record.step, **measured})
        accuracy = measured["validation_accuracy"]
    if record.step > trainer.objective.warmup and accuracy >= record.best_accuracy:
        trainer.best, record.best_accuracy = trainer.network.own_state(), accuracy
        record.history["chosen_step"] = [record.step]


def pretrain(
    recipe: Recipe, classes: int, data: TrainingData, progress: StepProgress | None = None
) -> dict[str, Tensor]:
    """Return weights for `convnet`, which has no published ones, from ERM on a fold's sources."""
    spec = pretraining_spec(recipe, data.training["domain"].nunique())
    backbone = load_backbone(spec.backbone, spec.recipe.sites, recipe.preprocessing.size, "random")
    trained = train(spec, backbone, classes, data, progress=progress).network.backbone
    return {name: tensor.cpu().contiguous() for name, tensor in trained.state_dict().items()}
