"""Runs one task: trains a learner if need be, then takes its missing measurements."""

import time
import traceback
from importlib.metadata import version
from pathlib import Path

from cas_core.errors import CasError
from cas_core.spec.task import Task
from cas_core.store.files import write_record
from cas_core.store.records import Failure, TrainingRecord
from cas_core.store.run_folder import TaskProgress
from cas_core.store.workspace import Workspace
from cas_core.training.loop import train
from cas_core.training.run import History
from cas_core.worker.loaded import Loaded, as_arrays
from cas_core.worker.measure import MEASURERS

_TRAINING_SHARE = 0.5
_SECONDS_BETWEEN_REPORTS = 0.5
_PACKAGES = ("cas-dashboard", "torch", "timm", "numpy", "pillow")


class _Reporter:
    """Writes a task's progress, now and then."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._written_at = path, 0.0
        self.progress = TaskProgress()

    def stage(self, name: str, start: float, end: float) -> None:
        self._span = start, end
        self.progress.stage, self.progress.share = name, start
        self._write()

    def advance(self, done: int, total: int, history: History | None = None) -> None:
        start, end = self._span
        self.progress.share = start + (end - start) * done / (total + 1)
        self.progress.history = history or self.progress.history
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_REPORTS:
            self._write()

    def _write(self) -> None:
        self._written_at = time.monotonic()
        if self._path:
            write_record(self._path, self.progress)


def run_task(task: Task) -> None:
    """A failure is stored with the learner rather than raised, so that it stops no other."""
    reporter = _Reporter(task.progress)
    try:
        _carry_out(task, reporter)
    except Exception as error:
        message = str(error) if isinstance(error, CasError | OSError) else repr(error)
        failure = Failure(message=message.splitlines()[0], log=traceback.format_exc())
        folder = Workspace(task.workspace).study(task.study).learner(task.learner)
        write_record(folder.failure_path, failure)
        reporter.progress.failure = failure.message
    reporter.stage("Failed" if reporter.progress.failure else "Done", 1, 1)


def _carry_out(task: Task, reporter: _Reporter) -> None:
    reporter.stage("Training", 0.01, _TRAINING_SHARE)
    loaded = Loaded(task.workspace, task.study, task.learner, task.device)
    folder = loaded.learner.folder
    if not folder.has_weights():
        _train(loaded, reporter)
    missing = [m for m in task.measurements if not folder.measurement_path(m).exists()]
    for index, what in enumerate(missing):
        start, end = (
            _TRAINING_SHARE + (1 - _TRAINING_SHARE) * step / len(missing)
            for step in (index, index + 1)
        )
        reporter.stage(f"Measuring {what.kind} on {what.images.domain}", start, end)
        MEASURERS[what.kind](loaded, what, reporter.advance)


def _train(loaded: Loaded, reporter: _Reporter) -> None:
    learner, started = loaded.learner, time.monotonic()
    trained = train(
        learner.spec,
        loaded.backbone,
        len(learner.classes),
        loaded.training_data,
        learner.folder.checkpoint_path,
        reporter.advance,
    )
    record = TrainingRecord(
        history=trained.history,
        seconds=time.monotonic() - started,
        device=loaded.device.type,
        versions={package: version(package) for package in _PACKAGES},
    )
    learner.folder.write_trained(
        as_arrays(trained.network.own_state()), trained.diagnostics, record
    )
