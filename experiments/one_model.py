"""Trains and measures one model as a run would, but in this process and with fewer measurements.

A run gives each GPU a single worker. An experiment can have several models share one this way.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from cas_core.runs.jobs import register
from cas_core.runs.plans import Wanted, plan_run
from cas_core.settings.measurements import Measurement
from cas_core.settings.requests import RunRequest
from cas_core.settings.tasks import Task
from cas_core.study.learner import Learner
from cas_core.study.progress import RunFolder
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace


def registered(request: RunRequest) -> Wanted:
    """Record the one model that a request asks for in its study, and return its plan."""
    workspace = Workspace.find()
    (wanted,) = plan_run(workspace, request, lambda stage: None)
    register(workspace.study(request.study).learner(wanted.id), wanted.record, print)
    return wanted


def carried_out(study: str, wanted: Wanted, measurements: tuple[Measurement, ...]) -> Learner:
    """Return the model, trained and with these measurements. It goes on from any checkpoint."""
    from cas_core.engine.device import choose_device  # only the workers need torch
    from cas_core.engine.tasks import run_task

    workspace = Workspace.find()
    with TemporaryDirectory() as run, RunFolder(Path(run)).heartbeat():
        task = Task(
            workspace=workspace.path,
            study=study,
            learner=wanted.id,
            measurements=measurements,
            run=Path(run),
            device=str(choose_device(None)),
            work={"training": 1},
        )
        outcome = run_task(task)
    if outcome.failure:
        raise RuntimeError(outcome.log)
    print({stage: round(seconds, 1) for stage, seconds in outcome.seconds.items()}, flush=True)
    return read_study(workspace, study).learner(wanted.id)
