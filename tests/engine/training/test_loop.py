import copy
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.training.loop import pretrain, train
from cas_core.engine.training.state import Validation, build_network
from cas_core.errors import CasError
from cas_core.settings.names import REGULARIZERS
from cas_core.settings.objectives import OBJECTIVES
from cas_core.settings.presets import recipe_for
from tests.support.images import write_shapes
from tests.support.training import (
    CLASSES,
    SIZE,
    fold_data,
    same_weights,
    small_backbone,
    small_spec,
)


@pytest.fixture(scope="module")
def pretrained(sources):
    backbone = small_backbone()
    backbone.load_state_dict(pretrain(small_spec(pretrain_steps=30).recipe, CLASSES, sources))
    return backbone


def predictions(network, data, rows):
    return data.images.feed(rows, network.backbone).apply(network, 64).argmax(1).numpy()


def accuracy(network, data):
    return (predictions(network, data, data.validation) == data.validation["y"]).mean()


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_learns_and_leaves_the_backbone_alone(objective, sources, pretrained):
    before = copy.deepcopy(pretrained.state_dict())
    trained = train(small_spec(objective, steps=15), pretrained, CLASSES, sources)
    assert accuracy(trained.network, sources) > 0.9
    torch.testing.assert_close(pretrained.state_dict(), before, rtol=0, atol=0)


def test_fine_tuning_changes_every_weight_of_a_copy(sources):
    backbone = small_backbone()
    before = copy.deepcopy(backbone.state_dict())
    paper = recipe_for("paper", "convnet", finetune=True).replace(preprocessing=SIZE, epochs=1)
    spec = small_spec("cirl", ratio=None).replace(recipe=paper)
    tuned = train(spec, backbone, CLASSES, sources).network.backbone.state_dict()
    assert not any(torch.equal(tuned[name], before[name]) for name in before)
    torch.testing.assert_close(backbone.state_dict(), before, rtol=0, atol=0)


def test_the_papers_recipe_trains_an_adapter_at_each_stage_for_whole_epochs(sources):
    paper = recipe_for("paper", "resnet10t").replace(preprocessing=SIZE, epochs=2, batch_size=20)
    backbone = load_backbone("resnet10t", paper.sites, SIZE.size, "random")
    trained = train(small_spec().replace(recipe=paper), backbone, CLASSES, sources)
    assert [bool(adapter.up.weight.any()) for adapter in trained.network.taps] == [True] * 4
    assert trained.history["validation_step"] == [0, 2, 4]  # 72 images, 40 a step


@pytest.mark.parametrize(("ratio", "augment"), [(4, "cached"), (4, "fresh"), (None, "fresh")])
def test_weights_depend_on_the_seed_but_not_on_held_out_images_cache_or_history(
    ratio, augment, shapes_folder, sources, convnet, tmp_path
):
    spec = small_spec("cirl", ratio, augment=augment, steps=2).replace(regularizer="dropout")
    first = train(spec, convnet, CLASSES, sources).network
    folder = shutil.copytree(shapes_folder, tmp_path / "data")
    write_shapes(folder, domains=("c",), per_class=15, seed=1)
    other = train(spec.replace(seed=1), convnet, CLASSES, sources).network
    torch.rand(3)
    again = train(spec, convnet, CLASSES, fold_data(folder, tmp_path / "cache")).network
    assert same_weights(first, again)
    assert not same_weights(first, other)


def test_each_regularizer_augmentation_and_schedule_has_an_effect(sources, convnet):
    specs = [small_spec().replace(regularizer=name) for name in REGULARIZERS]
    specs += [small_spec(augment=name) for name in ("cached", "fresh")]
    specs += [small_spec(schedule="step"), small_spec(optimizer="sgd")]
    losses = {tuple(train(spec, convnet, CLASSES, sources).history["loss"]) for spec in specs}
    assert len(losses) == len(specs)


def test_the_weights_that_validate_best_are_kept(sources, convnet, monkeypatch):
    scores, seen = iter([0.9, 0.2, 0.6, 0.6, 0.3, 0.5]), []

    def measure(validation):
        seen.append(copy.deepcopy(validation._network))
        return {"validation_accuracy": next(scores)}

    monkeypatch.setattr(Validation, "measure", measure)
    trained = train(small_spec(steps=10), convnet, CLASSES, sources)
    assert trained.history["chosen_step"] == [6]
    assert same_weights(trained.network, seen[3])


def test_the_history_and_stored_weights_match_the_network(sources, pretrained):
    spec, calls = small_spec(steps=5).replace(regularizer="dropout"), []
    trained = train(spec, pretrained, CLASSES, sources, progress=lambda *call: calls.append(call))
    assert [call[:2] for call in calls] == [(step, 5) for step in range(1, 6)]
    loaded, history = build_network(spec, pretrained, CLASSES).eval(), trained.history
    loaded.load_own_state(trained.network.own_state())
    chosen = history["validation_step"].index(history["chosen_step"][0])
    assert history["validation_accuracy"][chosen] == pytest.approx(accuracy(loaded, sources))
    features = sources.images.feed(sources.validation, pretrained).apply(loaded.features, 64)
    r = np.corrcoef(features[:, features.std(0) > 0].numpy().T)
    dependence = ((r**2).sum() - len(r)) / (256 * 255)
    assert history["feature_dependence"][chosen] == pytest.approx(dependence, rel=0.02)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_one_source_trains_even_an_image_at_a_time(objective, sources, convnet):
    single = replace(
        sources,
        training=sources.training.query("domain == 'a'"),
        validation=sources.validation.iloc[:0],
    )
    own, erm = (
        train(small_spec(name, steps=2, batch_size=1), convnet, CLASSES, single)
        for name in (objective, "erm")
    )
    assert own.history["chosen_step"] == [2]
    if objective in ("coral", "dann"):
        assert own.history["loss"] == pytest.approx(erm.history["loss"])


def test_even_sampling_finds_the_rare_classes_at_95_to_4_to_1(sources, pretrained):
    rows = sources.training.query("domain == 'a'")
    parts = [rows[rows["y"] == y].index for y in range(CLASSES)]
    skewed = np.concatenate([np.resize(p, n) for p, n in zip(parts, (95, 4, 1), strict=True)])
    data = replace(sources, training=rows.loc[skewed], validation=sources.validation.iloc[:0])
    plain, even = (
        train(small_spec(steps=15, balance_classes=balance), pretrained, CLASSES, data).network
        for balance in (False, True)
    )
    assert accuracy(plain, sources) < 0.7 < 0.85 < accuracy(even, sources)


def test_shuffled_labels_leave_nothing_to_learn(sources, pretrained):
    spec = small_spec(steps=15).replace(shuffle_labels=True)
    history = train(spec, pretrained, CLASSES, sources).history
    assert np.mean(history["loss"][-5:]) > 0.9


def test_a_loss_that_turns_nan_is_one_clear_line(sources, convnet):
    with pytest.raises(CasError, match=r"^Training diverged.*NaN.*learning_rate[^\n]*$"):
        train(small_spec(learning_rate=1e20), convnet, CLASSES, sources)
