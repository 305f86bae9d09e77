"""The Runs page's view of one run: its progress, failures and loss curves, and what to do next."""

from collections.abc import Mapping
from itertools import cycle

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from cas_core.display.text import counted, listed, markdown_text, message, plotly_text
from cas_core.display.theme import CATEGORIES, themed
from cas_core.runs.runner import requests_of
from cas_core.study.progress import RunStatus, all_runs, duration_words, status_of
from cas_core.study.workspace import Workspace
from pages.parts.activity import offer_to_resume
from pages.parts.charts import chart
from pages.parts.links import HOME, bound, link_with, read_only
from pages.parts.run_form import equivalents, show_run
from pages.parts.widgets import finding, heading, note, notice, table, warning

_MOST_CURVES = len(CATEGORIES)  # one of each colour
_POLL_SECONDS = 2
_LOG_TAIL = 20_000  # characters
_MOST_NOTES = 3
_FINDINGS = {
    "starting": "A run of <b>{0}</b> is starting.",
    "running": "<b>{0}</b> is running: {1} done{2}.",
    "done": "The run of <b>{0}</b> has ended: {1} done.",
    "failed": "The run of <b>{0}</b> failed.",
    "cancelled": "The run of <b>{0}</b> was cancelled with {1} done. Finished work is kept.",
    "dead": "The run of <b>{0}</b> died with {1} done: its process is gone. Finished work is kept.",
}


def run_progress(workspace: Workspace) -> None:
    """Draw the run that the URL names, or else the latest, and follow it while it is active."""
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
        text = log.read_text("utf-8", errors="replace")[-_LOG_TAIL:] if log.exists() else ""
        if text:
            st.expander("The run's log").code(text, language=None, wrap_lines=True)


def _headline(workspace: Workspace, run: RunStatus, runs: dict[str, RunStatus]) -> None:
    left = run.seconds_left
    template = _FINDINGS[run.state]
    if not run.tasks and run.state in ("running", "done"):
        template = _FINDINGS["starting"] if run.active else "<b>{0}</b> was up to date."
    if run.record.needs_consent:
        template = "The run of <b>{0}</b> was not resumed."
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
            **bound("run", run.folder.id, lambda new: show_run(runs[new].folder), polled=True),
        )


def _action(workspace: Workspace, run: RunStatus) -> None:
    if run.active:
        asked = run.folder.is_cancelled()
        st.button("Cancelling…" if asked else "Cancel", disabled=asked, on_click=run.folder.cancel)
    elif run.state != "done" or run.failures:
        offer_to_resume(workspace, run, show_run)


def _timing(run: RunStatus) -> None:
    taken = f"{'Running for' if run.active else 'It ran for'} {duration_words(run.seconds)}"
    if run.record.hardware:
        note("{} on {}.", taken, run.record.hardware)
    else:
        note("{}.", taken)


def _troubles(run: RunStatus) -> None:
    """Messages and logs name paths, which a visitor who may only read is not shown."""
    if read_only():
        return
    if run.record.message and run.record.message not in run.failures:
        warning("{}", message(run.record.message))
    for remark in run.record.notes[-_MOST_NOTES:]:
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
    shown = sorted(curves, key=lambda name: name == picked)[-_MOST_CURVES:]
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
            figure = _loss_curves({name: curves[name] for name in shown})
            chart(figure, "loss-curves", height=290)
        else:
            note("They appear as models train." if run.active else "This run trained nothing.")
        if len(curves) > _MOST_CURVES:
            note("The latest {} of {}. Click a model to add its curve.", _MOST_CURVES, len(curves))


def _loss_curves(histories: Mapping[str, Mapping[str, list[float]]]) -> go.Figure:
    traces = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": plotly_text(name, 40),
            "x": history["step"],
            "y": history["loss"],
            "line": {"color": colour, "width": 2},
            "hovertemplate": "step %{x}: %{y:.3f}",
        }
        for (name, history), colour in zip(histories.items(), cycle(CATEGORIES))
    ]
    return themed(
        traces,
        showlegend=True,
        hoverlabel={"namelength": -1},
        xaxis={"title": {"text": "Step"}, "fixedrange": True},
        yaxis={"title": {"text": "Training loss"}, "fixedrange": True, "rangemode": "tozero"},
    )


def _pick_curve(row: pd.Series) -> None:
    st.session_state["picked-curve"] = row["learner"]


def _label(run: RunStatus) -> str:
    """The browser sends a choice back as its label, so a label must never change, nor recur."""
    started = run.record.started.astimezone()
    return f"{run.folder.study} · {started:%b %d, %H:%M} · {run.folder.id.rpartition('-')[2]}"
