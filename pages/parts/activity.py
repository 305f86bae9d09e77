"""What every page says of a study's runs: one at work, one that stopped, and one that it offers.

A run is another process. So a page that waits for one polls its files, and draws itself anew when
there is news.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec

import streamlit as st

from cas_core.display.text import counted, markdown_text, message
from cas_core.errors import CasError
from cas_core.runs.runner import requests_of, resume, start_run
from cas_core.settings.requests import (
    AssessRequest,
    ExtendRequest,
    MendRequest,
    Request,
)
from cas_core.study.damage import damage_notice
from cas_core.study.learner import extent, stage_of, stages
from cas_core.study.pools import NO_TARGET
from cas_core.study.progress import RunFolder, RunStatus, runs_of
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace
from pages.parts.links import HOME, link, link_with, may_start_runs, read_only
from pages.parts.selection import Selection
from pages.parts.widgets import finding, note, notice, say, warning

_POLL_SECONDS = 2


def hide_page_from_workers() -> None:
    """Keep a spawned worker from running the page again, which Streamlit makes `__main__`."""
    sys.modules["__main__"].__spec__ = ModuleSpec("__main__", None)


def welcome() -> None:
    """Draw the page of a workspace that has no study."""
    finding("There is no study here yet.")
    _own_data()


def is_being_made(workspace: Workspace, name: str) -> bool:
    """Return whether a study's run is at work, or has failed and so has something to say."""
    with suppress(CasError):  # a link may hold any name
        return any(run.active or run.state == "failed" for run in runs_of(workspace, name)[:1])
    return False


def await_study(workspace: Workspace, name: str) -> None:
    """Draw the page of a study that its run has not made yet."""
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
    """Draw the page of a study whose first model is not ready yet."""
    finding("The first model is on its way. Its results will appear here by themselves.")
    say(
        "Each model is trained on some [[domain|domains]] and then taken apart: for every class, "
        "the [[unit|units]] that matter most form its [[circuit]]. A class whose circuit changes "
        "from one domain to the next [[drift|drifts]]."
    )
    _own_data()


def is_running(workspace: Workspace, study: str) -> bool:
    """Return whether a run of this study is starting or at work, but for one that gives way."""
    return any(run.active and not run.record.background for run in runs_of(workspace, study))


def follow(study: StudyReader) -> None:
    """Show the study's run, and redraw the page whenever another model is ready."""
    workspace, before = study.workspace, stages(study.learners)
    # Those on earlier data cannot be finished, since their images have changed.
    current = [fold for fold in study.folds if fold.name == (fold.target or NO_TARGET)]
    learners = [learner for fold in current for learner in fold.with_repairs]
    unfinished = [each.id for each in learners if stage_of(each) in ("waiting", "ranked")]
    running = is_running(workspace, study.name)
    if not running:
        _say_what_stopped(study, unfinished, len(learners))
    if running or unfinished:
        poll(
            workspace,
            study.name,
            lambda: stages(read_study(workspace, study.name).learners) != before,
        )


def _say_what_stopped(study: StudyReader, unfinished: list[str], models: int) -> None:
    """Name unfinished models, or else a failure that its user has not seen, and offer to go on."""
    runs = runs_of(study.workspace, study.name)
    has_failed = bool(runs) and runs[0].state == "failed" and not runs[0].folder.is_dismissed()
    if not (unfinished or (has_failed and not read_only())):
        return
    owing = (x for x in runs if x.state != "done" and set(x.record.learners) & set(unfinished))
    run = runs[0] if has_failed else next(owing, None)
    what = "The last run failed."
    if unfinished:
        verb = "are" if unfinished[1:] else "is"
        share = f"{len(unfinished)} of {counted(models, 'model')}"
        what = f"{share} {verb} unfinished, and no run is at work."
    with st.container(horizontal=True, vertical_alignment="center"):
        if has_failed and not read_only():
            warning("{} {}", what, message(runs[0].record.message))
        else:
            notice("{}", what)
        if run is None:
            finishing = ExtendRequest(study=study.name, learner=tuple(unfinished))
            offer(study.workspace, [finishing], "Resume")
        elif may_start_runs():
            offer_to_resume(study.workspace, run)
            if has_failed:
                st.button("Dismiss", on_click=run.folder.dismiss)


