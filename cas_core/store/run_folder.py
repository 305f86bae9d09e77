"""A run's files. They name paths and processes, so they lie in the workspace, not in the study."""

import secrets
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from cas_core.store.files import read_record
from cas_core.store.records import now
from cas_core.store.workspace import Workspace


class Ordered(BaseModel):
    verb: str
    values: dict[str, Any]


class RunRecord(BaseModel):
    orders: list[Ordered]
    state: Literal["starting", "running", "done", "failed", "cancelled"] = "starting"
    started: datetime = Field(default_factory=now)
    ended: datetime | None = None
    host: str = ""
    pid: int = 0
    stage: str = "Starting"
    learners: list[str] = []  # those with work to do
    message: str = ""


class TaskProgress(BaseModel):
    stage: str = "Waiting"
    share: float = 0
    failure: str | None = None
    history: dict[str, list[float]] = {}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def new(cls, workspace: Workspace, study: str) -> "RunFolder":
        return cls(workspace.runs_path(study) / f"{now():%Y%m%d-%H%M%S.%f}-{secrets.token_hex(2)}")

    @property
    def record_path(self) -> Path:
        return self.path / "run.json"

    @property
    def log_path(self) -> Path:
        return self.path / "log.txt"

    def progress_path(self, learner: str) -> Path:
        return self.path / "tasks" / f"{learner}.json"

    def record(self) -> RunRecord:
        return read_record(self.record_path, RunRecord)

    def progress(self, learner: str) -> TaskProgress:
        path = self.progress_path(learner)
        return read_record(path, TaskProgress) if path.exists() else TaskProgress()

    def heartbeat(self) -> FileLock:
        """Held by the run's process. The system releases it however that process ends."""
        return FileLock(self.path / "alive")

    def is_alive(self) -> bool:
        try:
            with self.heartbeat().acquire(blocking=False):
                return False
        except Timeout:
            return True
