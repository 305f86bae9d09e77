"""A run's files. They name paths and processes, so they lie in the workspace, not in the study."""

import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field

from cas_core.store.files import DamagedFile, read_record
from cas_core.store.records import now
from cas_core.store.workspace import Workspace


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
