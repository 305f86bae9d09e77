"""A run's files, and how the run is doing as any process can read it from them.

The files name paths and processes, so they lie in the workspace and not in the study. The run's own
process writes its record, each worker its task's progress, and anyone may ask it to stop. A lock
that the run holds tells a live run from a dead one.

One process at a time holds a study. A background run, which only measures circuits for the pages,
gives way to any other: it ends, and leaves no record.
"""

import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import humanize
from filelock import FileLock, Timeout
from pydantic import BaseModel, Field
from tqdm import tqdm

from cas_core.errors import CasError
from cas_core.study import migrations
from cas_core.study.files import DamagedFile, read_record
from cas_core.study.records import now
from cas_core.study.workspace import Workspace

RunState = Literal["starting", "running", "done", "failed", "cancelled", "dead"]

# A launched process needs this long at most to take over the record that was written for it.
_LAUNCH = timedelta(seconds=60)
# Before this much is done, or this long has passed, the pace is mostly that of loading a backbone.
_SETTLED_SHARE, _SETTLED_SECONDS = 0.03, 60
_LEAST_SHARE = 1e-6  # below it, no step has ended yet
_LONGEST_SECONDS = 100 * 365 * 86_400  # far more would overflow a `timedelta`
_GIVING_WAY_SECONDS = 30  # it takes under one, unless the machine is very busy
_BAR = "{percentage:3.0f}%|{bar:20}| {elapsed} {desc}"
_SECONDS_BETWEEN_LINES = 10  # of progress in a log


class Requested(BaseModel):
    """A request as a run records it: its command, and the flags that were given."""

    verb: str
    values: dict[str, Any]


class RunRecord(BaseModel):
    """What a run was asked, and how far it has come."""

    requests: list[Requested]
    resumes: bool = False  # it was started to finish an earlier run, and for nothing new
    background: bool = False  # it gives way to whatever else wants the study
    needs_consent: bool = False  # it ended because it would have had to train new models
    state: Literal["starting", "running", "done", "failed", "cancelled"] = "starting"
    started: datetime = Field(default_factory=now)
    working_since: datetime | None = None  # when the first task went to a worker
    ended: datetime | None = None
    host: str = ""
    pid: int = 0
    hardware: str = ""
    stage: str = "Starting"
    stage_share: float | None = None  # of a long stage that is no model's task, such as a download
    stage_since: datetime | None = None
    provisional: str = ""  # an answer from the first images, which only a page may show
    learners: list[str] = []  # those with work to do
    targets: dict[str, str | None] = {}  # their held-out domains
    work: dict[str, float] = {}  # each task's weight in the run's progress
    notes: list[str] = []
    message: str = ""  # why the whole run failed


class TaskProgress(BaseModel):
    """How far one task has come. A share of 0 means that it waits, and 1 that it has ended."""

    stage: str = "Waiting"
    share: float = 0
    started: datetime = Field(default_factory=now)
    failure: str | None = None
    log: str = ""
    seconds: dict[str, float] = {}  # by stage, once the task is done
    history: dict[str, list[float]] = {}


