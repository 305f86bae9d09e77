"""The one object that pages, the command line and notebooks read a study through."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from cas_core.data.catalog import Catalog
from cas_core.data.files import holds_files
from cas_core.data.images import ImageReader
from cas_core.errors import CasError, Undefined
from cas_core.settings.base import key_of
from cas_core.settings.measurements import Setting
from cas_core.settings.names import UNITS, choose, choose_by_start
from cas_core.settings.plugins import refresh_versions
from cas_core.study import memo
from cas_core.study.files import DamagedFile
from cas_core.study.folders import LearnerFolder, StudyFolder, measurement_in
from cas_core.study.labels import label_paths
from cas_core.study.learner import Learner
from cas_core.study.memo import Stamp, cached
from cas_core.study.pools import FoldResults, Pool, group
from cas_core.study.records import CatalogRecord, Failure, LearnerRecord
from cas_core.study.references import chosen_references, reference_paths
from cas_core.study.thumbnails import Thumbnails
from cas_core.study.workspace import Workspace


class StudyReader:
    """A study as it was at one moment. `read_study` gives a new reader once a file has changed."""

    def __init__(self, workspace: Workspace, folder: StudyFolder) -> None:
        self.workspace = workspace
        self.cache = workspace.derived
        self.folder = folder
        self.name = folder.name
        self.description = folder.manifest().description
        self.damaged: list[Path] = []
        self.unlisted: set[str] = set()  # domains that were measured, and that no catalog holds
        self.uncatalogued: dict[str, Path] = {}  # a model → the missing catalog that it needs
        edits = folder.edits()
        self.kernel_warning: str | None = None
        try:
            self.default_setting = edits.default_setting.replace()  # checks the kernel's name
        except CasError as unknown:  # most likely a plug-in's, and the study opens without it
            self.default_setting = edits.default_setting.replace(kernel=Setting().kernel)
            self.kernel_warning = f"The study's default kernel gives way to the treelet. {unknown}"
        self.unit_names = edits.unit_names
        # A run writes a catalog before its models, so list the models first.
        learner_folders = folder.learners()
        self.catalogs = folder.catalog_records()
        self.assessed = {c.domains[0]: c for c in self.catalogs if c.role == "assessed"}
        records = self._records(learner_folders)
        self.views = [view for each in records.items() for view in self._views(*each)]
        self.folds = group(self.views, self.catalogs)
        self.references = chosen_references(folder)
        self._evidence = [Stamp.of(path) for path in label_paths(folder) + reference_paths(folder)]

    @cached_property
    def cache_key(self) -> str:
        """A key that differs once any of the study's results or labels does."""
        learners = [
            x.cache_key for f in self.folds for p in f.pools + f.repairs for x in p.learners
        ]
        catalogs = [catalog.key for catalog in self.catalogs]
        edits = self.default_setting, self.unit_names
        return key_of(str(self.folder.path), learners, catalogs, edits, self._evidence)

    @property
    def pools(self) -> list[Pool]:
        """The pools of all folds."""
        return [pool for fold in self.folds for pool in fold.pools]

    @property
    def learners(self) -> list[Learner]:
        """Every model, the repaired ones too."""
        return [learner for fold in self.folds for learner in fold.with_repairs]

    @cached_property
    def has_weights(self) -> bool:
        """Whether any of its models can be run."""
        return any(learner.folder.has_weights() for learner in self.learners)

    @property
    def has_images(self) -> bool:
        """Whether it holds thumbnails, or this workspace was told where its images are."""
        roots = (self.workspace.image_root(self.name, each.key) for each in self.catalogs)
        return any(roots) or self.folder.thumbnails_path.exists()

    @property
    def can_grow(self) -> bool:
        """Whether a run has anything to build on. The PACS example has numbers only."""
        return not self.learners or self.has_weights or self.has_images

    def setting(self, **changes: Any) -> Setting:
        """Return the study's default setting, with the changes that are not None."""
        given = {name: value for name, value in changes.items() if value is not None}
        return self.default_setting.replace(**given)

    def fold(self, name: str) -> FoldResults:
        """Return the fold that holds this domain out, or `none`."""
        folds = {fold.name: fold for fold in self.folds}
        return folds[choose("held-out domain", name, folds)]

    def learner(self, name: str) -> Learner:
        """Return the model with this id, or the only one whose id starts so."""
        learners = {learner.id: learner for learner in self.learners}
        return learners[choose_by_start("model", name, learners)]

    def catalog_of(self, learner: Learner, domain: str | None = None) -> CatalogRecord:
        """Return the catalog that holds one of a model's domains; by default, its sources."""
        own = next(c for c in self.catalogs if c.key == learner.record.catalog)
        return own if domain is None or domain in own.domains else self.assessed[domain]

    def catalog(self, record: CatalogRecord) -> Catalog:
        """Return a catalog with its rows."""
        return catalog_in(self.folder, record)

    def image_root(self, record: CatalogRecord) -> Path:
        """Return the folder that a catalog's paths start from, which must hold files."""
        root = self.workspace.image_root(self.name, record.key)
        if root is None:
            raise CasError(f"This workspace does not know where the images of {self.name!r} are.")
        if not holds_files(root):
            raise CasError(f"The images of {self.name!r} are no longer at {root}.")
        return root

    def image_reader(self, record: CatalogRecord) -> ImageReader:
        """Return a reader of the data set or, without it, of the study's thumbnails."""
        try:
            return ImageReader(self.image_root(record), record.window)
        except CasError:
            if not self.folder.thumbnails_path.exists():
                raise
            return Thumbnails(self.folder.thumbnails_path, self.catalog(record).images)

    def _records(self, folders: list[LearnerFolder]) -> dict[LearnerFolder, LearnerRecord]:
        """Return each model's record, with its fold's latest catalog, which tests all alike."""
        age = [catalog.key for catalog in self.catalogs]
        records, latest = {}, dict[object, str]()
        for folder in folders:
            try:
                record = folder.record()
            except DamagedFile as damage:
                self.damaged.append(damage.path)
                continue
            if record.catalog not in age:
                self.uncatalogued[folder.id] = self.folder.catalog_path(record.catalog)
                continue
            records[folder], fold = record, (record.fold, record.target)
            latest[fold] = max(record.catalog, latest.get(fold, record.catalog), key=age.index)
        return {
            folder: record.model_copy(update={"catalog": latest[record.fold, record.target]})
            for folder, record in records.items()
        }

    def _views(self, folder: LearnerFolder, record: LearnerRecord) -> Iterator[Learner]:
        """Yield the model once for each way in which its circuits were measured."""
        try:
            failure = folder.failure()
        except DamagedFile as damage:
            self.damaged.append(damage.path)
            failure = Failure(message="The record of the cause is damaged.")
        catalog = next(c for c in self.catalogs if c.key == record.catalog)
        assessed = {domain: c.fingerprints[domain] for domain, c in self.assessed.items()}
        fingerprints = assessed | catalog.fingerprints
        files = {}
        for stamp in map(Stamp.of, folder.measurement_paths()):
            try:
                measurement = memo.read(stamp, measurement_in)
            except Undefined:
                self.damaged.append(Path(stamp.path))
                continue
            if fingerprints.get(measurement.images.domain) == measurement.fingerprint:
                files[measurement] = stamp
            elif measurement.images.domain not in fingerprints:
                self.unlisted.add(measurement.images.domain)
        for method in dict.fromkeys(each.method for each in record.extractions) or [None]:
            methods = [method.replace(units=units) for units in UNITS] if method else []
            yield Learner(
                folder=folder,
                record=record,
                method=method,
                files={
                    m: stamp
                    for m, stamp in files.items()
                    if m.extraction is None or m.extraction.method in methods
                },
                domains=tuple(dict.fromkeys([*catalog.domains, *assessed])),
                trained=folder.training_path.exists(),
                failure=failure,
                cache=self.cache,
            )


@cached()
def catalog_in(folder: StudyFolder, record: CatalogRecord) -> Catalog:
    """Return a catalog with its rows, which are read only once."""
    return folder.catalog(record)


def read_study(workspace: Workspace, name: str) -> StudyReader:
    """Return a study as it is now."""
    folder = workspace.existing_study(name)
    refresh_versions()
    return _reader(workspace, folder, (memo.version(), *_changes(folder.path)))


@lru_cache(maxsize=4)
def _reader(workspace: Workspace, folder: StudyFolder, state: object) -> StudyReader:
    return StudyReader(workspace, folder)


def _changes(folder: str | Path) -> Iterator[tuple[str, int, int]]:
    """Yield something that differs once any file under `folder` does."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                raise CasError(f"{entry.path} is a link. A study may hold only its own files.")
            if entry.is_dir():
                yield from _changes(entry.path)
            elif not entry.name.startswith("."):
                yield entry.name, entry.inode(), entry.stat().st_mtime_ns
