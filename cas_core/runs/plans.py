"""The measurements that a request wants of one model.

Fits the models that a request wants to those that its study has.

Changing one objective's setting neither trains the others again nor splits their pool. A model
that the study holds under the very id that is wanted always stands for itself, so a repeated run
trains nothing.

From a request to the models and measurements that it wants.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, product

from cas_core.data.catalog import Catalog
from cas_core.data.files import locate
from cas_core.data.saved_models import find_checkpoint
from cas_core.data.scan import Scanned, scan
from cas_core.data.splits import image_set, make_fold
from cas_core.errors import CasError
from cas_core.runs.checkpoints import intake
from cas_core.settings.added import CheckpointFacts, CheckpointOptions
from cas_core.settings.measurements import (
    FAIR_EFFECT,
    RESTYLED,
    DataOptions,
    Extraction,
    Fold,
    Measurement,
    Setting,
    Shift,
)
from cas_core.settings.models import Recipe
from cas_core.settings.names import choose, normalise
from cas_core.settings.objectives import essence, require_code, shared_recipe
from cas_core.settings.plugins import look_again
from cas_core.settings.pools import extractions, learner_id, learner_specs, sweep_recipe, twin_specs
from cas_core.settings.presets import PRESETS, Edition, extraction_for
from cas_core.settings.requests import (
    AssessRequest,
    DataRequest,
    ExtendRequest,
    MeasuringRequest,
    ReadingRequest,
    RunRequest,
)
from cas_core.study.files import DamagedFile
from cas_core.study.folders import StudyFolder
from cas_core.study.reader import read_study
from cas_core.study.records import LearnerRecord
from cas_core.study.workspace import Workspace

_SHIFT_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
# Checking every class's circuit takes c² passes. With more classes, the dashboard checks on demand.
_MOST_CLASSES_CHECKED = 20


Report = Callable[[str], None]


@dataclass(frozen=True)
class Wanted:
    """A model, and all the measurements that it should have when the run ends."""

    id: str
    record: LearnerRecord
    measurements: tuple[Measurement, ...]


def want(
    learner: str,
    record: LearnerRecord,
    fingerprints: dict[str, str],
    request: MeasuringRequest | AssessRequest,
) -> Wanted:
    """Measurements on the given domains, each after those it reads. Sources come first."""
    fold = record.fold
    plain = [
        Measurement(
            kind="predictions", images=image_set(fold, name), fingerprint=fingerprints[name]
        )
        for name in sorted(fingerprints, key=lambda name: name not in fold.sources)
    ]
    sources = [each for each in plain if each.images.domain in fold.sources]
    predictions = plain + [
        each.replace(images=each.images.replace(shift=Shift(kind=kind, strength=strength)))
        for kind in (request.shift if isinstance(request, MeasuringRequest) else ())
        for each in sources[:1]
        for strength in _SHIFT_STRENGTHS
    ]
    tables = [
        each.replace(kind="effects", extraction=extraction)
        for extraction in record.extractions
        for each in predictions
    ]
    retrained = plain[len(sources) :] if request.projnorm and record.origin != "added" else []
    projnorms = [each.replace(kind="projnorm") for each in retrained]
    restyled = [each.replace(images=each.images.replace(shift=RESTYLED)) for each in sources]
    screens = [
        each.replace(kind="screen", extraction=extraction.method.replace(effect=FAIR_EFFECT))
        for extraction in record.extractions
        for each in (sources if len(sources) > 1 else ())
    ]
    if record.repaired:  # these only serve to choose among models, which it is never part of
        projnorms = restyled = screens = []
    # Features come before the predictions on the same images, which their pass brings with it.
    passes = [[each.replace(kind="features"), each] for each in plain]
    every = chain(*passes[: len(sources)], restyled, *passes, predictions, tables, screens)
    audited = [
        each.replace(kind="features", images=each.images.replace(split="train"))
        for each in (sources if isinstance(request, ExtendRequest) and request.audit else ())
    ]
    every = chain(every, _checks(record, sources), projnorms, audited)
    return Wanted(learner, record, tuple(dict.fromkeys(every)))


def _checks(record: LearnerRecord, sources: list[Measurement]) -> Iterator[Measurement]:
    if record.extractions and len(record.fold.classes) <= _MOST_CLASSES_CHECKED:
        extraction = record.extractions[0]
        setting = Setting(k=min(Setting().k, extraction.k_max))
        for each in sources:
            yield each.replace(kind="sufficiency", extraction=extraction, setting=setting)


def joined(study: StudyFolder, wanted: Iterable[Wanted]) -> list[Wanted]:
    held: dict[str, LearnerRecord] = {}
    damaged = set()
    for folder in study.learners() if study.exists() else ():
        with suppress(FileNotFoundError):
            try:
                held[folder.id] = folder.record()
            except DamagedFile:
                damaged.add(folder.id)
    return [each if each.id in damaged else _joined(each, held) for each in wanted]


def _joined(wanted: Wanted, held: dict[str, LearnerRecord]) -> Wanted:
    record = wanted.record
    if record.origin not in ("trained", "finetuned"):
        return wanted
    kin = {name: each for name, each in held.items() if each.origin == record.origin}
    fold = {n: x for n, x in kin.items() if (x.fold, x.target) == (record.fold, record.target)}
    pool = _pool(record.pool_recipe, fold) or _pool(record.pool_recipe, kin) or record.pool_recipe

    name = wanted.id
    if name not in held:
        plain = essence(record.spec)
        equal = [other for other, each in fold.items() if essence(each.spec) == plain]
        name = min(equal, key=lambda other: fold[other].pool_recipe != pool, default=name)
    spec = held.get(name, record).spec
    if name in held and record.pooled_as is None:  # only a sweep moves a model to another pool
        pool = held[name].pool_recipe
    changes = {"spec": spec, "pooled_as": None if pool == spec.recipe else pool}
    return replace(wanted, id=name, record=record.model_copy(update=changes))


def _pool(recipe: Recipe, records: dict[str, LearnerRecord]) -> Recipe | None:
    """Of these models' pools, the one with this recipe, or else with all of it that is shared."""
    pools = dict.fromkeys(record.pool_recipe for record in records.values())
    alike = (pool for pool in pools if shared_recipe(pool) == shared_recipe(recipe))
    return recipe if recipe in pools else next(alike, None)


