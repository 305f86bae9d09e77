"""Plans the measurements of a domain that arrives after training."""

import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cas_core.data.files import holds_files
from cas_core.data.saved_models import checkpoint_in
from cas_core.data.scan import Scanned, scan_new_domain
from cas_core.data.splits import image_set
from cas_core.errors import CasError
from cas_core.estimates.history import keep_history
from cas_core.estimates.repair import MOST_SOURCE_IMAGES
from cas_core.ranking.choice import choose_model
from cas_core.runs.circuits import has_network
from cas_core.runs.jobs import Job, runnable, unfinished
from cas_core.runs.judging import NO_REFERENCE
from cas_core.runs.plans import Report, Wanted, checking, read_data, reading_options, want
from cas_core.settings.backbones import hub_repository
from cas_core.settings.config import request_from
from cas_core.settings.measurements import ImageSet, Measurement
from cas_core.settings.requests import AddModelRequest, AssessRequest, Request, flag_of
from cas_core.study.damage import damage_notice
from cas_core.study.files import DamagedFile
from cas_core.study.folders import measurement_in
from cas_core.study.labels import label_paths
from cas_core.study.learner import Learner
from cas_core.study.pools import NO_TARGET
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace, remove_whole

# The flags of `cas add-model` that `cas assess` takes for its --model.
ADDING_FIELDS = tuple(
    name
    for name in AddModelRequest.model_fields
    if name not in (*AssessRequest.model_fields, "checkpoint", "factory")
)


def assessment_requests(flags: dict[str, Any], config: Path | None = None) -> list[Request]:
    """Return the request to assess a folder, after one to add its `model` if that is given."""
    own = {x: flags[x] for x in flags.keys() - {"model", "factory", *ADDING_FIELDS}}
    adding = {x: flags[x] for x in flags.keys() & {"factory", *ADDING_FIELDS}}
    if "model" not in flags:
        if adding:
            raise CasError(f"{flag_of(min(adding))} says how to read a --model, and none is given.")
        return [request_from(AssessRequest, own, config)]
    if "data" in adding:  # a table's flags are for the training images, if there are any
        adding |= {x: own.pop(x) for x in own.keys() & {"images", "column"}}
        adding |= {x: own[x] for x in own.keys() & {"class_map", "window"}}
    assessing = request_from(AssessRequest, own, config)
    adding |= {x: getattr(assessing, x) for x in Request.model_fields}
    return [AddModelRequest.parse(checkpoint=flags["model"], **adding), assessing]


def plan_assessment(workspace: Workspace, request: AssessRequest, report: Report) -> list[Wanted]:
    """Plan `cas assess`, and record the new domain in the study."""
    study = read_study(workspace, request.study)
    learners = [learner for learner in study.learners if has_network(study, learner)]
    if not learners:
        nothing = f"The study {study.name!r} holds no weights to run on new images."
        raise CasError(damage_notice(study, local=True) or nothing)
    check_assessment(workspace, request)
    if request.learner and (named := study.learner(request.learner)) not in learners:
        raise CasError(
            f"The study holds no weights for {named.id}, so it cannot run on new images."
        )
    classes = {name for learner in learners for name in learner.classes}
    scanned = _scan(workspace, request, classes, report)
    _refuse_to_replace(study, request.domain, scanned)
    earlier = study.assessed.get(request.domain)
    if earlier and earlier.fingerprints != scanned.catalog.fingerprints:
        keep_history(study, request.domain)
    study.folder.write_catalog(scanned.catalog, "assessed")
    workspace.set_image_root(study.name, scanned.catalog.key, scanned.root)
    return [_wanted(study, learner, scanned, request) for learner in learners]


def check_assessment(workspace: Workspace, request: AssessRequest) -> None:
    """Refuse what can be told without reading an image. The study need not exist yet."""
    place = os.path.expanduser(request.folder)  # noqa: PTH111 (these never raise)
    if not os.path.exists(place):  # noqa: PTH110
        raise CasError(f"There is no folder {request.folder!r}.")
    if Path(place).is_dir() and not holds_files(Path(place)):
        raise CasError(f"The folder {request.folder!r} is empty: it holds no images.")
    if request.domain == NO_TARGET:
        raise CasError(f"{NO_TARGET!r} stands for no domain. Give another name (--name).")
    catalogs = workspace.study(workspace.spelled(request.study)).catalog_records()
    if any(request.domain in each.domains for each in catalogs if each.role == "data"):
        raise CasError(
            f"The study already has a domain {request.domain!r}. Give another name (--name)."
        )
    for name in request.reference:
        if name != NO_REFERENCE and not hub_repository(name) and not Path(name).is_dir():
            raise CasError(f"The reference {name!r} is neither a folder nor owner/name on the hub.")


