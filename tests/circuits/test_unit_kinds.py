"""The key units of a diff, and the choice between adapter units and the backbone's."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr

from cas_core.circuits.comparison import Side, compare, key_units
from cas_core.circuits.signals import kind_to_show, kind_trial
from cas_core.circuits.similarity import similarity_matrix
from cas_core.errors import Undefined
from cas_core.estimates.rates import rates
from cas_core.settings.measurements import Setting
from cas_core.study.measurements import write_sample
from cas_core.study.reader import read_study
from tests.support.studies import plant_backbone, write_study

SIDES = Side("art", "guitar"), Side("sketch", "guitar")
SMALL = {"learners": 1, "widths": (37, 41, 43)}


def model(workspace, target="sketch"):
    return read_study(workspace, "planted").fold(target).learners[0]


@pytest.mark.parametrize("sides", [SIDES, SIDES[::-1]])
def test_key_units_are_those_that_move_most_as_the_recall_does(workspace, sides):
    write_study(workspace, **SMALL)
    learner, setting = model(workspace), Setting(k=10)
    found, graph = key_units(learner, *sides, setting), compare(learner, *sides, setting)
    first, second = (learner.table(side.domain).nodes for side in sides)
    recalls = tuple(rates(learner, side.domain).recall[3] for side in sides)
    assert found.recalls == recalls and recalls[0] != recalls[1]
    shares = []
    for layer, (a, b) in enumerate(zip(first, second, strict=True)):
        change = ((b - a)[:, 3].mean(0) * np.sign(recalls[1] - recalls[0])).clip(min=0)
        inside = [node["number"] for node in graph.nodes.values() if node["layer"] == layer]
        top = sorted(inside, key=lambda number: -change[number])[:4]
        shown = {unit for unit in found.effects if unit.startswith(f"block{layer}")}
        assert shown == {f"block{layer}/neuron/{number}" for number in top}
        shares.append(change[top].sum() / change.sum())
    assert found.share == pytest.approx(np.mean(shares), rel=1e-5)
    assert len(found.groups) == 12  # their planted activations are independent


def test_units_that_fire_together_and_change_alike_are_grouped(workspace):
    write_study(workspace, **SMALL)
    learner = model(workspace)
    for what in (each for each in learner.files if each.kind == "activations"):
        sample = learner.sample(what.images)
        first, *others = sample.activations.units
        alike = replace(sample.activations, units=(np.tile(first[:, :1], 37), *others))
        write_sample(learner.folder, what, replace(sample, activations=alike))
    found = key_units(model(workspace), SIDES[0], Side("art", "dog"), Setting(k=10))
    groups = [group for group in found.groups if group[0].startswith("block0")]
    falls = [{found.effects[u][1] < found.effects[u][0] for u in group} for group in groups]
    assert sorted(map(sorted, falls)) == [[False], [True]]


@pytest.mark.parametrize(("sign", "better"), [(1, "backbone"), (-1, "adapter")])
def test_the_kind_is_chosen_on_the_other_folds(workspace, sign, better):
    write_study(workspace, targets=("art", "sketch"), **SMALL)
    assert kind_to_show(read_study(workspace, "planted"), model(workspace), "sketch") == "adapter"
    for target, direction in (("art", sign), ("sketch", -sign)):
        learner = model(workspace, target)
        order = np.argsort(direction * rates(learner, target).recall)
        drift = dict(zip(order, np.linspace(0.9, 0, 7), strict=True))
        plant_backbone(learner, widths=(64, 64), drift=drift, noise=0)
    study, learner, other = (
        read_study(workspace, "planted"),
        model(workspace),
        model(workspace, "art"),
    )
    trial = kind_trial(study, learner, True)
    for units, rho in trial.rho.items():
        likeness = sum(
            similarity_matrix(other, x, "art", Setting(units=units)).diagonal()
            for x in other.fold.sources
        )
        assert rho == pytest.approx(spearmanr(likeness, rates(other, "art").recall).statistic)
    assert (trial.folds, len(trial.rho)) == (1, 2)
    assert kind_to_show(study, learner, "sketch") == better


def test_with_no_other_fold_the_backbone_is_shown(workspace):
    write_study(workspace, **SMALL)
    plant_backbone(model(workspace))
    study, learner = read_study(workspace, "planted"), model(workspace)
    with pytest.raises(Undefined, match="No other fold"):
        kind_trial(study, learner, True)
    assert kind_to_show(study, learner, "sketch") == "backbone"
