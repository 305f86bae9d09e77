"""For pages about one new domain: its box in the sidebar, and the run that an estimate lacks."""

from contextlib import suppress

import streamlit as st

from cas_core.analysis.classes.new_domains import default_domain, new_domains
from cas_core.analysis.models.domain_choice import candidates
from cas_core.errors import Undefined
from cas_core.figures.text import markdown_text
from cas_core.jobs.repair import lacking
from cas_core.study.pools import NO_TARGET
from pages.parts.shell.activity import offer
from pages.parts.shell.controls import target_box
from pages.parts.shell.links import bound, change, link
from pages.parts.shell.selection import Selection
from pages.parts.widgets.text import notice


def domain_box(chosen: Selection) -> None:
    """A domain that this fold trained on leads to the fold that holds it out."""
    study, names = chosen.study, new_domains(chosen.study)

    def choose(name: str) -> None:
        change(chosen, target=_home(chosen, name), domain=name)

    st.selectbox(
        "Domain",
        list(dict.fromkeys([*names, NO_TARGET])),
        format_func=lambda name: name if name in names else "The sources",
        **bound("domain", chosen.domain or NO_TARGET, choose),
    )
    if len(study.folds) > 1 and (chosen.domain is None or chosen.domain != chosen.fold.name):
        target_box(chosen)


def fold_or_domain_box(chosen: Selection) -> None:
    """Until a folder is assessed, each new domain has a fold of its own."""
    (domain_box if chosen.study.assessed else target_box)(chosen)


def link_to_domain(chosen: Selection, page: str, words: str) -> None:
    """From the sources to a new domain, if the study has one. `words` takes its name."""
    if domain := default_domain(chosen.study, chosen.fold):
        label = words.format(markdown_text(domain))
        link(chosen, page, label, target=_home(chosen, domain), domain=domain)


def offer_features(chosen: Selection, why: str) -> bool:
    """Whether a run can measure features that the study lacks. If so, say `why` and offer it."""
    if chosen.domain is None:
        return False
    learners = {chosen.learner.id: chosen.learner}
    with suppress(Undefined):
        learners |= {each.id: each for each in candidates(chosen.study, chosen.domain)}
    if request := lacking(chosen.study, list(learners.values()), chosen.domain):
        with st.container(horizontal=True, vertical_alignment="center"):
            notice("{} One pass over the images measures them, and nothing is trained.", why)
            offer(chosen.workspace, [request], "Measure the features")
    return request is not None


def _home(chosen: Selection, domain: str) -> str:
    return next((x for x in chosen.study.folds if x.target == domain), chosen.fold).name
