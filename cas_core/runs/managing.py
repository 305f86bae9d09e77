"""Listing, renaming and deleting studies.

Deleting some of a study's models, or some of its assessed domains. The study itself stays.

Saying where a study's images lie.

Moving a study between workspaces as one archive.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cas_core.data.catalog import Catalog
from cas_core.data.decoding import image_id, is_same_image
from cas_core.data.files import holds_files, locate
from cas_core.data.images import ImageReader
from cas_core.errors import CasError
from cas_core.settings.models import Preprocessing
from cas_core.settings.names import choose, choose_by_start
from cas_core.settings.requests import PATHS, AssessRequest
from cas_core.study.archive import opened, study_files, thumbnail_files, write_archive
from cas_core.study.damage import damaged_among
from cas_core.study.files import DamagedFile, MissingFile, bytes_in, write_record
from cas_core.study.folders import StudyFolder, measurement_in
from cas_core.study.labels import labels_path
from cas_core.study.progress import holding, idle, runs_of
from cas_core.study.reader import StudyReader
from cas_core.study.records import LearnerRecord
from cas_core.study.workspace import Workspace, remove_whole, scratch_folder

_COLUMNS = ["study", "learners", "trained", "domains", "bytes", "last_run", "images", "reason"]


Names = str | Sequence[str] | None


_IMAGES_COMPARED = 5  # of each domain; a run compares them all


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


@dataclass(frozen=True)
class Part:
    words: str
    # In an order that lets a deletion which was cut short be given again.
    paths: tuple[Path, ...]
    models: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()


def delete_part(
    workspace: Workspace, study: str, *, learner: Names = None, domain: Names = None
) -> Part:
    """Gives what went. A repaired model outlives its parent, and the domain that it has seen."""
    folder = workspace.existing_study(study)
    with idle(workspace, folder.name):
        part = find_part(folder, learner=learner, domain=domain)
        for path in part.paths:
            remove_whole(workspace, path)
        with suppress(DamagedFile):
            if named := folder.edits().unit_names.keys() & set(part.models):
                folder.edit(lambda edits: [edits.unit_names.pop(name) for name in named])
    return part


def find_part(study: StudyFolder, *, learner: Names = None, domain: Names = None) -> Part:
    """What `delete_part` would remove. Nothing is touched."""
    study.manifest()
    models, domains = _typed("model", learner), _typed("domain", domain)
    if bool(models) == bool(domains):
        raise CasError("Name either a model (--learner) or an assessed domain (--domain).")
    return _models(study, models) if models else _domains(study, domains)


def assessed_in(study: StudyFolder) -> list[str]:
    return sorted({each.domains[0] for each in study.catalog_records() if each.role == "assessed"})


def _typed(what: str, names: Names) -> list[str]:
    typed = [names] if isinstance(names, str) else list(names or ())
    if not all(name.strip() for name in typed):
        raise CasError(f"The {what}'s name is empty, so nothing was deleted.")
    return typed


def _models(study: StudyFolder, typed: list[str]) -> Part:
    records = study.learner_records()
    names = tuple(dict.fromkeys(choose_by_start("model", name, records) for name in typed))
    going = [record for name in names if (record := records[name])]
    staying = {name: record for name, record in records.items() if name not in names}
    readable = {name: record for name, record in staying.items() if record}
    _refuse_to_strand_repairs(going, readable)
    unused = {each.backbone_key for each in going}
    unused -= {each.backbone_key for each in readable.values()}
    if len(readable) < len(staying):  # a model whose record is lost may use any backbone
        unused.clear()
    paths = [study.learner(name).path for name in names]
    paths += [study.weights_path(key) for key in unused if key]
    return Part(f"the model{'s' * (len(names) > 1)} {', '.join(names)}", tuple(paths), models=names)


def _refuse_to_strand_repairs(
    going: list[LearnerRecord], staying: dict[str, LearnerRecord]
) -> None:
    """Repaired models stand outside every pool, so alone they make no fold, and would be hidden."""
    for gone in (each for each in going if not each.repaired):
        fold = {n: x for n, x in staying.items() if (x.fold, x.target) == (gone.fold, gone.target)}
        if fold and all(each.repaired for each in fold.values()):
            raise CasError(
                "That would leave a fold with repaired models alone, which cannot be shown. "
                f"Keep another of its models, or delete these too: {', '.join(fold)}."
            )


def _domains(study: StudyFolder, typed: list[str]) -> Part:
    catalogs, assessed = study.catalog_records(), assessed_in(study)
    own = {pair for c in catalogs if c.role == "data" for pair in c.fingerprints.items()}
    trained = {name for name, _ in own}
    known = dict.fromkeys([*assessed, *sorted(trained)])
    names = tuple(dict.fromkeys(choose("domain", name, known) for name in typed))
    if data := [name for name in names if name not in assessed]:
        raise CasError(
            f"{data[0]!r} is part of the study's own data. Only an assessed domain can be deleted."
        )
    labels = [labels_path(study, name) for name in names if name not in trained]
    paths = [*_measurements(study, names, own), *labels]
    # A folder that was assessed again has a catalog for each time.
    paths += [
        study.catalog_path(each.key).parent
        for each in catalogs
        if each.role == "assessed" and each.domains[0] in names
    ]
    words = f"the assessed domain{'s' * (len(names) > 1)} {', '.join(map(repr, names))}"
    given = " and the labels given there" * any(path.exists() for path in labels)
    return Part(words + given, tuple(paths), domains=names)


def _measurements(
    study: StudyFolder, domains: Sequence[str], kept: set[tuple[str, str]]
) -> Iterator[Path]:
    """On these domains, unless a later run made the very same images part of the study's data."""
    for path in (path for folder in study.learners() for path in folder.measurement_paths()):
        with suppress(DamagedFile):
            what = measurement_in(path)
            if what.images.domain in domains and (what.images.domain, what.fingerprint) not in kept:
                yield path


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