@dataclass(frozen=True)
class RunFolder:
    """The files of one run."""

    path: Path

    @classmethod
    def new(cls, workspace: Workspace, study: str) -> "RunFolder":
        """Return a folder that does not exist yet. Names sort by the time of their making."""
        return cls(workspace.runs_path(study) / f"{now():%Y%m%d-%H%M%S.%f}-{secrets.token_hex(2)}")

    @property
    def id(self) -> str:
        """The run's name."""
        return self.path.name

    @property
    def study(self) -> str:
        """The name of its study."""
        return self.path.parent.name

    @property
    def record_path(self) -> Path:
        """The file of its `RunRecord`."""
        return self.path / "run.json"

    @property
    def log_path(self) -> Path:
        """The file that takes a background run's output."""
        return self.path / "log.txt"

    @property
    def reserve_path(self) -> Path:
        """Ballast, dropped at the end, so that a run can record why it ended on a full disk."""
        return self.path / "reserve"

    def progress_path(self, task: str) -> Path:
        """Return the file of a task's `TaskProgress`."""
        return self.path / "tasks" / f"{task}.json"

    def record(self) -> RunRecord:
        """Read the run's record."""
        record = read_record(self.record_path, RunRecord, migrate=migrations.run_record)
        for request in record.requests:
            request.values["study"] = self.study  # it may have been renamed
        return record

    def progress(self, task: str) -> TaskProgress:
        """Read a task's progress. One that has reported none is waiting."""
        path = self.progress_path(task)
        try:
            status = path.stat()
            return _progress(path, status.st_ino, status.st_mtime_ns)
        except (FileNotFoundError, DamagedFile):
            return TaskProgress()

    def heartbeat(self) -> FileLock:
        """Return the lock that the run's process holds, and loses however that process ends."""
        return FileLock(self.path / "alive")

    def is_alive(self) -> bool:
        """Return whether a process is carrying out the run."""
        try:
            with self.heartbeat().acquire(blocking=False):
                return False
        except Timeout:
            return True

    def cancel(self) -> None:
        """Ask the run to stop. A file reaches it from any machine, and never another process."""
        (self.path / "cancel").touch()

    def is_cancelled(self) -> bool:
        """Return whether it has been asked to stop."""
        return (self.path / "cancel").exists()

    def give_way(self) -> None:
        """Ask the run to stop, and leave it out of the study's runs from now on."""
        with suppress(FileNotFoundError):
            (self.path / "gave-way").touch()
            self.cancel()

    def has_given_way(self) -> bool:
        """Return whether it was stopped for other work."""
        return (self.path / "gave-way").exists()

    def dismiss(self) -> None:
        """Note that its user has seen it fail, so that pages need not say so again."""
        (self.path / "dismissed").touch()

    def is_dismissed(self) -> bool:
        """Return whether its user has seen it fail."""
        return (self.path / "dismissed").exists()

    def discard(self) -> None:
        """Delete the run's files."""
        with suppress(FileNotFoundError):
            self.record_path.unlink()  # first, so that no reader finds half a run
            shutil.rmtree(self.path)


@lru_cache(maxsize=4096)
def _progress(path: Path, *version: int) -> TaskProgress:
    """A run is polled several times a second, and few of its tasks have changed."""
    return read_record(path, TaskProgress)


@dataclass(frozen=True)
class RunStatus:
    """A run at one moment."""

    folder: RunFolder
    record: RunRecord
    state: RunState

    @cached_property
    def tasks(self) -> dict[str, TaskProgress]:
        """The progress of each model that has work to do."""
        return {learner: self.folder.progress(learner) for learner in self.record.learners}

    @property
    def active(self) -> bool:
        """Whether it is starting or running."""
        return self.state in ("starting", "running")

    @property
    def finished(self) -> list[str]:
        """The models whose tasks have ended well."""
        return [name for name, task in self.tasks.items() if task.share == 1 and not task.failure]

    @property
    def failures(self) -> dict[str, list[str]]:
        """Each cause of failure once, with the models that it stopped."""
        causes: dict[str, list[str]] = {}
        for name, task in self.tasks.items():
            if task.failure:
                causes.setdefault(task.failure, []).append(name)
        return causes

    @property
    def share(self) -> float:
        """The share of its work that is done or, in a long stage of its own, of that stage."""
        if self.state == "done":
            return 1.0
        if self.record.stage_share is not None:
            return self.record.stage_share
        work = self.record.work or dict.fromkeys(self.tasks, 1.0)
        done = sum(self.folder.progress(task).share * weight for task, weight in work.items())
        return done / sum(work.values()) if work else 0.0

    @property
    def seconds(self) -> float:
        """How long it has taken. A dead run counts until its last sign of life."""
        ended = now() if self.active else self.record.ended
        if ended:
            last = ended.timestamp()
        else:
            last = max((x.stat().st_mtime for x in self.folder.path.rglob("*.json")), default=0)
        return max(0, last - self.record.started.timestamp())

    @property
    def seconds_left(self) -> float | None:
        """How long the rest will take at the pace so far, or None while that is not known.

        A model may be far slower than those before it, so a run lasts at least as long as each of
        its tasks does at its own pace.
        """
        since = self.record.working_since
        if self.record.stage_share is not None:
            since = self.record.stage_since
        left = _left_at_pace(since, self.share) if self.active and since else None
        if left is None:
            return None
        tasks = map(self.folder.progress, self.record.work)
        return max([left, *(_left_at_pace(task.started, task.share) or 0 for task in tasks)])

    @property
    def stage(self) -> str:
        """What is happening now, in a few words."""
        ended = sum(task.share == 1 for task in self.tasks.values())
        busy = [(name, task) for name, task in self.tasks.items() if 0 < task.share < 1]
        if not (busy and self.active):
            return self.record.stage
        name, task = busy[0]
        return f"Model {ended + 1} of {len(self.tasks)}, {name}: {task.stage}"


