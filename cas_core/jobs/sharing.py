"""Moving a study between workspaces as one archive."""

from collections.abc import Iterator
from pathlib import Path

from cas_core.errors import CasError
from cas_core.jobs.execution.status import holding
from cas_core.spec.learner import Preprocessing
from cas_core.store.archive import opened, study_files, write_archive
from cas_core.store.files import DamagedFile, MissingFile
from cas_core.store.scratch import scratch_folder
from cas_core.store.soundness import damaged_among
from cas_core.store.study_folder import StudyFolder
from cas_core.store.thumbnails import thumbnail_files
from cas_core.store.workspace import Workspace
from cas_core.study.reader import StudyReader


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
