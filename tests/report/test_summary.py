"""Studies whose answers are written here, so that every figure can be counted by hand."""

import numpy as np
import pytest
from cas_core.report.trials import hits

from cas_core.data.splits import image_set
from cas_core.estimates.class_report import wrong_images
from cas_core.ranking.choice import model_to_take
from cas_core.report import cards
from cas_core.report import sentences as advice
from cas_core.report.advice import advice as advised
from cas_core.report.advice import plain
from cas_core.report.sentences import gaps_of
from cas_core.report.summary import Summary, complete_run, evidence_run
from cas_core.runs.plans import plan_extension
from cas_core.settings.measurements import RESTYLED, Measurement
from cas_core.study.measurements import Predictions, write_predictions
from cas_core.study.reader import read_study
from tests.support.studies import write_study

DOMAINS = ("art", "photo", "sketch")
SMALL = {"domains": DOMAINS, "learners": 3, "widths": (64, 64)}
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
            restyled = [what.replace(images=images.replace(shift=RESTYLED))]
            for each in [what, *restyled * (domain != learner.target)]:
                write_predictions(
                    learner.folder, each, Predictions(found.ids, found.labels, logits)
                )
    study = read_study(workspace, "planted")
    return Summary(study)


def read(words):
    return words.striptags().replace("\xa0", " ")


def steady(objective, domain, held_out):
    """IRM is best everywhere; CORAL errs once more in each domain, and ERM five times."""
    return USUAL | {(DOG, HOUSE): {"irm": 0, "coral": 1, "erm": 5}[objective]}


def treacherous(objective, domain, held_out):
    """On a held-out domain IRM is worst, and other classes fail than on the sources."""
    lost = {"irm": 14 + 3 * (domain == "sketch"), "coral": 7, "erm": 9}[objective]
    surprise = {(DOG, PERSON): lost, (HORSE, DOG): 6, (GIRAFFE, DOG): 2}
    return surprise if held_out else steady(objective, domain, held_out)


def test_advice_that_held(workspace):
    summary = summary_on(workspace, steady)
    assert summary.learner.fold.sources == DOMAINS
    assert read(advice.verdict(summary)).startswith(
        f"Take ★ IRM, the most robust of 3 models: {64 / 70:.1%} accurate"
    )
    assert read(advice.sureness(summary)).startswith("From the sources alone")
    # Three disputed images give z = √3, and fifteen √15.
    assert read(advice.ties(summary)).startswith("CORAL is tied with it: 210 validation images")
    assert not list(gaps_of(summary))
    assert [read(cards.failure_card(summary, each)) for each in summary.shown] == [
        "guitar 70% 30% taken for horse",
        "house 80% 20% taken for person",
        "elephant 90% 10% taken for giraffe",
    ]
    assert read(cards.trust_card(summary.track_record)) == (
        f"The model. No other did better; a blind pick lost {100 * 2 / 140:.1f} points. "
        f"The classes. 9 of 9 were among the worst; chance gives {9 * 3 / 7:.1f}. "
        f"The confusions. 9 of 9 were among the worst; chance gives {9 * 3 / 21:.1f}."
    )


def test_signals_that_failed_their_back_test_make_no_claim(workspace):
    summary = summary_on(workspace, treacherous)
    assert read(advice.verdict(summary)).endswith("no better a guide than a blind pick.")
    assert not summary.shown
    assert not plain(summary)["failing"]
    assert "no better than chance" in advice.why_no_failures(summary)
    trust = read(cards.trust_card(summary.track_record))
    assert f"No better than a blind pick: {100 * 8 / 140:.1f} points" in trust
    assert "The classes. Within chance: 0 of 9" in trust
    sureness = read(advice.sureness(summary))
    assert "Expect less" in sureness
    assert sureness.endswith(f"{115 / 140:.0%} (sketch) to {118 / 140:.0%} (photo).")


