"""Deleting models and assessed domains, through the command line."""

import io

import pytest

from cas_core.estimates.labels import give_label
from cas_core.estimates.repair import make_repair
from cas_core.study.progress import holding
from cas_core.study.reader import read_study
from cas_core.study.references import reference_paths
from tests.support.runs import stamps
from tests.support.studies import write_study

SMALL = {"classes": 5, "domains": ("a", "b", "c"), "learners": 2, "widths": (64, 64)}


@pytest.fixture
def planted(workspace):
    return write_study(workspace, "s", **SMALL, assessed="night", features=True, weights=True)


@pytest.fixture
def repair(workspace, planted):
    """The ids of a model, and of its repair for `night`."""
    study = read_study(workspace, "s")
    parent = study.learners[0]
    give_label(study, parent, "night", parent.predictions("night").ids[0], "class 000")
    return parent.id, make_repair(read_study(workspace, "s"), parent, "night")


def ids(workspace, name="s"):
    return {each.id for each in read_study(workspace, name).learners}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--learner", ""), "empty"),
        (("--learner", " "), "empty"),
        (("--domain", ""), "empty"),
        (("--learner", "resnet18"), "2 models start with"),
        (("--learner", ".."), "Unknown model"),
        (("--learner", "resnet18-erm", "--learner", "x"), "Unknown model"),
        (("--domain", "a"), "the study's own data"),
        (("--domain", "nigh"), "Did you mean 'night'"),
        (("--learner", "resnet18-erm", "--domain", "night"), "either"),
    ],
)
def test_a_doubtful_name_deletes_nothing(cas, planted, flags, cause):
    before = stamps(planted.path)
    assert cause in cas("delete", "s", *flags, "--yes").mistake
    assert stamps(planted.path) == before


def test_only_the_named_model_goes_and_only_when_agreed(cas, workspace, planted, monkeypatch):
    erm, irm = planted.learners()
    planted.edit(lambda edits: edits.unit_names.update({erm.id: {"u": "x"}, irm.id: {"u": "y"}}))
    before = stamps(planted.path, "*.safetensors")
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    assert "Nothing was deleted" in cas("delete", "s", "--learner", "resnet18-erm").err
    with holding(workspace, "s"):
        assert "is held" in cas("delete", "s", "--learner", erm.id, "--yes").mistake
    assert erm.id in cas("delete", "s", "--learner", "resnet18-erm").err
    assert stamps(planted.path, "*.safetensors").keys() == {
        path for path in before if erm.path not in path.parents
    }
    assert planted.edits().unit_names == {irm.id: {"u": "y"}}
    assert [row["learner"] for row in cas("rank", "s", "--k", 2, "--json").json] == [irm.id]


def test_a_model_without_a_record_and_the_last_model_can_go(cas, workspace, planted, tmp_path):
    erm, irm = planted.learners()
    erm.record_path.unlink()
    irm.record_path.write_text("{")
    assert cas("delete", "s", "--learner", erm.id, "--learner", irm.id, "--yes").status == 0
    assert [path.name for path in workspace.studies_path.iterdir()] == ["s"]
    assert not list((planted.path / "learners").iterdir())
    assert cas("rank", "s", "--json").json == []
    assert "has no" in cas("report", "s", "-o", tmp_path / "r.html").mistake


def test_a_backbone_goes_with_the_last_model_that_uses_it(cas, finished):
    for left, learner in zip((1, 0), finished.learners(), strict=True):
        cas("delete", "s", "--learner", learner.id, "--yes")
        assert len(list(finished.path.glob("weights/*"))) == left


def test_a_repair_outlives_its_parent_but_is_never_hidden(cas, workspace, repair):
    parent, repaired = repair
    (other,) = ids(workspace) - set(repair)
    assert cas("delete", "s", "--learner", parent, "--yes").status == 0
    assert ids(workspace) == {other, repaired}
    assert repaired in cas("delete", "s", "--learner", other, "--yes").mistake
    assert cas("delete", "s", "--learner", other, "--learner", repaired, "--yes").status == 0


def test_a_domain_goes_with_its_measurements_and_labels(cas, workspace, planted, repair):
    ranking = cas("rank", "s", "--k", 2, "--json").json
    learners = read_study(workspace, "s").learners
    there = {s.path for x in learners for m, s in x.files.items() if m.images.domain == "night"}
    there |= set(map(str, reference_paths(planted, "night")))
    before = stamps(planted.path, "*.safetensors")
    assert "labels" in cas("delete", "s", "--domain", "Night", "--yes").err
    assert set(map(str, before.keys() - stamps(planted.path, "*.safetensors").keys())) == there
    assert not list(planted.path.glob("labels/*"))
    assert (read_study(workspace, "s").assessed, ids(workspace) > set(repair)) == ({}, True)
    outcome = cas("rank", "s", "--k", 2, "--json")
    assert (outcome.json, outcome.err) == (ranking, "")


def test_repairs_and_labels_travel_in_an_archive(cas, workspace, planted, repair, tmp_path):
    cas("export", "s", "-o", tmp_path / "s.zip", "--no-weights")
    cas("import", tmp_path / "s.zip", "--study", "t")
    here, there = (read_study(workspace, name).learner(repair[1]) for name in "st")
    assert there.fitted_to.tolist() == here.fitted_to.tolist()
    assert there.fair_answers("night").tolist() == here.fair_answers("night").tolist()
    assert there.folder.repair_path.read_bytes() == here.folder.repair_path.read_bytes()
    (labels,) = workspace.study("t").path.glob("labels/*")
    assert labels.read_bytes() == (planted.path / "labels" / labels.name).read_bytes()