def plan_run(workspace: Workspace, request: RunRequest, report: Report) -> list[Wanted]:
    study, weights, found = workspace.study(request.study), None, None
    with intake(study, report) as take:
        if request.weights:
            spec = learner_specs(request, edition=study.presets())[0]
            asked = CheckpointOptions(
                backbone=spec.backbone if request.backbone else None,
                usual_backbone=spec.backbone,
                image_size=spec.recipe.preprocessing.size,
            )
            weights, found = take("keep_backbone", find_checkpoint(request.weights), asked)
        wanted_in = run_wishes(request, weights, found, study.presets())
        scanned = read_data(workspace, request.data, request, report)
        catalog = scanned.catalog
        wanted = joined(study, wanted_in(catalog))

    # Only now is the request known to be good, so a mistake leaves no study behind.
    study.create()
    study.write_catalog(catalog)
    workspace.set_image_root(study.name, catalog.key, scanned.root)
    return wanted


def run_wishes(
    request: RunRequest,
    weights: str | None = None,
    found: CheckpointFacts | None = None,
    edition: Edition = PRESETS,
) -> Callable[[Catalog], list[Wanted]]:
    """What a request wants of any catalog. Its settings are checked now, before the slow scan."""
    look_again()
    specs = learner_specs(request, weights, edition)
    if found:
        specs = [spec.replace(backbone=found.backbone, build=found.build) for spec in specs]
    pools = {spec.backbone: sweep_recipe(request, spec.backbone, edition) for spec in specs}
    base = extraction_for(request.preset, channels=request.finetune)
    methods = _methods(request, base)

    def wanted_in(catalog: Catalog) -> list[Wanted]:
        wanted = []
        for target, fold in _folds(request.target, catalog).items():
            for spec in specs:
                record = LearnerRecord(
                    origin="trained" if spec.ratio else "finetuned",
                    spec=spec,
                    fold=fold,
                    target=target,
                    catalog=catalog.key,
                    extractions=methods,
                    pooled_as=pools[spec.backbone],
                )
                name = learner_id(spec, fold, target)
                wanted.append(want(name, record, catalog.fingerprints, request))
        return sorted(wanted, key=lambda each: each.record.spec.backbone)

    return wanted_in


