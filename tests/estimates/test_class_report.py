"""Verdicts and gates, on planted studies whose true classes are known."""

from dataclasses import replace

import numpy as np
import pytest

from cas_core.data.catalog import Catalog
from cas_core.estimates import references
from cas_core.estimates.class_report import ClassCounts, class_report, class_table
from cas_core.estimates.gate import GateStatus, gate
from cas_core.estimates.labels import give_label
from cas_core.estimates.references import files_of
from cas_core.study.measurements import Predictions, write_predictions
from cas_core.study.reader import read_study
from tests.support.studies import NEW_DOMAIN, plant_references, true_classes, write_study


def truth_of(study, model):
    return true_classes(files_of(study, model, "camera"))


def keep_only(study, model, classes):
    """Take the other classes' images out of the assessed folder."""
    images = study.catalog(study.assessed["camera"]).images
    kept = np.isin(true_classes(images), classes)
    catalog = Catalog(images[kept].reset_index(drop=True), "Fewer images.")
    old = model.predictions("camera")
    (what,) = (x for x in model.measurements("predictions") if x.images.domain == "camera")
    study.folder.write_catalog(catalog, "assessed")
    fewer = Predictions(old.ids[kept], old.labels[kept], old.logits[kept])
    write_predictions(model.folder, what.replace(fingerprint=catalog.fingerprints["camera"]), fewer)


def test_the_estimate_finds_the_accuracy_and_the_failing_class(now):
    study, model = now()
    report = class_report(study, model, "camera")
    accuracy = np.mean(report.predicted == truth_of(study, model))
    assert report.basis == "estimated"
    assert report.accuracy == pytest.approx(accuracy, abs=0.02)
    assert report.share.low < accuracy < report.share.high
    assert report.weakest[0][:2] == (3, model.classes[3])
    assert report.weakest[0].confused_with == model.classes[4]
    wrong = report.predicted != truth_of(study, model)
    assert report.doubt[wrong].min() > report.doubt[~wrong].max()


def test_an_absent_class_has_no_recall_picture_or_say_in_a_gate(now):
    keep_only(*now(), classes=[0, 1])
    report = class_report(*now(), "camera")
    absent = report.classes[2:]
    assert (absent["verdict"] == "absent").all()
    assert absent["recall"].isna().all()
    assert set(report.likely) <= {0, 1}
    assert gate(report, None, 0.5).status == GateStatus.PASSED


def test_references_that_disagree_give_no_figure_and_the_way_to_one(now):
    study, model = now()
    ids = model.predictions("camera").ids
    plant_references(study.folder, "camera", ids, truth_of(study, model), noise=12)
    report = class_report(*now(), "camera")
    assert np.isnan(report.share).all()
    assert "Cannot tell without labels" in report.reason
    assert "Label 30" in report.reason
    assert set(report.classes["verdict"]) == {"unsure"}
    assert gate(report, 0.01, None).status == GateStatus.UNDECIDED


def test_without_references_the_model_does_not_judge_itself(workspace):
    write_study(workspace, **NEW_DOMAIN, references=None)
    study = read_study(workspace, "planted")
    report = class_report(study, study.learners[0], "camera")
    assert np.isnan(report.accuracy)
    assert "references have not seen" in report.reason
    assert ((report.doubt >= 0) & (report.doubt <= 1)).all()


def test_labelling_a_few_images_hides_no_failing_class(now):
    study, model = now()
    report, truth = class_report(study, model, "camera"), truth_of(study, model)
    for image in report.ids[(truth == 3) & (report.predicted != 3)][:4].tolist():
        give_label(study, model, "camera", image, model.classes[3])
    labelled = class_report(*now(), "camera")
    assert labelled.classes["verdict"][3] == "fails"
    assert labelled.basis == "estimated"  # chosen images measure nothing
    assert labelled.doubt == pytest.approx(report.doubt)


def test_of_a_large_folder_the_references_see_a_part_and_every_image_gets_a_doubt(now, monkeypatch):
    monkeypatch.setattr(references, "_NEW_IMAGES", 100)
    study, model = now()
    report = class_report(study, model, "camera")
    wrong = report.predicted != truth_of(study, model)
    assert (report.images, len(report.doubt)) == (100, 200)
    assert report.share.low < 1 - wrong.mean() < report.share.high
    assert np.mean((report.doubt > 0.5) == wrong) > 0.95


def test_a_held_out_domain_s_labels_change_no_estimate(now):
    def estimate():
        report = class_report(*now(), "sketch")
        return report.accuracy, report.evidence.without_labels().accuracy(report.answers)

    accuracy, before = estimate()
    _, model = now()
    found = model.predictions("sketch")
    (what,) = (x for x in model.measurements("predictions") if x.images.domain == "sketch")
    write_predictions(model.folder, what, replace(found, labels=(found.labels + 1) % 5))
    changed, after = estimate()
    assert changed < accuracy - 0.3
    assert after == before


@pytest.mark.parametrize(
    ("right", "images", "verdict"),
    [(0, 4, "fails"), (0, 2, "unsure"), (20, 40, "fails"), (31, 40, "unsure"), (39, 40, "holds")],
)
def test_a_verdict_needs_the_whole_interval(right, images, verdict):
    matrix = np.array([[right, images - right], [0, 0]], float)
    counts = ClassCounts(matrix, np.array([True, False]), np.array([False, True]))
    assert class_table(counts, ("a", "b"))["verdict"].tolist() == [verdict, "absent"]


def test_a_gate_goes_by_the_intervals(now):
    report = class_report(*now(), "camera")
    value, low, high = report.share
    statuses = [gate(report, limit, None).status for limit in (low - 0.01, value, high + 0.01)]
    assert statuses == [0, 3, 1]
    failed = gate(report, low - 0.01, 0.8)
    assert failed.status == 1
    assert repr(report.learner.classes[3]) in failed.reason


def test_a_class_that_mostly_unknown_images_lean_to_is_unsure(now):
    usual = class_report(*now(), "camera")
    cls, judgement = usual.weakest[0].number, usual.evidence.judgement
    unknown = judgement.probabilities.argmax(axis=1) == cls
    unknown[np.flatnonzero(unknown & judgement.clear)[:5]] = False
    evidence = replace(usual.evidence)
    vars(evidence)["judgement"] = judgement._replace(
        unknown=unknown, clear=judgement.clear & ~unknown
    )
    assert replace(usual, evidence=evidence).classes["verdict"][cls] == "unsure"
