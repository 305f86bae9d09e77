"""Plans a run: turns a request into the models that it wants, each with its measurements.

A plan says what should exist when the run ends, and not what is missing: `jobs.py` finds that.
This module plans `cas run` and `cas extend`, and holds what the other commands' planners share.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from cas_core.data.catalog import Catalog
from cas_core.data.files import locate
from cas_core.data.saved_models import find_checkpoint
from cas_core.data.scan import Scanned, scan
from cas_core.data.splits import image_set, make_fold
from cas_core.errors import CasError
from cas_core.runs.checkpoints import intake
from cas_core.runs.matching import StoredModels
from cas_core.settings.added import CheckpointOptions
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
from cas_core.settings.models import LearnerSpec
from cas_core.settings.names import choose, normalise
from cas_core.settings.objectives import OBJECTIVES, objective_label, require_code
from cas_core.settings.pools import extractions, learner_specs, pool_recipe, twin_specs
from cas_core.settings.presets import extraction_for
from cas_core.settings.requests import (
    AddModelRequest,
    AssessRequest,
    DataRequest,
    ExtendRequest,
    MeasuringRequest,
    ReadingRequest,
    RunRequest,
)
from cas_core.study.domains import new_domains
from cas_core.study.folders import StudyFolder
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.records import LearnerRecord
from cas_core.study.workspace import Workspace

_SHIFT_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
# Checking every class's circuit takes c² passes. With more classes, the dashboard checks on demand.
_MOST_CLASSES_CHECKED = 20

# Is told what a run is doing, in a few words. It raises once the run has been cancelled.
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
    """Return a model with what a request wants measured on the domains in `fingerprints`.

    Each measurement comes after those that it reads. Answers come before circuits, and sources
    before other domains, so that the model can be ranked as early as possible. An assessment and
    a checkpoint get no circuits until something needs them.
    """
    fold = record.fold
    predictions = [
        Measurement(kind="predictions", images=image_set(fold, domain), fingerprint=fingerprint)
        for domain, fingerprint in fingerprints.items()
    ]
    sources = [each for each in predictions if each.images.domain in fold.sources]
    others = [each for each in predictions if each not in sources]
    shifted = []
    if sources and isinstance(request, MeasuringRequest):
        for kind, strength in product(request.shift, _SHIFT_STRENGTHS):
            shifted.append(_under(Shift(kind=kind, strength=strength), sources[0]))
    # Some measurements only serve to choose among models, which a repaired one takes no part in.
    is_candidate = not record.repaired

    wanted = _with_features(sources + others)
    if is_candidate:
        wanted += [_under(RESTYLED, each) for each in sources]
    wanted += shifted
    # Only its request knows of a shift, so those circuits cannot be left to `circuits.py`.
    if shifted or not isinstance(request, AssessRequest | AddModelRequest):
        wanted += circuit_measurements(record, record.extractions, sources + others + shifted)
    if is_candidate and request.projnorm and not record.added:
        wanted += [each.replace(kind="projnorm") for each in others]
    if isinstance(request, ExtendRequest) and request.audit:
        for each in sources:
            wanted.append(each.replace(kind="features", images=each.images.replace(split="train")))
    return Wanted(learner, record, tuple(dict.fromkeys(wanted)))


def circuit_measurements(
    record: LearnerRecord, extractions: Sequence[Extraction], predictions: Sequence[Measurement]
) -> list[Measurement]:
    """Return the effect tables of the images of `predictions`, and the checks on the sources'."""
    fold = record.fold
    sources = [x for x in predictions if x.images.domain in fold.sources and not x.images.shift]
    wanted = [
        each.replace(kind="effects", extraction=extraction)
        for extraction, each in product(extractions, predictions)
    ]
    if len(fold.sources) > 1 and not record.repaired:
        for extraction, each in product(extractions, sources):
            fair = extraction.method.replace(effect=FAIR_EFFECT)
            wanted.append(each.replace(kind="screen", extraction=fair))
    if extractions and len(fold.classes) <= _MOST_CLASSES_CHECKED:
        extraction = extractions[0]
        setting = Setting(k=min(Setting().k, extraction.k_max))
        for each in sources:
            wanted.append(each.replace(kind="sufficiency", extraction=extraction, setting=setting))
    return wanted


