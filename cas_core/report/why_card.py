"""Why the briefing's weakest class falls, in short, for the overview and the report."""

from contextlib import suppress

from cas_core.analysis.circuits.explanation import Explanation, explanation, worst_class
from cas_core.analysis.models.briefing import Briefing
from cas_core.errors import Undefined
from cas_core.jobs.explaining import suspects
from cas_core.report import explanation_text
from cas_core.report.markup import Markup, markup
from cas_core.report.rendering import render
from cas_core.study.reader import StudyReader

_UNITS = 4
_GLIMPSED = 2


def featured_fall(briefing: Briefing) -> Explanation | None:
    """Of the weakest class or, if that was as weak in the sources, of the one that falls most."""
    if briefing.domain is None or briefing.featured is None:
        return None
    question = briefing.study, briefing.learner, briefing.domain
    with suppress(Undefined):
        found = explanation(*question, briefing.featured)
        if found.verdict == "no fall":
            found = explanation(*question, worst_class(*question))
        return None if found.verdict == "no fall" else found
    return None


def title(found: Explanation) -> Markup:
    return markup("Why {} falls", found.name)


def card(study: StudyReader, found: Explanation, images: bool) -> Markup:
    shown = suspects(study, found, found.leading(_UNITS), images)
    return render("cards/why.html", found=found, suspects=shown, text=explanation_text)


def glimpse(study: StudyReader, found: Explanation) -> Markup:
    """The crops of its largest lost units or, if it lost none, of those that it gained."""
    change = "lost" if len(found.that_were("lost")) else "gained"
    units = found.units[found.units["change"] == change].head(_GLIMPSED)
    shown = suspects(study, found, units, images=True)
    restored = explanation_text.restored_in_short(found)
    return render("cards/glimpse.html", found=found, change=change, shown=shown, restored=restored)
