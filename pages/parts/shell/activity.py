"""Work in progress, and offers to start what is missing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Lock

import streamlit as st

from cas_core.errors import CasError
from cas_core.figures.text import markdown_text
from cas_core.jobs.execution.launch import start_run
from cas_core.jobs.execution.runner import requests_of
from cas_core.jobs.execution.status import RunStatus, runs_of
from cas_core.report.markup import message
from cas_core.spec.requests.assessing import AssessRequest
from cas_core.spec.requests.base import Request
from cas_core.spec.requests.training import ExtendRequest, MendRequest
from cas_core.store.workspace import Workspace
from cas_core.study.damage import damage_notice
from cas_core.study.extent import extent
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.readiness import stages
from pages.parts.shell.access import read_only
from pages.parts.shell.links import HOME, PRESENT, link, link_with, modes
from pages.parts.shell.selection import Selection
from pages.parts.shell.spawning import hide_page_from_workers
from pages.parts.widgets.text import finding, note, notice, say, warning

_POLL_SECONDS = 2
_starting = Lock()


def welcome() -> None:
    finding("There is no study here yet.")
    _own_data()


def is_being_made(workspace: Workspace, name: str) -> bool:
    """Whether its run is at work, or has failed and so has something to say."""
    with suppress(CasError):  # a link may hold any name
        return any(run.active or run.state == "failed" for run in runs_of(workspace, name)[:1])
    return False


def await_study(workspace: Workspace, name: str) -> None:
    """What a page shows for a study that its run has not made yet."""
    run = runs_of(workspace, name)[0]
    if run.active:
        poll(workspace, name, workspace.study(name).exists)
        finding("The study <b>{}</b> is being set up. It will appear here by itself.", name)
    else:
        finding("The study <b>{}</b> could not be made.", name)
        warning("{}", "" if read_only() else message(run.record.message))
        with st.container(horizontal=True, vertical_alignment="center"):
            offer(workspace, requests_of(run.record), "Try again")
            if not read_only():
                link_with({"view": "New run"}, "Runs", "Set up another run")
            link_with({}, HOME, "Back to the other studies")


def first_wait() -> None:
    finding("The first model is on its way. Its results will appear here by themselves.")
    say(
        "Each model is trained on some [[domain|domains]] and then taken apart: for every class, "
        "the [[unit|units]] that matter most form its [[circuit]]. A class whose circuit changes "
        "from one domain to the next [[drift|drifts]], and [[CAS]] ranks models by how little "
        "that happens."
    )
    _own_data()


def is_running(workspace: Workspace, study: str) -> bool:
    return any(run.active for run in runs_of(workspace, study))


def follow(study: StudyReader) -> None:
    """Show the study's run, and redraw the page whenever another model is ready."""
    workspace, before = study.workspace, stages(study.learners)
    runs = runs_of(workspace, study.name)
    unfinished = before["waiting"] + before["ranked"]
    running = any(run.active for run in runs)
    failed = runs and runs[0].state == "failed" and not runs[0].folder.is_dismissed()
    if not running and (unfinished or (failed and not read_only())):
        what = f"{unfinished} of {before.total()} models are unfinished, and no run is at work."
        stopped = runs[0] if failed or (runs and runs[0].state in ("cancelled", "dead")) else None
        _stopped(workspace, study.name, stopped, what if unfinished else "The last run failed.")
    if running or unfinished:
        poll(
            workspace,
            study.name,
            lambda: stages(read_study(workspace, study.name).learners) != before,
        )


def name_damage(study: StudyReader) -> bool:
    """Whether there is any."""
    if found := damage_notice(study):
        with st.container(horizontal=True, vertical_alignment="center"):
            warning("{}", message(found))
            if not study.is_abridged:
                offer(study.workspace, [MendRequest(study=study.name)], "Redo what is lost")
    return bool(found)


