"""Listing, renaming and deleting studies."""

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from cas_core.data.layouts.tree import holds_files
from cas_core.errors import CasError
from cas_core.jobs.execution.status import idle, runs_of
from cas_core.store.scratch import remove_whole
from cas_core.store.space import bytes_in
from cas_core.store.workspace import Workspace

_COLUMNS = ["study", "learners", "trained", "domains", "bytes", "last_run", "images", "reason"]


def list_studies(workspace: Workspace) -> pd.DataFrame:
    """`images` says whether they are found, and `reason` why a study cannot be opened."""
    rows = [_described(workspace, name) for name in workspace.study_names()]
    return pd.DataFrame(rows, columns=_COLUMNS)


def rename_study(workspace: Workspace, name: str, new_name: str) -> None:
    name = workspace.existing_study(name).name
    taken = workspace.spelled(new_name)
    if new_name == name or (taken != name and workspace.study(taken).path.exists()):
        raise CasError(f"There is already a study {taken!r}.")
    # On a disk that ignores case, two spellings of one name share a lock.
    with idle(workspace, name), nullcontext() if taken == name else idle(workspace, new_name):
        old_parts, new_parts = _parts(workspace, name), _parts(workspace, new_name)
        for old, new in zip(old_parts, new_parts, strict=True):
            if taken != name:
                remove_whole(workspace, new)  # what a run left that never made its study
            with suppress(FileNotFoundError):
                old.rename(new)


def delete_study(workspace: Workspace, name: str) -> None:
    """Its images are never touched."""
    name = workspace.existing_study(name).name
    with idle(workspace, name):
        for part in _parts(workspace, name):
            remove_whole(workspace, part)


def _described(workspace: Workspace, name: str) -> dict[str, Any]:
    study, runs = workspace.study(name), runs_of(workspace, name)
    learners = study.learners()
    row = {
        "study": name,
        "learners": len(learners),
        "trained": sum(learner.training_path.exists() for learner in learners),
        "domains": [],
        "bytes": bytes_in(study.path),
        "last_run": runs[0].state if runs else None,
        "images": False,
    }
    try:
        study.manifest()
        latest = [record for record in study.catalog_records() if record.role == "data"][-1:]
    except CasError as error:
        return row | {"reason": str(error)}
    for record in latest:
        root = workspace.image_root(name, record.key)
        row |= {"domains": list(record.domains), "images": bool(root and holds_files(root))}
    return row


def _parts(workspace: Workspace, name: str) -> list[Path]:
    return [workspace.study(name).path, workspace.locations_path(name), workspace.runs_path(name)]
