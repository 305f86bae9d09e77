from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from cas_core.estimates.mistakes import (
    mistakes_of,
    possible_rivals,
    review_curve,
    rivals,
    sent_for_review,
)
from cas_core.estimates.repair import Repair, made_repair, make_repair, propose_repair
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from tests.support.studies import NEW_DOMAIN, true_classes, write_study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """It holds a repair of its first model for sketch."""
    workspace = Workspace(tmp_path_factory.mktemp("mistakes"))
    write_study(workspace, **NEW_DOMAIN)
    before = read_study(workspace, "planted")
    make_repair(before, before.folds[0].learners[0], "sketch")
    return read_study(workspace, "planted")


@pytest.fixture
def model(study):
    return study.folds[0].learners[0]


@pytest.mark.parametrize("domain", ["sketch", None])
def test_each_cell_holds_the_images_that_it_counts(study, model, domain):
    found = mistakes_of(study, model, domain)
    logits = [model.predictions(x).logits for x in ([domain] if domain else model.fold.sources)]
    cells = list(zip(true_classes(found.files), np.vstack(logits).argmax(axis=1), strict=True))
    assert found.counts.sum() == len(cells)
    for cell, count in Counter(cells).items():
        rows = found.by_doubt(found.in_cell(cell))
        images = found.images(rows)
        assert len(rows) == found.counts[cell] == count
        assert {cells[row] for row in rows} == {cell}
        assert set(images["label"] + images["predicted"]) == {
            "".join(model.classes[i] for i in cell)
        }
        assert images["doubt"].is_monotonic_decreasing


def test_the_planted_confusion_comes_first(study, model):
    found = mistakes_of(study, model, None)
    assert found.telling() == found.telling(row=3) == found.telling(column=4) == (3, 4)
    assert found.featured(2) == [3, 4]
    assert found.featured(3, always=[0]) == [0, 3, 4]


def test_equal_confusions_are_marked_alike(study, model):
    found = mistakes_of(study, model, "sketch")
    counts = sorted(found.confusions["images"], reverse=True)
    for most in range(1, len(counts)):
        assert found.largest(most)["images"].tolist() == [n for n in counts if n > counts[most]]


def test_an_estimate_shows_no_label(study, model):
    for found in (mistakes_of(study, model, "camera"), mistakes_of(study, model, "sketch", True)):
        images = found.images(found.by_doubt())
        assert found.is_estimated
        assert images["label"].isna().all()
        assert images["likely"].notna().mean() > 0.95


def test_the_curve_is_what_the_person_leaves(study, model):
    found = mistakes_of(study, model, "sketch")
    curve, sent = review_curve(found), sent_for_review(found, 25)
    left = np.delete(found.wrong, sent)
    one_image = 1 / len(left)  # equal doubts at the cut are shared out
    assert len(sent) == len(found.wrong) / 4
    assert curve.loc[25, "accuracy"] == pytest.approx(1 - left.mean(), abs=one_image)
    assert curve.loc[0, "accuracy"] == pytest.approx(model.accuracy("sketch"))
    assert curve.loc[25, "caught"] == pytest.approx(1 - left.sum() / found.wrong.sum(), abs=0.03)
    assert (curve[["accuracy", "by_confidence"]].max(axis=1) <= curve["best"] + 1e-9).all()


def test_two_models_are_compared_on_the_same_images(study, model):
    other = study.folds[0].learners[1]
    both = rivals(study, mistakes_of(study, model, "sketch"), other)
    labels = model.predictions("sketch").labels
    first, second = (
        x.predictions("sketch").logits.argmax(axis=1) == labels for x in (model, other)
    )
    assert both.paired == ((second & ~first).sum(), (first & ~second).sum())


def test_the_preview_says_what_the_repair_then_does(study, model):
    repaired = possible_rivals(study.folds[0], model, "sketch")[0]
    preview, made = propose_repair(study, model, "sketch").repair, made_repair(study, repaired)
    assert made.gain == preview.gain
    assert made.changed.equals(preview.changed)


def test_examples_of_changed_answers_keep_their_proportions():
    def examples(count):
        mended = np.arange(count) >= 6  # the broken ones come first
        changed = pd.DataFrame({"mended": mended, "broken": ~mended})
        return Repair.examples(SimpleNamespace(changed=changed), 5)["mended"].tolist()

    assert examples(30) == [True] * 4 + [False]
    assert [len(examples(count)) for count in (0, 2)] == [0, 2]