def offer_to_resume(
    workspace: Workspace, run: RunStatus, then: Callable[[RunFolder], None] = lambda new: None
) -> None:
    """Draw the buttons that give a stopped run's requests again. `then` gets the new run."""
    busy = is_running(workspace, run.folder.study)
    was_cut_short = run.state in ("cancelled", "dead") or run.record.needs_consent
    label = "Resume" if was_cut_short else "Retry"
    st.button(label, disabled=busy, on_click=lambda: then(resume(workspace, run)))
    if run.record.needs_consent:
        st.button(
            "Train the new models",
            disabled=busy,
            on_click=lambda: then(start_run(workspace, *requests_of(run.record))),
        )


def name_damage(study: StudyReader) -> bool:
    """Say which of the study's files are lost, offer to redo them, and return whether any are."""
    if found := damage_notice(study):
        with st.container(horizontal=True, vertical_alignment="center"):
            warning("{}", message(found))
            if study.can_grow:
                offer(study.workspace, [MendRequest(study=study.name)], "Redo what is lost")
    return bool(found)


def offer_ratio(chosen: Selection, page: str) -> None:
    """Say that the chosen model has no twin at the chosen r, and offer to train it."""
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
        stored = extent(chosen.learner, chosen.fold.sources[0], setting).k_max
        if stored and 2 * setting.k > stored:
            learners = tuple(learner.id for learner in chosen.pool.learners)
            if not chosen.learner.is_scored_on(setting.units):
                learners = (chosen.learner.id,)
            effect = () if setting.effect == "logit" else (setting.effect,)
            request = ExtendRequest(
                study=chosen.study.name, learner=learners, k=setting.k, effect=effect
            )
            offer(chosen.workspace, [request], "Measure more")


def offer_backbone(chosen: Selection, page: str) -> None:
    """If the page asks for circuits of the backbone that are not there, offer to measure them."""
    view, effect, units = chosen.learner, chosen.setting.effect, chosen.setting.units
    lacking = [
        x for x in view.domains if view.has("effects", x) and not view.has("effects", x, units)
    ]
    if view.is_scored_on(units) or (effect in view.effects_in(units) and not lacking):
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
        if others := [
            x.id for x in chosen.fold.learners if x.effects_in(units) and x.id != view.id
        ]:
            label = markdown_text(f"See those of {chosen.labels[others[0]]}")
            link(chosen, page, label, learner=others[0])
        link(chosen, page, "See the adapters' circuits", units=None)


def offer(workspace: Workspace, requests: Sequence[Request], label: str) -> None:
    """Draw a button that starts a run, unless the dashboard is read-only or is presenting."""
    if _lacks_the_means(workspace, requests[0]):
        note("The example ships as numbers only, so no run can add to it.")
    elif may_start_runs():
        busy = is_running(workspace, requests[0].study)
        command = markdown_text(requests[0].command())
        st.button(
            label,
            help="Another run is at work on this study." if busy else command,
            disabled=busy,
            on_click=start,
            args=(workspace, requests),
        )


def start(workspace: Workspace, requests: Sequence[Request]) -> None:
    """Start a run from a button's callback. Clicks for the same requests share one run."""
    start_run(workspace, *requests)


def _lacks_the_means(workspace: Workspace, request: Request) -> bool:
    """A study may have neither the images nor the weights that these requests build on."""
    builds_on = isinstance(request, ExtendRequest | AssessRequest)
    return builds_on and not read_study(workspace, request.study).can_grow


def poll(workspace: Workspace, study: str, has_news: Callable[[], bool]) -> None:
    """Show the study's active run, and draw the page anew when it has news, starts or ends."""
    was_running = any(run.active for run in runs_of(workspace, study))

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
            opening = "" if run.record.background else f"Building the study “{study}”. "
            st.progress(run.share, markdown_text(opening + run.stage))
            if run.record.provisional:
                notice("<b>Provisional.</b> {}", run.record.provisional)

    bar()


def _own_data() -> None:
    note("To study your own images, laid out as domain/class/image:")
    st.code("cas run path/to/images --study mine --target all", language=None, width="content")
