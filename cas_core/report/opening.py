"""The report's first page, for a reader who reads no other, and how its figures were worked out."""

from contextlib import suppress

from cas_core.analysis.classes.failures import FAILS_BELOW, FEWEST_OF_A_CLASS
from cas_core.analysis.models.briefing import Briefing
from cas_core.errors import Undefined
from cas_core.jobs.explaining import suspects
from cas_core.report import advice, cards, explanation_text, why_card
from cas_core.report.gaps import gaps_of
from cas_core.report.markup import Markup
from cas_core.report.rendering import render

_UNITS = 3


def first_page(briefing: Briefing, images: bool) -> Markup:
    story = None
    with suppress(Undefined):  # the verdict gives the reason
        story = _story(briefing, images)
    return render(
        "opening.html", briefing=briefing, advice=advice, story=story, gaps=gaps_of(briefing)
    )


def method(briefing: Briefing, images: bool) -> Markup:
    return render(
        "method.html",
        briefing=briefing,
        images=images,
        choice=advice.how_it_was_chosen(briefing),
        fails_below=FAILS_BELOW,
        fewest=FEWEST_OF_A_CLASS,
        fall=why_card.featured_fall(briefing),
        why=why_card,
        gaps=gaps_of(briefing),
    )


def _story(briefing: Briefing, images: bool) -> Markup:
    fall = why_card.featured_fall(briefing)
    units = suspects(briefing.study, fall, fall.leading(_UNITS), images) if fall else []
    return render(
        "story.html",
        briefing=briefing,
        images=images,
        fall=fall,
        suspects=[each for each in units if each.before or each.after],
        advice=advice,
        cards=cards,
        why=why_card,
        explanation_text=explanation_text,
    )
