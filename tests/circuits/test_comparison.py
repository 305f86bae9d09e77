import numpy as np
import pytest

from cas_core.circuits import comparison, units
from cas_core.circuits.comparison import Side, compare
from cas_core.circuits.crops import strongest as most_firing
from cas_core.circuits.similarity import similarity_matrix
from cas_core.circuits.units import firing
from cas_core.errors import CasError
from cas_core.settings.measurements import Setting
from cas_core.study.effects import Unit, parse_unit, unit_id
from cas_core.study.reader import read_study
from tests.support.studies import write_study

SETTING = Setting(k=7, epsilon=0)
ART, PHOTO = Side("art", "dog"), Side("photo", "dog")


@pytest.fixture
def learner(workspace):
    write_study(workspace, learners=1, widths=(23, 29, 31), heads=3)
    return read_study(workspace, "planted").learners[0]


def mean_effects(learner, domain, index, groups=slice(None)):
    """{unit: Δ} straight from the table, whose groups are of one size."""
    table = learner.table(domain)
    return {
        unit_id(table.layers, Unit(depth, number)): value
        for depth, nodes in enumerate(table.nodes)
        for number, value in enumerate(nodes[groups, index].mean(axis=0))
    }


def top(effects, k=SETTING.k):
    layers = {unit.rpartition("/")[0] for unit in effects}
    by_size = sorted(effects, key=lambda unit: -abs(effects[unit]))
    return {u for layer in layers for u in [u for u in by_size if u.startswith(layer)][:k]}


def test_the_finding_counts_what_the_tables_hold(learner):
    before, after = (mean_effects(learner, domain, 0) for domain in ("art", "photo"))
    lost = top(before) - top(after)
    flipped = [unit for unit in top(before) & top(after) if before[unit] * after[unit] < 0]
    graph = compare(learner, ART, PHOTO, SETTING)
    assert comparison.comparison_finding(graph).striptags() == (
        f"From art to photo, dog loses {len(lost)} of its 30 units, "
        f"flips the sign of {len(flipped)} and gains {len(lost)}."
    )
    layers = {unit.rpartition("/")[0] for unit in before}
    shares = [
        sum(abs(before[u]) for u in lost if u.startswith(layer))
        / sum(abs(before[u]) for u in top(before) if u.startswith(layer))
        for layer in layers
    ]
    assert comparison.lost_share(graph) == pytest.approx(np.mean(shares), rel=1e-4)
    assert set(units.unit_table(graph, {})["unit"][: len(lost)]) == lost


def test_two_classes_and_a_lone_circuit_have_sentences_of_their_own(learner):
    classes = compare(learner, Side("art", "elephant"), Side("art", "giraffe"), SETTING)
    assert comparison.comparison_finding(classes).startswith(
        "The circuit of <b>elephant</b> <b>shares"
    )
    alone = compare(learner, ART, ART, SETTING)
    assert (
        comparison.comparison_finding(alone).striptags()
        == "The circuit of dog in art has 30 units and 116 edges."
    )


def test_loss_by_chance_compares_two_halves_of_one_domain(learner):
    even, odd = (top(mean_effects(learner, "art", 0, slice(i, None, 2))) for i in (0, 1))
    assert comparison.lost_by_chance(learner, ART, SETTING) == len(even - odd) > 0


@pytest.mark.parametrize("table", [{"images": 4}, {"k_max": 10}])
def test_no_loss_by_chance_is_given_without_a_noise_floor(workspace, table):
    write_study(workspace, learners=1, **table)
    learner = read_study(workspace, "planted").learners[0]
    assert comparison.lost_by_chance(learner, ART, SETTING) is None


def test_a_units_effects_edges_and_images(learner):
    graph = compare(learner, ART, PHOTO, SETTING)
    unit = next(u for u in graph if u.startswith("block1/neuron"))
    effects = units.effects_by_class(learner, unit, Setting())
    expected = mean_effects(learner, "sketch", 3)[unit]
    assert effects.at["sketch", "guitar"] == pytest.approx(expected, rel=1e-4)

    edges = units.edge_table(graph, unit, 2).set_index("direction")["unit"]
    strongest = sorted(graph.pred[unit], key=lambda u: -abs(graph[u][unit]["weight"]))
    assert list(edges["in"]) == strongest[:2]
    assert all(other.startswith("block2/neuron") for other in edges["out"])

    sample = learner.sample("art")
    activity = sample.activations.units[3][:, int(unit.rpartition("/")[2])]
    images = firing(learner, unit, 0)[0].query("domain == 'art'").pipe(most_firing, 1, 3)
    assert list(images["id"]) == list(sample.ids[np.argsort(-activity)[:3]])


def test_a_path_lies_whole_in_the_circuit_that_it_is_listed_for(learner):
    graph = compare(learner, ART, PHOTO, SETTING)
    paths = units.path_table(graph)
    assert set(paths["circuit"]) == {"art", "photo"}
    for path in paths.itertuples():
        kept = top(mean_effects(learner, path.circuit, 0))
        assert len(path.units) == 3 and set(path.units) <= kept
    unit = paths["units"][4][1]
    assert all(unit in path for path in units.path_table(graph, (unit,))["units"])


def test_names_are_saved_with_the_study_and_an_empty_one_is_removed(workspace, learner):
    study = read_study(workspace, "planted")
    units.name_unit(study, learner, "block0/head/1", " <b>猫 ")
    assert read_study(workspace, "planted").unit_names == {learner.id: {"block0/head/1": "<b>猫"}}
    units.name_unit(study, learner, "block0/head/1", "")
    assert read_study(workspace, "planted").unit_names == {learner.id: {}}


@pytest.mark.parametrize("name", ["", "block0/head/3", "block0/head/-1", "block0/head/01", "x/y"])
def test_a_unit_that_the_learner_lacks_is_refused(learner, name):
    with pytest.raises(CasError, match="no unit"):
        parse_unit(learner.table("art").layers, name)


@pytest.mark.parametrize(
    "sides", [(ART, PHOTO), (PHOTO, ART), (PHOTO, PHOTO), (Side("art", "horse"), PHOTO)]
)
def test_a_class_with_no_image_has_nothing_to_lose_or_gain(workspace, sides):
    write_study(workspace, learners=1, widths=(23, 29), absent={"photo": 0})
    graph = compare(read_study(workspace, "planted").learners[0], *sides, SETTING)
    assert not graph and comparison.lost_share(graph) == 0
    assert (
        comparison.comparison_finding(graph)
        .striptags()
        .startswith("There is no image of dog in photo,")
    )


def test_the_command_prints_the_mean_of_the_pairs(learner, cas):
    sources = ("art", "cartoon", "photo")
    each = [
        similarity_matrix(learner, a, b, Setting(k=7)) for a in sources for b in sources if a != b
    ]
    found = cas("matrix", "planted", learner.id, "--k", 7, "--json").json
    np.testing.assert_allclose(found["matrix"], np.mean(each, axis=0), atol=1e-6)
    assert found["diagnosis"] is None
    assert "one source \\ another" in cas("matrix", "planted", learner.id, "--k", 7).out
    assert "two domains, or none" in cas("matrix", "planted", learner.id, "art").mistake
