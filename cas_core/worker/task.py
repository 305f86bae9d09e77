"""Runs one task: trains a learner if need be, then takes its missing measurements."""

import platform
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version

import torch

from cas_core.errors import CasError
from cas_core.spec.added import Added
from cas_core.spec.task import Outcome, Reach, Task
from cas_core.store.files import read_arrays, write_record
from cas_core.store.records import TrainingRecord
from cas_core.store.run_folder import RunFolder, TaskProgress
from cas_core.store.space import explain, is_full
from cas_core.store.upkeep import missing_measurements
from cas_core.store.workspace import Workspace
from cas_core.training.loop import train
from cas_core.training.run import History
from cas_core.worker.loaded import Loaded, as_arrays
from cas_core.worker.measure import MEASURERS

_SECONDS_BETWEEN_REPORTS = 0.5
_PACKAGES = ("cas-dashboard", "torch", "timm", "numpy", "pillow")

# Training seeds torch's global generator, and a Dask worker may have several threads.
_one_at_a_time = threading.Lock()


class _Reporter:
    """Writes a task's progress now and then, and times its stages."""

    def __init__(self, task: Task) -> None:
        self._run, self._learner = RunFolder(task.run), task.learner
        self._tally = Workspace(task.workspace).derived.tally
        self._progress, self._written_at = TaskProgress(), 0.0
        self.seconds: dict[str, float] = defaultdict(float)
        self.sharded_images = 0

    @contextmanager
    def stage(self, kind: str, words: str, start: float, end: float) -> Iterator[None]:
        """Shards are timed apart, because only the first learner that needs one computes it."""
        self._span = start, end
        self._progress.stage, self._progress.share = words, start
        self._write()
        started, (seconds, images) = time.monotonic(), self._tally
        yield
        sharding = self._tally[0] - seconds
        self.seconds["shards"] += sharding
        self.seconds[kind] += max(0, time.monotonic() - started - sharding)
        self.sharded_images += int(self._tally[1] - images)

    def advance(self, done: int, total: int, history: History | None = None) -> None:
        start, end = self._span
        self._progress.share = start + (end - start) * done / (total + 1)
        self._progress.history = history or self._progress.history
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_REPORTS:
            self._write()

    def _write(self) -> None:
        # A run cannot kill a worker on another machine, so the task ends itself.
        if self._run.is_cancelled() or not self._run.is_alive():
            raise CasError("Its run has ended.")
        self._written_at = time.monotonic()
        write_record(self._run.progress_path(self._learner), self._progress)


def run_task(task: Task) -> Outcome:
    reporter = _Reporter(task)
    reach: Reach = "learner"
    with _one_at_a_time, ExitStack() as undo:
        try:
            loaded = Loaded(task.workspace, task.study, task.learner, task.device)
            if loaded.learner.spec.single_threaded:
                undo.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            if loaded.learner.record.origin != "added":
                reach = "prefix"
                with reporter.stage("backbone", "Preparing the backbone", 0.001, 0.001):
                    loaded.pretrain_if_first()
                    _ = loaded.backbone
                reach = "learner"
            _carry_out(task, loaded, reporter)
        except Exception as error:
            return Outcome(
                failure=explain(error),
                log=traceback.format_exc(),
                reach="run" if is_full(error) else reach,
            )
    return Outcome(seconds=reporter.seconds, sharded_images=reporter.sharded_images)


def _carry_out(task: Task, loaded: Loaded, reporter: _Reporter) -> None:
    folder = loaded.learner.folder
    if (added := loaded.learner.record.added) and not folder.has_weights():
        _write_head(loaded, added)
    if not folder.has_weights():
        with reporter.stage("training", "Training", 0.001, task.training_share):
            _train(loaded, reporter)
    missing = missing_measurements(folder, task.measurements)
    for index, what in enumerate(missing):
        start, end = (
            task.training_share + (1 - task.training_share) * step / len(missing)
            for step in (index, index + 1)
        )
        words = f"Measuring {what.kind} on {what.images.domain}"
        if missing_measurements(folder, [what]):  # an earlier one may have brought it
            with reporter.stage(what.kind, words, start, end):
                MEASURERS[what.kind](loaded, what, reporter.advance)


def _write_head(loaded: Loaded, added: Added) -> None:
    """An added model's classifier, with its outputs in the order of the fold's classes."""
    path = loaded.study.folder.weights_path(str(loaded.learner.spec.weights))
    if not path.exists():
        raise CasError("Its weights are lost. Add it again with `cas add-model`.")
    stored = read_arrays(path)
    head = {
        f"head.{name}": stored[f"fc.{name}"][list(added.outputs)] for name in ("weight", "bias")
    }
    loaded.learner.folder.write_trained(head, {}, TrainingRecord())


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
        backbone_magnitude=loaded.backbone.magnitude if learner.spec.ratio else None,
        history=trained.history,
        seconds=time.monotonic() - started,
        device=loaded.device.type,
        versions={"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
    )
    learner.folder.write_trained(
        as_arrays(trained.network.own_state()), trained.diagnostics, record
    )
