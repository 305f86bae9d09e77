"""The form that assesses a folder of new images."""

import streamlit as st

from cas_core.data.locate import locate
from cas_core.errors import CasError
from cas_core.jobs.planning.assess import check_assessment
from cas_core.report.markup import message
from cas_core.spec.requests.assessing import AssessRequest
from pages.parts.shell.activity import offer
from pages.parts.shell.selection import Selection
from pages.parts.widgets.reading import reading_choices
from pages.parts.widgets.text import warning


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
