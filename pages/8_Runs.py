"""Start runs, follow them, and look after studies. It needs no study."""

import streamlit as st

from cas_core.study.progress import all_runs
from cas_core.study.workspace import Workspace
from pages.parts.frame import section, set_up
from pages.parts.links import bound, navigation, read_only
from pages.parts.run_form import new_run_form
from pages.parts.runs import run_progress
from pages.parts.studies import study_list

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
