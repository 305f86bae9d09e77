"""How runs are doing, read from their files."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Literal

from filelock import Timeout

from cas_core.errors import CasError
from cas_core.store.files import DamagedFile
from cas_core.store.records import now
from cas_core.store.run_folder import RunFolder, RunRecord, TaskProgress
from cas_core.store.workspace import Workspace

State = Literal["starting", "running", "done", "failed", "cancelled", "dead"]

# A launched process needs this long at most to take over the record that was written for it.
_LAUNCH = timedelta(seconds=60)
# The estimate counts for as much as the run's own pace over this share of it.
_TRUST = 0.03


class Held(CasError):
    """Another process is working on the study."""


@dataclass(frozen=True)
class RunStatus:
    folder: RunFolder
    record: RunRecord
    state: State

    @cached_property
    def tasks(self) -> dict[str, TaskProgress]:
        return {learner: self._by_now(learner) for learner in self.record.learners}

    @property
    def active(self) -> bool:
        return self.state in ("starting", "running")

    @property
    def finished(self) -> list[str]:
        return [name for name, task in self.tasks.items() if task.share == 1 and not task.failure]

    @property
    def failures(self) -> dict[str, list[str]]:
        """Each cause once, with the models that it stopped."""
        causes: dict[str, list[str]] = {}
        for name, task in self.tasks.items():
            if task.failure:
                causes.setdefault(task.failure, []).append(name)
        return causes

    @property
    def share(self) -> float:
        """Of the estimated work."""
        if not self.tasks or self.state == "done":
            return float(self.state == "done")
        estimate = self.record.estimate
        weights = estimate.learners if estimate else dict.fromkeys(self.tasks, 1.0)
        done = sum(task.share * weights[name] for name, task in self.tasks.items())
        afterwards, following = estimate.afterwards if estimate else 0, self.record.following
        done += sum(self.folder.progress(x).share * afterwards / len(following) for x in following)
        return min(1, done / (sum(weights.values()) + afterwards or 1))

    @property
    def seconds(self) -> float:
        """How long it has taken. A dead run counts until its last sign of life."""
        ended = now() if self.active else self.record.ended
        last = ended.timestamp() if ended else _last_written(self.folder.path.rglob("*.json"))
        return max(0, last - self.record.started.timestamp())

    @property
    def seconds_left(self) -> float | None:
        """The estimate for what remains, corrected by the run's pace so far."""
        estimate, since = self.record.estimate, self.record.working_since
        if not (self.active and estimate and since):
            return None
        elapsed, expected = (now() - since).total_seconds(), estimate.seconds * self.share
        trust = _TRUST * estimate.seconds
        return (estimate.seconds - expected) * (elapsed + trust) / (expected + trust)

    @property
    def stage(self) -> str:
        """What is happening now, in a few words."""
        ended = sum(task.share == 1 for task in self.tasks.values())
        busy = [(name, task) for name, task in self.tasks.items() if 0 < task.share < 1]
        if not (busy and self.active):
            return self.record.stage
        name, task = busy[0]
        return f"Model {ended + 1} of {len(self.tasks)}, {name}: {task.stage}"

    def _by_now(self, learner: str) -> TaskProgress:
        """Between reports a task moves at its estimated pace, and slows as it nears the next."""
        task, estimate = self.folder.progress(learner), self.record.estimate
        if not (self.active and estimate and task.ahead):
            return task
        silence = max(0, (now() - task.written).total_seconds())
        gained = task.ahead * math.tanh(silence / (task.ahead * estimate.learners[learner]))
        return task.model_copy(update={"share": task.share + gained})


def status_of(folder: RunFolder) -> RunStatus:
    record = folder.record()
    state: State = record.state
    if state == "starting" and now() - record.started > _LAUNCH:
        state = "dead"
    if state == "running" and not folder.is_alive():
        record = folder.record()  # it may have ended well a moment ago
        state = "dead" if record.state == "running" else record.state
    return RunStatus(folder, record, state)


def runs_of(workspace: Workspace, study: str) -> list[RunStatus]:
    """The latest first."""
    return _statuses(workspace.runs_path(study).glob("*/run.json"))


def all_runs(workspace: Workspace) -> list[RunStatus]:
    """Of every study, the latest first."""
    return _statuses(workspace.path.glob("runs/*/*/run.json"))


@contextmanager
def holding(workspace: Workspace, study: str, asker: RunFolder | None = None) -> Iterator[None]:
    """Hold a study for the block, or raise `Held`, which says who does."""
    try:
        lock = workspace.study_lock(study).acquire(blocking=False)
    except Timeout:
        others = [r for r in runs_of(workspace, study) if r.state == "running"]
        records = [run.record for run in others if run.folder != asker]
        holder = f"process {records[-1].pid} on {records[-1].host}" if records else "another run"
        raise Held(
            f"The study {study!r} is held by {holder}. Wait for it, or stop it with `cas cancel`."
        ) from None
    with lock:
        yield


@contextmanager
def idle(workspace: Workspace, study: str) -> Iterator[None]:
    """As `holding`, and no run may be waiting for the study either."""
    with holding(workspace, study):
        if any(run.active for run in runs_of(workspace, study)):
            raise Held(
                f"A run of {study!r} is starting. Wait for it, or stop it with `cas cancel`."
            )
        yield


def _statuses(records: Iterable[Path]) -> list[RunStatus]:
    found = []
    for path in sorted(records, key=lambda path: path.parent.name, reverse=True):
        with suppress(FileNotFoundError, DamagedFile):  # a run's record is no result
            found.append(status_of(RunFolder(path.parent)))
    return found


def _last_written(paths: Iterable[Path]) -> float:
    return max((path.stat().st_mtime for path in paths), default=0)
