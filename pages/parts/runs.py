"""One run: how far it is, its loss curves and failures, and what can be done about it.

Deleting some of a study's models, or of its assessed domains.

The workspace's studies: rename one, delete one, or say where its images lie.

The training losses of a run's models.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from cas_core.display.text import counted, listed, markdown_text, message, plotly_text
from cas_core.display.theme import CATEGORIES, themed
from cas_core.runs.managing import (
    assessed_in,
    delete_part,
    delete_study,
    find_part,
    list_studies,
    locate_images,
    rename_study,
)
from cas_core.runs.runner import requests_of, resume
from cas_core.study.files import size_words
from cas_core.study.progress import RunStatus, all_runs, duration_words, runs_of, status_of
from cas_core.study.workspace import Workspace
from pages.parts.charts import chart
from pages.parts.frame import section
from pages.parts.links import HOME, bound, link_with, read_only
from pages.parts.run_form import equivalents, show
from pages.parts.widgets import finding, heading, note, notice, say, table, warning

MOST_CURVES = len(CATEGORIES)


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


_UNKNOWN = "Say where they lie, to see and measure them."
_COLUMNS = {
    "study": "Study",
    "learners": "Models",
    "trained": "Trained",
    "size": "Size",
    "last_run": "Last run",
    "found": "Images",
    "domains": "Domains",
}


def loss_curves(histories: Mapping[str, Mapping[str, list[float]]]) -> go.Figure:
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


def delete_parts(workspace: Workspace, name: str) -> None:
    study = workspace.study(name)
    records, domains = study.learner_records(), assessed_in(study)

    def label(model: str) -> str:
        record = records[model]
        return f"{model} (without {record.target})" if record and record.target else model

    left, right = st.columns([2, 1], border=True)
    with left, section():
        heading("Delete some models")
        untrained = [each for each in records if not study.learner(each).training_path.exists()]
        if untrained and st.checkbox(f"All that are not trained ({len(untrained)})"):
            _confirm(workspace, name, "learner", untrained)
        else:
            _confirm(workspace, name, "learner", _picked("Models", name, list(records), label))
    with right, section():
        heading("Delete an assessed domain")
        _confirm(workspace, name, "domain", _picked("Assessed domains", name, domains, str))


def _picked(what: str, study: str, options: list[str], label: Callable[[str], str]) -> list[str]:
    return st.multiselect(
        what,
        options,
        format_func=label,
        placeholder=f"Choose {what.lower()}" if options else "There is none",
        disabled=not options,
        label_visibility="collapsed",
        key=f"delete-{what}-{study}",
    )


def _confirm(workspace: Workspace, study: str, kind: str, names: Sequence[str]) -> None:
    if not names:
        note("The rest of the study stays, and so do the images.")
        return
    part = find_part(workspace.study(study), **{kind: names})
    say("This removes {} for good.", part.words)
    # The key names what was on screen, so a click never deletes what has been added since.
    if st.button("Delete for good", key=f"delete-{study}-{part.words}"):
        delete_part(workspace, study, **{kind: names})
        st.rerun()


def study_list(workspace: Workspace) -> None:
    studies = list_studies(workspace)
    if studies.empty:
        finding("There is no study here yet.")
        return
    count, size = counted(len(studies), "study", "studies"), size_words(studies["bytes"].sum())
    finding("This workspace holds <b>{}</b> in {}.", count, size)
    shown = studies.assign(
        domains=studies["domains"].map(", ".join),
        size=studies["bytes"].map(size_words),
        found=studies["images"].map({True: "found", False: "not found"}),
    )
    table(shown[list(_COLUMNS)], "studies", _COLUMNS, lambda row: _choose(row["study"]), 5)
    if read_only():
        return
    names = studies["study"].tolist()
    name = asked if (asked := st.query_params.get("study")) in names else names[0]
    st.selectbox("Study", names, width=330, **bound("study", name, _choose))
    row = shown.set_index("study", drop=False).loc[name]
    if pd.notna(row["reason"]):
        warning("{}", message(row["reason"]))
    for column, part in zip(st.columns(3, border=True), (_locate, _rename, _delete), strict=True):
        with column, section():
            part(workspace, row)
    if pd.isna(row["reason"]):
        with section():
            delete_parts(workspace, str(name))
    derived = workspace.derived
    note(
        "The cache takes {} more, of at most {}. <code>cas cache --clear</code> empties it.",
        size_words(sum(derived.sizes().values())),
        size_words(derived.limit),
    )


def _choose(name: str | None) -> None:
    st.query_params.from_dict({"view": "Studies"} | ({"study": name} if name else {}))


def _asked(label: str, button: str, study: str, placeholder: str) -> str | None:
    """What was typed, once it has been submitted."""
    with st.form(f"{button}-{study}", border=False):
        typed = st.text_input(label, placeholder=placeholder, label_visibility="collapsed")
        return typed.strip() if st.form_submit_button(button) else None


def _locate(workspace: Workspace, study: pd.Series) -> None:
    heading("Its images")
    note("They are in place. If they move, say where to." if study["images"] else _UNKNOWN)
    if (folder := _asked("Folder", "Use this folder", study["study"], "A folder")) is not None:
        locate_images(workspace, study["study"], folder)
        st.rerun()


def _rename(workspace: Workspace, study: pd.Series) -> None:
    heading("Rename it")
    note("Links to the old name stop working.")
    if (new := _asked("New name", "Rename", study["study"], "A new name")) is not None:
        rename_study(workspace, study["study"], new)
        _choose(new)
        st.rerun()


def _delete(workspace: Workspace, study: pd.Series) -> None:
    name = study["study"]
    heading("Delete it")
    note("It goes for good, with {}. The images stay.", counted(study["learners"], "model"))
    typed = _asked("Name to confirm", "Delete", name, "Type its name to confirm")
    if typed == name:
        delete_study(workspace, name)
        _choose(None)
        st.rerun()
    elif typed is not None:
        say("Nothing was deleted. Type <b>{}</b> to confirm.", name)
