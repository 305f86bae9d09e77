"""The summary that a selection stands for, and the selection that follows a summary."""

from contextlib import suppress
from dataclasses import replace

from cas_core.circuits.head_units import head_units
from cas_core.errors import Undefined
from cas_core.report.summary import Summary, summary_of
from pages.parts.selection import Selection, select


def summary_for(chosen: Selection) -> Summary:
    """Return the summary of the selection's domain or, with none, of its fold's sources."""
    if chosen.domain:
        return summary_of(chosen.study, chosen.domain)
    return summary_of(chosen.study, None, chosen.fold.name)


def following(chosen: Selection, summary: Summary) -> Selection:
    """Return the selection on a summary's model and domain, with the setting kept."""
    params = {name: str(value) for name, value in chosen.setting.model_dump().items()} | {
        "target": summary.fold.name,
        "learner": summary.learner.id,
        "domain": summary.domain or chosen.no_domain,
    }
    return select(chosen.study, params)


def falling_domain(chosen: Selection) -> str | None:
    """Return the new domain in a chosen pair of domains or, with no pair, the selection's own."""
    if chosen.chosen_pair is None:
        return chosen.domain
    return next((x for x in reversed(chosen.chosen_pair) if x not in chosen.fold.sources), None)


def opened_on_a_fall(chosen: Selection) -> Selection:
    """Return the selection on the worst class or, if none fails, on the one that falls most."""
    domain = falling_domain(chosen)
    if not domain or chosen.chosen_class is not None or chosen.shown_class is not None:
        return chosen
    worst = chosen.worst_class(domain)
    if worst is None:
        with suppress(Undefined):
            worst = head_units(chosen.study, chosen.learner, domain).worst_class
    return replace(chosen, shown_class=worst)