def _with_features(predictions: list[Measurement]) -> list[Measurement]:
    """Features come first, since their pass over the images brings the predictions with it."""
    return [what for each in predictions for what in (each.replace(kind="features"), each)]


def _under(shift: Shift, what: Measurement) -> Measurement:
    return what.replace(images=what.images.replace(shift=shift))


def plan_run(workspace: Workspace, request: RunRequest, report: Report) -> list[Wanted]:
    """Plan `cas run`, and record its data in the study. A bad request leaves no study behind."""
    study = workspace.study(request.study)
    specs = learner_specs(request)
    _preset_extractions(request)  # a bad setting is refused before the slow scan
    with intake(study, report) as take:
        if request.weights:
            asked = CheckpointOptions(
                backbone=specs[0].backbone if request.backbone else None,
                usual_backbone=specs[0].backbone,
                image_size=specs[0].recipe.preprocessing.size,
            )
            weights, found = take("keep_backbone", find_checkpoint(request.weights), asked)
            specs = [
                spec.replace(backbone=found.backbone, build=found.build)
                for spec in learner_specs(request, weights)
            ]
        scanned = read_data(workspace, request.data, request, report)
        wanted = wanted_pool(study, request, specs, scanned.catalog)
    study.create()
    study.write_catalog(scanned.catalog)
    workspace.set_image_root(study.name, scanned.catalog.key, scanned.root)
    return wanted


def wanted_pool(
    study: StudyFolder, request: RunRequest, specs: Sequence[LearnerSpec], catalog: Catalog
) -> list[Wanted]:
    """Return these models in each fold that a request asks for. Nothing is written.

    Those of one backbone are adjacent, since they share its cached activations.
    """
    stored, methods = StoredModels(study), _preset_extractions(request)
    backbones = list(dict.fromkeys(spec.backbone for spec in specs))
    pools = {backbone: pool_recipe(request, backbone) for backbone in backbones}
    wanted = []
    for (target, fold), spec in product(_folds(request.target, catalog).items(), specs):
        if not _can_train(spec, fold, named=bool(request.objective)):
            continue
        record = LearnerRecord(
            origin="trained" if spec.ratio else "finetuned",
            spec=spec,
            fold=fold,
            target=target,
            catalog=catalog.key,
            extractions=methods,
            pooled_as=pools[spec.backbone],
        )
        name, record = stored.match(record)
        wanted.append(want(name, record, catalog.fingerprints, request))
    return sorted(wanted, key=lambda each: backbones.index(each.record.spec.backbone))


def plan_extension(workspace: Workspace, request: ExtendRequest, report: Report) -> list[Wanted]:
    """Plan `cas extend`: more measurements of a study's models, or their twins."""
    study = read_study(workspace, request.study)
    stored = StoredModels(study.folder)
    assessed = [choose("assessed domain", name, study.assessed) for name in request.domain]
    if request.judge:
        assessed.append(choose("held-out or assessed domain", request.judge, new_domains(study)))
    wanted = {}
    for learner in map(study.learner, request.learner) if request.learner else study.learners:
        if objection := _objection_to_extending(learner, request):
            if request.learner:
                raise CasError(objection)
            continue
        study.image_root(study.catalog_of(learner))  # it raises if the images are not at hand
        fingerprints = _fingerprints(study, learner, assessed)
        for name, record in _extended(study, learner, request, stored):
            wanted[name] = want(name, record, fingerprints, request)
    return list(wanted.values())


def _objection_to_extending(learner: Learner, request: ExtendRequest) -> str | None:
    if learner.record.is_live:
        return f"{learner.id} is a live module. Measure more with `add_model`."
    asks_for_twins = request.target or request.ratio or request.objective or request.cirl
    if learner.record.repaired and asks_for_twins:
        return f"{learner.id} is a repair, so it has no twin."
    return None