def plan_extension(workspace: Workspace, request: ExtendRequest, report: Report) -> list[Wanted]:
    study = read_study(workspace, request.study)
    assessed = [choose("assessed domain", name, study.assessed) for name in request.domain]
    wanted = {}
    for learner in map(study.learner, request.learner) if request.learner else study.learners:
        if learner.record.added and learner.record.added.live_sites:
            if request.learner:
                raise CasError(f"{learner.id} is a live module. Measure more with `add_model`.")
            continue
        catalog = study.catalog_of(learner)
        study.image_root(catalog)
        latest = learner.record.extractions[-1:] or (
            extraction_for("quick", not learner.spec.ratio),
        )
        methods = _methods(request, latest[0])
        record = learner.record.model_copy(update={"extractions": methods})
        fingerprints = dict(catalog.fingerprints)
        for domain in (*assessed, *([record.repaired.domain] if record.repaired else [])):
            if domain in study.assessed:
                fingerprints = study.assessed[domain].fingerprints | fingerprints
        if record.repaired and (
            request.target or request.ratio or request.objective or request.cirl
        ):
            if request.learner:
                raise CasError(f"{learner.id} is a repair, so it has no twin.")
            continue
        if request.ratio and learner.spec.ratio is None:
            raise CasError(f"{learner.id} has no adapters, so it has no twin at another r.")
        specs = twin_specs(request, learner.spec, study.folder.presets())
        if learner.record.origin == "added" and (request.target or specs != [learner.spec]):
            raise CasError(f"{learner.id} was trained elsewhere, so it has no twin.")
        folds = {learner.target: learner.fold}
        if request.target:
            folds = _folds(request.target, study.catalog(catalog))
        for (target, fold), spec in product(folds.items(), specs):
            same = (spec, fold, target) == (learner.spec, learner.fold, learner.target)
            if not same:
                require_code(spec)
            twin = learner.id if same else learner_id(spec, fold, target)
            changes = {"spec": spec, "fold": fold, "target": target}
            wanted[twin] = want(twin, record.model_copy(update=changes), fingerprints, request)
    return joined(study.folder, wanted.values())


def read_data(workspace: Workspace, data: str, request: DataRequest, report: Report) -> Scanned:
    options = reading_options(workspace, request)
    return scan(locate(data), options, workspace.derived, checking(report))


def reading_options(workspace: Workspace, request: ReadingRequest) -> DataOptions:
    """Deep images are scaled as the study's models have seen them, unless a window is given."""
    options = request.data_options()
    if options.window or not request.study:
        return options
    return options.replace(window=workspace.study(request.study).window())


def checking(report: Report) -> Callable[[int, int], None]:
    return lambda done, total: report(f"Checking images: {done:,} of {total:,}")


def _methods(request: RunRequest | ExtendRequest, base: Extraction) -> tuple[Extraction, ...]:
    if request.no_circuits and request.units == "backbone":
        raise CasError("--units backbone asks for circuits, and --no-circuits for none.")
    return () if request.no_circuits else tuple(extractions(request, base))


def _folds(targets: Sequence[str], catalog: Catalog) -> dict[str | None, Fold]:
    return {
        target: make_fold(catalog, [domain for domain in catalog.domains if domain != target])
        for target in _targets(targets, catalog.domains)
    }


def _targets(typed: Sequence[str], domains: Sequence[str]) -> list[str | None]:
    special: dict[str, list[str | None]] = {"all": list(domains), "none": [None]}
    targets: list[str | None] = []
    for name in typed or ("none",):
        if name not in domains and normalise(name) in special:
            targets += special[normalise(name)]
        else:
            targets.append(choose("domain", name, domains))
    return list(dict.fromkeys(targets))
