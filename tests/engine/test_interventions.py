import numpy as np
import pytest

from cas_core.circuits.comparison import Side
from cas_core.circuits.knockouts import knock_out, sufficiency
from cas_core.circuits.similarity import circuits_of
from cas_core.settings.measurements import Setting
from cas_core.settings.tasks import KnockOut
from cas_core.study.effects import Unit
from cas_core.study.reader import read_study
from cas_core.workers import call


@pytest.fixture(scope="module")
def learner(demo_workspace):
    return read_study(demo_workspace, "demo").learner("convnet-erm-r4")


@pytest.fixture(scope="module")
def network(demo_workspace, learner):
    return lambda *asked: call(KnockOut((demo_workspace.path, "demo", learner.id), *asked))


def test_knocking_a_unit_out_lowers_the_logit_by_its_stored_effect(learner, network):
    domain = "street"
    circuits = circuits_of(learner, domain, Setting(k=1))
    units = [Unit(layer, int(numbers[2, 0])) for layer, numbers in enumerate(circuits.units)]
    sample, stored = learner.sample(domain), learner.predictions(domain)
    outcome = network(domain, [(), *([unit] for unit in units)])
    assert outcome.logits[0] == pytest.approx(stored.logits, abs=1e-3)

    measured = sample.ids[sample.classes == 2]
    among = np.isin(stored.ids, measured)
    assert among.sum() == len(measured)
    drops = (outcome.logits[0] - outcome.logits[1:])[:, among, 2].mean(axis=1)
    assert drops == pytest.approx([effects[2, 0] for effects in circuits.effects], rel=0.02)


def test_the_table_gives_each_classs_recall_before_and_after(learner, network):
    layers = learner.table("street").layers
    units = [Unit(depth, n) for depth, layer in enumerate(layers) for n in range(0, layer.width, 2)]
    table = knock_out(learner, ["street"], units, network)
    labels, (before, after) = network("street", [(), units])
    for index, row in table.iterrows():
        own = labels == index
        assert row["after"] == pytest.approx(np.mean(after[own].argmax(axis=1) == index))
        assert row["logit_change"] == pytest.approx((after - before)[own, index].mean(), abs=1e-4)
    assert np.average(table["before"], weights=table["images"]) == pytest.approx(
        learner.target_accuracy()
    )
    assert table["change"].any()


def test_sufficiency_switches_off_all_but_the_circuit(learner, network):
    asked = []

    def spy(domain, cases):
        asked.extend(cases)
        return network(domain, cases)

    side, setting = Side("street", learner.classes[1]), Setting(k=3)
    table = sufficiency(learner, [side], setting, spy).set_index("on")
    circuits = circuits_of(learner, "street", setting)
    nothing, others, everything = map(set, asked)
    assert not nothing and len(everything) == sum(layer.width for layer in circuits.layers)
    assert everything - others == {
        (d, n) for d, units in enumerate(circuits.units) for n in units[1]
    }
    stored = learner.predictions("street")
    named, own = stored.logits.argmax(axis=1) == 1, stored.labels == 1
    rates = table.loc["all units", ["recall", "false_positive_rate"]]
    assert list(rates) == pytest.approx([named[own].mean(), named[~own].mean()])
