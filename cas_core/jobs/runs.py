"""How a study's runs are doing, read from their files."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from cas_core.store.records import now
from cas_core.store.run_folder import RunFolder, RunRecord, TaskProgress
from cas_core.store.workspace import Workspace

State = Literal["starting", "running", "done", "failed", "cancelled", "dead"]

# A launched process needs this long at most to take over the record that was written for it.
_LAUNCH = timedelta(seconds=60)


@dataclass(frozen=True)
class RunStatus:
    folder: RunFolder
    record: RunRecord
    state: State
    tasks: dict[str, TaskProgress]

    @property
    def active(self) -> bool:
        return self.state in ("starting", "running")

    @property
    def share(self) -> float:
        if not self.tasks:
            return float(self.state == "done")
        return sum(task.share for task in self.tasks.values()) / len(self.tasks)

    @property
    def stage(self) -> str:
        """What is happening now, in a few words."""
        finished = sum(task.share == 1 for task in self.tasks.values())
        busy = [(name, task) for name, task in self.tasks.items() if 0 < task.share < 1]
        if not busy:
            return self.record.stage
        name, task = busy[0]
        return f"Learner {finished + 1} of {len(self.tasks)}, {name}: {task.stage}"


def status_of(folder: RunFolder) -> RunStatus:
    record = folder.record()
    state: State = record.state
    if state == "starting" and now() - record.started > _LAUNCH:
        state = "dead"
    if state == "running" and not folder.is_alive():
        record = folder.record()  # it may have ended well a moment ago
        state = "dead" if record.state == "running" else record.state
    return RunStatus(folder, record, state, {x: folder.progress(x) for x in record.learners})


def runs_of(workspace: Workspace, study: str) -> list[RunStatus]:
    """The latest first."""
    records = sorted(workspace.runs_path(study).glob("*/run.json"), reverse=True)
    return [status_of(RunFolder(record.parent)) for record in records]
