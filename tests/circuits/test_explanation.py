"""The arithmetic of a fall, and explanations of planted features with and without labels."""

import numpy as np
import pytest

from cas_core.circuits.explanation import Fall, explanation, fall_sentences
from cas_core.circuits.units import is_signed
from cas_core.errors import Undefined
from cas_core.estimates.class_report import class_report
from cas_core.study.reader import read_study
from tests.circuits.test_response import linear_head
from tests.support.studies import NEW_DOMAIN, write_study


def test_the_parts_add_up_to_the_fall_of_the_margin_over_the_rivals():
    head = linear_head(1, mixed=0.7)
    source, new = (x.logits[x.membership[:, 0] == 1] for x in (head.source, head.new))
    mistakes = [answer for answer in new.argmax(axis=1) if answer != 0]
    before, after = ((x[:, 0] - x[:, mistakes].mean(axis=1)).mean() for x in (source, new))
    fall = Fall(head, 0)
    assert fall.parts.sum() == pytest.approx(before - after)
    assert fall.unexplained == pytest.approx(0, abs=1e-9)


def test_the_knock_out_takes_each_images_own_values_out():
    head = linear_head(1, mixed=0.7)
    fall, own = Fall(head, 0), head.source.select(head.source.membership[:, 0] == 1)
    bias = own.logits - own.values @ head.weight.T
    without = own.values.copy()
    without[:, fall.story] = 0
    recall = np.mean((without @ head.weight.T + bias).argmax(axis=1) == 0)
    assert fall.knock_out[0] == pytest.approx(recall) and recall < fall.source_recall


def test_only_a_layer_that_reaches_both_ways_is_signed():
    values = np.random.default_rng(0).normal(size=(500, 9))
    assert [is_signed(x) for x in (values, values.clip(0), values.clip(-0.17))] == [1, 0, 0]


@pytest.mark.parametrize(("domain", "estimated"), [("sketch", False), ("camera", True)])
def test_its_recall_is_that_of_the_other_pages(workspace, domain, estimated):
    write_study(workspace, **NEW_DOMAIN)
    study = read_study(workspace, "planted")
    learner = study.learners[0]
    found = explanation(study, learner, domain)
    before, after = (class_report(study, learner, x).classes["recall"] for x in (None, domain))
    assert found.cls == (before - after).idxmax()
    wanted = before[found.cls], after[found.cls]
    assert (found.source_recall, found.recall) == pytest.approx(wanted, abs=1e-4)
    assert ("an estimated" in fall_sentences(found).striptags()) == estimated
    assert found.units["unit"].iloc[0] == f"features/channel/{found.cls}"


def test_too_few_images_are_refused(workspace):
    write_study(workspace, **NEW_DOMAIN | {"each": 2})
    study = read_study(workspace, "planted")
    with pytest.raises(Undefined, match="needs 3 images of 'dog'"):
        explanation(study, study.learners[0], "sketch", 0)