def check_before_starting(workspace: Workspace, requests: Sequence[Request]) -> None:
    """Refuse all that needs no network to tell, so that a form can say it in place of a run."""
    adding, assessing = requests[0], requests[-1]
    assert isinstance(assessing, AssessRequest)
    check_assessment(workspace, assessing)
    if isinstance(adding, AddModelRequest) and not hub_repository(adding.checkpoint[0]):
        checkpoint_in(Path(adding.checkpoint[0]).expanduser())
    if isinstance(adding, AddModelRequest) and adding.data:
        classes = read_data(workspace, adding.data, adding, lambda _: None).catalog.classes
        _scan(workspace, assessing, classes, lambda _: None)
    else:
        study = read_study(workspace, assessing.study)
        classes = tuple({name for learner in study.learners for name in learner.classes})
        _refuse_to_replace(
            study, assessing.domain, _scan(workspace, assessing, classes, lambda _: None)
        )


def drop_superseded(study: StudyReader, domain: str) -> None:
    """Delete what was measured of an assessed folder before it changed, if that is replaced."""
    current = study.assessed[domain]
    for learner in (each for each in study.learners if each.has("predictions", domain)):
        for path in learner.folder.measurement_paths():
            with suppress(DamagedFile):
                what = measurement_in(path)
                if (
                    what.images.domain == domain
                    and what.fingerprint != current.fingerprints[domain]
                ):
                    path.unlink()
    if any(path.suffix == ".json" for path in label_paths(study.folder, domain)):
        return  # labels of format 1 go by the earlier catalogs
    for catalog in study.catalogs:
        if catalog.role == "assessed" and catalog.domains == (domain,) and catalog is not current:
            remove_whole(study.workspace, study.folder.catalog_path(catalog.key).parent)


def repair_measurements(study: StudyReader, learner: Learner, domain: str) -> list[Measurement]:
    """Return the features that a model's repair for a domain is fitted to."""
    catalog, sources = study.catalog_of(learner), learner.fold.sources
    sets = [image_set(learner.fold, name) for name in (*sources, domain)]
    source_images = sum(sum(catalog.counts[source].values()) for source in sources)
    if source_images <= MOST_SOURCE_IMAGES and not learner.record.repaired:
        sets += [ImageSet(domain=source, split="train") for source in sources]
    return [
        Measurement(
            kind="features",
            images=images,
            fingerprint=study.catalog_of(learner, images.domain).fingerprints[images.domain],
        )
        for images in sets
    ]


def repair_jobs(study: StudyReader, domain: str, named: Sequence[str]) -> list[Job]:
    """Return the jobs that ready the `named` models, or else the model to take, for a repair."""
    try:
        learners = [*map(study.learner, named)] or [choose_model(study, domain).learner]
        for learner in learners:
            study.image_root(study.catalog_of(learner))
    except CasError:
        return []
    wanted = [
        Wanted(learner.id, learner.record, tuple(repair_measurements(study, learner, domain)))
        for learner in learners
        if has_network(study, learner)
        and not learner.failure
        and domain not in learner.fold.sources
    ]
    return unfinished(study.folder, runnable(study.folder, wanted, lambda _: None))


def _scan(
    workspace: Workspace, request: AssessRequest, classes: Iterable[str], report: Report
) -> Scanned:
    return scan_new_domain(
        Path(request.folder).expanduser(),
        request.domain,
        sorted(classes),
        memory=workspace.derived,
        progress=checking(report),
        options=reading_options(workspace, request),
    )


def _wanted(
    study: StudyReader, learner: Learner, scanned: Scanned, request: AssessRequest
) -> Wanted:
    """Return what a model should have on the new domain, and the sources' features if it lacks
    them.
    """
    wanted = want(learner.id, learner.record, scanned.catalog.fingerprints, request)
    catalog = study.catalog_of(learner)
    try:
        study.image_root(catalog)
    except CasError:
        return wanted
    sources = {name: catalog.fingerprints[name] for name in learner.fold.sources}
    on_sources = want(learner.id, learner.record, sources, request).measurements
    features = (each for each in on_sources if each.kind == "features")
    return replace(wanted, measurements=(*features, *wanted.measurements))


def _refuse_to_replace(study: StudyReader, name: str, scanned: Scanned) -> None:
    """Only the same folder, or the same images elsewhere, may update an assessed domain."""
    earlier = study.assessed.get(name)
    if earlier is None or earlier.fingerprints == scanned.catalog.fingerprints:
        return
    root = study.workspace.image_root(study.name, earlier.key)
    if root != scanned.root:
        delete = shlex.join(["cas", "delete", study.name, "--domain", name])
        raise CasError(
            f"The study already has a domain {name!r}, from {root or 'another folder'}. "
            f"Give another name (--name), or first remove that one with `{delete}`."
        )
