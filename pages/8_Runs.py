"""Start runs, follow them, and look after studies. It needs no study."""

import streamlit as st

from cas_core.jobs.execution.status import all_runs
from cas_core.store.workspace import Workspace
from pages.parts.shell.access import read_only
from pages.parts.shell.frame import section, set_up
from pages.parts.shell.links import bound, navigation
from pages.parts.views.runs.form import new_run_form
from pages.parts.views.runs.progress import run_progress
from pages.parts.views.runs.study_list import study_list

set_up("Runs")
navigation("Runs", {n: v for n, v in st.query_params.items() if n not in ("view", "run")})
workspace = Workspace.find()

views = {"Progress": run_progress, "New run": new_run_form, "Studies": study_list}
if read_only():
    del views["New run"]
view = st.query_params.get("view")
if view not in views:
    view = "Progress" if read_only() or all_runs(workspace) else "New run"
st.segmented_control(
    "View",
    list(views),
    required=True,
    label_visibility="collapsed",
    **bound("view", view, lambda new: st.query_params.update(view=new)),
)
with section():
    views[str(view)](workspace)
