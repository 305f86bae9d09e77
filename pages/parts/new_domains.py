"""For pages about one new domain: its box in the sidebar, and the run that an estimate lacks."""

import streamlit as st

from cas_core.display.text import markdown_text
from cas_core.runs.repairing import lacking
from cas_core.study.domains import default_domain, new_domains
from cas_core.study.learner import Learner
from pages.parts.activity import offer
from pages.parts.controls import target_box
from pages.parts.links import bound, change, link
from pages.parts.selection import Selection
from pages.parts.widgets import note


def domain_box(chosen: Selection) -> None:
    """Choose the new domain. One that this fold trained on leads to the fold that holds it out."""
    study, names = chosen.study, new_domains(chosen.study)

    def choose(name: str) -> None:
        change(chosen, target=_home(chosen, name), domain=name)

    st.selectbox(
        "Domain",
        [*names, chosen.no_domain],
        format_func=lambda name: name if name in names else "The sources",
        **bound("domain", chosen.domain or chosen.no_domain, choose),
    )
    if len(study.folds) > 1 and chosen.domain != chosen.fold.name:
        target_box(chosen)


def fold_or_domain_box(chosen: Selection) -> None:
    """Choose the domain or, until a folder is assessed and so each has its own, the fold."""
    if chosen.study.assessed:
        domain_box(chosen)
    else:
        target_box(chosen)


def link_to_domain(chosen: Selection, page: str, words: str) -> None:
    """Link from the sources to a new domain, if the study has one. `words` takes its name."""
    if domain := default_domain(chosen.study):
        label = words.format(markdown_text(domain))
        link(chosen, page, label, target=_home(chosen, domain), domain=domain)


def offer_judging(chosen: Selection, learner: Learner) -> bool:
    """Offer the run that an estimate and a repair still need, and return whether there is one."""
    request = lacking(chosen.study, learner, chosen.domain) if chosen.domain else None
    if request is None:
        return False
    words = "This takes one more pass over the images, in which nothing is trained."
    if not chosen.study.references:
        words = "Two [[reference|references]] must first see the images (a download of 900 MB)."
    note(words)
    offer(chosen.workspace, [request], "Measure it")
    return True


def _home(chosen: Selection, domain: str) -> str:
    return next((x for x in chosen.study.folds if x.target == domain), chosen.fold).name
