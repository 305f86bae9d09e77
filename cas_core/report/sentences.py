"""A summary in sentences: the model to take, what fails, how sure that is, and what to do next."""

import math
import shlex
from typing import NamedTuple

from cas_core.display.text import Markup, counted, joined, listed, markup, message, points
from cas_core.errors import Undefined
from cas_core.estimates.class_report import ClassReport
from cas_core.estimates.labels import USUAL_SAMPLE
from cas_core.estimates.repair import Repair
from cas_core.ranking.choice import choose_model
from cas_core.report.summary import Summary

NOTABLE_UNKNOWN = 0.03  # a smaller share of unknown images may well be false alarms
_NOTABLE_GAP = 0.05  # between the accuracy and a class's recall
_NARROW = 0.1  # the width of an interval that 30 labels would not improve
_ROOM_FOR_REPAIR = 0.95  # in accuracy
_BADGES = {
    "measured": "[[measured|Measured]]",
    "estimated": "[[estimated|Estimated]]",
    "sources": "[[sources alone|From the sources alone]]",
}
_GROUNDS = {
    "labels": "by the labels of {}",
    "estimate": "by the estimate for {}",
    "sources": "by accuracy on the sources",
}


class NextStep(NamedTuple):
    """Something worth doing, with the command that does it if there is one."""

    kind: str  # "label", "repair", "backbone" or "collect"
    text: Markup
    command: str | None = None


def verdict(summary: Summary) -> Markup:
    """Return the headline: the model, its accuracy, and the class that this hides most."""
    try:
        if not summary.named and not summary.choice:
            choose_model(summary.study, None, summary.fold.name)  # which says why there is none
        if summary.domain is None:
            return _for_any_domain(summary)
        return _without_a_figure(summary) if summary.reason else _for_the_domain(summary)
    except Undefined as missing:
        return message(missing)


def sureness(summary: Summary) -> Markup:
    """Return the evidence behind the verdict, in one line."""
    report = summary.report
    if summary.reason:
        return message(summary.reason.removeprefix("Cannot tell without labels. "))
    badge = markup(f'<span class="cas-basis {report.basis}">{_BADGES[report.basis]}</span>')
    if report.basis == "sources":
        return joined([badge, _expectation(summary)])
    interval = markup("{:.0%} to {:.0%} (90% interval).", report.share.low, report.share.high)
    return joined([badge, markup("{}:", grounds_of(report)), interval, unknown_sentence(report)])


def accuracy_words(report: ClassReport) -> Markup:
    """Return an accuracy as "64% accurate", or with "about" unless every image was counted."""
    template = "about {:.0%} accurate" if _is_rough(report) else "{:.0%} accurate"
    return markup(template, report.accuracy)


def grounds_of(report: ClassReport) -> Markup:
    """Return the images that a figure rests on, such as "on a sample of 30 labelled images"."""
    if report.basis == "estimated":
        return markup("by two [[reference|references]] on {}", counted(report.images, "image"))
    if report.images < len(report.ids) and report.evidence and not report.counted.all():
        return markup("on a sample of {}", counted(report.images, "labelled image"))
    return markup("on {}", counted(report.images, "image"))


def unknown_sentence(report: ClassReport) -> Markup:
    """Return a sentence on the images of no known class, if there are enough to speak of."""
    if not report.unknown_share >= NOTABLE_UNKNOWN:
        return Markup()
    template = "About <b>{:.0%}</b> are [[unknown|of none of its classes]], and count as wrong."
    return markup(template, report.unknown_share)


def chosen_on(summary: Summary) -> Markup:
    """Return what chose the model, such as "by the labels of sketch"."""
    return markup(_GROUNDS[summary.chosen_by or "sources"], summary.domain)


def how_it_was_chosen(summary: Summary) -> Markup:
    """Return among how many models the one to take was chosen, by what, and which are tied."""
    if summary.choice is None or not summary.has_rivals:
        return Markup()
    count, tied = counted(len(summary.choice.rivals), "model"), summary.choice.tied
    opening = markup("It is the best of {}, {}.", count, chosen_on(summary))
    if not tied:
        return opening
    names = listed(summary.labels[each.id] for each in tied)
    return markup("{} The validation images cannot tell it from {}.", opening, names)


def failures_title(summary: Summary) -> Markup:
    """Return the heading of the classes that are shown."""
    if summary.domain is None:
        return markup("The weakest classes on the sources")
    if len(summary.failures) > len(summary.shown):
        return markup("{} classes [[fails|fail]]", len(summary.failures))
    return markup("Classes that [[fails|fail]]")


