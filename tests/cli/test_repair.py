"""`cas repair`: what it gains, what it may know of a domain's labels, and when it declines."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import cas_core
from cas_core.circuits.head_units import head_units
from cas_core.estimates import repair as repairing
from cas_core.estimates.class_report import class_report
from cas_core.estimates.references import files_of
from cas_core.estimates.refit import Head
from cas_core.study.measurements import write_predictions
from cas_core.study.reader import read_study
from tests.support.studies import NEW_DOMAIN, plant_references, true_classes, write_study


@pytest.fixture
def study(workspace):
    write_study(workspace, **NEW_DOMAIN)
    return read_study(workspace, "planted")


@pytest.fixture
def repair(cas, study):
    return lambda *given: cas("repair", "planted", *given, "--json")


def label_file(study, tmp_path, every):
    images = study.catalog(study.catalog_of(study.learners[0], "camera")).images[::every]
    names = np.array(study.learners[0].classes)[true_classes(images)]
    images.assign(**{"class": names})[["path", "class"]].to_csv(file := tmp_path / "a.csv")
    return file


def mislead(study, classes, noise=0.5, domain="camera"):
    """Have the references take a domain's images for `classes(true ones)`."""
    files = files_of(study, study.learners[0], domain)
    plant_references(study.folder, domain, files["id"], classes(true_classes(files)), noise)


def test_a_repair_gains_keeps_the_sources_and_has_one_accuracy(repair, study):
    found = repair("sketch").json
    study = read_study(study.workspace, "planted")
    old, new = (study.learner(found[key]) for key in ("from", "learner"))
    assert (found["method"], found["basis"], found["reason"]) == ("unlabelled", "measured", None)
    assert found["before"] == pytest.approx(old.accuracy("sketch"))
    assert found["after"] > found["before"] + 0.1
    assert found["after"] == class_report(study, new, "sketch").accuracy == new.accuracy("sketch")
    assert found["source_before"] == pytest.approx(old.source_accuracy())
    assert found["source_after"] == pytest.approx(new.source_accuracy())
    assert found["source_after"] >= found["source_before"] - 0.03
    assert repair("sketch").json["learner"] == found["learner"]
    on_drift = head_units(study, new, "sketch").new.recall
    assert on_drift == pytest.approx(class_report(study, new, "sketch").classes["recall"])


def test_without_labels_the_true_gain_lies_in_the_range(repair, study):
    found = repair("camera").json
    study = read_study(study.workspace, "planted")
    truth = true_classes(files_of(study, study.learners[0], "camera"))
    old, new = (study.learner(found[key]).predictions("camera") for key in ("from", "learner"))
    gain = np.mean(new.logits.argmax(1) == truth) - np.mean(old.logits.argmax(1) == truth)
    assert found["basis"] == "estimated"
    assert 0 < found["gain_low"] < gain < found["gain_high"]


def test_a_repair_enters_no_ranking_or_back_test_and_becomes_the_model_to_take(repair, cas):
    def tables():
        ranked = [row | {"is_model_to_take": None} for row in cas("rank", "planted", "--json").json]
        return ranked, cas("backtest", "planted", "--json").json

    before = tables()
    made = repair("camera").json["learner"]
    assert tables() == before
    advice = cas_core.open_study("planted").advice
    assert advice("camera")["learner"] == made != advice()["learner"]


def test_labels_that_came_with_the_images_never_teach(study, workspace):
    def head():
        study = read_study(workspace, "planted")
        return repairing.propose_repair(study, study.learners[0], "sketch").head.weight

    before, model = head(), study.learners[0]
    found = model.predictions("sketch")
    (what,) = (x for x in model.measurements("predictions") if x.images.domain == "sketch")
    write_predictions(model.folder, what, replace(found, labels=(found.labels + 1) % 5))
    shutil.rmtree(workspace.path / "derived", ignore_errors=True)
    assert np.array_equal(head(), before)


def test_labels_from_a_file_teach_and_are_kept(repair, study, tmp_path):
    found = repair("camera", "--labels", label_file(study, tmp_path, every=8)).json
    assert (found["method"], found["labels"], found["basis"]) == ("few_labels", 25, "estimated")
    assert repair("camera").json["learner"] == found["learner"]


def test_one_sample_both_measures_and_teaches(repair, study, tmp_path):
    found = repair("camera", "--labels", label_file(study, tmp_path, 8), "--random-sample").json
    assert (found["labels"], found["basis"], found["images"]) == (25, "measured", 25)
    assert found["after"] > found["before"]


def test_labels_that_say_nothing_show_no_gain(study, repair, tmp_path):
    """Scored on the labels that taught it, a repair would seem to learn even random ones."""
    files = files_of(study, study.learners[0], "camera")
    random = np.random.default_rng(0).choice(study.learners[0].classes, len(files))
    files.assign(**{"class": random})[["path", "class"]].to_csv(tmp_path / "noise.csv")
    found = repair("camera", "--labels", tmp_path / "noise.csv", "--force").json
    assert found["basis"] == "measured"
    assert found["after"] < 0.3


def test_it_is_declined_where_the_references_cannot_judge_unless_forced(repair, study):
    mislead(study, lambda truth: truth, noise=12)
    found = repair("camera").json
    assert found["learner"] is None
    assert "disagree" in found["reason"]
    assert len(read_study(study.workspace, "planted").learners) == 2
    forced = repair("camera", "--force").json
    assert forced["learner"] and forced["reason"] == found["reason"]


def test_it_is_declined_where_labels_show_harm(repair, study):
    mislead(study, lambda truth: (truth + 1) % 5, domain="sketch")
    found = repair("sketch").json
    assert found["learner"] is None
    assert "Of the labelled images it would mend" in found["reason"]


def test_it_is_declined_where_the_sources_show_harm(repair, monkeypatch):
    def forgetful(head, *_):
        return Head(head.weight, head.bias + np.array([0, 0, 0, 4, 0], np.float32))

    monkeypatch.setattr(repairing, "refit", forgetful)
    assert "on its own sources" in repair("camera").json["reason"]


def test_without_training_features_half_of_the_validation_images_check_it(repair, study):
    for model in study.learners:
        for what in model.measurements("features"):
            if what.images.split == "train":
                model.folder.measurement_path(what).unlink()
    found = repair("camera").json
    made = read_study(study.workspace, "planted").learner(found["learner"])
    counted = made.confusion(*made.fold.sources)
    assert 70 < counted.sum() < 130
    assert found["source_after"] == pytest.approx(np.trace(counted) / counted.sum())


def test_a_source_and_a_repair_cannot_be_repaired(repair, study):
    assert "was trained on" in repair("photo", "--learner", study.learners[0].id).mistake
    made = repair("sketch").json["learner"]
    assert "itself a repair" in repair("camera", "--learner", made).mistake


def test_with_no_references_labels_still_repair(repair, study, tmp_path):
    shutil.rmtree(study.folder.path / "references")
    assert "references have not seen" in repair("camera").json["reason"]
    found = repair("camera", "--labels", label_file(study, tmp_path, 3), "--random-sample").json
    study = read_study(study.workspace, "planted")
    truth = true_classes(files_of(study, study.learners[0], "camera"))
    old, new = (study.learner(found[key]).predictions("camera") for key in ("from", "learner"))
    gain = np.mean(new.logits.argmax(1) == truth) - np.mean(old.logits.argmax(1) == truth)
    assert (found["method"], found["basis"]) == ("few_labels", "measured")
    assert gain > 0.1
    assert found["gain_low"] < gain < found["gain_high"]
