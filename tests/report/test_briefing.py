"""Studies whose answers are written here, so that every figure can be counted by hand."""

import html
import re

import numpy as np

from cas_core.analysis.models.briefing import Briefing
from cas_core.analysis.models.choice import deciding_fold
from cas_core.analysis.models.trials import hits
from cas_core.data.folds import image_set
from cas_core.jobs.planning.runs import plan_extension
from cas_core.report import advice, cards
from cas_core.spec.measure import RESTYLED, Measurement, Setting
from cas_core.store.measurements import Predictions, write_predictions
from cas_core.study.reader import read_study
from tests.support.studies import write_study

DOMAINS = ("art", "photo", "sketch")
SMALL = {"domains": DOMAINS, "learners": 3, "widths": (64, 64)}
DOG, ELEPHANT, GIRAFFE, GUITAR, HORSE, HOUSE, PERSON = range(7)
USUAL = {(GUITAR, HORSE): 3, (HOUSE, PERSON): 2, (ELEPHANT, GIRAFFE): 1}


def briefing_on(workspace, mistakes, **options):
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
    return Briefing(study, deciding_fold(study))


def read(words):
    return html.unescape(re.sub(r"<[^>]+>", "", words))


def claims_of(card):
    return {claim.subject: read(claim.text) for claim in card.claims}


def steady(objective, domain, held_out):
    """IRM is best everywhere; CORAL errs once more in each domain, and ERM five times."""
    return USUAL | {(DOG, HOUSE): {"irm": 0, "coral": 1, "erm": 5}[objective]}


def test_advice_that_held(workspace):
    briefing = briefing_on(workspace, steady)
    assert briefing.learner.fold.sources == DOMAINS
    assert read(advice.verdict(briefing)).startswith(
        f"Take IRM, the most robust of 3 models: {64 / 70:.1%} right"
    )
    # Three disputed images give z = √3, and fifteen √15.
    assert read(advice.ties(briefing)).startswith("CORAL is tied with it: 210 validation images")
    assert not list(advice.gaps(briefing))

    at_risk, confused, trust = (write(briefing, Setting()) for write in cards.CARDS)
    assert list(claims_of(at_risk)) == ["guitar", "house", "elephant"]
    assert re.fullmatch(r"70% of 30 named .* perhaps by chance.", claims_of(at_risk)["guitar"])
    assert claims_of(confused) == {
        "guitar and horse": "9 of 60 images mixed up. Not entangled.",
        "house and person": "6 of 60 images mixed up. Not entangled.",
        "elephant and giraffe": "3 of 60 images mixed up. Also entangled.",
    }
    assert claims_of(trust) == {
        "The model": f"No other did better; a blind pick lost {100 * 2 / 140:.1f} points.",
        "The classes": f"9 of 9 were among the worst; chance gives {9 * 3 / 7:.1f}.",
        "The pairs": f"9 of 9 were among the worst; chance gives {9 * 3 / 21:.1f}.",
    }


def test_advice_that_failed_says_so(workspace):
    def treacherous(objective, domain, held_out):
        lost = {"irm": 14 + 3 * (domain == "sketch"), "coral": 7, "erm": 7}[objective]
        surprise = {(DOG, PERSON): lost, (HORSE, DOG): 7, (GIRAFFE, DOG): 7}
        return surprise if held_out else steady(objective, domain, held_out)

    briefing = briefing_on(workspace, treacherous)
    assert read(cards.classes_card(briefing, Setting()).opening).startswith("By recall on the")
    trust = claims_of(cards.trust_card(briefing, Setting()))
    assert trust["The model"].startswith(f"No better than a blind pick: {100 * 8 / 140:.1f} points")
    assert trust["The classes"].startswith("No better than chance: 0 of 9")
    assert trust["The pairs"].startswith("No better than chance: 0 of 9")
    outlook = read(advice.outlook(briefing))
    assert outlook.startswith("Expect less")
    assert outlook.endswith(f"{109 / 140:.0%} (sketch) to {112 / 140:.0%} (photo).")


def test_no_mistake_names_no_risk(workspace):
    briefing = briefing_on(workspace, lambda *_: {}, targets=[None])
    assert not any(write(briefing, Setting()).claims for write in cards.CARDS)
    assert "as robust as any of 3 models: 100.0%" in read(advice.verdict(briefing))
    assert "are tied with it" in read(advice.ties(briefing))
    assert "untested" in next(advice.gaps(briefing)).text
    assert briefing.evidence_run.target == DOMAINS


def test_what_is_missing_is_offered_from_the_stored_catalog(workspace):
    briefing = briefing_on(workspace, steady, targets=["sketch"], pictures=True)
    assert read(advice.verdict(briefing)).startswith("The best so far is IRM")
    assert read(next(advice.gaps(briefing)).text).endswith("lacks sketch.")
    assert briefing.complete_run.command() == "cas extend planted --target none"
    for order, folds in (
        (briefing.complete_run, {None: DOMAINS}),
        (briefing.evidence_run, {"art": ("photo", "sketch"), "photo": ("art", "sketch")}),
    ):
        wanted = plan_extension(workspace, order, print)
        assert len(wanted) == 3 * len(folds)
        assert {each.record.target: each.record.fold.sources for each in wanted} == folds
        assert {each.record.spec for each in wanted} == {x.spec for x in briefing.fold.learners}


def test_hits_count_what_is_level_with_the_worst_and_skip_the_unknown():
    foretold = np.array([0.9, 0.8, 0.7, 0.1, 0.1, 0])
    assert hits(foretold, np.array([np.nan, 0.2, 0, 0.5, 0.2, 0.2])) == (1, 2, 2 * 4 / 5)
    assert hits(foretold, np.zeros(6)) == (0, 3, 0)
