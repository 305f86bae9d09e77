"""Carries out a request while its caller, a command or a notebook, waits and watches."""

from collections.abc import Callable

from cas_core.jobs.execution.estimate import duration_words
from cas_core.jobs.execution.runner import Runner, new_run
from cas_core.jobs.execution.status import RunStatus
from cas_core.jobs.planning.runs import Report
from cas_core.spec.requests.base import Request
from cas_core.store.workspace import Workspace


def run_to_end(
    workspace: Workspace, request: Request, show: Callable[[str, float], None], say: Report
) -> RunStatus:
    """`show` gets what is happening and the share that is done; `say` the lines to keep."""
    folder = new_run(workspace, [request])
    try:
        return Runner(workspace, folder, lambda run: show(_line(run), run.share), say).run()
    finally:
        if not folder.record().learners:  # a mistake, or nothing to do
            folder.discard()


def failure_lines(status: RunStatus) -> list[str]:
    return [
        f"{first}{f' and {len(others)} more' if others else ''} failed: {cause}"
        for cause, (first, *others) in status.failures.items()
    ]


def _line(run: RunStatus) -> str:
    left = run.seconds_left
    return run.stage if left is None else f"{duration_words(left)} left. {run.stage}"
