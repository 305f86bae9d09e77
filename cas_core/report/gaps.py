"""What a study lacks for a briefing, and the runs that add it."""

from collections.abc import Iterator
from typing import NamedTuple

from cas_core.analysis.models.briefing import Briefing
from cas_core.analysis.models.missing_folds import complete_run, evidence_run, never_held_out
from cas_core.jobs.repair import lacking
from cas_core.report.markup import Markup, listed, markup
from cas_core.spec.requests.training import ExtendRequest


class Gap(NamedTuple):
    """Something that the study lacks."""

    text: Markup
    run: ExtendRequest | None  # what adds it, where anything can
    action: str


def gaps_of(briefing: Briefing) -> Iterator[Gap]:
    """A briefing on a domain offers no training: every further fold would learn from it."""
    if briefing.domain:
        if run := lacking(briefing.study, briefing.rivals, briefing.domain):
            words = "Estimates and [[repair|repairs]] need one more pass over the images."
            yield Gap(markup(words), run, "Measure what is missing")
        return
    if briefing.unseen:
        yield Gap(_lacks_model(briefing), complete_run(briefing), "Train on all domains")
    if never_held_out(briefing):
        yield Gap(_lacks_evidence(briefing), evidence_run(briefing), "Hold each one out")


def _lacks_model(briefing: Briefing) -> Markup:
    return markup(
        "This model was kept from {}. Once you no longer test on that, a model can learn from "
        "all {} domains.",
        listed(briefing.unseen),
        len(briefing.fold.catalog.domains),
    )


def _lacks_evidence(briefing: Briefing) -> Markup:
    missing = never_held_out(briefing)
    if not briefing.held_out_folds:
        return markup("No domain has been [[held-out|held out]], so this advice is untested.")
    return markup(
        "The evidence is partial: {} {} never been [[held-out|held out]].",
        listed(missing),
        "has" if len(missing) == 1 else "have",
    )
