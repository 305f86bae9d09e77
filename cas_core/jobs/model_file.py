"""A model as one file, for a download."""

from pathlib import Path
from tempfile import TemporaryDirectory

from cas_core.jobs.execution.warm import ask
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader


def model_file(study: StudyReader, learner: Learner) -> bytes:
    """What `cas export-model` writes."""
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.safetensors"
        ask("portable:save", study.workspace.path, study.name, learner.id, path)
        return path.read_bytes()
