"""The workspace: the folder of the studies, and of what belongs to this machine and not to them.

That is where each study's images lie, its runs and its lock, and the derived cache. Work that must
appear or vanish whole takes place in a hidden folder beside the studies, and ends in a rename.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal, get_args

import platformdirs
from filelock import FileLock
from pydantic import BaseModel

from cas_core.errors import CasError
from cas_core.settings.names import choose, normalise
from cas_core.study.cache import DerivedCache
from cas_core.study.files import DamagedFile, read_record, write_record
from cas_core.study.folders import StudyFolder

_STUDY_NAME = re.compile(r"\w([\w. -]{0,78}\w)?")
_NAME_BYTES = 250  # a file's name has 255, and one of them is the study's with `.json`

ScratchPurpose = Literal["import", "deleted"]


class _Locations(BaseModel):
    roots: dict[str, Path] = {}  # catalog key → the folder that its paths start from


def study_name_like(text: str) -> str:
    """Return a name for a study that is close to `text`, and is never refused."""
    plain = re.sub(r"[^\w. -]+", "", text).lstrip(". -")[:80]
    return plain.encode()[:_NAME_BYTES].decode(errors="ignore").rstrip(". -") or "study"


def checkout() -> Path | None:
    """Return the checkout that this code runs from, if it does."""
    top = Path(__file__).resolve().parents[2]
    return top if (top / "app.py").exists() and (top / "pyproject.toml").exists() else None


@cache
def _derived_cache(folder: Path, gigabytes: str | None) -> DerivedCache:
    if not gigabytes:
        return DerivedCache(folder)
    if not re.fullmatch(r"\d+(\.\d+)?", gigabytes):
        raise CasError(f"CAS_CACHE_GB takes a number of gigabytes, not {gigabytes!r}.")
    return DerivedCache(folder, int(float(gigabytes) * 1e9))


@dataclass(frozen=True)
class Workspace:
    """A workspace's folder, which need not exist yet."""

    path: Path

    @classmethod
    def find(cls, given: str | Path | None = None) -> "Workspace":
        """Return the one given, else `CAS_WORKSPACE`, a checkout's `cache/`, or the user's own."""
        if chosen := given or os.environ.get("CAS_WORKSPACE"):
            return cls(Path(chosen).expanduser().resolve())
        top = checkout()
        return cls(top / "cache" if top else platformdirs.user_data_path("cas-dashboard"))

    @property
    def derived(self) -> DerivedCache:
        """The cache. It lies in `CAS_CACHE` where that is set, and takes at most `CAS_CACHE_GB`."""
        folder = Path(os.environ.get("CAS_CACHE") or self.path).expanduser() / "derived"
        return _derived_cache(folder, os.environ.get("CAS_CACHE_GB"))

    @property
    def studies_path(self) -> Path:
        """The folder of the studies."""
        return self.path / "studies"

    def own_folders(self) -> list[Path]:
        """Return the folders that hold nothing of the user's. A study may be a link to one."""
        folders = [self.path / name for name in ("runs", "locks", "locations")]
        return [self.studies_path, *self.studies_path.glob("*/"), *folders, self.derived.folder]

    def study_names(self) -> list[str]:
        """Return the names of its studies, in order."""
        names = (path.parent.name for path in self.path.glob("studies/*/study.json"))
        return sorted(name for name in names if _STUDY_NAME.fullmatch(name))

    def study(self, name: str) -> StudyFolder:
        """Return the folder of a study that may not exist yet, or refuse a bad name."""
        if not _STUDY_NAME.fullmatch(name):
            raise CasError(
                f"Bad study name {name!r}: use up to 80 letters, digits and underscores, "
                "with spaces, dots or dashes between them."
            )
        if len(name.encode()) > _NAME_BYTES:
            raise CasError(f"Bad study name {name!r}: it is too long to be a folder's.")
        return StudyFolder(self.studies_path / name)

    def spelled(self, name: str) -> str:
        """Return the name of the study that `name` means: one that exists, or else a new one."""
        names = self.study_names()
        alike = (known for known in names if normalise(known) == normalise(name))
        return name if self.study(name).name in names else next(alike, name)

    def existing_study(self, name: str) -> StudyFolder:
        """Return the folder of the study that a user means."""
        names = self.study_names()
        if not names:
            raise CasError(f"There is no study in {self.path} yet. Make one with `cas run`.")
        return self.study(choose("study", name, names))

    def runs_path(self, study: str) -> Path:
        """Return the folder of a study's runs."""
        return self.path / "runs" / self.study(study).name

    def study_lock(self, study: str) -> FileLock:
        """Return the lock of whoever runs, renames or deletes a study."""
        return FileLock(self.path / "locks" / self.study(study).name)

    def locations_path(self, study: str) -> Path:
        """Return the file that says where a study's images lie."""
        return self.path / "locations" / f"{self.study(study).name}.json"

    def image_root(self, study: str, catalog_key: str) -> Path | None:
        """Return where a catalog's images lie. Only the user sets this; a study cannot."""
        return self._locations(study).roots.get(catalog_key)

    def set_image_root(self, study: str, catalog_key: str, root: Path) -> None:
        """Record where a catalog's images lie."""
        locations = self._locations(study)
        locations.roots[catalog_key] = root.resolve()
        write_record(self.locations_path(study), locations)

    def _locations(self, study: str) -> _Locations:
        with suppress(FileNotFoundError, DamagedFile):  # the user is then asked again
            return read_record(self.locations_path(study), _Locations)
        return _Locations()


@contextmanager
def scratch_folder(workspace: Workspace, purpose: ScratchPurpose) -> Iterator[Path]:
    """Yield a hidden folder beside the studies, which is removed afterwards."""
    sweep_scratch(workspace)
    workspace.studies_path.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(dir=workspace.studies_path, prefix=f".{purpose}-"))
    try:
        with _in_use(folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sweep_scratch(workspace: Workspace) -> None:
    """Remove the folders of processes that were killed."""
    for purpose in get_args(ScratchPurpose):
        for folder in workspace.studies_path.glob(f".{purpose}-*"):
            with suppress(OSError):  # a held lock's `Timeout` is one
                _in_use(folder).acquire(blocking=False).lock.release()
                shutil.rmtree(folder)


def remove_whole(workspace: Workspace, path: Path) -> None:
    """Delete a file or a folder. A folder is moved aside first, so no reader sees half of it."""
    if path.is_dir() and not path.is_symlink():
        with scratch_folder(workspace, "deleted") as aside:
            shutil.move(path, aside)
    else:
        path.unlink(missing_ok=True)


def _in_use(folder: Path) -> FileLock:
    return FileLock(folder / ".in-use")


def output_path(path: Path, workspace: Workspace) -> Path:
    """Return the file that `path` leads to, unless writing it would destroy something else."""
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
