"""For pages about one new domain: its box in the sidebar, and the run that an estimate lacks.

The form that assesses a folder of new images.
"""

from contextlib import suppress

import streamlit as st

from cas_core.data.files import locate
from cas_core.display.text import markdown_text, message
from cas_core.errors import CasError, Undefined
from cas_core.estimates.repair import lacking
from cas_core.ranking.choice import candidates
from cas_core.runs.assessing import check_assessment
from cas_core.settings.requests import AssessRequest
from cas_core.study.domains import default_domain, new_domains
from cas_core.study.pools import NO_TARGET
from pages.parts.activity import offer
from pages.parts.controls import target_box
from pages.parts.forms import reading_choices
from pages.parts.links import bound, change, link
from pages.parts.selection import Selection
from pages.parts.widgets import notice, warning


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


def folder_form(chosen: Selection) -> AssessRequest | None:
    """Gives what its button would start."""
    row = st.container(horizontal=True, vertical_alignment="bottom")
    folder = row.text_input("A folder of new images", placeholder="/path/to/images").strip()
    name = row.text_input("Name", placeholder="The folder's", width=140).strip()
    if not folder:
        return None
    try:
        request = AssessRequest(study=chosen.study.name, folder=folder, name=name or None)
        check_assessment(chosen.study, request)
        request = request.replace(**reading_choices(locate(folder), "assess"))
    except CasError as error:
        warning("{}", message(error))
        return None
    with row:
        offer(chosen.workspace, [request], "Assess it")
    return request
