"""Plans the measurements of models that were trained elsewhere."""

import re
from collections.abc import Sequence
from pathlib import Path

from cas_core.data.class_lists import outputs_of, read_classes, typed_classes
from cas_core.data.folds import make_fold
from cas_core.data.named_validation import with_validation
from cas_core.data.scan import Scanned
from cas_core.errors import CasError
from cas_core.jobs.planning.checkpoints import intake
from cas_core.jobs.planning.runs import Report, read_data
from cas_core.jobs.planning.wanted import Wanted, want
from cas_core.spec.added import Added, Found, added_id, added_key
from cas_core.spec.dataset import DataOptions
from cas_core.spec.learner import LearnerSpec, Preprocessing, Recipe
from cas_core.spec.names import choose, normalise
from cas_core.spec.pool import extractions
from cas_core.spec.presets import PRESETS, extraction_for, recipe_for
from cas_core.spec.requests.adding import AddingRequest, AddModelRequest
from cas_core.store.records import LearnerRecord
from cas_core.store.workspace import Workspace
from cas_core.study.reader import read_study

# Training scripts give every run's file and folders the same names.
_SAYS_NOTHING = re.compile(
    r"((best|last|final|pytorch)[-_]?)?(model|checkpoints?|ckpt|weights)?([-_]?(best|last|final))?",
    re.IGNORECASE,
)


def plan_addition(workspace: Workspace, request: AddModelRequest, report: Report) -> list[Wanted]:
    usual_size = recipe_for("paper", request.backbone).preprocessing.size
    addition = Addition(workspace, request, report, usual_size)
    recipe = addition.recipe.replace(sites=request.sites or addition.recipe.sites)
    fitting = request.backbone, recipe.preprocessing.size, request.ignore
    wanted: dict[str, Wanted] = {}
    with intake(addition.study, report) as take:
        for path in map(Path, request.checkpoint):
            key, found = take("keep_model", path, *fitting)
            spec = LearnerSpec(backbone=found.backbone, weights=key, ratio=None, recipe=recipe)
            try:
                each = addition.want(_name_of(path), spec, found)
            except CasError as error:
                raise CasError(f"{path}: {error}") from error
            wanted.setdefault(each.id, each)
        addition.record_data()
    return list(wanted.values())


