"""Saying where a study's images lie."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from cas_core.data.catalog import Catalog
from cas_core.data.locate import locate
from cas_core.data.reader import ImageReader
from cas_core.data.verdicts import image_id, is_same_image
from cas_core.errors import CasError
from cas_core.jobs.execution.status import runs_of
from cas_core.spec.config import PATHS
from cas_core.spec.requests.assessing import AssessRequest
from cas_core.store.files import write_record
from cas_core.store.workspace import Workspace

_IMAGES_COMPARED = 5  # of each domain; a run compares them all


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
            continue
        if old := workspace.image_root(study.name, record.key):
            _redirect_runs(workspace, study.name, old, root.resolve())
        workspace.set_image_root(study.name, record.key, root)
        found += record.domains
    if not found:
        such = f", such as {example!r}" if example else ""
        raise CasError(f"{root} does not hold the images of {study.name!r}{such}.")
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


def _redirect_runs(workspace: Workspace, study: str, old: Path, new: Path) -> None:
    """Resume, `cas mend` and the commands shown all repeat what a run's record holds."""
    for run in (run for run in runs_of(workspace, study) if not run.active):
        for request in run.record.requests:
            values = request.values
            if request.verb == AssessRequest.verb and not values.get("name"):
                values["name"] = Path(values["folder"]).resolve().name  # the folder's may change
            values |= {name: _moved(values[name], old, new) for name in PATHS if name in values}
        write_record(run.folder.record_path, run.record)


def _moved(value: Any, old: Path, new: Path) -> Any:
    """A path follows the images if it lay among them, or beside them and has come along."""
    if isinstance(value, list):
        return [_moved(each, old, new) for each in value]
    with suppress(ValueError, TypeError):  # on another drive, or no path at all
        path = Path(value).resolve()
        there = (new / os.path.relpath(path, old)).resolve()
        came_along = path.is_relative_to(old) or (not path.exists() and old.name == new.name)
        if Path(value).is_absolute() and came_along and there.exists():
            return str(there)
    return value