def export_study(study: StudyReader, path: Path, *, weights: bool, thumbnails: bool) -> list[Path]:
    """Gives the damaged files, which are left out. A model goes with its damaged record."""
    files = study_files(study.folder, weights)
    damaged = _damaged(study, files)
    unknown = [each.path for each in study.folder.learners() if each.record_path in damaged]
    sound = [x for x in files if x not in damaged and not any(map(x.is_relative_to, unknown))]
    write_archive(path, study.folder, sound, _thumbnails(study) if thumbnails else ())
    return damaged


def import_study(workspace: Workspace, path: Path, name: str | None, most_gigabytes: float) -> str:
    """Gives the study's name. It appears whole or not at all, and never replaces another."""
    with opened(path, most_gigabytes) as archive:
        target = _free_folder(workspace, name or archive.name)
        with scratch_folder(workspace, "import") as scratch:
            unpacked = StudyFolder(scratch / target.name)
            archive.unpack(unpacked.path)
            if damaged := _first_damaged(workspace, unpacked):
                state = "holds a damaged" if damaged.exists() else "lacks a"
                raise CasError(f"{path} {state} file, {damaged.relative_to(scratch)}.")
            with holding(workspace, target.name):
                unpacked.path.rename(_free_folder(workspace, target.name).path)
    return target.name


def _free_folder(workspace: Workspace, name: str) -> StudyFolder:
    try:
        folder = workspace.study(workspace.spelled(name))
    except CasError as error:
        raise CasError(f"{error} Name it with --study.") from error
    if folder.path.exists():
        raise CasError(f"There is already a study {folder.name!r}. Name this one with --study.")
    return folder


def _damaged(study: StudyReader, files: list[Path]) -> list[Path]:
    if study.uncatalogued:
        raise MissingFile(min(study.uncatalogued.values()))
    return sorted({*study.damaged, *damaged_among(study.folder, files)})


def _first_damaged(workspace: Workspace, folder: StudyFolder) -> Path | None:
    try:
        damaged = _damaged(StudyReader(workspace, folder), study_files(folder, weights=True))
        return next(iter(damaged), None)
    except DamagedFile as damage:
        return damage.path


def _thumbnails(study: StudyReader) -> Iterator[tuple[str, bytes]]:
    """As large as any model sees them, so that attention maps can be drawn from them."""
    views = [each.spec.recipe.preprocessing for each in study.learners] or [Preprocessing()]
    seen = Preprocessing(size=max(v.size for v in views), crop=all(v.crop for v in views))
    in_use = {study.catalog_of(x, domain).key for x in study.learners for domain in x.domains}
    records = [record for record in study.catalogs if record.key in in_use]
    try:
        catalogs = [(study.image_reader(each), study.catalog(each).images) for each in records]
    except CasError as error:
        raise CasError(f"{error} Use `cas locate`, or leave out --thumbnails.") from error
    return thumbnail_files(catalogs, seen)
