"""The briefing's parts as HTML, for the overview and the report. Each stands without images."""

from collections.abc import Sequence
from pathlib import Path

from cas_core.analysis.classes.failures import FEWEST_OF_A_CLASS, Weakness, wrong_images
from cas_core.analysis.models.briefing import Briefing
from cas_core.analysis.models.trials import Hits, TrackRecord
from cas_core.errors import CasError, Undefined
from cas_core.figures.urls import jpeg_url
from cas_core.metrics.refitting import Declined
from cas_core.report.advice import points
from cas_core.report.markup import Markup, markup, message
from cas_core.report.rendering import render, table
from cas_core.study.pictures import thumbnails

STYLE = Path(__file__).with_name("cards.css").read_text(encoding="utf-8")

_WRONG_IMAGES = 4
_MOST_RIVALS = 8
_NO_WEIGHTS = "A repair needs the images and the weights."


def domains_title(briefing: Briefing) -> Markup:
    if briefing.featured is None:
        return markup("Accuracy in each [[domain]]")
    return markup("Accuracy on {} in each [[domain]]", briefing.learner.classes[briefing.featured])


def domains_card(briefing: Briefing, images: bool = True) -> Markup:
    """One class in each domain, over its recall there."""
    tiles = [
        (each, _pictures(briefing, each.domain, each.images) if images else [])
        for each in briefing.across_domains
    ]
    return render("cards/domains.html", tiles=tiles, new=briefing.domain)


def failure_card(briefing: Briefing, weakness: Weakness, images: bool = True) -> Markup:
    wrong = wrong_images(briefing.outlook, weakness, _WRONG_IMAGES) if images else []
    pictures = [(x, uri) for x in wrong for uri in _pictures(briefing, x.domain, [x.image])]
    estimated = briefing.basis == "estimated"
    return render("cards/failure.html", weakness=weakness, pictures=pictures, estimated=estimated)


def repair_title(briefing: Briefing) -> Markup:
    return markup("What the [[repair]] gained" if briefing.repaired else "What a [[repair]] gains")


def repair_card(briefing: Briefing) -> Markup:
    try:
        found = briefing.repair
    except Declined as why:
        return markup('<p class="cas-aside">None is advised. {}</p>', message(why))
    except Undefined as missing:
        reason = _NO_WEIGHTS if briefing.study.is_abridged else message(missing)
        return markup('<p class="cas-aside">Not known. {}</p>', reason)
    worst = found.classes.loc[briefing.at_risk[:1]]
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


def rivals_table(briefing: Briefing) -> Markup:
    """What decided a choice for a domain. Empty where the sources did."""
    if (choice := briefing.domain_choice) is None:
        return Markup()
    robust = briefing.source_choice.learner.id if briefing.source_choice else None
    marks = {robust: "most robust", choice.learner.id: "★ take"}
    title = "Accuracy on that half" if choice.by == "labels" else "Estimated accuracy"
    rows = (
        (briefing.labels[key], marks.get(key, ""), score)
        for place, (key, score) in enumerate(choice.scores.items())
        if place < _MOST_RIVALS or key in marks
    )
    return table({"Model": "", "Advice": "", title: ".1%"}, rows)


def _pictures(briefing: Briefing, domain: str, ids: Sequence[int]) -> list[str]:
    """As data URLs; none where the images are not at hand."""
    try:
        found = thumbnails(briefing.study, briefing.learner, domain, ids)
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
