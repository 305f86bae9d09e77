"""The summary's parts as HTML, for the overview and the report. Each stands without images.

Why the summary's weakest class falls, in short, for the overview and the report.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cas_core.circuits.explanation import Explanation, explanation
from cas_core.display.text import Markup, markup, message, render, table
from cas_core.display.theme import jpeg_url
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import FEWEST_OF_A_CLASS, Weakness, wrong_images
from cas_core.estimates.repair import Declined
from cas_core.report.sentences import points
from cas_core.report.summary import Summary
from cas_core.report.trials import Hits, TrackRecord
from cas_core.study.pictures import thumbnails

CARD_STYLE = Path(__file__).with_name("cards.css").read_text(encoding="utf-8")

_WRONG_IMAGES = 4
_MOST_RIVALS = 8
_NO_WEIGHTS = "A repair needs the images and the weights."


def domains_title(summary: Summary) -> Markup:
    if summary.featured is None:
        return markup("Accuracy in each [[domain]]")
    return markup("Accuracy on {} in each [[domain]]", summary.learner.classes[summary.featured])


def domains_card(summary: Summary, images: bool = True) -> Markup:
    """One class in each domain, over its recall there."""
    tiles = [
        (each, _pictures(summary, each.domain, each.images) if images else [])
        for each in summary.across_domains
    ]
    return render("cards/domains.html", tiles=tiles, new=summary.domain)


def failure_card(summary: Summary, weakness: Weakness, images: bool = True) -> Markup:
    wrong = wrong_images(summary.class_report, weakness, _WRONG_IMAGES) if images else []
    pictures = [(x, uri) for x in wrong for uri in _pictures(summary, x.domain, [x.image])]
    estimated = summary.basis == "estimated"
    return render("cards/failure.html", weakness=weakness, pictures=pictures, estimated=estimated)


def repair_title(summary: Summary) -> Markup:
    return markup("What the [[repair]] gained" if summary.repaired else "What a [[repair]] gains")


def repair_card(summary: Summary) -> Markup:
    try:
        found = summary.repair
    except Declined as why:
        return markup('<p class="cas-aside">None is advised. {}</p>', message(why))
    except Undefined as missing:
        reason = message(missing) if summary.study.can_grow else _NO_WEIGHTS
        return markup('<p class="cas-aside">Not known. {}</p>', reason)
    worst = found.classes.loc[summary.at_risk[:1]]
    worst = worst.loc[worst["images"] >= 2 * FEWEST_OF_A_CLASS, ["class", "before", "after"]]
    rows = [("All classes", found.before.accuracy, found.after.accuracy), *worst.to_numpy()]
    return render("cards/repair.html", found=found, gain=points(found.gain, "+.1f"), rows=rows)


def trust_card(record: TrackRecord | None) -> Markup:
    """How the advice from the sources alone fared."""
    if record is None:
        return markup('<p class="cas-aside">Not known: no [[held-out]] domain has results.</p>')
    claims = {
        "The model": _regret_words(record),
        "The classes": _hit_words(record.classes),
        "The confusions": _hit_words(record.pairs),
    }
    return render("cards/trust.html", claims=claims)


def rivals_table(summary: Summary) -> Markup:
    """What decided a choice for a domain. Empty where the sources did."""
    if (choice := summary.domain_choice) is None:
        return Markup()
    robust = summary.source_choice.learner.id if summary.source_choice else None
    marks = {robust: "most robust", choice.learner.id: "★ take"}
    title = "Accuracy on that half" if choice.by == "labels" else "Estimated accuracy"
    rows = (
        (summary.labels[key], marks.get(key, ""), score)
        for place, (key, score) in enumerate(choice.scores.items())
        if place < _MOST_RIVALS or key in marks
    )
    return table({"Model": "", "Advice": "", title: ".1%"}, rows)


def _pictures(summary: Summary, domain: str, ids: Sequence[int]) -> list[str]:
    """As data URLs; none where the images are not at hand."""
    try:
        found = thumbnails(summary.study, summary.learner, domain, ids)
    except CasError:
        return []
    return [jpeg_url(each) for each in found]


def _regret_words(record: TrackRecord) -> Markup:
    if not record.contested:
        return markup("There was no other to choose.")
    blind = points(record.blind_regret)
    if not record.regret:
        return markup("<b>No other did better;</b> a blind pick lost {}.", blind)
    doubt = "No better than a blind pick" if record.is_no_better_than_blind else ""
    figure = _stressed(doubt, points(record.regret))
    return markup("{} behind the best; a blind pick lost {}.", figure, blind)


def _hit_words(hits: Hits) -> Markup:
    if not hits.named:
        return markup("None was named, so there is nothing to check.")
    doubt = "Within chance" if hits.is_within_chance else ""
    figure = _stressed(doubt, f"{hits.found} of {hits.named}")
    return markup("{} were among the worst; chance gives {:.1f}.", figure, hits.by_chance)


def _stressed(doubt: str, figure: str) -> Markup:
    """Bad news comes first, and takes the bold from the figure."""
    return markup("<b>{}:</b> {}", doubt, figure) if doubt else markup("<b>{}</b>", figure)


def featured_fall(summary: Summary) -> Explanation | None:
    """Return the explanation of the class that falls most, if any class falls."""
    if summary.domain is None:
        return None
    with suppress(Undefined):
        found = explanation(summary.study, summary.learner, summary.domain)
        return found if found.falls else None
    return None


def title(found: Explanation) -> Markup:
    return markup("Why {} falls", found.name)
