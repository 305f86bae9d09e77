"""The workspace: studies, and what belongs to this machine rather than to any study."""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import platformdirs
from pydantic import BaseModel

from cas_core.errors import CasError
from cas_core.spec.names import choose
from cas_core.store.derived import DerivedCache
from cas_core.store.files import read_record, write_record
from cas_core.store.study_folder import StudyFolder

_STUDY_NAME = re.compile(r"\w([\w. -]{0,78}\w)?")


class _Locations(BaseModel):
    roots: dict[str, Path] = {}  # catalog key → the folder that its paths start from


def checkout() -> Path | None:
    """The checkout that this code runs from, if it does."""
    top = Path(__file__).resolve().parents[2]
    return top if (top / "app.py").exists() and (top / "pyproject.toml").exists() else None


@cache
def derived_cache(folder: Path) -> DerivedCache:
    return DerivedCache(folder)


@dataclass(frozen=True)
class Workspace:
    path: Path

    @classmethod
    def find(cls, given: str | Path | None = None) -> "Workspace":
        """The one given, else `CAS_WORKSPACE`, else a checkout's `cache/`, else the user's."""
        if chosen := given or os.environ.get("CAS_WORKSPACE"):
            return cls(Path(chosen).expanduser().resolve())
        top = checkout()
        return cls(top / "cache" if top else platformdirs.user_data_path("cas-dashboard"))

    @property
    def derived(self) -> DerivedCache:
        return derived_cache(self.path / "derived")

    def study_names(self) -> list[str]:
        names = (path.parent.name for path in self.path.glob("studies/*/study.json"))
        return sorted(name for name in names if _STUDY_NAME.fullmatch(name))

    def study(self, name: str) -> StudyFolder:
        """The folder of a study that may not exist yet."""
        if not _STUDY_NAME.fullmatch(name):
            raise CasError(
                f"Bad study name {name!r}: use up to 80 letters, digits and underscores, "
                "with spaces, dots or dashes between them."
            )
        return StudyFolder(self.path / "studies" / name)

    def existing_study(self, name: str) -> StudyFolder:
        names = self.study_names()
        if not names:
            raise CasError(f"There is no study in {self.path} yet. Make one with `cas run`.")
        return self.study(choose("study", name, names))

    def runs_path(self, study: str) -> Path:
        return self.path / "runs" / self.study(study).name

    def locations_path(self, study: str) -> Path:
        return self.path / "locations" / f"{self.study(study).name}.json"

    def image_root(self, study: str, catalog_key: str) -> Path | None:
        """Where a catalog's images lie. Only the user sets this; a study cannot."""
        return self._locations(study).roots.get(catalog_key)

    def set_image_root(self, study: str, catalog_key: str, root: Path) -> None:
        locations = self._locations(study)
        locations.roots[catalog_key] = root.resolve()
        write_record(self.locations_path(study), locations)

    def _locations(self, study: str) -> _Locations:
        path = self.locations_path(study)
        return read_record(path, _Locations) if path.exists() else _Locations()
