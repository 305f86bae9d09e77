"""Has the circuits measured that `assess`, `repair` and `add-model` put off.

A page that shows some asks for them at once. The others are measured a model at a time, whenever a
page is left alone. Either way the run is in the background, and gives way to the user's own work.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile

import streamlit as st

from cas_core.display.text import counted, listed
from cas_core.errors import CasError
from cas_core.runs.circuits import Domains, circuits_request, everywhere
from cas_core.runs.runner import requests_of, start_in_background
from cas_core.settings.names import Units
from cas_core.settings.requests import CircuitsRequest
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.progress import RunStatus, all_runs, runs_of
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace
from pages.parts.activity import is_running, poll
from pages.parts.links import may_start_runs
from pages.parts.selection import Selection
from pages.parts.widgets import note, notice

IDLE_SECONDS = 15
_MOST_TABLES_UNASKED = 6  # models times domains: one model's, or two on three sources


def need_compared_circuits(chosen: Selection) -> bool:
    """Call `need_circuits` for the chosen model, in the domains that the page compares."""
    units = chosen.setting.units
    if not chosen.learner.effects_in(units):  # the first of a backbone's are `offer_backbone`'s
        units = "adapter"
    return need_circuits(chosen, [chosen.learner], lambda _: chosen.drift.domains, units)


def need_circuits(
    chosen: Selection, learners: Iterable[Learner], domains: Domains, units: Units = "adapter"
) -> bool:
    """Have the put-off circuits measured that a page shows, and return whether there are any.

    A short run starts by itself. A longer one is offered, as is one that has already been tried.
    """
    request = circuits_request(chosen.study, learners, domains, units)
    if request is None:
        return False
    workspace = chosen.workspace
    is_short = len(request.learner) * len(request.domain) <= _MOST_TABLES_UNASKED
    is_due = not (is_running(workspace, request.study) or _is_under_way(workspace, request))
    if is_due and is_short and may_start_runs() and not _was_tried(workspace, request):
        start_in_background(workspace, request)
    offer_circuits(workspace, request)
    return True


def offer_circuits(workspace: Workspace, request: CircuitsRequest) -> None:
    """Say that some circuits are on their way, or else offer to measure them."""
    if is_running(workspace, request.study):
        note("Some [[circuit|circuits]] are still to be measured. They will appear by themselves.")
    elif _is_under_way(workspace, request):
        note("The [[circuit|circuits]] are being measured. They will appear by themselves.")
        poll(workspace, request.study, lambda: not _is_under_way(workspace, request))
    else:
        with st.container(horizontal=True, vertical_alignment="center"):
            notice(
                "The [[circuit|circuits]] of {} in {} have not been measured yet.",
                counted(len(request.learner), "model"),
                listed(request.domain, 4),
            )
            if may_start_runs():
                st.button("Measure the circuits", on_click=_start, args=(workspace, request))


def _start(workspace: Workspace, request: CircuitsRequest) -> None:
    start_in_background(workspace, request)


def measure_when_idle(chosen: Selection) -> None:
    """Start on the next put-off circuits each time that the page has been left alone a while."""
    if not (may_start_runs() and _has_put_off(chosen.study)):
        return
    drawn = time.monotonic()

    @st.fragment(run_every=IDLE_SECONDS)
    def when_idle() -> None:
        if time.monotonic() - drawn > IDLE_SECONDS / 2:  # it also runs with the page
            with suppress(CasError):  # the study may be gone
                start_next(chosen)

    when_idle()


def start_next(chosen: Selection) -> None:
    """Start on one model's circuits, those in view first, unless any study's run is at work.

    After a run that failed or was cancelled, its user decides what happens next.
    """
    workspace, name = chosen.workspace, chosen.study.name
    has_stopped = any(run.state != "done" for run in runs_of(workspace, name)[:1])
    if has_stopped or any(run.active for run in all_runs(workspace)):
        return
    study = read_study(workspace, name)
    in_view = study.learner(chosen.learner.id), lambda _: chosen.drift.domains
    for learner, domains in [in_view, *((each, everywhere) for each in study.views)]:
        request = circuits_request(study, [learner], domains)
        if request and not _was_tried(workspace, request):
            start_in_background(workspace, request)
            return


@cached()
def _has_put_off(study: StudyReader) -> bool:
    with suppress(CasError):  # a page names the damage
        return circuits_request(study, study.views, everywhere) is not None
    return False


def _is_under_way(workspace: Workspace, request: CircuitsRequest) -> bool:
    """Return whether a background run is measuring all of these circuits."""

    def covers(run: RunStatus) -> bool:
        other = requests_of(run.record)[0]
        return (
            isinstance(other, CircuitsRequest)
            and other.units == request.units
            and set(other.learner) >= set(request.learner)
            and set(other.domain) >= set(request.domain)
        )

    return any(run.active and covers(run) for run in runs_of(workspace, request.study))


def _was_tried(workspace: Workspace, request: CircuitsRequest) -> bool:
    """Return whether this run has failed or been cancelled since other work was last done."""
    latest = takewhile(
        lambda run: run.record.requests[0].verb == request.verb, runs_of(workspace, request.study)
    )
    return any(requests_of(run.record) == [request] for run in latest)
