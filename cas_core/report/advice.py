"""The briefing's sentences: the model to take, what fails, and how sure that is."""

from cas_core.analysis.classes.failures import FEWEST_OF_A_CLASS
from cas_core.analysis.models.briefing import Briefing
from cas_core.errors import Undefined
from cas_core.report.markup import Markup, counted, joined, listed, markup, message

_BADGES = {
    "measured": "[[measured|Measured]]",
    "estimated": "[[estimated|Estimated]]",
    "sources": "[[sources alone|From the sources alone]]",
}
_GROUNDS = {"labels": "by the labels of half of {}", "estimate": "by the estimate for {}"}


def verdict(briefing: Briefing) -> Markup:
    try:
        if briefing.domain is None:
            return _for_any_domain(briefing)
        return _without_a_figure(briefing) if briefing.reason else _for_the_domain(briefing)
    except Undefined as missing:
        return message(briefing.why_no_choice or missing)


def sureness(briefing: Briefing, with_choice: bool = True) -> Markup:
    """The evidence behind the verdict, in one line."""
    badge = markup(f'<span class="cas-basis {briefing.basis}">{_BADGES[briefing.basis]}</span>')
    if briefing.reason:
        return joined([badge if briefing.basis == "sources" else "", message(briefing.reason)])
    if briefing.basis == "sources":
        return joined([badge, _expectation(briefing)])
    _, low, high, images = briefing.accuracy
    words = "on {}" if briefing.basis == "measured" else "from {} without labels"
    figure = markup(
        f"{words}: {{:.0%}} to {{:.0%}} (90% interval).", counted(images, "image"), low, high
    )
    return joined([badge, figure, _how_chosen(briefing) * with_choice, _estimate_error(briefing)])


def chosen_on(briefing: Briefing) -> Markup:
    return markup(_GROUNDS.get(str(briefing.chosen_by), "from the sources alone"), briefing.domain)


def how_it_was_chosen(briefing: Briefing) -> Markup:
    if briefing.chosen_by is None:
        return message(briefing.why_no_choice or "")
    count = counted(len(briefing.rivals), "model")
    never = markup(" that never saw {}", briefing.domain) if briefing.domain else ""
    return markup("Among {}{}, {}. {}", count, never, chosen_on(briefing), ties(briefing))


def failures_title(briefing: Briefing) -> Markup:
    if briefing.basis == "sources":
        return markup("The weakest classes on the sources")
    if not briefing.failures:
        return markup("No class clearly fails. The weakest")
    verb = "likely to fail" if briefing.basis == "estimated" else "that fail"
    if (count := len(briefing.failures)) > len(briefing.shown):
        return markup("{} classes {}", count, verb.removeprefix("that "))
    return markup("Classes {}", verb)


def why_no_failures(briefing: Briefing) -> Markup:
    if briefing.reason:
        return markup("No class is named without a figure for {}.", briefing.domain)
    if briefing.signal_failed:
        signal = "[[recall]] on the sources" if briefing.basis == "sources" else "the estimate"
        return markup(
            "No class is named: on [[held-out]] domains, {} found the weak ones no better than "
            "chance.",
            markup(signal),
        )
    return markup("No class with {} images or more has a mistake.", FEWEST_OF_A_CLASS)


def ties(briefing: Briefing) -> Markup:
    choice = briefing.source_choice
    if briefing.chosen_by != "sources" or choice is None or len(choice.ranked) == 1:
        return Markup()
    tied, images = choice.tied, counted(choice.images, "validation image")
    if not tied:
        words = "Its lead over every other model is [[tied in robustness|beyond chance]] on {}."
        return markup(words, images)
    return markup(
        "{} {} [[tied in robustness|tied]] with it: {} cannot tell them apart.",
        listed(briefing.labels[each.id] for each in tied),
        "is" if len(tied) == 1 else "are",
        images,
    )


def _model(briefing: Briefing) -> Markup:
    star = '<span class="cas-star">[[model to take|★]]</span>&nbsp;' if briefing.chosen_by else ""
    return markup(star + "<b>{}</b>", briefing.labels[briefing.learner.id])


def _for_the_domain(briefing: Briefing) -> Markup:
    about = "about " * (briefing.basis == "estimated")
    opening = "For <b>{}</b>, take {}:" if briefing.chosen_by else "On <b>{}</b>, {} is"
    figure = markup("{}{:.0%} accurate", about, briefing.accuracy.value)
    if briefing.accuracy.is_rough:
        _, low, high, images = briefing.accuracy
        words = "anywhere from {:.0%} to {:.0%} accurate, going by {}"
        figure = markup(words, low, high, counted(images, "image"))
    elif worst := briefing.worst:
        figure += markup(", but {}{:.0%} on <b>{}</b>", about or "only ", worst.recall, worst.name)
    return markup(opening + " {}.", briefing.domain, _model(briefing), figure)


def _without_a_figure(briefing: Briefing) -> Markup:
    opening = markup("There is no confident figure for <b>{}</b>.", briefing.domain)
    if not briefing.chosen_by:
        return opening
    return markup("{} The sources favour {}.", opening, _model(briefing))


def _for_any_domain(briefing: Briefing) -> Markup:
    choice, record = briefing.source_choice, briefing.track_record
    if choice is None and len(briefing.rivals) == 1 and briefing.learner.record.added:
        words = "{} is {:.0%} accurate on its [[source|source domains]]."
        return markup(words, _model(briefing), briefing.accuracy.value)
    if choice is None:
        return message(briefing.why_no_choice or "No model can be recommended.")
    count = len(choice.ranked)
    if count > 1 and record and record.is_no_better_than_blind:
        words = "{} is the most [[recommended|robust]] of {} models, but on [[held-out]] domains "
        return markup(
            words + "that was no better a guide than a blind pick.", _model(briefing), count
        )
    place = (
        "as [[recommended|robust]] as any" if choice.is_level else "the most [[recommended|robust]]"
    )
    return markup(
        "{} {}, {}: {:.1%} accurate on its [[source|source domains]].",
        "The best so far is" if briefing.unseen else "Take",
        _model(briefing),
        markup(place + " of {} models", count) if count > 1 else "the only model with a score",
        briefing.accuracy.value,
    )


def _how_chosen(briefing: Briefing) -> Markup:
    if len(briefing.rivals) == 1 or not briefing.chosen_by:
        return Markup()
    ways = {
        "labels": "Chosen by the labels of other images.",
        "estimate": f"Chosen by {'this' if briefing.basis == 'estimated' else 'an'} estimate.",
        "sources": "Chosen from the sources alone.",
    }
    return Markup(ways[briefing.chosen_by])


def _estimate_error(briefing: Briefing) -> Markup:
    if briefing.basis != "estimated" or (record := briefing.estimate_record) is None:
        return Markup()
    domains = counted(record.domains, "held-out domain")
    words = "On {} it was off by {}."
    if briefing.interval_failed:
        words = "<b>But on {} it was off by {}.</b>"
    return markup(words, domains, points(record.error))


def points(share: float, form: str = ".1f") -> str:
    """A difference of two accuracies."""
    return f"{format(share, form.replace('f', '%')).removesuffix('%')} points".replace("-", "−")


def _expectation(briefing: Briefing) -> Markup:
    """What the same advice reached on held-out domains."""
    if (record := briefing.track_record) is None:
        return markup("How it does on a new domain has not been tested.")
    ends = (markup("<b>{:.0%}</b> ({})", x.accuracy, x.fold.target) for x in record.extremes)
    return markup(
        "{}On unseen domains, this way of choosing reached {}.",
        "Expect less. " * record.fell,
        Markup(" to ").join(ends),
    )
