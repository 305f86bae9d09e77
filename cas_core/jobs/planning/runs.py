"""From a request to the models and measurements that it wants."""

from collections.abc import Callable, Sequence
from itertools import product

from cas_core.data.catalog import Catalog
from cas_core.data.folds import make_fold
from cas_core.data.scan import Scanned, locate, scan
from cas_core.errors import CasError
from cas_core.jobs.planning.checkpoints import intake
from cas_core.jobs.planning.joining import joined
from cas_core.jobs.planning.wanted import Wanted, want
from cas_core.spec.added import Asked, Found
from cas_core.spec.dataset import DataOptions, Fold
from cas_core.spec.measure import Extraction
from cas_core.spec.names import choose, normalise
from cas_core.spec.objectives import require_code
from cas_core.spec.plugins.registry import look_again
from cas_core.spec.pool import (
    extractions,
    learner_id,
    learner_specs,
    sweep_recipe,
    twin_specs,
)
from cas_core.spec.presets import PRESETS, Edition, extraction_for
from cas_core.spec.requests.data import DataRequest, ReadingRequest
from cas_core.spec.requests.training import ExtendRequest, RunRequest
from cas_core.store.records import LearnerRecord
from cas_core.store.saved_models import find_checkpoint
from cas_core.store.workspace import Workspace
from cas_core.study.reader import read_study

Report = Callable[[str], None]


def plan_run(workspace: Workspace, request: RunRequest, report: Report) -> list[Wanted]:
    study, weights, found = workspace.study(request.study), None, None
    with intake(study, report) as take:
        if request.weights:
            spec = learner_specs(request, edition=study.presets())[0]
            asked = Asked(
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
    found: Found | None = None,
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