def test_a_labelled_domain_gets_its_own_model_and_its_own_failures(workspace):
    study = summary_on(workspace, treacherous, pictures=True).study
    summary = Summary(study, "sketch")
    taken, found = summary.learner, summary.learner.predictions("sketch")
    assert (taken.target, taken.spec.objective, summary.chosen_by) == ("sketch", "coral", "labels")
    right = found.logits.argmax(axis=1) == found.labels
    others = summary.domain_choice.class_report.counted
    assert summary.accuracy.images == others.sum() < 90
    assert summary.accuracy.value == pytest.approx(right[others].mean())
    assert read(advice.verdict(summary)).endswith("but only 65% on dog.")
    assert "Chosen by the labels of other images" in advice.sureness(summary)
    # The sources' weak classes are all right here, and giraffe's 90 % is no failure.
    failing = [(each.name, each.confused_with) for each in summary.shown]
    assert failing == [("dog", "person"), ("horse", "dog")]
    assert read(cards.domains_card(summary)) == "art 90% photo 90% sketch new 65%"
    wrong = {each.image for each in wrong_images(summary.class_report, summary.shown[0], 99)}
    assert wrong == set(found.ids[~right & (found.labels == DOG)])
    assert cards.failure_card(summary, summary.shown[0]).count("<img") == 4
    assert "<img" not in cards.failure_card(summary, summary.shown[0], images=False)
    assert not any(gap.run.target for gap in gaps_of(summary))
    assert advised(study)["learner"] == model_to_take(study).id
    assert advised(study, "Sketch")["learner"] == taken.id


def test_an_unlabelled_domain_is_estimated_and_says_so(workspace):
    options = {"features": True, "assessed": "new", "targets": ["sketch", None], "each": 40}
    write_study(workspace, **SMALL | options)
    summary = Summary(read_study(workspace, "planted"), "new")
    found = plain(summary)
    assert (found["basis"], found["chosen_by"]) == ("estimated", "estimate")
    assert found["accuracy_low"] < found["accuracy"] < found["accuracy_high"]
    assert "about" in advice.verdict(summary)
    assert "n 1 held-out domain it was off by" in advice.sureness(summary)
    assert len({summary.labels[each.id] for each in summary.rivals}) == 6


def test_a_study_without_features_gives_no_figure_and_offers_the_run(workspace):
    write_study(workspace, **SMALL, assessed="new", weights=True)
    summary = Summary(read_study(workspace, "planted"), "new")
    assert read(advice.verdict(summary)).startswith("There is no confident figure for new.")
    found = plain(summary)
    assert np.isnan(found["accuracy"])
    assert found["classes"]["recall"].isna().all()
    assert not (found["failing"] or summary.shown)
    (gap,) = gaps_of(summary)
    assert (gap.run.domain, gap.run.target) == (("new",), ())


def test_advice_with_no_domain_is_the_same_whatever_happens_on_held_out_ones(workspace):
    held = advised(summary_on(workspace, steady).study)
    failed = advised(summary_on(workspace, treacherous).study)
    assert held.pop("classes").equals(failed.pop("classes"))
    assert repr(held) == repr(failed)


def test_a_handful_of_labelled_images_gives_a_range_and_names_no_class(workspace):
    write_study(workspace, **SMALL, classes=3, each=4)
    summary = Summary(read_study(workspace, "planted"), "sketch")
    assert read(advice.verdict(summary)).endswith("accurate, going by 12 images.")
    assert not summary.shown
    assert read(cards.domains_title(summary)) == "Accuracy in each domain"


def test_no_mistake_names_no_risk(workspace):
    summary = summary_on(workspace, lambda *_: {}, targets=[None])
    assert not summary.shown
    assert "as robust as any of 3 models: 100.0%" in read(advice.verdict(summary))
    assert "are tied with it" in read(advice.ties(summary))
    assert "untested" in next(gaps_of(summary)).text
    assert evidence_run(summary).target == DOMAINS


def test_what_is_missing_is_offered_from_the_stored_catalog(workspace):
    summary = summary_on(workspace, steady, targets=["sketch"], pictures=True)
    assert read(advice.verdict(summary)).startswith("The best so far is ★ IRM")
    assert read(next(gaps_of(summary)).text).startswith("This model was kept from sketch.")
    assert complete_run(summary).command() == "cas extend planted --target none"
    for order, folds in (
        (complete_run(summary), {None: DOMAINS}),
        (evidence_run(summary), {"art": ("photo", "sketch"), "photo": ("art", "sketch")}),
    ):
        wanted = plan_extension(workspace, order, print)
        assert len(wanted) == 3 * len(folds)
        assert {each.record.target: each.record.fold.sources for each in wanted} == folds
        assert {each.record.spec for each in wanted} == {x.spec for x in summary.fold.learners}


def test_hits_count_what_is_level_with_the_worst_and_skip_the_unknown():
    predicted = np.array([0.9, 0.8, 0.7, 0.1, 0.1, 0])
    assert hits(predicted, np.array([np.nan, 0.2, 0, 0.5, 0.2, 0.2])) == (1, 2, 2 * 4 / 5)
    assert hits(predicted, np.zeros(6)) == (0, 3, 0)
