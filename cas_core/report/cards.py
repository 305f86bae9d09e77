"""The summary's parts as HTML, for the overview and the report. Each stands without images too."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cas_core.circuits.cards import UnitCard, story_cards
from cas_core.circuits.explanation import Explanation, explanation
from cas_core.display.text import Markup, markup, message, render, table
from cas_core.display.theme import jpeg_url
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import ClassFigures
from cas_core.report.sentences import NOTABLE_UNKNOWN, gain_words
from cas_core.report.summary import Summary, wrong_images
from cas_core.study.pictures import SHOWN_SIDE, THUMBNAIL_SIDE, thumbnails

CARD_STYLE = Path(__file__).with_name("cards.css").read_text(encoding="utf-8")

_WRONG_IMAGES, _IN_A_STRIP = 4, 9
_MOST_RIVALS = 8
_DECIDING = {"labels": "Accuracy", "estimate": "Estimated accuracy", "sources": "Source accuracy"}


def domains_title(summary: Summary) -> Markup:
    """Return the heading of the `domains_card`."""
    if summary.featured is None:
        return markup("Accuracy in each [[domain]]")
    return markup("Accuracy on {} in each [[domain]]", summary.learner.classes[summary.featured])


def domains_card(summary: Summary, images: bool = True) -> Markup:
    """Return one class's pictures in each domain, over its recall there."""
    tiles = [
        (x, _pictures(summary, x.domain, x.images, SHOWN_SIDE) if images else [])
        for x in summary.tiles
    ]
    return render("cards/domains.html", tiles=tiles, new=summary.domain)


def failure_card(summary: Summary, weak: ClassFigures, images: bool = True) -> Markup:
    """Return one class's recall and its commonest mistake, with some of the wrong images."""
    wrong = wrong_images(summary.report, weak, _WRONG_IMAGES) if images else []
    pictures = [
        (answer, picture)
        for image, answer in wrong
        for picture in _pictures(summary, _domain_of(summary, image), [image])
    ]
    estimated = summary.report.has_estimated_classes
    return render("cards/failure.html", weakness=weak, pictures=pictures, estimated=estimated)


def unknown_strip(summary: Summary) -> Markup:
    """Return pictures of the images that are of no known class, if there are notably many."""
    report = summary.report
    if summary.reason or not report.unknown_share >= NOTABLE_UNKNOWN:
        return Markup()
    ids = sorted(set(report.ids[report.unknown].tolist()))[:_IN_A_STRIP]
    return _strip(summary, ids, "An image of no known class")


def collect_strip(summary: Summary) -> Markup:
    """Return pictures of the failing classes' wrong images, which show what training lacks."""
    each = _IN_A_STRIP // max(len(summary.shown), 1)
    ids = [image for x in summary.shown for image, _ in wrong_images(summary.report, x, each)]
    return _strip(summary, ids, "An image that the model gets wrong")


def repair_title(summary: Summary) -> Markup:
    """Return the heading of the `repair_card`."""
    return markup("What the [[repair]] gained" if summary.repaired else "What a [[repair]] gains")


def repair_card(summary: Summary) -> Markup:
    """Return a repair's gain and its effect on the sources, or why there is none."""
    try:
        repair, objection = summary.repair
    except Undefined as missing:
        reason = message(missing) if summary.study.can_grow else "It needs the images and weights."
        return markup('<p class="cas-aside">Not known. {}</p>', reason)
    if objection:
        return markup('<p class="cas-aside">None is advised. {}</p>', message(objection))
    rows = [("The sources", *repair.source_accuracies)]
    if repair.after.basis == "measured":
        rows.insert(0, (str(summary.domain), repair.before.accuracy, repair.after.accuracy))
    return render("cards/repair.html", repair=repair, gain=gain_words(repair), rows=rows)


def rivals_table(summary: Summary) -> Markup:
    """Return the accuracies that chose the model, the best first."""
    choice = summary.choice
    if choice is None or len(choice.accuracies) < 2:
        return Markup()
    star = "★ " if summary.has_star else ""
    rows = [
        (star + summary.labels[key] if key == choice.learner.id else summary.labels[key], accuracy)
        for key, accuracy in choice.accuracies.head(_MOST_RIVALS).items()
    ]
    return table({"Model": "", _DECIDING[choice.by]: ".1%"}, rows)


def featured_fall(summary: Summary) -> Explanation | None:
    """Return the explanation of the worst failing class that did better in the sources."""
    for failure in summary.shown if summary.domain else ():
        with suppress(Undefined):
            found = explanation(summary.study, summary.learner, str(summary.domain), failure.number)
            if found.falls:
                return found
    return None


def telling_cards(fall: Explanation, count: int, images: bool = True) -> list[UnitCard]:
    """Return cards for the units that the story's sentence tells of, and at most `count`."""
    return story_cards(fall, images, fall.told[:count])


def _strip(summary: Summary, ids: Sequence[int], description: str) -> Markup:
    pictures = _pictures(summary, str(summary.domain), ids)
    tags = Markup().join(Markup('<img alt="{}" src="{}">').format(description, x) for x in pictures)
    return Markup('<div class="cas-strip">{}</div>').format(tags) if pictures else Markup()


def _domain_of(summary: Summary, image: int) -> str:
    learner = summary.learner
    homes = (name for name in learner.fold.sources if image in learner.predictions(name).ids)
    return summary.report.domain or next(homes)


def _pictures(
    summary: Summary, domain: str, ids: Sequence[int], side: int = THUMBNAIL_SIDE
) -> list[str]:
    """Return thumbnails as data URLs, or none where the images are not at hand."""
    try:
        return list(map(jpeg_url, thumbnails(summary.study, summary.learner, domain, ids, side)))
    except CasError:
        return []
