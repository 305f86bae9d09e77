"""A study in a few lines of HTML, as a notebook shows it. It compares no circuit."""

from contextlib import suppress

from cas_core.analysis.models.briefing import Briefing
from cas_core.analysis.models.choice import choice_in
from cas_core.analysis.models.scores import measured
from cas_core.errors import Undefined
from cas_core.report import advice
from cas_core.report.markup import Markup, joined, message
from cas_core.report.rendering import render, table
from cas_core.study.damage import damage_notice
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader

_COLUMNS = {
    "Held out": "",
    "Models": ",",
    "First choice, from the sources": "",
    "Source accuracy": ".1%",
    "Held-out accuracy": ".1%",
}


def summary_html(study: StudyReader) -> str:
    verdict, folds = _verdict(Briefing(study)), table(_COLUMNS, map(_row, study.folds))
    damage = damage_notice(study)
    return str(render("summary.html", study=study, verdict=verdict, folds=folds, damage=damage))


def _verdict(briefing: Briefing) -> Markup:
    try:
        return joined([advice.verdict(briefing), advice.ties(briefing)])
    except Undefined as missing:
        return message(missing)


def _row(fold: FoldResults) -> tuple[object, ...]:
    with suppress(Undefined):
        best = choice_in(fold).learner
        held_out = measured([best], Learner.target_accuracy)["value"].iloc[0]
        return fold.name, len(fold.learners), best.id, best.source_accuracy(), held_out
    return fold.name, len(fold.learners), "–", None, None