def _fingerprints(study: StudyReader, learner: Learner, assessed: list[str]) -> dict[str, str]:
    """Return those of a model's own domains, of these assessed ones, and of its repair's."""
    if learner.record.repaired:
        assessed = [*assessed, learner.record.repaired.domain]
    fingerprints = dict(study.catalog_of(learner).fingerprints)
    for domain in assessed:
        if domain in study.assessed:
            fingerprints = study.assessed[domain].fingerprints | fingerprints
    return fingerprints


def _extended(
    study: StudyReader, learner: Learner, request: ExtendRequest, stored: StoredModels
) -> Iterator[tuple[str, LearnerRecord]]:
    """Yield the id and record of each twin that is asked for, or else of the model itself."""
    if request.ratio and learner.spec.ratio is None:
        raise CasError(f"{learner.id} has no adapters, so it has no twin at another r.")
    specs = twin_specs(request, learner.spec)
    if learner.record.origin == "added" and (request.target or specs != [learner.spec]):
        raise CasError(f"{learner.id} was trained elsewhere, so it has no twin.")
    folds = {learner.target: learner.fold}
    if request.target:
        folds = _folds(request.target, study.catalog(study.catalog_of(learner)))
    usual = extraction_for("quick", channels=not learner.spec.ratio)
    latest = learner.record.extractions[-1] if learner.record.extractions else usual
    record = learner.record.model_copy(update={"extractions": _extractions(request, latest)})
    for (target, fold), spec in product(folds.items(), specs):
        if (spec, fold, target) == (learner.spec, learner.fold, learner.target):
            yield learner.id, record
        elif _can_train(spec, fold, named=bool(request.objective or request.learner)):
            require_code(spec)
            twin = record.model_copy(update={"spec": spec, "fold": fold, "target": target})
            yield stored.match(twin)


def read_data(workspace: Workspace, data: str, request: DataRequest, report: Report) -> Scanned:
    """Scan a data set as a request says, and report how many of its images are checked."""
    options = reading_options(workspace, request)
    return scan(locate(data), options, workspace.derived, checking(report))


def reading_options(workspace: Workspace, request: ReadingRequest) -> DataOptions:
    """Return how to read a request's images. By default, deep ones take the study's window."""
    options = request.data_options()
    if options.window or not request.study:
        return options
    return options.replace(window=workspace.study(request.study).window())


def checking(report: Report) -> Callable[[int, int], None]:
    """Return a scan's progress callback, which reports its count."""
    return lambda done, total: report(f"Checking images: {done:,} of {total:,}")


def _can_train(spec: LearnerSpec, fold: Fold, named: bool) -> bool:
    """Return whether a fold has the sources that an objective needs. A `named` one is refused."""
    if len(fold.sources) > 1 or not OBJECTIVES.require(spec.objective).compares_domains:
        return True
    if named:
        raise CasError(
            f"{objective_label(spec.objective)} compares source domains, and {fold.sources[0]!r} "
            "would be the only one. Add a domain, or choose another --objective."
        )
    return False


def _preset_extractions(request: RunRequest) -> tuple[Extraction, ...]:
    return _extractions(request, extraction_for(request.preset, channels=request.finetune))


def _extractions(request: RunRequest | ExtendRequest, base: Extraction) -> tuple[Extraction, ...]:
    if request.no_circuits and request.units == "backbone":
        raise CasError("--units backbone asks for circuits, and --no-circuits for none.")
    return () if request.no_circuits else tuple(extractions(request, base))


def _folds(typed: Sequence[str], catalog: Catalog) -> dict[str | None, Fold]:
    """Return a fold for each held-out domain. `all` means each in turn, and `none` none."""
    special: dict[str, list[str | None]] = {"all": list(catalog.domains), "none": [None]}
    targets: list[str | None] = []
    for name in typed:
        if name not in catalog.domains and normalise(name) in special:
            targets += special[normalise(name)]
        else:
            targets.append(choose("domain", name, catalog.domains))
    return {
        target: make_fold(catalog, [domain for domain in catalog.domains if domain != target])
        for target in targets or [None]
    }