def _left_at_pace(started: datetime, share: float) -> float | None:
    elapsed = (now() - started).total_seconds()
    if share < _LEAST_SHARE or (share < _SETTLED_SHARE and elapsed < _SETTLED_SECONDS):
        return None
    return elapsed * (1 - share) / share


def duration_words(seconds: float) -> str:
    """Return a duration in words, to the second, the minute or the hour as it grows."""
    if seconds > _LONGEST_SECONDS:
        return f"over {duration_words(_LONGEST_SECONDS)}"
    unit = "hours"
    if round(seconds) < 60:
        unit = "seconds"
    elif seconds < 86_400:
        unit = "minutes"
    return humanize.precisedelta(max(1, round(seconds)), unit, format="%.0f")


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yield a function that shows a stage and the share that is done, on standard error.

    A terminal or a notebook gets a bar, and a log a line now and then.
    """
    is_log = not (sys.stderr.isatty() or "ipykernel" in sys.modules)
    last_line = time.monotonic()
    with tqdm(total=1, bar_format=_BAR, leave=False, dynamic_ncols=True, disable=is_log) as bar:

        def show(stage: str, share: float) -> None:
            nonlocal last_line
            if not is_log:
                bar.n = share
                bar.set_description_str(stage)
            elif time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                print(f"{share:4.0%} {stage}", file=sys.stderr)

        yield show


def status_of(folder: RunFolder) -> RunStatus:
    """Read how a run is doing. One whose process is gone without a word is dead."""
    record = folder.record()
    state: RunState = record.state
    if state == "starting" and now() - record.started > _LAUNCH:
        state = "dead"
    if state == "running" and not folder.is_alive():
        record = folder.record()  # it may have ended well a moment ago
        state = "dead" if record.state == "running" else record.state
    return RunStatus(folder, record, state)


def runs_of(workspace: Workspace, study: str) -> list[RunStatus]:
    """Return a study's runs, the latest first."""
    return _statuses(workspace.runs_path(study).glob("*/run.json"))


def all_runs(workspace: Workspace) -> list[RunStatus]:
    """Return the runs of every study, the latest first."""
    return _statuses(workspace.path.glob("runs/*/*/run.json"))


def _statuses(records: Iterable[Path]) -> list[RunStatus]:
    found = []
    for path in sorted(records, key=lambda path: path.parent.name, reverse=True):
        with suppress(FileNotFoundError, DamagedFile):  # a run's record is no result
            if not (folder := RunFolder(path.parent)).has_given_way():
                found.append(status_of(folder))
    return found


class StudyHeld(CasError):
    """Another process is working on the study."""


def make_way(workspace: Workspace, study: str) -> bool:
    """Have a study's background runs give way, and return whether there were any."""
    runs = [run for run in runs_of(workspace, study) if run.active and run.record.background]
    for run in runs:
        run.folder.give_way()
    return bool(runs)


@contextmanager
def holding(workspace: Workspace, study: str, asker: RunFolder | None = None) -> Iterator[None]:
    """Hold a study for the block, or raise `StudyHeld`, which says who does."""
    comes_first = asker is None or not asker.record().background
    patience = _GIVING_WAY_SECONDS if comes_first and make_way(workspace, study) else 0
    try:
        lock = workspace.study_lock(study).acquire(timeout=patience)
    except Timeout:
        holder = "another run"
        for run in runs_of(workspace, study):  # the earliest holds it, and the others wait
            if run.state == "running" and run.folder != asker:
                holder = f"process {run.record.pid} on {run.record.host}"
        raise StudyHeld(
            f"The study {study!r} is held by {holder}. Wait for it, or stop it with `cas cancel`."
        ) from None
    with lock:
        yield


@contextmanager
def idle(workspace: Workspace, study: str) -> Iterator[None]:
    """Hold a study as `holding` does, and refuse also if a run is waiting for it."""
    with holding(workspace, study):
        if any(run.active for run in runs_of(workspace, study)):
            raise StudyHeld(
                f"A run of {study!r} is starting. Wait for it, or stop it with `cas cancel`."
            )
        yield
