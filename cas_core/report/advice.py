"""The briefing's opening sentences: the model to take, its ties, and what the study lacks."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from cas_core.analysis.models.briefing import Briefing
from cas_core.analysis.models.cautions import cautions
from cas_core.errors import Undefined
from cas_core.report.markup import Markup, counted, listed, markup, message
from cas_core.spec.requests.training import ExtendRequest


class Gap(NamedTuple):
    """A kind of fold that the study lacks."""

    text: Markup
    run: ExtendRequest | None  # what adds it, where anything can
    action: str


def verdict(briefing: Briefing) -> Markup:
    try:
        choice = briefing.choice
    except Undefined as missing:
        return message(missing)
    label, count = briefing.labels[choice.learner.id], len(choice.ranked)
    place = "as [[recommended|robust]] as any" if choice.is_level else "the most robust"
    template = "The best so far is <b>{}</b>" if briefing.unseen else "Take <b>{}</b>"
    return markup(
        "{}, {}: {:.1%} right on the [[domain|domains]] that it knows.",
        markup(template, label),
        markup(place + " of {} models", count) if count > 1 else "the only model with a score",
        choice.learner.source_accuracy(),
    )


def ties(briefing: Briefing) -> Markup:
    try:
        choice = briefing.choice
    except Undefined:
        return markup("The risks below are those of {}.", briefing.labels[briefing.learner.id])
    tied, images = choice.tied, counted(choice.images, "validation image")
    if len(choice.ranked) == 1:
        return markup("That is measured on {}.", images)
    if not tied:
        return markup(
            "Its lead over every other model is [[tied in sturdiness|beyond chance]] on {}.", images
        )
    return markup(
        "{} {} [[tied in sturdiness|tied]] with it: {} cannot tell them apart.",
        listed(briefing.labels[each.id] for each in tied),
        "is" if len(tied) == 1 else "are",
        images,
    )


def outlook(briefing: Briefing) -> Markup:
    """What to expect of a new domain, from what the same advice reached on held-out ones."""
    if not briefing.trials:
        return markup("How it does on a new domain has not been tested.")
    by_accuracy = sorted(briefing.trials, key=lambda trial: trial.accuracy)
    ends = [
        markup("<b>{:.0%}</b> ({})", trial.accuracy, trial.fold.target)
        for trial in dict.fromkeys([by_accuracy[0], by_accuracy[-1]])
    ]
    fell = fmean(trial.validation - trial.accuracy for trial in briefing.trials) > 0.01
    return markup(
        "{}On a domain that it had never seen, a model chosen this way reached {}.",
        "Expect less of a new domain. " * fell,
        Markup(" to ".join(ends)),
    )


def warnings(briefing: Briefing) -> list[Markup]:
    label = briefing.labels[briefing.learner.id]
    return [markup("<b>{}</b>: {}", label, message(each)) for each in cautions(briefing.learner)]


def gaps(briefing: Briefing) -> Iterator[Gap]:
    if briefing.unseen:
        yield Gap(_lacks_model(briefing), briefing.complete_run, "Train on all domains")
    if briefing.never_held_out:
        yield Gap(_lacks_evidence(briefing), briefing.evidence_run, "Hold each one out")


def _lacks_model(briefing: Briefing) -> Markup:
    return markup(
        "The model to take should learn from all {} domains. There is none yet: this one lacks {}.",
        len(briefing.fold.catalog.domains),
        listed(briefing.unseen),
    )


def _lacks_evidence(briefing: Briefing) -> Markup:
    missing = briefing.never_held_out
    if not briefing.held_out_folds:
        return markup("No domain has been [[held-out|held out]], so this advice is untested.")
    return markup(
        "The evidence is partial: {} {} never been [[held-out|held out]].",
        listed(missing),
        "has" if len(missing) == 1 else "have",
    )
