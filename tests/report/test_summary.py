"""Studies whose answers are written here, so that every figure can be counted by hand."""

import numpy as np

from cas_core.data.splits import image_set
from cas_core.ranking.choice import model_to_take
from cas_core.report import cards, sentences
from cas_core.report.advice import advice
from cas_core.report.summary import Summary, wrong_images
from cas_core.settings.measurements import Measurement
from cas_core.study.measurements import Predictions, write_predictions
from cas_core.study.reader import read_study
from tests.support.studies import NEW_DOMAIN, write_study

DOMAINS = ("art", "photo", "sketch")
SMALL = {"domains": DOMAINS, "learners": 3, "widths": (8, 8), "k_max": 8}
DOG, ELEPHANT, GIRAFFE, GUITAR, HORSE, HOUSE, PERSON = range(7)
USUAL = {(GUITAR, HORSE): 3, (HOUSE, PERSON): 2, (ELEPHANT, GIRAFFE): 1}


def summary_on(workspace, mistakes, **options):
    """`mistakes(objective, domain, held_out)` gives how many of a class get which other name."""
    write_study(workspace, **SMALL | {"targets": (*DOMAINS, None)} | options)
    study = read_study(workspace, "planted")
    for learner in study.learners:
        for domain, fingerprint in study.catalog_of(learner).fingerprints.items():
            found = learner.predictions(domain)
            named = found.labels.copy()
            planted = mistakes(learner.spec.objective, domain, domain == learner.target)
            for (truth, answer), count in planted.items():
                named[np.flatnonzero(found.labels == truth)[:count]] = answer
            images = image_set(learner.fold, domain)
            what = Measurement(kind="predictions", images=images, fingerprint=fingerprint)
            logits = np.eye(7, dtype=np.float32)[named]
            write_predictions(learner.folder, what, Predictions(found.ids, found.labels, logits))
    study = read_study(workspace, "planted")
    return Summary(study)


def read(words):
    return words.striptags().replace("\xa0", " ")


def steady(objective, domain, held_out):
    """IRM is best everywhere; CORAL errs once more in each domain, and ERM five times."""
    return USUAL | {(DOG, HOUSE): {"irm": 0, "coral": 1, "erm": 5}[objective]}


def treacherous(objective, domain, held_out):
    """On a held-out domain IRM is worst, and other classes fail than on the sources."""
    lost = {"irm": 14 + 3 * (domain == "sketch"), "coral": 9, "erm": 11}[objective]
    surprise = {(DOG, PERSON): lost, (HORSE, DOG): 6, (GIRAFFE, DOG): 2}
    return surprise if held_out else steady(objective, domain, held_out)


def test_on_the_sources_alone(workspace):
    summary = summary_on(workspace, steady)
    assert summary.learner.fold.sources == DOMAINS
    assert read(sentences.verdict(summary)) == (
        f"The sources favour ★ IRM, which is {64 / 70:.0%} accurate on them."
    )
    # Three disputed images may be chance, and fifteen are not.
    assert read(sentences.how_it_was_chosen(summary)).endswith("cannot tell it from CORAL.")
    assert [read(cards.failure_card(summary, each)) for each in summary.shown] == [
        "guitar 70% 30% taken for horse",
        "house 80% 20% taken for person",
        "elephant 90% 10% taken for giraffe",
    ]
    assert not (summary.failures or sentences.next_steps(summary))


def test_held_out_domains_say_what_to_expect_but_never_move_the_advice(workspace):
    held = advice(summary_on(workspace, steady).study)
    summary = summary_on(workspace, treacherous)
    expected = f"reached {115 / 140:.0%} (sketch) to {118 / 140:.0%} (art)."
    assert read(sentences.sureness(summary)).endswith(expected)
    failed = advice(summary.study)
    assert held.pop("classes").equals(failed.pop("classes"))
    assert repr(held) == repr(failed)


def test_a_labelled_domain_gets_its_own_model_and_its_own_failures(workspace):
    study = summary_on(workspace, treacherous, targets=["sketch"], pictures=True).study
    summary = Summary(study, "sketch")
    taken, found = summary.learner, summary.learner.predictions("sketch")
    assert (taken.spec.objective, summary.chosen_by) == ("coral", "labels")
    assert read(sentences.verdict(summary)) == (
        f"For sketch, take ★ CORAL: {123 / 140:.0%} accurate, but only 55% on dog."
    )
    # Horse's 14 of 20 do not show that its recall is below 80 %.
    assert [(each.name, each.confused_with) for each in summary.shown] == [("dog", "person")]
    assert "Unsure: giraffe and horse." in read(sentences.other_classes(summary))
    assert read(cards.domains_card(summary)) == "art 90% photo 90% sketch new 55%"
    wrong = {image for image, _ in wrong_images(summary.report, summary.shown[0], 99)}
    assert wrong == set(found.ids[(found.logits.argmax(axis=1) != DOG) & (found.labels == DOG)])
    assert cards.failure_card(summary, summary.shown[0]).count("<img") == 4
    assert "<img" not in cards.failure_card(summary, summary.shown[0], images=False)
    assert advice(study, "Sketch")["learner"] == taken.id == model_to_take(study).id


def test_an_unlabelled_domain_is_estimated_and_says_so(workspace):
    options = {"features": True, "assessed": "new", "targets": ["sketch", None], "each": 20}
    write_study(workspace, **SMALL | options)
    summary = Summary(read_study(workspace, "planted"), "new")
    found = advice(summary.study, "new")
    assert (found["basis"], found["chosen_by"]) == ("estimated", "estimate")
    assert found["accuracy_low"] < found["accuracy"] < found["accuracy_high"]
    assert "about" in sentences.verdict(summary)
    assert read(sentences.sureness(summary)).startswith("Estimated by two references on 140 images")
    assert len({summary.labels[each.id] for each in summary.choice.rivals}) == 6


def test_without_references_there_is_no_figure(workspace):
    write_study(workspace, **SMALL, assessed="new")
    summary = Summary(read_study(workspace, "planted"), "new")
    assert "cannot tell without labels" in sentences.verdict(summary)
    found = advice(summary.study, "new")
    assert np.isnan(found["accuracy"]) and found["classes"]["recall"].isna().all()
    assert not (found["failing"] or summary.shown)
    assert read(cards.domains_card(summary)).endswith("new new –")


def test_a_repair_that_is_declined_is_no_next_step(workspace, monkeypatch):
    write_study(workspace, **NEW_DOMAIN | {"learners": 1, "each": 20})

    def steps():
        summary = Summary(read_study(workspace, "planted"), "camera")
        return [step.kind for step in sentences.next_steps(summary)]

    assert "repair" in steps()
    monkeypatch.setattr(Summary, "repair", property(lambda _: (None, "It would do harm.")))
    assert "repair" not in steps()


def test_a_handful_of_labelled_images_names_no_class(workspace):
    write_study(workspace, **SMALL, classes=3, each=4)
    summary = Summary(read_study(workspace, "planted"), "sketch")
    assert "on 12 images" in read(sentences.sureness(summary))
    assert not summary.shown
    assert read(cards.domains_title(summary)) == "Accuracy in each domain"


def test_no_mistake_names_no_class(workspace):
    summary = summary_on(workspace, lambda *_: {}, targets=[None])
    assert read(sentences.other_classes(summary)) == "No class has a mistake on the sources."
    assert "has not been tested" in sentences.sureness(summary)
