"""Where a file that a user asked for may be written."""

import os
from pathlib import Path

from cas_core.errors import CasError
from cas_core.store.study_folder import StudyFolder
from cas_core.store.workspace import Workspace


def output_path(path: Path, workspace: Workspace) -> Path:
    """The file that `path` leads to, unless writing it would destroy something else."""
    real = _real(path)
    if (os.path.lexists(real) and not real.is_file()) or (path.exists() and not path.is_file()):
        raise CasError(f"{path} is not a regular file, so it is not replaced. Name another.")
    in_a_study = any(
        folder.parent.name == workspace.studies_path.name and StudyFolder(folder).exists()
        for folder in real.parents
    )
    if in_a_study or any(real.is_relative_to(_real(own)) for own in workspace.own_folders()):
        raise CasError(f"{path} lies among a study's own files. Write it somewhere else.")
    return real


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises at a loop of links
