"""A run's files. They name paths and processes, so they lie in the workspace, not in the study.

How runs are doing, read from their files.
"""

import math
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field

from cas_core.errors import CasError
from cas_core.study.files import DamagedFile, read_record
from cas_core.study.records import now
from cas_core.study.workspace import Workspace

State = Literal["starting", "running", "done", "failed", "cancelled", "dead"]

# A launched process needs this long at most to take over the record that was written for it.
_LAUNCH = timedelta(seconds=60)
# The estimate counts for as much as the run's own pace over this share of it.
_TRUST = 0.03


class Requested(BaseModel):
    verb: str
    values: dict[str, Any]


class Estimate(BaseModel):
    seconds: float
    machine: str
    workers: int
    measured: bool  # whether every model's steps could be timed
    study_bytes: int
    cache_bytes: int
    learners: dict[str, float]  # the seconds of each
    afterwards: float = 0  # the seconds of the tasks that follow theirs


class RunRecord(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    requests: list[Requested] = Field(validation_alias="orders", serialization_alias="orders")
    state: Literal["starting", "running", "done", "failed", "cancelled"] = "starting"
    started: datetime = Field(default_factory=now)
    working_since: datetime | None = None  # when the first task went to a worker
    ended: datetime | None = None
    host: str = ""
    pid: int = 0
    stage: str = "Starting"
    learners: list[str] = []  # those with work to do
    targets: dict[str, str | None] = {}  # their held-out domains
    following: list[str] = []  # the tasks that came after those, once they are known
    estimate: Estimate | None = None
    notes: list[str] = []
    message: str = ""  # why the whole run failed


class TaskProgress(BaseModel):
    stage: str = "Waiting"
    share: float = 0
    ahead: float = 0  # the share that should be done between this report and the next
    written: datetime = Field(default_factory=now)
    failure: str | None = None
    log: str = ""
    seconds: dict[str, float] = {}  # by stage, once the task is done
    history: dict[str, list[float]] = {}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def new(cls, workspace: Workspace, study: str) -> "RunFolder":
        return cls(workspace.runs_path(study) / f"{now():%Y%m%d-%H%M%S.%f}-{secrets.token_hex(2)}")

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def study(self) -> str:
        return self.path.parent.name

    @property
    def record_path(self) -> Path:
        return self.path / "run.json"

    @property
    def log_path(self) -> Path:
        return self.path / "log.txt"

    @property
    def reserve_path(self) -> Path:
        """Ballast, dropped at the end, so that a run can record why it ended on a full disk."""
        return self.path / "reserve"

    def progress_path(self, learner: str) -> Path:
        return self.path / "tasks" / f"{learner}.json"

    def record(self) -> RunRecord:
        record = read_record(self.record_path, RunRecord)
        for request in record.requests:
            request.values["study"] = self.study  # it may have been renamed
        return record

    def progress(self, learner: str) -> TaskProgress:
        path = self.progress_path(learner)
        try:
            status = path.stat()
            return _progress(path, status.st_ino, status.st_mtime_ns)
        except (FileNotFoundError, DamagedFile):
            return TaskProgress()

    def heartbeat(self) -> FileLock:
        """Held by the run's process. The system releases it however that process ends."""
        return FileLock(self.path / "alive")

    def is_alive(self) -> bool:
        try:
            with self.heartbeat().acquire(blocking=False):
                return False
        except Timeout:
            return True

    def cancel(self) -> None:
        """Ask the run to stop. A file reaches it from any machine, and never another process."""
        (self.path / "cancel").touch()

    def is_cancelled(self) -> bool:
        return (self.path / "cancel").exists()

    def dismiss(self) -> None:
        """Its user has seen that it failed, so pages need not say so again."""
        (self.path / "dismissed").touch()

    def is_dismissed(self) -> bool:
        return (self.path / "dismissed").exists()

    def discard(self) -> None:
        with suppress(FileNotFoundError):
            self.record_path.unlink()  # first, so that no reader finds half a run
            shutil.rmtree(self.path)


@lru_cache(maxsize=4096)
def _progress(path: Path, *version: int) -> TaskProgress:
    """A run is polled several times a second, and few of its tasks have changed."""
    return read_record(path, TaskProgress)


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
