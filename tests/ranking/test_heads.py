"""CAS without attention heads."""

from dataclasses import replace

import pytest

from cas_core.circuits.similarity import source_alignment
from cas_core.ranking.scores import score_names
from cas_core.ranking.variants import have_uneven_heads, heads_warning, neuron_cas
from cas_core.settings.measurements import KERNELS, Setting
from cas_core.study.effects import links
from cas_core.study.measurements import read_table, write_table
from cas_core.study.reader import read_study
from tests.support.studies import write_study

SHAPE = {"classes": 3, "learners": 2, "heads": 4, "k_max": 8, "widths": (12, 12, 12)}


def behead(learner):
    """Store its tables again as if no head had been measured."""
    for what in (each for each in learner.files if each.kind == "effects"):
        table = read_table(learner.files[what].path)
        between_neurons = [table.layers[u].kind == "neuron" for u, _ in links(table.layers)]
        parts = {name: getattr(table, name)[1::2] for name in ("layers", "nodes", "kept", "exact")}
        for name in ("edges", "edge_scales"):
            pairs = zip(getattr(table, name), between_neurons, strict=True)
            parts[name] = tuple(each for each, kept in pairs if kept)
        write_table(learner.folder, what, replace(table, **parts))


@pytest.mark.parametrize("kernel", KERNELS)
def test_it_is_the_cas_of_a_learner_whose_heads_were_never_measured(workspace, kernel):
    write_study(workspace, **SHAPE)
    setting, learner = Setting(k=4, kernel=kernel), read_study(workspace, "planted").learners[0]
    whole, neurons = source_alignment(learner, setting).cas, neuron_cas(learner, setting)
    behead(learner)
    beheaded = read_study(workspace, "planted").learners[0]
    assert source_alignment(beheaded, setting).cas == pytest.approx(neurons) != whole
    assert neuron_cas(beheaded, setting) == pytest.approx(neurons)


def test_only_a_mixed_pool_is_warned_about(workspace, cas):
    write_study(workspace, **SHAPE)
    mixed, listed = [], []
    for learner in [None, *read_study(workspace, "planted").learners]:
        if learner:
            behead(learner)
        learners = read_study(workspace, "planted").learners
        mixed.append(have_uneven_heads(learners))
        listed.append("cas_neurons" in score_names(learners))
        told = " ".join(cas("rank", "planted", "--k", "4").err.split())
        assert (heads_warning(learners) in told) == mixed[-1]
    assert (mixed, listed) == ([False, True, False], [True, True, False])