class Addition:
    """A request's data and options, which all its models share. Only `record_data` writes."""

    def __init__(
        self, workspace: Workspace, request: AddingRequest, report: Report, usual_size: int = 224
    ) -> None:
        if request.projnorm:
            raise CasError("ProjNorm trains a learner again, so an added model cannot have it.")
        if request.class_order and request.class_list:
            raise CasError("Give either --class-order or --class-list.")
        self._workspace, self._request = workspace, request
        self.study = workspace.study(request.study)
        preset = PRESETS[request.preset]
        self._methods = tuple(extractions(request, extraction_for(request.preset, channels=True)))
        preprocessing = Preprocessing.parse(
            size=request.image_size or usual_size, crop=request.crop
        )
        self.recipe = Recipe(preprocessing=preprocessing, sites=preset.recipe.sites)
        scanned = (
            read_data(workspace, request.data, request, report) if request.data else self._latest()
        )
        self._root, self.catalog, self._validated = scanned.root, scanned.catalog, set[str]()
        if request.validation:
            places = [Path(place).expanduser() for place in request.validation]
            self.catalog, self._validated = with_validation(scanned, places)
        self._ids = {each.id.rpartition("-")[2]: each.id for each in self.study.learners()}

    def want(
        self, name: str, spec: LearnerSpec, found: Found, live_sites: Sequence[str] = ()
    ) -> Wanted:
        request, catalog = self._request, self.catalog
        sources, target = _domains(request, found, catalog.domains)
        if request.validation and (lacking := sorted(set(sources) - self._validated)):
            raise CasError(
                f"--validation names no image of {lacking[0]!r} that training did not see."
            )
        fold = make_fold(catalog, sources)
        added = Added(
            name=name,
            mean=request.mean or found.mean,
            std=request.std or found.std,
            outputs=outputs_of(fold.classes, self._class_order(found.outputs)),
            validated=bool(request.validation),
            live_sites=tuple(live_sites),
        )
        record = LearnerRecord(
            origin="added",
            spec=spec,
            fold=fold,
            target=target,
            catalog=catalog.key,
            extractions=self._methods,
            added=added,
        )
        key = added_key(added, spec, fold, target)
        learner = self._ids.setdefault(key, added_id(name, key))
        return want(learner, record, catalog.fingerprints, request)

    def record_data(self) -> None:
        self.study.create()
        self.study.write_catalog(self.catalog)
        self._workspace.set_image_root(self.study.name, self.catalog.key, self._root)

    def _latest(self) -> Scanned:
        records = [each for each in self.study.catalog_records() if each.role == "data"]
        if not records:
            raise CasError(f"There is no study {self.study.name!r} yet. Start it with --data.")
        if self._request.data_options() != DataOptions():
            raise CasError("Options that choose among the images need --data too.")
        study = read_study(self._workspace, self.study.name)
        return Scanned(study.catalog(records[-1]), study.image_root(records[-1]))

    def _class_order(self, outputs: int) -> Sequence[str]:
        request, classes = self._request, self.catalog.classes
        if not (request.class_order or request.class_list):
            if len(classes) != outputs:
                raise CasError(
                    f"It has {outputs} outputs, and the images have {len(classes)} classes. "
                    "Name the outputs with --class-order or --class-list."
                )
            return classes
        if request.class_list:
            names = read_classes(Path(request.class_list).expanduser(), classes, outputs)
        else:
            names = typed_classes(request.class_order)
        if len(names) != outputs:
            raise CasError(f"It has {outputs} outputs, and the class order names {len(names)}.")
        return names


def _domains(
    request: AddingRequest, found: Found, domains: Sequence[str]
) -> tuple[list[str], str | None]:
    """The sources and the held-out domain. Any further domain is measured all the same."""
    target = choose("domain", request.target, domains) if request.target else None
    if any(normalise(name) == "all" and name not in domains for name in request.trained_on):
        sources = list(domains)
    elif request.trained_on:
        typed = (
            request.trained_on if request.trained_on[0] in domains else _apart(request.trained_on)
        )
        sources = [choose("domain", name, domains) for name in typed]
    elif found.held_out is not None:
        sources = _domainbed_sources(found.held_out, found.source_count, domains)
    elif target:
        sources = [name for name in domains if name != target]
    else:
        raise CasError(
            "Say which domains it was trained on, with --trained-on, or which it has not seen, "
            f"with --target. The images have {', '.join(domains)}."
        )
    if target in sources:
        raise CasError(f"It was trained on {target!r}, so that cannot be its --target.")
    unseen = (name for name in domains if name not in sources)
    return sorted(set(sources)), target or next(unseen, None)


def _apart(typed: Sequence[str]) -> list[str]:
    return [name for value in typed for name in value.split(",")]


def _domainbed_sources(
    held_out: Sequence[int], count: int | None, domains: Sequence[str]
) -> list[str]:
    sources = [name for index, name in enumerate(domains) if index not in held_out]
    if len(sources) + len(set(held_out)) != len(domains) or count not in (None, len(sources)):
        raise CasError(
            f"Its test_envs {list(held_out)} count in other domains than these {len(domains)}. "
            "Name its own with --trained-on."
        )
    return sources


def _name_of(path: Path) -> str:
    """The file's name, or else the nearest folder's that says something."""
    stem = path.stem.removesuffix(".pth")  # of model.pth.tar
    names = (stem, *(folder.name for folder in path.parents[:2]))
    return next((name for name in names if not _SAYS_NOTHING.fullmatch(name)), stem)
