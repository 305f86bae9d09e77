"""Keeps a page from being run again inside a worker.

Slow work states its cost, shows its progress and can be cancelled.

Work in progress, and offers to start what is missing.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.machinery import ModuleSpec
from threading import Lock
from typing import TypeVar

import streamlit as st

from cas_core.circuits.kernels.registry import watching
from cas_core.display.text import markdown_text, message
from cas_core.errors import CasError
from cas_core.runs.runner import requests_of, start_run
from cas_core.settings.measurements import kernel_label
from cas_core.settings.requests import AssessRequest, ExtendRequest, MendRequest, Request
from cas_core.study.damage import damage_notice
from cas_core.study.learner import extent, stages
from cas_core.study.progress import RunStatus, duration_words, runs_of
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace
from pages.parts.links import HOME, PRESENT, change, link, link_with, modes, read_only
from pages.parts.selection import Selection
from pages.parts.widgets import finding, note, notice, say, warning

Item = TypeVar("Item")

_ASK_SECONDS = 30
_UNASKED_SECONDS = 3
_QUIET_SECONDS = 0.6
_REDRAW_SECONDS = 0.25


_POLL_SECONDS = 2
_starting = Lock()


def hide_page_from_workers() -> None:
    """Each run, a fragment's too, makes the page `__main__`, which a spawned process imports."""
    sys.modules["__main__"].__spec__ = ModuleSpec("__main__", None)


class _Paused(BaseException):  # as Streamlit's own, so that no plug-in is blamed for it
    """Not a `CasError`, which would be taken for the reason why one value is missing."""


class _Meter:
    def __init__(self, chosen: Selection) -> None:
        self.key = f"go-on-{chosen.study.name}-{chosen.setting!r}"
        self.slot = st.container(key="cas-progress").empty()
        self.bar: st.delta_generator.DeltaGenerator | None = None
        self.next_drawing = time.monotonic() + _QUIET_SECONDS
        self.plan("Comparing circuits", len(chosen.drift.pairs), 1)

    def plan(self, label: str, steps: int, matrices: int) -> None:
        self.label, self.steps, self.matrices = label, max(steps, 1), max(matrices, 1)
        self.done = self.share = 0.0
        self.started = time.monotonic()

    def watch(self, share: float, seconds: float) -> None:
        if share < self.share:  # the next matrix has begun
            self.done += 1 / self.matrices
        self.share = share
        left = seconds * max((self.steps - self.done) * self.matrices - share, 1 - share)
        if not share and not st.session_state.get(self.key, left < _ASK_SECONDS):
            raise _Paused(left)
        self.draw(self.done + share / self.matrices, left)

    def step(self, done: int) -> None:
        self.done, self.share = done, 0
        left = (time.monotonic() - self.started) * (self.steps - done) / max(done, 1)
        self.draw(done, left)

    def draw(self, done: float, left: float) -> None:
        """Streamlit ends an outdated run where it reads the session's state, so always read it."""
        cancelled = st.session_state.get(self.key) is False
        if time.monotonic() < self.next_drawing:
            return
        if cancelled:
            raise _Paused(left)
        self.next_drawing = time.monotonic() + _REDRAW_SECONDS
        if self.bar is None:
            row = self.slot.container(horizontal=True, vertical_alignment="center", border=True)
            self.bar = row.empty()
            row.button(
                "Cancel", key=f"cancel-{self.next_drawing}", on_click=self.decide, args=(False,)
            )
        self.bar.progress(min(done / self.steps, 1.0), f"{self.label}: {duration(left)} left")

    def decide(self, go_on: bool) -> None:
        st.session_state[self.key] = go_on


_meter: ContextVar[_Meter] = ContextVar("meter")


@contextmanager
def metered(chosen: Selection) -> Iterator[None]:
    """Watch all kernel work inside. The frame does this for a whole page."""
    meter = _Meter(chosen)
    _meter.set(meter)
    try:
        with watching(meter.watch):
            yield
    except _Paused as paused:
        _offer(chosen, meter, paused.args[0])
    meter.slot.empty()


def tracked(items: Sequence[Item], label: str, matrices: int = 1) -> Iterator[Item]:
    """Loop behind the progress bar. `matrices` is how many similarity matrices an item takes."""
    meter = _meter.get()
    meter.plan(label, len(items), matrices)
    for done, item in enumerate(items):
        meter.step(done)
        yield item
    meter.slot.empty()
    meter.bar = None
    meter.plan("Comparing circuits", 1, 1)


def agreed(what: str, seconds: float) -> bool:
    """For work that a page can do without: true if it is quick, or was asked for at its cost."""
    meter = _meter.get()
    if seconds < _UNASKED_SECONDS and st.session_state.get(meter.key) is not False:
        return True
    label = f"{what} ({duration(seconds)})"
    slot = st.empty()
    if asked := slot.button(label, key=f"agree-{what}", on_click=meter.decide, args=(True,)):
        slot.empty()
    return asked


def duration(seconds: float) -> str:
    return f"about {duration_words(max(seconds, 2))}"


def _offer(chosen: Selection, meter: _Meter, seconds: float) -> None:
    kernel = chosen.setting.kernel
    stopped = st.session_state.get(meter.key) is False
    finding("{}This view takes {} to compute.", "Cancelled. " * stopped, duration(seconds))
    note(
        "That is for {} classes at [[K]] = {} with the {} [[kernel]]. Finished parts are kept.",
        len(chosen.classes),
        chosen.setting.k,
        kernel_label(kernel),
    )
    with st.container(horizontal=True):
        st.button("Compute it", type="primary", on_click=meter.decide, args=(True,))
        if kernel != "treelet":
            st.button("Use the fast kernel", on_click=lambda: change(chosen, kernel="treelet"))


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
            if study.can_grow:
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
    """A study may have neither the images nor the weights that these requests build on."""
    builds_on = isinstance(request, ExtendRequest | AssessRequest)
    return builds_on and not read_study(workspace, request.study).can_grow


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
