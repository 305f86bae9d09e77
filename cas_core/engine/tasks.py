"""Runs one task: all that a run wants of one model.

1. Wait for this process's turn, and prepare the backbone that the model shares with others.
2. Train the model, unless it has weights. An added model only needs its head written.
3. Take each measurement that is missing.

Progress goes to the run's folder. A failure is returned, with who else it would strike.
"""

import platform
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import psutil
import torch

from cas_core.engine.device import choose_device, torch_threads
from cas_core.engine.loaded import Loaded, as_arrays
from cas_core.engine.measure import MEASURERS
from cas_core.engine.training.loop import train
from cas_core.engine.training.state import History
from cas_core.errors import CasError
from cas_core.settings.added import KEPT_HEAD, Added
from cas_core.settings.tasks import Machine, Reach, Task, TaskResult
from cas_core.study.damage import missing_measurements
from cas_core.study.files import explain_error, is_full, read_arrays, write_record
from cas_core.study.progress import RunFolder, TaskProgress
from cas_core.study.records import TrainingRecord

_SECONDS_BETWEEN_REPORTS = 0.5
_LEAST, _MOST = 1e-9, 0.999  # of a running task's share: 0 means waiting, and 1 means ended
_PACKAGES = ("cas-dashboard", "torch", "timm", "numpy", "pillow")  # whose versions are recorded
_WORDS = {"screen": "every unit"}  # for the kinds of measurement whose names tell a user nothing

# Training seeds torch's global generator, and a Dask worker may have several threads.
_one_at_a_time = threading.Lock()


def describe(device_name: str | None) -> Machine:
    """Return the hardware that a worker runs on. A bare `cuda` stands for every visible GPU."""
    device = choose_device(device_name)
    devices = [str(device)]
    name = f"{torch.get_num_threads()}-thread CPU" if device.type == "cpu" else "Apple GPU"
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
        if device.index is None:
            devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return Machine(
        name=name,
        devices=tuple(devices),
        threads=torch.get_num_threads(),
        memory=psutil.virtual_memory().total,
    )


@contextmanager
def turn(threads: int) -> Iterator[None]:
    """Hold this process for one task, with torch set to so many threads."""
    with _one_at_a_time, torch_threads(threads):
        yield


class Reporter:
    """Writes a task's progress now and then, and keeps the seconds that each stage takes."""

    def __init__(self, task: Task) -> None:
        self._run, self._work = RunFolder(task.run), task.work
        self._name = task.name or task.learner
        self._work_before, self._work_of_stage = 0.0, 0.0
        self._progress, self._written_at = TaskProgress(), 0.0
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, kind: str, words: str, key: str | None = None) -> Iterator[None]:
        """Time a stage, and show it as `words`. Its work is listed under `key`, or its kind."""
        self._work_of_stage = self._work.get(key or kind, 0)
        self._progress.stage = words
        self._write(0)
        started = time.monotonic()
        yield
        self.seconds[kind] += time.monotonic() - started
        self._work_before += self._work_of_stage

    def advance(self, done: int, total: int, history: History | None = None) -> None:
        """Note how many of the stage's steps are done."""
        self._progress.history = history or self._progress.history
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_REPORTS:
            self._write(done / total)

    def _write(self, share_of_stage: float) -> None:
        # A run cannot kill a worker on another machine, so the task ends itself.
        if self._run.is_cancelled() or not self._run.is_alive():
            raise CasError("Its run has ended.")
        done = self._work_before + share_of_stage * self._work_of_stage
        self._progress.share = min(max(done / sum(self._work.values()), _LEAST), _MOST)
        self._written_at = time.monotonic()
        write_record(self._run.progress_path(self._name), self._progress)


def run_task(task: Task) -> TaskResult:
    """Carry out a task, and return how it ended. It raises nothing."""
    reporter = Reporter(task)
    reach: Reach = "learner"
    try:
        loaded = Loaded(task.workspace, task.study, task.learner, task.device)
        loaded.drawn_classes = task.drawn_classes
        with turn(task.threads):
            if loaded.learner.record.origin != "added":
                reach = "prefix"
                with reporter.stage("backbone", "Preparing the backbone"):
                    loaded.pretrain_if_first(lambda step, steps, _: reporter.advance(step, steps))
                    _ = loaded.backbone
                reach = "learner"
            _carry_out(task, loaded, reporter)
    except Exception as error:
        return TaskResult(
            failure=explain_error(error),
            log=traceback.format_exc(),
            reach="run" if is_full(error) else reach,
        )
    return TaskResult(seconds=reporter.seconds)


def _carry_out(task: Task, loaded: Loaded, reporter: Reporter) -> None:
    folder = loaded.learner.folder
    added = loaded.learner.record.added
    if added and not folder.has_weights():
        _write_head(loaded, added)
    if not folder.has_weights() or _needs_refitting(task, loaded):
        with reporter.stage("training", "Training"):
            _train(loaded, reporter)
    for what in missing_measurements(folder, task.measurements):
        words = f"Measuring {_WORDS.get(what.kind, what.kind)} on {what.images.domain}"
        if missing_measurements(folder, [what]):  # an earlier one may have brought it
            with reporter.stage(what.kind, words, what.key):
                MEASURERS[what.kind](loaded, what, reporter.advance)


def _needs_refitting(task: Task, loaded: Loaded) -> bool:
    """Return whether its `convnet` was redone otherwise, and the task would measure it anew."""
    learner = loaded.learner
    # An assessment asks for the sources' features too, and must never replace a model.
    answers = (what for what in task.measurements if what.kind == "predictions")
    return (
        learner.record.pretrained is not None
        and not learner.record.repaired
        and any(what.images.domain in learner.fold.sources for what in answers)
        and not learner.folder.fits(loaded.backbone.magnitude)
    )


def _write_head(loaded: Loaded, added: Added) -> None:
    """Store an added model's classifier, with its outputs in the order of the fold's classes."""
    path = loaded.study.folder.weights_path(str(loaded.learner.spec.weights))
    if not path.exists():
        raise CasError("Its weights are lost. Add it again with `cas add-model`.")
    stored = read_arrays(path)
    kept = KEPT_HEAD if f"{KEPT_HEAD}weight" in stored else "fc."  # as version 0.1 calls it
    head = {f"head.{name}": stored[kept + name][list(added.outputs)] for name in ("weight", "bias")}
    loaded.learner.folder.write_trained(head, {}, TrainingRecord())


def _train(loaded: Loaded, reporter: Reporter) -> None:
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