def offer_ratio(chosen: Selection, page: str) -> None:
    assert chosen.missing_ratio
    request = ExtendRequest(
        study=chosen.study.name, learner=(chosen.learner.id,), ratio=(chosen.missing_ratio,)
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        notice(
            "This model has not been trained at [[r]] = {}, so r = {} is shown.",
            chosen.missing_ratio,
            chosen.learner.spec.ratio,
        )
        offer(chosen.workspace, [request], "Train this one")
        if others := [x.id for x in chosen.fold.learners if x.spec.ratio == chosen.missing_ratio]:
            label = markdown_text(f"See {chosen.labels[others[0]]}")
            link(chosen, page, label, learner=others[0])


def offer_more(chosen: Selection) -> None:
    """If K is too large for a circuit or a noise floor, offer the run that measures more."""
    setting = chosen.setting
    with suppress(CasError):
        stored = extent(chosen.learner, chosen.fold.sources[0], setting.effect).k_max
        if stored and 2 * setting.k > stored:
            learners = tuple(learner.id for learner in chosen.pool.learners)
            if chosen.learner.adapter_view:
                learners = (chosen.learner.id,)
            effect = () if setting.effect == "logit" else (setting.effect,)
            request = ExtendRequest(
                study=chosen.study.name, learner=learners, k=setting.k, effect=effect
            )
            offer(chosen.workspace, [request], "Measure more")


def offer_backbone(chosen: Selection, page: str) -> None:
    """If the page asks for circuits of the backbone that are not there, offer to measure them."""
    view, effect = chosen.learner, chosen.setting.effect
    lacking = [
        x for x in view.domains if view.scored.has("effects", x) and not view.has("effects", x)
    ]
    if not view.adapter_view or (effect in view.effects and not lacking):
        return
    # A run goes by the latest way of measuring, and a model may have several.
    method = {}
    if view.method and "pool" in chosen.params:
        method = view.method.model_dump(exclude={"effect", "k_max", "edge_dtype", "units"})
    request = ExtendRequest(
        study=chosen.study.name,
        learner=(view.id,),
        effect=() if effect == "logit" else (effect,),
        extraction=method,
        units="backbone",
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        offer(chosen.workspace, [request], "Measure the backbone's circuits")
        if others := [x.id for x in chosen.fold.learners if x.backbone_files and x.id != view.id]:
            label = markdown_text(f"See those of {chosen.labels[others[0]]}")
            link(chosen, page, label, learner=others[0])
        link(chosen, page, "See the adapters' circuits", units=None)


def offer(workspace: Workspace, requests: Sequence[Request], label: str) -> None:
    """A button that starts a run, unless the dashboard is read-only or is presenting."""
    if _lacks_the_means(workspace, requests[0]):
        note("The example ships as numbers only, so no run can add to it.")
    elif not (read_only() or PRESENT in modes()):
        busy = is_running(workspace, requests[0].study)
        st.button(
            label,
            help="Another run is at work on this study."
            if busy
            else markdown_text(requests[0].command()),
            disabled=busy,
            on_click=start,
            args=(workspace, requests),
        )


def start(workspace: Workspace, requests: Sequence[Request]) -> None:
    """Several browsers may ask at once, and one run is enough."""
    with _starting:
        if not is_running(workspace, requests[0].study):
            start_run(workspace, *requests)


def _lacks_the_means(workspace: Workspace, request: Request) -> bool:
    """An abridged study has neither the images nor the weights that these requests build on."""
    builds_on = isinstance(request, ExtendRequest | AssessRequest)
    return builds_on and read_study(workspace, request.study).is_abridged


def _stopped(workspace: Workspace, study: str, run: RunStatus | None, what: str) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        reason = run.record.message if run and not read_only() else ""
        (warning if reason else notice)("{} {}", what, message(reason))
        offer(workspace, requests_of(run.record) if run else [ExtendRequest(study=study)], "Resume")
        if run and reason:
            st.button("Dismiss", on_click=run.folder.dismiss)


def poll(workspace: Workspace, study: str, has_news: Callable[[], bool]) -> None:
    was_running = is_running(workspace, study)

    @st.fragment(run_every=_POLL_SECONDS)
    def bar() -> None:
        hide_page_from_workers()  # a report's download may start one at any moment
        run = next((run for run in runs_of(workspace, study) if run.active), None)
        try:
            if has_news() or (run is not None) != was_running:
                st.rerun()
        except CasError:
            st.rerun()  # the page will say what is wrong
        if run:
            st.progress(run.share, markdown_text(f"Building the study “{study}”. {run.stage}"))

    bar()


def _own_data() -> None:
    note("To study your own images, laid out as domain/class/image:")
    st.code("cas run path/to/images --study mine --target all", language=None, width="content")
