"""`cas repair`, and what an estimate or a repair may know of a domain's labels."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import cas_core
from cas_core.estimates.class_report import estimate
from cas_core.estimates.labels import give_label
from cas_core.estimates.repair import fit_repair
from cas_core.study.measurements import write_predictions
from cas_core.study.reader import read_study
from tests.support.studies import NEW_DOMAIN, true_classes, write_study


@pytest.fixture
def study(workspace):
    write_study(workspace, **NEW_DOMAIN | {"learners": 3})
    return read_study(workspace, "planted")


@pytest.fixture
def repair(cas, study):
    return lambda *given: cas("repair", "planted", *given, "--no-circuits", "--json")


def label_file(study, tmp_path, every):
    images = study.catalog(study.catalog_of(study.learners[0], "camera")).images[::every]
    names = np.array(study.learners[0].classes)[true_classes(images)]
    images.assign(**{"class": names})[["path", "class"]].to_csv(file := tmp_path / "a.csv")
    return file


def test_the_gain_is_measured_on_images_that_the_repair_did_not_use(repair, study):
    found = repair("sketch").json
    study = read_study(study.workspace, "planted")
    old, new = (study.learner(found[key]).predictions("sketch") for key in ("from", "learner"))
    unused = ~np.isin(old.ids, study.learner(found["learner"]).adapted_to)
    before, after = (np.mean((x.logits.argmax(axis=1) == x.labels)[unused]) for x in (old, new))
    assert (found["method"], found["basis"]) == ("unlabelled", "measured")
    assert 0 < found["images"] == unused.sum() < len(unused) / 2
    assert (found["before"], found["after"]) == pytest.approx((before, after))
    assert after > before + 0.1
    assert repair("sketch").json["learner"] == found["learner"]


def test_a_repair_enters_no_ranking_back_test_or_advice(repair, cas):
    def answers():
        tables = [cas(command, "planted", "--json").json for command in ("rank", "backtest")]
        advised = cas_core.open_study("planted").advice
        return tables, [advised(domain)["learner"] for domain in (None, "sketch", "camera")]

    before = answers()
    assert repair("sketch").json["learner"] and repair("camera").json["learner"]
    assert answers() == before


def test_other_labels_change_no_estimate_and_no_unlabelled_repair(study, workspace):
    def answers():
        study = read_study(workspace, "planted")
        model = study.learners[0]
        found, head = estimate(study, model, "sketch"), fit_repair(study, model, "sketch")
        return model.accuracy("sketch"), [found.confusion, found.doubt, found.low, head.weight]

    accuracy, before = answers()
    for model in study.learners:
        found = model.predictions("sketch")
        (what,) = (x for x in model.files if (x.kind, x.images.domain) == ("predictions", "sketch"))
        write_predictions(model.folder, what, replace(found, labels=(found.labels + 1) % 5))
    shutil.rmtree(workspace.path / "derived")
    changed, after = answers()
    assert changed < accuracy - 0.3
    assert all(np.array_equal(*pair) for pair in zip(before, after, strict=True))


def test_a_user_s_labels_change_no_estimate(study):
    model = study.learners[0]
    before = estimate(study, model, "camera").confusion
    for image in model.predictions("camera").ids[:30]:
        give_label(study, "camera", image, model.classes[0])
    shutil.rmtree(study.workspace.path / "derived")
    study = read_study(study.workspace, "planted")
    assert np.array_equal(estimate(study, study.learner(model.id), "camera").confusion, before)


def test_labels_from_a_file_teach_and_are_kept(repair, study, tmp_path):
    found = repair("camera", "--labels", label_file(study, tmp_path, every=8)).json
    assert (found["method"], found["labels"], found["basis"]) == ("few_labels", 25, "estimated")
    assert repair("camera").json["learner"] == found["learner"]


def test_labels_of_a_random_sample_measure(repair, study, tmp_path):
    found = repair("camera", "--labels", label_file(study, tmp_path, 8), "--random-sample").json
    assert (found["method"], found["basis"], found["images"]) == ("unlabelled", "measured", 25)


def test_too_few_images_are_declined_with_the_reason(cas, workspace):
    write_study(workspace, **NEW_DOMAIN | {"each": 4})
    found = cas("repair", "planted", "camera", "--json").json
    assert found["learner"] is None and "needs 50 images" in found["reason"]
    assert len(read_study(workspace, "planted").learners) == 2


def test_a_source_and_a_repair_cannot_be_repaired(repair, study):
    assert "was trained on" in repair("photo", "--learner", study.learners[0].id).mistake
    assert (
        "itself a repair" in repair("camera", "--learner", repair("sketch").json["learner"]).mistake
    )


def test_a_study_without_features_measures_them_first(
    cas, demo_workspace, workspace, workers_in_process
):
    shutil.copytree(demo_workspace.path, workspace.path)
    kept, *others = workspace.study("demo").learners()
    for folder in others:
        shutil.rmtree(folder.path)
    features = sorted(kept.path.glob("measurements/features-*"))
    for path in features:  # a released study has none
        path.unlink()
    found = cas("repair", "demo", "street", "--no-circuits", "--json").json
    assert found["from"] == kept.id
    assert sorted(kept.path.glob("measurements/features-*")) == features != []
