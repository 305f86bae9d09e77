"""Adds models that were trained elsewhere to a study: from checkpoints, or as a live module.

1. Scan the images, or take those that the study used last.
2. Read each model, and settle its classes, domains and preprocessing (`assumptions.py`).
3. Only then write to the study, so that a mistake leaves it as it was.

A run measures the checkpoints. A live module is measured in the caller's process, which has torch.
"""

import re
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cas_core.data.classes import outputs_of
from cas_core.data.saved_models import find_checkpoint
from cas_core.data.scan import Scanned, with_validation
from cas_core.data.splits import make_fold
from cas_core.errors import CasError
from cas_core.runs.assumptions import (
    assumptions,
    domains_meant,
    normalisation_meant,
    outputs_meant,
    preprocessing_meant,
)
from cas_core.runs.checkpoints import intake
from cas_core.runs.jobs import check_images, register
from cas_core.runs.plans import Report, Wanted, read_data, want
from cas_core.settings.added import Added, CheckpointFacts, added_id, added_key
from cas_core.settings.measurements import DataOptions
from cas_core.settings.models import LearnerSpec, Preprocessing, Recipe
from cas_core.settings.pools import extractions
from cas_core.settings.presets import PRESETS, extraction_for
from cas_core.settings.requests import AddingRequest, AddModelRequest
from cas_core.settings.tasks import ObserveModule
from cas_core.study.damage import drop_damaged, mend_study
from cas_core.study.progress import holding
from cas_core.study.reader import read_study
from cas_core.study.records import LearnerRecord
from cas_core.study.workspace import Workspace
from cas_core.workers import call

# Training scripts give every run's file and folders the same names.
_SAYS_NOTHING = re.compile(
    r"((best|last|final|pytorch)[-_]?)?(model|checkpoints?|ckpt|weights)?([-_]?(best|last|final))?",
    re.IGNORECASE,
)
_NOTHING_SAVED = CheckpointFacts(backbone="")


def plan_addition(workspace: Workspace, request: AddModelRequest, report: Report) -> list[Wanted]:
    """Read a request's checkpoints into the study, and return what to measure of each."""
    asked = request.asked()
    addition = Addition(workspace, request, report)
    wanted: dict[str, Wanted] = {}
    with intake(addition.study, report) as take:
        for typed in request.checkpoint:
            report(f"Finding checkpoints: {Path(typed).name}")
            path = find_checkpoint(typed)
            key, found = take("keep_model", path, asked)
            try:
                recipe = addition.recipe(found).replace(sites=asked.scheme)
                spec = LearnerSpec(
                    backbone=found.backbone,
                    weights=key,
                    build=found.build,
                    ratio=None,
                    recipe=recipe,
                )
                each = addition.want(_name_of(Path(typed)), spec, found, path.parent)
            except CasError as error:
                raise CasError(f"{typed}: {error}") from error
            wanted.setdefault(each.id, each)
        addition.record_data()
    return list(wanted.values())


