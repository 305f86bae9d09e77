"""Tells a study where its images lie, after they have moved or when it came from elsewhere.

A study holds only relative paths. Each of its catalogs, one for its data and one for each assessed
folder, has a root that only this machine's user can set.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from cas_core.data.catalog import Catalog
from cas_core.data.decoding import image_id, is_same_image
from cas_core.data.files import holds_files, locate
from cas_core.data.images import ImageReader
from cas_core.errors import CasError
from cas_core.settings.config import PATHS
from cas_core.settings.requests import AssessRequest
from cas_core.study.files import write_record
from cas_core.study.folders import StudyFolder
from cas_core.study.progress import runs_of
from cas_core.study.workspace import Workspace

# A folder is a catalog's if it holds most of this many of its images. So a few that were changed
# or lost never decide, and a run, which compares every image, still refuses those.
_IMAGES_COMPARED = 200


def domains_not_found(workspace: Workspace, study: StudyFolder) -> list[str]:
    """Return the domains of the latest data, and the assessed ones, whose folder is not there."""
    records = study.catalog_records()
    latest_data = [record for record in records if record.role == "data"][-1:]
    assessed = {record.domains[0]: record for record in records if record.role == "assessed"}
    lost: list[str] = []
    for record in (*latest_data, *assessed.values()):
        root = workspace.image_root(study.name, record.key)
        if not (root and holds_files(root)):
            lost += record.domains
    return lost


def locate_images(workspace: Workspace, name: str, folder: str) -> list[str]:
    """Make `folder` the root of each catalog whose images it holds, and return their domains."""
    study = workspace.existing_study(name)
    study.manifest()
    place = locate(folder)
    root = place if place.is_dir() else place.parent
    found: list[str] = []
    example = ""
    for record in study.catalog_records():
        strays, compared = _stray_images(study.catalog(record), root)
        if 2 * len(strays) >= compared:
            example = example or f", such as {strays[0]!r}"
            continue
        if old := workspace.image_root(study.name, record.key):
            _redirect_runs(workspace, study.name, old, root.resolve())
        workspace.set_image_root(study.name, record.key, root)
        found += record.domains
    if not found:
        raise CasError(f"{root} does not hold the images of {study.name!r}{example}.")
    return list(dict.fromkeys(found))


def _stray_images(catalog: Catalog, root: Path) -> tuple[list[str], int]:
    """Return the compared images that are not under `root` as they were, and how many there are."""
    reader, strays = ImageReader(root), []
    sample = catalog.images.nsmallest(_IMAGES_COMPARED, "id")  # ids are hashes, so it is fair
    for path, known in sorted(zip(sample["path"], sample["id"], strict=True)):
        with suppress(CasError):
            if is_same_image(image_id(reader.read(path)), known, catalog.window):
                continue
        strays.append(path)
    return strays, len(sample)


def _redirect_runs(workspace: Workspace, study: str, old: Path, new: Path) -> None:
    """Change the paths in earlier runs' records, which Resume and `cas mend` repeat."""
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
