"""The plain data that is sent to a worker."""

from pathlib import Path

from cas_core.spec.base import Settings
from cas_core.spec.measure import Measurement


class Task(Settings):
    """All that a run wants of one learner.

    The worker trains the learner if need be, then takes the measurements that are missing. Each
    result is one file, written whole, so a task can be killed and run again at any moment.
    """

    workspace: Path
    study: str
    learner: str
    measurements: tuple[Measurement, ...]
    progress: Path | None = None
    device: str | None = None