class Addition:
    """A request's data and options, which all its models share. Only `record_data` writes."""

    def __init__(self, workspace: Workspace, request: AddingRequest, report: Report) -> None:
        if request.projnorm:
            raise CasError("ProjNorm trains a model again, so an added model cannot have it.")
        if request.class_order and request.class_list:
            raise CasError("Give either --class-order or --class-list.")
        self._workspace, self._request = workspace, request
        self.study = workspace.study(request.study)
        self._methods = tuple(extractions(request, extraction_for(request.preset, channels=True)))
        # Bad flags are refused before the slow scan.
        self.recipe(_NOTHING_SAVED)
        normalisation_meant(request, _NOTHING_SAVED)
        if request.data:
            scanned = read_data(workspace, request.data, request, report)
        else:
            scanned = self._latest()
        self._root, self.catalog, self._validated = scanned.root, scanned.catalog, set[str]()
        if request.validation:
            places = [Path(place).expanduser() for place in request.validation]
            self.catalog, self._validated = with_validation(scanned, places)
        self._ids = {
            added_key(record.added, record.spec, record.fold, record.target): name
            for name, record in self.study.learner_records().items()
            if record and record.added and not record.repaired
        }

    def recipe(self, found: CheckpointFacts) -> Recipe:
        """Return a model's preprocessing and sites, in the form that trained models have."""
        sites = PRESETS[self._request.preset].adapters.recipe.sites
        return Recipe(preprocessing=preprocessing_meant(self._request, found), sites=sites)

    def want(
        self,
        name: str,
        spec: LearnerSpec,
        found: CheckpointFacts,
        folder: Path | None = None,
        live_sites: Sequence[str] = (),
    ) -> Wanted:
        """Return a model's record and measurements. `folder` is where its checkpoint lies."""
        request, catalog = self._request, self.catalog
        domains = domains_meant(request, found, catalog.domains)
        sources, target = domains.sources, domains.target
        lacking = sorted(set(sources) - self._validated)
        if request.validation and lacking:
            raise CasError(
                f"--validation names no image of {lacking[0]!r} that training did not see."
            )
        fold = make_fold(catalog, sources)
        outputs = outputs_meant(request, found, catalog.classes, folder)
        mean, std = normalisation_meant(request, found)
        added = Added(
            name=name,
            mean=mean,
            std=std,
            outputs=outputs_of(fold.classes, outputs.names),
            validated=bool(request.validation),
            live_sites=tuple(live_sites),
            assumed=assumptions(request, found, outputs, domains),
        )
        # Models are ranked together although each library crops and filters in its own way.
        size = spec.recipe.preprocessing.size
        pooled_as = spec.recipe.replace(preprocessing=Preprocessing(size=size))
        record = LearnerRecord(
            origin="added",
            spec=spec,
            fold=fold,
            target=target,
            catalog=catalog.key,
            extractions=self._methods,
            added=added,
            pooled_as=None if pooled_as == spec.recipe else pooled_as,
        )
        key = added_key(added, spec, fold, target)
        learner = self._ids.setdefault(key, added_id(name, key))
        return want(learner, record, catalog.fingerprints, request)

    def record_data(self) -> None:
        """Start the study if need be, and record the images in it."""
        self.study.create()
        self.study.write_catalog(self.catalog)
        self._workspace.set_image_root(self.study.name, self.catalog.key, self._root)

    def _latest(self) -> Scanned:
        """Return the images that the study used last."""
        records = [each for each in self.study.catalog_records() if each.role == "data"]
        if not records:
            raise CasError(f"There is no study {self.study.name!r} yet. Start it with --data.")
        if self._request.data_options() != DataOptions():
            raise CasError("Options that choose among the images need --data too.")
        study = read_study(self._workspace, self.study.name)
        return Scanned(study.catalog(records[-1]), study.image_root(records[-1]))


def _name_of(path: Path) -> str:
    """Return the file's name, or else the nearest folder's that says something."""
    stem = path.stem.removesuffix(".pth") if path.is_file() else path.name  # of model.pth.tar
    names = (stem, *(folder.name for folder in path.parents[:2]))
    return next((name for name in names if not _SAYS_NOTHING.fullmatch(name)), stem)


def add_live(
    workspace: Workspace, request: AddingRequest, module: Any, sites: Sequence[str], name: str
) -> None:
    """Measure a module in this process, and add the results to a study."""
    if request.device or request.scheduler:
        raise CasError("A live module is measured in this process, on the device where it lies.")
    with holding(workspace, request.study), ExitStack() as undo:
        if not workspace.study(request.study).path.exists():
            undo.callback(drop_study, workspace, request.study)
        addition = Addition(workspace, request, _quietly)
        recipe = addition.recipe(_NOTHING_SAVED)
        live = call(ObserveModule(module, sites, recipe.preprocessing.size))
        spec = LearnerSpec(
            backbone=live.found.backbone, weights=live.key, ratio=None, recipe=recipe
        )
        wanted = addition.want(name, spec, live.found, live_sites=live.sites)
        mend_study(addition.study, _quietly)
        addition.record_data()
        check_images(workspace, request.study, addition.catalog, _quietly)
        folder = addition.study.learner(wanted.id)
        drop_damaged(folder, _quietly)
        register(folder, wanted.record, _quietly)
        live.measure(workspace.path, request.study, wanted.id, wanted.measurements)
        undo.pop_all()


def drop_study(workspace: Workspace, name: str) -> None:
    """Remove what a first run that failed has left of its study."""
    shutil.rmtree(workspace.study(name).path, ignore_errors=True)
    workspace.locations_path(name).unlink(missing_ok=True)


def _quietly(message: str) -> None:
    """A library call prints nothing."""
