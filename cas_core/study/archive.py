"""A study as one zip file, whose top folder is the study's. An archive may come from a stranger.

The small copies of its images that a study may carry, to stand in for the data set.
"""

import shutil
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePath, PureWindowsPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cas_core.data.images import ImageReader
from cas_core.errors import CasError
from cas_core.settings.models import Preprocessing
from cas_core.study.files import files_in, free_bytes, replacing, size_words, writing_to
from cas_core.study.folders import StudyFolder

MOST_GIGABYTES = 20.0
# A file takes this much of a disk however small it is, so countless empty ones are too large too.
_BLOCK = 4096
_SUFFIXES = (".json", ".safetensors")
_DEEPEST = 32  # folders; far deeper ones could be made, but not removed again
_DIRECTORY_ENTRY = b"PK\x01\x02"
_MANIFEST = StudyFolder(Path()).manifest_path.name


# Few enough files to list at every rerun, and each small enough to build in memory.
_FILES = 64


def study_files(study: StudyFolder, weights: bool) -> list[Path]:
    """A study's results: neither its thumbnails, nor what an unfinished training left."""
    learners = study.learners()
    left_out = {learner.checkpoint_path for learner in learners}
    left_out |= {study.thumbnails_path}
    if not weights:
        left_out |= {study.weights_path("any").parent, *(each.weights_path for each in learners)}
    return sorted(
        path
        for path, status in files_in(study.path)
        if stat.S_ISREG(status.st_mode) and _is_wanted(path) and not {path, path.parent} & left_out
    )


def write_archive(
    path: Path,
    study: StudyFolder,
    files: Iterable[Path],
    thumbnails: Iterable[tuple[str, bytes]],
    compression: int = 1,
) -> None:
    top = study.path.parent
    with replacing(path) as partial, ZipFile(partial, "w", strict_timestamps=False) as archive:
        for file in files:
            archive.write(file, file.relative_to(top), ZIP_DEFLATED, compresslevel=compression)
        for name, content in thumbnails:
            archive.writestr((study.thumbnails_path / name).relative_to(top).as_posix(), content)


class Archive:
    """An open archive in which every path has been checked. Get one from `opened`."""

    def __init__(self, file: ZipFile, path: Path) -> None:
        self._file = file
        members = [(_checked(member, path), member) for member in file.infolist()]
        for _, member in members:
            _verify_entry(file, member)
        tops = [name.parent for name, _ in members if name.name == _MANIFEST]
        if len(tops) != 1:
            raise CasError(f"{path} holds {len(tops) or 'no'} studies, and should hold one.")
        self.name = tops[0].name or path.stem
        self._members = [
            (name.relative_to(tops[0]), member)
            for name, member in members
            if name.is_relative_to(tops[0]) and _is_wanted(name) and not member.is_dir()
        ]
        # No member unpacks to more than it declares: zipfile stops there.
        self.size = sum(max(member.file_size, _BLOCK) for _, member in self._members)

    def unpack(self, folder: Path) -> None:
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
def opened(path: Path, most_gigabytes: float) -> Iterator[Archive]:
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


def _checked(member: ZipInfo, archive: Path) -> PureWindowsPath:
    """Read as Windows would, where a path has the most ways to escape."""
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


def _is_wanted(path: PurePath) -> bool:
    return path.suffix in _SUFFIXES and not path.name.startswith(".")


class Thumbnails(ImageReader):
    """Reads a catalog's paths from a study's thumbnails. Nothing is measured on them."""

    def __init__(self, folder: Path, images: pd.DataFrame) -> None:
        super().__init__(folder)
        self._images = images

    def read(self, path: str) -> bytes:
        image = self._ids[path]
        try:
            with safe_open(self.root / _file_of(image), "numpy") as file:
                return file.get_tensor(str(image)).tobytes()
        except (FileNotFoundError, SafetensorError) as error:
            raise CasError("The study holds no thumbnail of it.") from error

    @cached_property
    def _ids(self) -> pd.Series:
        return self._images.drop_duplicates("path").set_index("path")["id"]


def thumbnail_files(
    catalogs: Iterable[tuple[ImageReader, pd.DataFrame]], seen: Preprocessing
) -> Iterator[tuple[str, bytes]]:
    """Each file's name and content: a JPEG under the id of every image in these catalogs' rows."""
    files: dict[str, dict[int, tuple[ImageReader, str]]] = {}
    for reader, images in catalogs:
        for image, path in zip(images["id"], images["path"], strict=True):
            files.setdefault(_file_of(image), {})[image] = reader, path
    for name, members in sorted(files.items()):
        pictures = {
            str(image): np.frombuffer(reader.thumbnail(path, seen), np.uint8)
            for image, (reader, path) in members.items()
        }
        yield name, save(pictures)


def _file_of(image: int) -> str:
    return f"{image % _FILES:02}.safetensors"
