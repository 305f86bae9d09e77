"""A new domain, a graded shift and ProjNorm, on the demo."""

import shutil

import pytest

from cas_core.circuits.domains import along_shift, shifts_of
from cas_core.settings.measurements import Setting
from cas_core.study.files import write_record
from cas_core.study.reader import read_study

pytestmark = pytest.mark.usefixtures("workers_in_process")


@pytest.fixture
def demo(demo_workspace, workspace):
    """The demo with its ERM model alone."""
    shutil.copytree(demo_workspace.path, workspace.path)
    for folder in workspace.study("demo").learners():
        if not folder.id.startswith("convnet-erm-r4"):
            shutil.rmtree(folder.path)
    return read_study(workspace, "demo")


@pytest.fixture
def street(demo):
    return demo.image_root(demo.catalogs[-1]) / "street"


def test_a_labelled_copy_of_the_held_out_domain_gets_its_accuracy(cas, demo, street, tmp_path):
    (learner,) = demo.learners
    trained_at = learner.folder.weights_path.stat().st_mtime_ns
    shutil.copytree(street, tmp_path / "again")
    found = cas("assess", "demo", tmp_path / "again", "--json").json
    assert found["scores"][0]["accuracy"] == pytest.approx(learner.target_accuracy())
    hits = [row["predicted"] == row["label"] for row in found["predictions"]]
    assert sum(hits) / len(hits) == pytest.approx(learner.target_accuracy())
    assert (found["labelled"], found["basis"]) == (True, "measured")
    assert found["accuracy"] == pytest.approx(learner.target_accuracy())
    for row in found["classes"]:
        own = [x["predicted"] for x in found["predictions"] if x["label"] == row["class"]]
        assert row["recall"] == pytest.approx(own.count(row["class"]) / len(own))
    assert not read_study(demo.workspace, "demo").learners[0].has("effects", "again")
    assert [row["images"] for row in found["drift"]] == [24] * 4
    assert all(0 <= row["doubt"] <= 1 for row in found["predictions"])
    assert learner.folder.weights_path.stat().st_mtime_ns == trained_at
    printed = cas("assess", "demo", tmp_path / "again", "--learner", learner.id[:14]).out
    assert printed.startswith(f"On again, ERM is {learner.target_accuracy():.0%} accurate")
    assert "Unknown" in cas("assess", "demo", tmp_path / "again", "--learner", "yeti").mistake


def test_a_few_unlabelled_images_of_one_class_get_scores_and_warnings(cas, street, tmp_path):
    shutil.copytree(street.with_name("printed") / "digit 1", tmp_path / "loose")
    found = cas("assess", "demo", tmp_path / "loose", "--projnorm", "--json").json
    (scores,) = found["scores"]
    assert scores["accuracy"] is None
    assert scores["projnorm"] < 0 < scores["atc"]
    assert found["drift"] is None  # nothing tells the images' classes
    assert (found["labelled"], found["accuracy"], found["failing"]) == (False, None, [])
    assert "Cannot tell without labels" in found["reason"]
    assert any("copies of source images" in warning for warning in found["warnings"])


def test_what_was_left_out_is_named(cas, street, tmp_path):
    shutil.copytree(street / "digit 1", tmp_path / "new" / "digit 1")
    shutil.copytree(street / "digit 2", tmp_path / "new" / "letter z")
    (tmp_path / "new" / "digit 1" / "torn.png").write_bytes(b"torn")
    found = cas("assess", "demo", tmp_path / "new", "--json").json
    assert len(found["skipped"]) == 25
    files, folders = found["warnings"][:2]
    assert files.startswith("25 files were skipped.")
    assert "torn.png" in files
    assert "letter z" in folders


def test_a_name_that_the_study_has_is_refused(cas, street):
    assert "--name" in cas("assess", "demo", street).mistake


def test_only_the_same_folder_updates_an_assessed_domain(cas, street, workspace, tmp_path):
    first, second = tmp_path / "may" / "new", tmp_path / "june" / "new"
    shutil.copytree(street / "digit 1", first)
    shutil.copytree(street / "digit 2", second)
    images = len(cas("assess", "demo", first, "--json").json["predictions"])
    before = read_study(workspace, "demo").assessed
    assert str(first) in cas("assess", "demo", second).mistake
    assert read_study(workspace, "demo").assessed == before
    min(first.iterdir()).unlink()
    assert len(cas("assess", "demo", first, "--json").json["predictions"]) == images - 1


def test_circuits_part_ways_as_a_shift_grows_and_cas_stays(cas, demo, workspace):
    before = cas("rank", "demo", "--json").json
    assert cas("extend", "demo", "--shift", "noise").status == 0
    (learner,) = read_study(workspace, "demo").learners
    curve = along_shift(learner, *shifts_of(learner), Setting())
    assert curve["step"].tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert curve["same_class"][0] > curve["same_class"][1] > curve["same_class"][4]
    assert cas("rank", "demo", "--json").json == before


def test_a_new_domain_needs_no_source_images(cas, demo, street, tmp_path):
    shutil.copytree(street, tmp_path / "again")
    demo.workspace.locations_path("demo").unlink()
    assert cas("assess", "demo", tmp_path / "again", "--json").json["scores"][0]["accuracy"] > 0


def test_a_missing_backbone_costs_no_trained_weights(cas, demo, street):
    shutil.rmtree(demo.folder.path / "weights")
    assert "no weights" in cas("assess", "demo", street, "--name", "again").mistake
    assert demo.learners[0].folder.has_weights()


def test_other_backbone_weights_are_refused(cas, demo, street):
    folder = demo.learners[0].folder
    training = folder.training()
    training.backbone_magnitude *= 1.001
    write_record(folder.training_path, training)
    assert "are not those" in cas("assess", "demo", street, "--name", "again").mistake
