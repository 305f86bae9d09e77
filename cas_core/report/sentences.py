"""The summary's sentences: the model to take, what fails, and how sure that is.

What a study lacks for a summary, and the runs that add it.

A study in a few lines of HTML, as a notebook shows it. It compares no circuit.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cas_core.display.text import Markup, counted, joined, listed, markup, message, render, table
from cas_core.errors import Undefined
from cas_core.estimates.class_report import FEWEST_OF_A_CLASS
from cas_core.estimates.repair import lacking
from cas_core.ranking.choice import choice_in
from cas_core.report.summary import Summary, complete_run, evidence_run, never_held_out
from cas_core.settings.requests import ExtendRequest
from cas_core.study.damage import damage_notice
from cas_core.study.domains import measured
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader

_BADGES = {
    "measured": "[[measured|Measured]]",
    "estimated": "[[estimated|Estimated]]",
    "sources": "[[sources alone|From the sources alone]]",
}
_GROUNDS = {"labels": "by the labels of half of {}", "estimate": "by the estimate for {}"}


_COLUMNS = {
    "Held out": "",
    "Models": ",",
    "First choice, from the sources": "",
    "Source accuracy": ".1%",
    "Held-out accuracy": ".1%",
}


def verdict(summary: Summary) -> Markup:
    try:
        if summary.domain is None:
            return _for_any_domain(summary)
        return _without_a_figure(summary) if summary.reason else _for_the_domain(summary)
    except Undefined as missing:
        return message(summary.why_no_choice or missing)


def sureness(summary: Summary, with_choice: bool = True) -> Markup:
    """The evidence behind the verdict, in one line."""
    badge = markup(f'<span class="cas-basis {summary.basis}">{_BADGES[summary.basis]}</span>')
    if summary.reason:
        return joined([badge if summary.basis == "sources" else "", message(summary.reason)])
    if summary.basis == "sources":
        return joined([badge, _expectation(summary)])
    _, low, high, images = summary.accuracy
    words = "on {}" if summary.basis == "measured" else "from {} without labels"
    figure = markup(
        f"{words}: {{:.0%}} to {{:.0%}} (90% interval).", counted(images, "image"), low, high
    )
    return joined([badge, figure, _how_chosen(summary) * with_choice, _estimate_error(summary)])


def chosen_on(summary: Summary) -> Markup:
    return markup(_GROUNDS.get(str(summary.chosen_by), "from the sources alone"), summary.domain)


def how_it_was_chosen(summary: Summary) -> Markup:
    if summary.chosen_by is None:
        return message(summary.why_no_choice or "")
    count = counted(len(summary.rivals), "model")
    never = markup(" that never saw {}", summary.domain) if summary.domain else ""
    return markup("Among {}{}, {}. {}", count, never, chosen_on(summary), ties(summary))


def failures_title(summary: Summary) -> Markup:
    if summary.basis == "sources":
        return markup("The weakest classes on the sources")
    if not summary.failures:
        return markup("No class clearly fails. The weakest")
    verb = "likely to fail" if summary.basis == "estimated" else "that fail"
    if (count := len(summary.failures)) > len(summary.shown):
        return markup("{} classes {}", count, verb.removeprefix("that "))
    return markup("Classes {}", verb)


def why_no_failures(summary: Summary) -> Markup:
    if summary.reason:
        return markup("No class is named without a figure for {}.", summary.domain)
    if summary.signal_failed:
        signal = "[[recall]] on the sources" if summary.basis == "sources" else "the estimate"
        return markup(
            "No class is named: on [[held-out]] domains, {} found the weak ones no better than "
            "chance.",
            markup(signal),
        )
    return markup("No class with {} images or more has a mistake.", FEWEST_OF_A_CLASS)


def ties(summary: Summary) -> Markup:
    choice = summary.source_choice
    if summary.chosen_by != "sources" or choice is None or len(choice.ranked) == 1:
        return Markup()
    tied, images = choice.tied, counted(choice.images, "validation image")
    if not tied:
        words = "Its lead over every other model is [[tied in robustness|beyond chance]] on {}."
        return markup(words, images)
    return markup(
        "{} {} [[tied in robustness|tied]] with it: {} cannot tell them apart.",
        listed(summary.labels[each.id] for each in tied),
        "is" if len(tied) == 1 else "are",
        images,
    )


def _model(summary: Summary) -> Markup:
    star = '<span class="cas-star">[[model to take|★]]</span>&nbsp;' if summary.chosen_by else ""
    return markup(star + "<b>{}</b>", summary.labels[summary.learner.id])


def _for_the_domain(summary: Summary) -> Markup:
    about = "about " * (summary.basis == "estimated")
    opening = "For <b>{}</b>, take {}:" if summary.chosen_by else "On <b>{}</b>, {} is"
    figure = markup("{}{:.0%} accurate", about, summary.accuracy.value)
    if summary.accuracy.is_rough:
        _, low, high, images = summary.accuracy
        words = "anywhere from {:.0%} to {:.0%} accurate, going by {}"
        figure = markup(words, low, high, counted(images, "image"))
    elif worst := summary.worst:
        figure += markup(", but {}{:.0%} on <b>{}</b>", about or "only ", worst.recall, worst.name)
    return markup(opening + " {}.", summary.domain, _model(summary), figure)


def _without_a_figure(summary: Summary) -> Markup:
    opening = markup("There is no confident figure for <b>{}</b>.", summary.domain)
    if not summary.chosen_by:
        return opening
    return markup("{} The sources favour {}.", opening, _model(summary))


def _for_any_domain(summary: Summary) -> Markup:
    choice, record = summary.source_choice, summary.track_record
    if choice is None and len(summary.rivals) == 1 and summary.learner.record.added:
        words = "{} is {:.0%} accurate on its [[source|source domains]]."
        return markup(words, _model(summary), summary.accuracy.value)
    if choice is None:
        return message(summary.why_no_choice or "No model can be recommended.")
    count = len(choice.ranked)
    if count > 1 and record and record.is_no_better_than_blind:
        words = "{} is the most [[recommended|robust]] of {} models, but on [[held-out]] domains "
        return markup(
            words + "that was no better a guide than a blind pick.", _model(summary), count
        )
    place = (
        "as [[recommended|robust]] as any" if choice.is_level else "the most [[recommended|robust]]"
    )
    return markup(
        "{} {}, {}: {:.1%} accurate on its [[source|source domains]].",
        "The best so far is" if summary.unseen else "Take",
        _model(summary),
        markup(place + " of {} models", count) if count > 1 else "the only model with a score",
        summary.accuracy.value,
    )


def _how_chosen(summary: Summary) -> Markup:
    if len(summary.rivals) == 1 or not summary.chosen_by:
        return Markup()
    ways = {
        "labels": "Chosen by the labels of other images.",
        "estimate": f"Chosen by {'this' if summary.basis == 'estimated' else 'an'} estimate.",
        "sources": "Chosen from the sources alone.",
    }
    return Markup(ways[summary.chosen_by])


def _estimate_error(summary: Summary) -> Markup:
    if summary.basis != "estimated" or (record := summary.estimate_record) is None:
        return Markup()
    domains = counted(record.domains, "held-out domain")
    words = "On {} it was off by {}."
    if summary.interval_failed:
        words = "<b>But on {} it was off by {}.</b>"
    return markup(words, domains, points(record.error))


def points(share: float, form: str = ".1f") -> str:
    """A difference of two accuracies."""
    return f"{format(share, form.replace('f', '%')).removesuffix('%')} points".replace("-", "−")


def _expectation(summary: Summary) -> Markup:
    """What the same advice reached on held-out domains."""
    if (record := summary.track_record) is None:
        return markup("How it does on a new domain has not been tested.")
    ends = (markup("<b>{:.0%}</b> ({})", x.accuracy, x.fold.target) for x in record.extremes)
    return markup(
        "{}On unseen domains, this way of choosing reached {}.",
        "Expect less. " * record.fell,
        Markup(" to ").join(ends),
    )


class Gap(NamedTuple):
    """Something that the study lacks."""

    text: Markup
    run: ExtendRequest | None  # what adds it, where anything can
    action: str


def gaps_of(summary: Summary) -> Iterator[Gap]:
    """A summary on a domain offers no training: every further fold would learn from it."""
    if summary.domain:
        if run := lacking(summary.study, summary.rivals, summary.domain):
            words = "Estimates and [[repair|repairs]] need one more pass over the images."
            yield Gap(markup(words), run, "Measure what is missing")
        return
    if summary.unseen:
        yield Gap(_lacks_model(summary), complete_run(summary), "Train on all domains")
    if never_held_out(summary):
        yield Gap(_lacks_evidence(summary), evidence_run(summary), "Hold each one out")


def _lacks_model(summary: Summary) -> Markup:
    return markup(
        "This model was kept from {}. Once you no longer test on that, a model can learn from "
        "all {} domains.",
        listed(summary.unseen),
        len(summary.fold.catalog.domains),
    )


def _lacks_evidence(summary: Summary) -> Markup:
    missing = never_held_out(summary)
    if not summary.held_out_folds:
        return markup("No domain has been [[held-out|held out]], so this advice is untested.")
    return markup(
        "The evidence is partial: {} {} never been [[held-out|held out]].",
        listed(missing),
        "has" if len(missing) == 1 else "have",
    )


def summary_html(study: StudyReader) -> str:
    verdict, folds = _verdict(Summary(study)), table(_COLUMNS, map(_row, study.folds))
    damage = damage_notice(study)
    return str(render("summary.html", study=study, verdict=verdict, folds=folds, damage=damage))


def _verdict(summary: Summary) -> Markup:
    try:
        return joined([verdict(summary), ties(summary)])
    except Undefined as missing:
        return message(missing)


def _row(fold: FoldResults) -> tuple[object, ...]:
    with suppress(Undefined):
        best = choice_in(fold).learner
        held_out = measured([best], Learner.target_accuracy)["value"].iloc[0]
        return fold.name, len(fold.learners), best.id, best.source_accuracy(), held_out
    return fold.name, len(fold.learners), "–", None, None
