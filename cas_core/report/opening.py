"""The report's first page: the tour's story, for a reader who knows none of the field's words.

It follows the worst class from its pictures, by its drift, its concepts and the attention maps, to
the repair. Recall, margins, circuits and CAS are left to the sections behind it.
"""

from contextlib import suppress

from cas_core.attention.columns import Column, twin_columns
from cas_core.attention.grid import OPACITY, Block, Heading, Tile, column_tiles, grid_html
from cas_core.attention.maps import map_sheet
from cas_core.circuits.cards import UnitCard, cards_html, story_cards
from cas_core.circuits.explanation import Explanation
from cas_core.circuits.response import Response, faithful_k
from cas_core.display.text import Markup, counted, joined, listed, markup, render
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import class_report
from cas_core.estimates.references import files_of
from cas_core.report import cards, sentences
from cas_core.report.summary import Summary, wrong_images
from cas_core.settings.measurements import Setting
from cas_core.study.pictures import Picture, pictures_in, readable, shown_pixels

_CUES, _MAPS_ACROSS = 3, 9  # that fit across the page
_NOTABLE_LOSS = 0.05  # of a class's recall
_WEAKENED = 0.9  # a class's cell of R, above which its cues are about as strong as ever


def opening_page(summary: Summary, setting: Setting, images: bool) -> Markup:
    """Return the first page. Without `images` it holds no picture."""
    story = None
    with suppress(Undefined):  # the verdict gives the reason
        fall = cards.featured_fall(summary)
        story = render(
            "story.html",
            summary=summary,
            images=images,
            sureness=_sureness(summary),
            other_classes=_other_classes(summary),
            fall=fall,
            why=_why(fall, images) if fall else None,
            looks=_where_it_looks(summary, setting) if images and summary.failures else None,
            repaired_classes=_repaired_classes(summary),
            sentences=sentences,
            cards=cards,
        )
    return render("opening.html", summary=summary, verdict=sentences.verdict(summary), story=story)


def compared_columns(summary: Summary, setting: Setting) -> list[Column]:
    """Return the models whose maps a report shows: its own, and any CIRL or ERM twin of that."""
    learner = summary.learner
    twins = twin_columns(summary.fold, learner, setting)
    if any(column.learner.id == learner.id for column in twins):
        return twins
    return [Column(learner, summary.labels[learner.id])]


def pictures_of(summary: Summary, domain: str, ids: list[int]) -> list[Picture]:
    """Return those of a domain's images with these ids that can be read."""
    files = files_of(summary.study, summary.learner, domain).drop_duplicates("id")
    rows = files.set_index("id", drop=False).loc[ids]
    return readable(pictures_in(summary.study, summary.learner, rows), summary.learner, len(rows))


def _sureness(summary: Summary) -> Markup:
    report = summary.report
    if summary.reason or report.basis == "sources":
        return sentences.sureness(summary)
    grounds = "Its accuracy is [[measured]] on {}"
    if report.basis == "estimated":
        grounds = "Its accuracy is [[estimated]] without labels, by two larger networks on {}"
    interval = markup(
        grounds + ", and very likely lies between {:.0%} and {:.0%}.",
        counted(report.images, "image"),
        report.share.low,
        report.share.high,
    )
    return joined([interval, sentences.unknown_sentence(report)])


def _other_classes(summary: Summary) -> Markup:
    if summary.reason or summary.domain is None:
        return sentences.other_classes(summary)
    names = summary.report.classes.groupby("verdict")["class"].agg(list).to_dict()
    templates = {
        "holds": "It does well on {}.",
        "unsure": "We cannot yet say for {}.",
        "absent": "There is no image of {}.",
    }
    parts = [] if summary.failures else [markup("No class is shown to [[fails|fail]].")]
    parts += [markup(templates[x], listed(names[x], most=3)) for x in templates if x in names]
    return joined(parts)


def _why(fall: Explanation, images: bool) -> Markup:
    """A unit is called a cue. One that has neither a name nor pictures would say nothing."""
    parts = [markup("The model knows <b>{}</b> by visual cues.", fall.name)]
    left = Response([fall.head], faithful_k([fall.head])).matrix[fall.cls, fall.cls]
    if left < _WEAKENED:
        template = "In {} they are <b>{:.0%}</b> as strong as in the images that it learned from."
        parts.append(markup(template, fall.domain, max(left, 0)))
    shown = story_cards(fall, images, fall.telling[:_CUES])
    cues = [_as_cue(card, fall) for card in shown if card.is_named or card.crops]
    if cues:
        parts.append(markup("Here are some that cost it."))
    if any(cue.is_named for cue in cues):
        parts.append(markup("Their names are a machine's guesses."))
    return markup("<p>{}</p>{}", joined(parts), cards_html(cues))


def _as_cue(card: UnitCard, fall: Explanation) -> UnitCard:
    effect = "fades in {}" if card.change == "lost" else "misleads it in {}"
    return card._replace(
        title=card.title if card.is_named else "a cue with no name",
        remark=markup(f"<span>{effect}</span>", fall.domain),
        is_shortcut=False,
    )


def _where_it_looks(summary: Summary, setting: Setting) -> Markup | None:
    """Return the worst class's wrong images beside their maps, if those can be drawn."""
    worst, domain = summary.failures[0], str(summary.domain)
    try:
        columns = compared_columns(summary, setting)
        wrong = wrong_images(summary.report, worst, _MAPS_ACROSS // (len(columns) + 1))
        pictures = pictures_of(summary, domain, [image for image, _ in wrong])
        sheet = map_sheet(summary.study, columns, pictures, worst.number)
        reports = [class_report(summary.study, each.learner, domain) for each in columns]
    except CasError:
        return None
    if not pictures:
        return None
    about = "≈" if summary.report.has_estimated_classes else ""
    headings = [Heading(domain, "")]
    for column, report in zip(columns, reports, strict=True):
        recall = report.classes["recall"][worst.number]
        headings.append(Heading(column.title, f"{about}{recall:.0%} right"))
    caption = f"{worst.name}?" if about else worst.name
    originals = [Tile(pixels, caption) for pixels in shown_pixels(pictures, summary.learner)]
    maps = [
        [tile._replace(value="") for tile in column_tiles(sheet, number)]
        for number in range(len(columns))
    ]
    blocks = [Block(headings, [row]) for row in zip(originals, *maps, strict=True)]
    words = markup(
        "Bright regions speak for <b>{}</b>. Under each map is the model's answer.", worst.name
    )
    if len(columns) > 1:
        words += markup(" CIRL was trained to ignore an image's style, and ERM in the plain way.")
    return markup("<p>{}</p>{}", words, grid_html(blocks, OPACITY))


def _repaired_classes(summary: Summary) -> Markup:
    """Return what an advised repair is measured to do for the worst class, and at whose cost."""
    try:
        repair, objection = summary.repair
    except Undefined:
        return Markup()
    if objection or repair.after.has_estimated_classes:
        return Markup()
    rows = repair.classes.dropna(subset=["before", "after"])
    losses = rows["before"] - rows["after"]
    told = [*summary.at_risk[:1], *losses[losses >= _NOTABLE_LOSS].nlargest(1).index]
    template = "It takes <b>{}</b> from {:.0%} to <b>{:.0%}</b>."
    return joined(
        markup(template, *rows.loc[number, ["class", "before", "after"]])
        for number in dict.fromkeys(told)
        if number in rows.index
    )
