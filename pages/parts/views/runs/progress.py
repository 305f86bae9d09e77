"""One run: how far it is, its loss curves and failures, and what can be done about it."""

import pandas as pd
import streamlit as st

from cas_core.figures.loss_curves import MOST_CURVES, loss_curves
from cas_core.figures.text import markdown_text
from cas_core.jobs.execution.estimate import duration_words, hardware_words
from cas_core.jobs.execution.launch import resume
from cas_core.jobs.execution.runner import requests_of
from cas_core.jobs.execution.status import RunStatus, all_runs, runs_of, status_of
from cas_core.report.markup import counted, listed, message
from cas_core.store.space import size_words
from cas_core.store.workspace import Workspace
from pages.parts.shell.access import read_only
from pages.parts.shell.links import HOME, bound, link_with
from pages.parts.views.runs.requests import equivalents, show
from pages.parts.widgets.charts import chart
from pages.parts.widgets.tables import table
from pages.parts.widgets.text import finding, heading, note, notice, warning

_POLL_SECONDS = 2
_LOG_TAIL = 20_000
_FINDINGS = {
    "starting": "A run of <b>{0}</b> is starting.",
    "running": "<b>{0}</b> is running: {1} done{2}.",
    "done": "The run of <b>{0}</b> has ended: {1} done.",
    "failed": "The run of <b>{0}</b> failed.",
    "cancelled": "The run of <b>{0}</b> was cancelled with {1} done. Finished work is kept.",
    "dead": "The run of <b>{0}</b> died with {1} done: its process is gone. Finished work is kept.",
}


def run_progress(workspace: Workspace) -> None:
    runs = {run.folder.id: run for run in all_runs(workspace)}
    if not runs:
        finding("Nothing has been run in this workspace yet.")
        note("Runs started here or from the command line appear on this page.")
        return
    asked, study = st.query_params.get("run"), st.query_params.get("study")
    chosen = runs.get(asked or "") or max(
        runs.values(), key=lambda run: (run.active, run.folder.study == study, run.folder.id)
    )

    @st.fragment(run_every=_POLL_SECONDS if chosen.active else None)
    def live() -> None:
        run = status_of(chosen.folder) if chosen.folder.record_path.exists() else None
        if run is None or run.state != chosen.state or st.query_params.get("run") != asked:
            st.rerun()
        _headline(workspace, run, runs)
        _troubles(run)
        if run.tasks:
            _learners(run)

    live()
    if not read_only():
        equivalents(requests_of(chosen.record))
        log = chosen.folder.log_path
        if log.exists() and (text := log.read_text("utf-8", errors="replace")[-_LOG_TAIL:]):
            st.expander("The run's log").code(text, language=None, wrap_lines=True)


def _headline(workspace: Workspace, run: RunStatus, runs: dict[str, RunStatus]) -> None:
    left = run.seconds_left
    template = _FINDINGS[run.state]
    if not run.tasks and run.state in ("running", "done"):
        template = _FINDINGS["starting"] if run.active else "<b>{0}</b> was up to date."
    finding(
        template,
        run.folder.study,
        f"{len(run.finished)} of {counted(len(run.tasks), 'model')}" if run.tasks else "nothing",
        "" if left is None else f", about {duration_words(left)} left",
    )
    if run.active:
        st.progress(run.share, markdown_text(run.stage))
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        if not read_only():
            _action(workspace, run)
        if run.finished:
            label = "See the results so far" if run.active else "See the results"
            link_with({"study": run.folder.study}, HOME, label)
        _timing(run)
        st.selectbox(
            "Run",
            list(runs),
            format_func=lambda each: _label(runs[each]),
            label_visibility="collapsed",
            width=330,
            **bound("run", run.folder.id, lambda new: show(runs[new].folder)),
        )


def _action(workspace: Workspace, run: RunStatus) -> None:
    if run.active:
        asked = run.folder.is_cancelled()
        st.button("Cancelling…" if asked else "Cancel", disabled=asked, on_click=run.folder.cancel)
    elif run.state != "done" or run.failures:
        label = "Resume" if run.state in ("cancelled", "dead") else "Retry"
        busy = any(other.active for other in runs_of(workspace, run.folder.study))
        if st.button(label, type="primary", disabled=busy):
            show(resume(workspace, run))
            st.rerun()


def _timing(run: RunStatus) -> None:
    taken = f"{'Running for' if run.active else 'It ran for'} {duration_words(run.seconds)}"
    if estimate := run.record.estimate:
        seconds, size = duration_words(estimate.seconds), size_words(estimate.study_bytes)
        note("{} on {}. Estimated: {} and {}.", taken, hardware_words(estimate), seconds, size)
    else:
        note("{}.", taken)


def _troubles(run: RunStatus) -> None:
    """Messages and logs name paths, which a visitor who may only read is not shown."""
    if read_only():
        return
    if run.record.message and run.record.message not in run.failures:
        warning("{}", message(run.record.message))
    for remark in run.record.notes[-3:]:
        notice("{}", message(remark))
    for cause, learners in run.failures.items():
        warning("{} failed. {}", listed(learners, 2), message(cause))
        if log := run.tasks[learners[0]].log:
            st.expander(f"Log of {markdown_text(learners[0])}").code(log, language=None)


def _learners(run: RunStatus) -> None:
    rows = pd.DataFrame(
        {
            "learner": name,
            "held_out": run.record.targets.get(name),
            "stage": task.stage if run.active or task.share == 1 else "Left to do",
            "progress": None if task.failure else task.share,
            "seconds": sum(task.seconds.values()) or None,
        }
        for name, task in run.tasks.items()
    )
    # Those at work first, so that a long run needs no scrolling.
    rows = rows.sort_values("progress", key=lambda share: share.isin((0, 1)), kind="stable")
    curves = {name: task.history for name, task in run.tasks.items() if "loss" in task.history}
    picked = st.session_state.get("picked-curve")
    shown = sorted(curves, key=lambda name: name == picked)[-MOST_CURVES:]
    left, right = st.columns([8, 7], gap="medium")
    with left:
        heading("Models")
        columns = {
            "learner": "Model",
            "held_out": "Held out",
            "stage": st.column_config.TextColumn("Stage", width=170),
            "progress": st.column_config.ProgressColumn(
                "Progress", min_value=0, max_value=1, format=" ", width=80, color="blue"
            ),
            "seconds": st.column_config.NumberColumn("Time", format="%.0f s", width=60),
        }
        table(rows, "learners", columns, _pick_curve, visible_rows=7)
    with right:
        heading("Loss curves")
        if curves:
            figure = loss_curves({name: curves[name] for name in shown})
            chart(figure, "loss-curves", height=290)
        else:
            note("They appear as models train." if run.active else "This run trained nothing.")
        if len(curves) > MOST_CURVES:
            note("The latest {} of {}. Click a model to add its curve.", MOST_CURVES, len(curves))


def _pick_curve(row: pd.Series) -> None:
    st.session_state["picked-curve"] = row["learner"]


def _label(run: RunStatus) -> str:
    """The browser sends a choice back as its label, so a label must never change, nor recur."""
    started = run.record.started.astimezone()
    return f"{run.folder.study} · {started:%b %d, %H:%M} · {run.folder.id.rpartition('-')[2]}"
