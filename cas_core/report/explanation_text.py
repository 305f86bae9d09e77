"""Why a class falls, in sentences."""

from math import isnan

from cas_core.analysis.circuits.explanation import Explanation
from cas_core.report.markup import Markup, counted, joined, markup


def finding(found: Explanation) -> Markup:
    about = "an estimated " * found.estimated
    figures = found.domain, found.name, found.source_recall, about, found.before["recall"]
    if found.verdict == "no fall":
        held = "On <b>{0}</b>, <b>{1}</b> holds up: {3}{4:.0%} recall, and {2:.0%} on the sources."
        return markup(held, *figures)
    fall = markup("On <b>{}</b>, <b>{}</b> falls from {:.0%} to {}{:.0%} recall", *figures)
    units, back = f"{found.count:,} of {found.width:,} units", found.brought_back()
    if found.verdict == "spread thin":
        little = f"only {back:.0%} of it" if back >= 0.005 else "none of it"
        thin = "{}. The fall is <b>spread thin</b>: restoring {} brings back {}."
        return markup(thin, fall, units, little)
    share = "all" if back >= 0.995 else f"{back:.0%}"
    false = found.after["false_positive_rate"]
    cost = f", with {false:.0%} false positives" if found.is_costly else ""
    return markup("{}. Restoring <b>{}</b> brings back {} of the fall{}.", fall, units, share, cost)


def restored_in_short(found: Explanation) -> Markup:
    """For a class that falls."""
    false = found.after["false_positive_rate"]
    return markup(
        "[[restore test|Restoring]] {} undoes {}<b>{:.0%}</b>{}.",
        counted(found.count, "unit"),
        "about " * found.estimated,
        min(max(0.0, found.brought_back()), 1),
        f", with {false:.0%} false positives" if found.is_costly else "",
    )


def changes(found: Explanation) -> Markup:
    lost, gained = found.that_were("lost"), found.that_were("gained")
    verbs = {
        "has <b>lost</b> {}": lost,
        "has <b>gained</b> {} for rivals": gained,
    }
    parts = [
        markup(verb + ", with a [[share]] of {:.0%}", counted(len(x), "unit"), x["share"].sum())
        for verb, x in verbs.items()
        if len(x)
    ]
    rival = markup("It is most often taken for <b>{}</b>.", found.learner.classes[found.rival])
    return joined([markup("It {}.", Markup(", and ").join(parts)) if parts else "", rival])


def restoring(found: Explanation) -> Markup:
    before, after = found.before, found.after
    result = markup(
        "Chosen on one half of its {:,.0f} images and [[restore test|restored]] on the other, {} "
        "recall to {:.0%}; as many random ones, to {:.0%}.",
        found.images,
        counted(found.count, "unit takes", "units take"),
        after["recall"],
        after["random_recall"],
    )
    false = markup(
        "False positives then go from {:.0%} to {:.0%} of the other classes' images.",
        before["false_positive_rate"],
        after["false_positive_rate"],
    )
    return joined([result, "" if isnan(after["false_positive_rate"]) else false])


def caveat(found: Explanation) -> Markup:
    diagnosis = markup(
        "This is a <b>diagnosis</b>, not a repair: it needs each image's class, and only shifts "
        "the logits."
    )
    estimate = markup(
        "It is <b>[[estimated]]</b>: a second opinion stands in for the labels of {}.", found.domain
    )
    return joined([diagnosis, estimate if found.estimated else ""])
