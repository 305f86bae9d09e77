"""Listing, renaming and deleting studies, and saying where their images lie."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from cas_core.data.catalog import Catalog
from cas_core.data.locate import locate
from cas_core.data.reader import ImageReader
from cas_core.data.verdicts import image_id, is_same_image
from cas_core.errors import CasError
from cas_core.jobs.execution.status import Held, holding, runs_of
from cas_core.store.space import bytes_in
from cas_core.store.workspace import Workspace

_IMAGES_COMPARED = 5  # of each domain; a run compares them all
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
    with _idle(workspace, name), nullcontext() if taken == name else _idle(workspace, new_name):
        old_parts, new_parts = _parts(workspace, name), _parts(workspace, new_name)
        for old, new in zip(old_parts, new_parts, strict=True):
            if taken != name:
                _remove(new)  # what a run left that never made its study
            with suppress(FileNotFoundError):
                old.rename(new)


def delete_study(workspace: Workspace, name: str) -> None:
    """Its images are never touched."""
    name = workspace.existing_study(name).name
    with _idle(workspace, name):
        for part in _parts(workspace, name):
            _remove(part)


def locate_images(workspace: Workspace, name: str, folder: str) -> list[str]:
    """Confirm that `folder` holds a study's images, and give the domains that were found in it."""
    study = workspace.existing_study(name)
    study.manifest()
    place = locate(folder)
    root = place if place.is_dir() else place.parent
    found: list[str] = []
    example = ""
    for record in study.catalog_records():
        if stray := _stray_image(study.catalog(record), root):
            example = stray
        else:
            workspace.set_image_root(study.name, record.key, root)
            found += record.domains
    if not found:
        raise CasError(f"{root} does not hold the images of {study.name!r}, such as {example!r}.")
    return list(dict.fromkeys(found))


def _stray_image(catalog: Catalog, root: Path) -> str | None:
    reader = ImageReader(root)
    sample = catalog.images.groupby("domain").head(_IMAGES_COMPARED)
    for path, known in zip(sample["path"], sample["id"], strict=True):
        with suppress(CasError):
            if is_same_image(image_id(reader.read(path)), known, catalog.window):
                continue
        return str(path)
    return None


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
        row |= {"domains": list(record.domains), "images": bool(root and root.exists())}
    return row


@contextmanager
def _idle(workspace: Workspace, name: str) -> Iterator[None]:
    with holding(workspace, name):
        if any(run.active for run in runs_of(workspace, name)):
            raise Held(f"A run of {name!r} is starting. Wait for it, or stop it with `cas cancel`.")
        yield


def _parts(workspace: Workspace, name: str) -> list[Path]:
    return [workspace.study(name).path, workspace.locations_path(name), workspace.runs_path(name)]


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        # Moved aside first, so that no reader sees half a study.
        shutil.rmtree(path.rename(path.with_name(f".deleted-{secrets.token_hex(4)}")))
    else:
        path.unlink(missing_ok=True)
