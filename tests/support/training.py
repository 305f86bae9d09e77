"""Small folds and models, for tests of feeds and training."""

import torch

from cas_core.data.images import ImageReader
from cas_core.data.scan import scan
from cas_core.data.splits import make_fold, training_rows, validation_rows
from cas_core.engine.feeds import Images
from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.training.batches import TrainingData
from cas_core.settings.models import LearnerSpec, Preprocessing, Recipe
from cas_core.settings.objectives import with_objective
from cas_core.settings.presets import PRESETS
from cas_core.study.cache import DerivedCache

CLASSES = 3
SIZE = Preprocessing(size=16)


def fold_data(folder, cache, sources=("a", "b"), device="cpu", preprocessing=SIZE):
    scanned = scan(folder)
    catalog, fold = scanned.catalog, make_fold(scanned.catalog, sources)
    images = Images(ImageReader(scanned.root), DerivedCache(cache), preprocessing, device)
    return TrainingData(images, training_rows(catalog, fold), validation_rows(catalog, fold))


def small_backbone(sites="late"):
    return load_backbone("convnet", sites, SIZE.size, "random")


def small_spec(objective="erm", ratio=4, **changes):
    changes = {"preprocessing": SIZE, "steps": 4, "batch_size": 4, **changes}
    quick = PRESETS["quick"].training("convnet", finetune=ratio is None)
    recipe = quick.recipe.replace(**{k: v for k, v in changes.items() if k in Recipe.model_fields})
    spec = LearnerSpec(backbone="convnet", ratio=ratio, recipe=recipe)
    return with_objective(spec, objective, quick.objective_settings | changes)


def same_weights(first, second):
    first, second = first.own_state(), second.own_state()
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