def other_classes(summary: Summary) -> Markup:
    """Return what is known of the classes that are not shown to fail."""
    if summary.reason:
        return markup("No class is named without a figure for {}.", summary.domain)
    if summary.domain is None:
        return Markup() if summary.shown else markup("No class has a mistake on the sources.")
    names = summary.report.classes.groupby("verdict")["class"].agg(list).to_dict()
    parts = [] if summary.failures else [markup("No class is shown to [[fails|fail]].")]
    titles = {"holds": "Holding", "unsure": "[[unsure|Unsure]]", "absent": "[[absent|Absent]]"}
    for verdict_name, title in titles.items():
        if verdict_name in names:
            parts.append(markup(title + ": {}.", listed(names[verdict_name], most=3)))
    return joined(parts)


def gain_words(repair: Repair) -> str:
    """Return a repair's gain: a number where it is measured, and else only a range."""
    value, low, high = repair.gain
    if not value >= -1:
        return "an unknown amount"
    if repair.after.basis == "measured":
        before, after = repair.before.accuracy, repair.after.accuracy
        if math.isclose(value, after - before):  # it stands beside the two, which are rounded
            value = round(after, 2) - round(before, 2)
        return points(value, "+.0f")
    return f"{points(low, '+.0f').split()[0]} to {points(high, '+.0f')}"


def next_steps(summary: Summary) -> list[NextStep]:
    """Return what is worth doing about a new domain, the most worthwhile first."""
    report, evidence = summary.report, summary.report.evidence
    if summary.domain is None or evidence is None:
        return []
    steps, where = [], [summary.study.name, summary.domain]
    if report.basis == "estimated" and not report.share.high - report.share.low <= _NARROW:
        text = markup(
            "Label {} images, which measure the accuracy and help a repair.", USUAL_SAMPLE
        )
        words = ["cas", "label", *where, "--draw", str(USUAL_SAMPLE), "-o", "labels.csv"]
        steps.append(NextStep("label", text, shlex.join(words)))
    if report.accuracy < _ROOM_FOR_REPAIR and summary.may_be_repaired:
        words = ["cas", "repair", *where, "--learner", summary.learner.original_id]
        text = markup("Try a [[repair]], which takes seconds.")
        steps.append(NextStep("repair", text, shlex.join(words)))
    if summary.better_reference:
        template = (
            "Build on the network <b>{}</b> instead: a linear probe on it is estimated at {:.0%} "
            "or more here."
        )
        steps.append(NextStep("backbone", markup(template, *summary.better_reference)))
    if summary.failures:
        names = listed(each.name for each in summary.failures)
        text = markup("Collect training images of {} like those in {}.", names, summary.domain)
        steps.append(NextStep("collect", text))
    return steps


def _is_rough(report: ClassReport) -> bool:
    return report.evidence is not None and not report.counted.all()


def _model(summary: Summary) -> Markup:
    label = markup("<b>{}</b>", summary.labels[summary.learner.id])
    if summary.has_star:
        return markup('<span class="cas-star">[[model to take|★]]</span>&nbsp;{}', label)
    return label


def _for_the_domain(summary: Summary) -> Markup:
    report = summary.report
    figure = accuracy_words(report)
    if summary.failures and summary.failures[0].recall < report.accuracy - _NOTABLE_GAP:
        worst, word = summary.failures[0], "about" if _is_rough(report) else "only"
        figure += markup(", but {} {:.0%} on <b>{}</b>", word, worst.recall, worst.name)
    opening = "For <b>{}</b>, take {}: {}." if summary.has_rivals else "On <b>{}</b>, {} is {}."
    return markup(opening, summary.domain, _model(summary), figure)


def _without_a_figure(summary: Summary) -> Markup:
    if summary.report.evidence is None:
        return markup("There is no figure for <b>{}</b> yet.", summary.domain)
    if summary.has_rivals:
        template = "On <b>{}</b>, we cannot tell without labels. The sources favour {}."
    else:
        template = "On <b>{}</b>, we cannot tell without labels how {} does."
    return markup(template, summary.domain, _model(summary))


def _for_any_domain(summary: Summary) -> Markup:
    template = "{} is {:.0%} accurate on its [[source|source domains]]."
    if summary.has_rivals:
        template = "The sources favour {}, which is {:.0%} accurate on them."
    return markup(template, _model(summary), summary.report.accuracy)


def _expectation(summary: Summary) -> Markup:
    """Return what the same way of choosing reached on held-out domains."""
    record = summary.track_record
    if not record:
        return markup("How it does on a new domain has not been tested.")
    ends = dict.fromkeys([min(record, key=record.__getitem__), max(record, key=record.__getitem__)])
    figures = Markup(" to ").join(markup("<b>{:.0%}</b> ({})", record[x], x) for x in ends)
    return markup("On [[held-out]] domains, models chosen in this way reached {}.", figures)
