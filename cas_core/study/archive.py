"""Moves a study between workspaces as one zip file, whose top folder is the study's.

An archive may come from a stranger. So every path in it is checked before anything is unpacked,
only data files are unpacked, and each is verified before the study appears.
"""

import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath, PureWindowsPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from cas_core.errors import CasError
from cas_core.settings.models import Preprocessing
from cas_core.study.damage import damaged_among
from cas_core.study.files import (
    DamagedFile,
    MissingFile,
    files_in,
    free_bytes,
    replacing,
    size_words,
    writing_to,
)
from cas_core.study.folders import StudyFolder
from cas_core.study.progress import holding
from cas_core.study.reader import StudyReader
from cas_core.study.thumbnails import thumbnail_files
from cas_core.study.workspace import Workspace, scratch_folder

MOST_GIGABYTES = 20.0  # that an archive may unpack to, unless its user raises the limit
# A file takes this much of a disk however small it is, so countless empty ones are too large too.
_BLOCK = 4096
_SUFFIXES = (".json", ".jsonl", ".safetensors")
_DEEPEST = 32  # folders; far deeper ones could be made, but not removed again
_DIRECTORY_ENTRY = b"PK\x01\x02"  # how an entry of a zip file's directory starts
_MANIFEST = StudyFolder(Path()).manifest_path.name


def study_files(study: StudyFolder, weights: bool) -> list[Path]:
    """Return a study's results: neither its thumbnails, nor what an unfinished training left."""
    learners = study.learners()
    left_out = {study.thumbnails_path, *(learner.checkpoint_path for learner in learners)}
    if not weights:
        left_out |= {study.backbones_path, *(learner.weights_path for learner in learners)}
    return sorted(
        path
        for path, status in files_in(study.path)
        if stat.S_ISREG(status.st_mode) and _is_data(path) and not {path, path.parent} & left_out
    )


def export_study(study: StudyReader, path: Path, *, weights: bool, thumbnails: bool) -> list[Path]:
    """Write an archive, and return the damaged files, which are left out of it.

    A model whose record is damaged is left out whole.
    """
    folder, top = study.folder, study.folder.path.parent
    files = study_files(folder, weights)
    damaged = _damaged(study, files)
    unknown = [each.path for each in folder.learners() if each.record_path in damaged]
    pictures = _thumbnails(study) if thumbnails else ()
    with replacing(path) as partial, ZipFile(partial, "w", strict_timestamps=False) as archive:
        for file in files:
            if file not in damaged and not any(map(file.is_relative_to, unknown)):
                # Arrays of numbers hardly shrink, so more effort would only cost time.
                archive.write(file, file.relative_to(top), ZIP_DEFLATED, compresslevel=1)
        for name, content in pictures:
            archive.writestr((folder.thumbnails_path / name).relative_to(top).as_posix(), content)
    return damaged


def _thumbnails(study: StudyReader) -> Iterator[tuple[str, bytes]]:
    """They are as large as any model sees them, so that attention maps can be drawn from them."""
    views = [each.spec.recipe.preprocessing for each in study.learners] or [Preprocessing()]
    seen = Preprocessing(size=max(v.size for v in views), crop=all(v.crop for v in views))
    in_use = {study.catalog_of(x, domain).key for x in study.learners for domain in x.domains}
    records = [record for record in study.catalogs if record.key in in_use]
    try:
        catalogs = [(study.image_reader(each), study.catalog(each).images) for each in records]
    except CasError as error:
        raise CasError(f"{error} Use `cas locate`, or leave out --thumbnails.") from error
    return thumbnail_files(catalogs, seen)


def import_study(workspace: Workspace, path: Path, name: str | None, most_gigabytes: float) -> str:
    """Add an archive's study, and return its name. It appears whole or not at all."""
    with open_archive(path, most_gigabytes) as archive:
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
    except DamagedFile as damage:
        return damage.path
    return damaged[0] if damaged else None


class Archive:
    """An open archive in which every path has been checked. Get one from `open_archive`."""

    def __init__(self, file: ZipFile, path: Path) -> None:
        self._file = file
        members = [(_checked_name(member, path), member) for member in file.infolist()]
        for _, member in members:
            _verify_entry(file, member)
        tops = [name.parent for name, _ in members if name.name == _MANIFEST]
        if len(tops) != 1:
            raise CasError(f"{path} holds {len(tops) or 'no'} studies, and should hold one.")
        self.name = tops[0].name or path.stem
        self._members = [
            (name.relative_to(tops[0]), member)
            for name, member in members
            if name.is_relative_to(tops[0]) and _is_data(name) and not member.is_dir()
        ]
        # No member unpacks to more than it declares: zipfile stops there.
        self.size = sum(max(member.file_size, _BLOCK) for _, member in self._members)

    def unpack(self, folder: Path) -> None:
        """Write the study's files into a new folder."""
        if self.size > free_bytes(folder):
            raise CasError(f"The study takes {size_words(self.size)}, and the disk has less room.")
        for name, member in self._members:
            target = folder.joinpath(*name.parts)
            if target.exists():
                raise CasError(f"The archive holds {member.filename!r} twice.")
            target.parent.mkdir(parents=True, exist_ok=True)
            with writing_to(target), self._file.open(member) as source, target.open("xb") as copy:
                shutil.copyfileobj(source, copy)


@contextmanager
def open_archive(path: Path, most_gigabytes: float) -> Iterator[Archive]:
    """Open and check an archive. Whatever zipfile raises within becomes one line."""
    try:
        with ZipFile(path) as file:
            archive = Archive(file, path)
            if archive.size > most_gigabytes * 1e9:
                raise CasError(
                    f"{path} unpacks to {size_words(archive.size)}, and the limit is "
                    f"{most_gigabytes:g} GB. If you trust it, raise --max-gb."
                )
            yield archive
    except (BadZipFile, EOFError, NotImplementedError, UnicodeDecodeError, zlib.error) as error:
        raise CasError(f"{path} is damaged, or is no archive from `cas export`.") from error


def _checked_name(member: ZipInfo, archive: Path) -> PureWindowsPath:
    """Return a member's name as Windows reads it, where a path has the most ways to escape."""
    name = PureWindowsPath(member.filename)
    faults = {
        "leads out of the study": name.anchor or ".." in name.parts or ":" in member.filename,
        "lies too deep": len(name.parts) > _DEEPEST,
        "is a link": stat.S_ISLNK(member.external_attr >> 16),
        "is encrypted": member.flag_bits & 1,
        # zipfile unpacks the other methods with no bound on memory.
        "is not compressed by deflate": member.compress_type not in (ZIP_STORED, ZIP_DEFLATED),
    }
    for fault, found in faults.items():
        if found:
            raise CasError(f"{archive} is refused: {member.filename!r} {fault}.")
    return name


def _verify_entry(file: ZipFile, member: ZipInfo) -> None:
    """Contents have a checksum. The directory has none, and damage there can hide a file."""
    # A wrong length makes one entry swallow the next ones.
    if member.header_offset < 0 or _DIRECTORY_ENTRY in member.extra + member.comment:
        raise BadZipFile(member.filename)
    file.open(member).close()  # compares its name with the one that lies beside its contents


def _is_data(path: PurePath) -> bool:
    return path.suffix in _SUFFIXES and not path.name.startswith(".")
