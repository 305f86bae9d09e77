"""Makes a repaired model: a copy of another with a new head. Only its circuits need a worker."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cas_core.analysis.classes.repair import (
    Repair,
    before_and_after,
    check_repairable,
    fit_repair,
)
from cas_core.analysis.models.domain_choice import candidates, choice_for
from cas_core.errors import CasError, Undefined
from cas_core.jobs.execution.status import holding
from cas_core.jobs.labelling import keep_label_file
from cas_core.metrics.refitting import Declined
from cas_core.spec.base import key_of
from cas_core.spec.names import choose
from cas_core.spec.plugins.factories import lacking_factory
from cas_core.spec.requests.base import Request
from cas_core.spec.requests.training import ExtendRequest
from cas_core.store.files import checksum, read_arrays, replacing, write_arrays, write_record
from cas_core.store.learner_folder import LearnerFolder
from cas_core.store.measurements import Predictions, write_predictions
from cas_core.store.records import Repaired, TrainingRecord
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader, read_study

_KEYS = (
    "learner",
    "from",
    "domain",
    "method",
    "labels",
    "basis",
    "images",
    "before",
    "after",
    "classes",
    "reason",
)


def repair_model(
    study: StudyReader,
    domain: str,
    run: Callable[[Request], object],
    learner: str | None = None,
    labels: Path | None = None,
    random_sample: bool = False,
    no_circuits: bool = False,
) -> dict[str, Any]:
    """All of `cas repair`, with its JSON as the result. `run` carries out what needs a worker."""
    if random_sample and not labels:
        raise CasError("--random-sample says how the images in --labels were drawn. Give both.")
    domain = choose("domain", domain, dict.fromkeys(d for x in study.learners for d in x.domains))
    if learner:
        check_repairable(study.learner(learner), domain)
    if request := lacking(study, candidates(study, domain), domain):
        run(request)
        study = read_study(study.workspace, study.name)
    parent = study.learner(learner) if learner else choice_for(study, domain).learner
    if labels:
        keep_label_file(study, parent, domain, labels, random_sample)
    outcome = dict.fromkeys(_KEYS) | {"from": parent.id, "domain": domain}
    try:
        made = make_repair(study, parent, domain)
    except Declined as reason:
        return outcome | {"reason": str(reason)}
    study = read_study(study.workspace, study.name)
    repaired = study.learner(made)
    if not no_circuits and (request := circuits_of(study, repaired)):
        run(request)
    record = repaired.record.repaired
    assert record is not None
    outcome |= {"learner": made, "method": record.method, "labels": record.labels}
    try:
        found = before_and_after(study, repaired)
    except Undefined as reason:
        return outcome | {"reason": str(reason)}
    accuracies = {"before": found.before.accuracy, "after": found.after.accuracy}
    evidence = {"basis": found.before.basis, "images": found.before.images}
    return outcome | accuracies | evidence | {"classes": found.classes}


def lacking(study: StudyReader, learners: list[Learner], domain: str) -> ExtendRequest | None:
    """What measures the features that estimates and repairs need, for the models that can run."""
    short = tuple(
        each.id
        for each in learners
        if each.folder.has_weights()
        and not lacking_factory(each.spec.build)
        and not all(each.has("features", name) for name in (*each.fold.sources, domain))
    )
    assessed = (domain,) if domain in study.assessed else ()
    request = ExtendRequest(study=study.name, learner=short, domain=assessed, no_circuits=True)
    return request if short else None


def make_repair(study: StudyReader, parent: Learner, domain: str) -> str:
    """Gives the new model's id, or raises `Declined`. The same repair again is the same model."""
    if not parent.folder.has_weights():
        raise CasError(f"The study holds no weights for {parent.id}, so it cannot be repaired.")
    repair = fit_repair(study, parent, domain)
    head = {"head.weight": repair.weight, "head.bias": repair.bias}
    name = parent.id.rpartition("-")[0]
    # It does not start as its parent's does, so a start of that id still names only the parent.
    folder = study.folder.learner(
        f"repaired-{name}-{key_of(parent.id, domain, checksum(head))[:8]}"
    )
    made = Repaired(parent=parent.id, domain=domain, method=repair.method, labels=repair.labels)
    record = parent.record.model_copy(update={"origin": "repaired", "repaired": made})
    training = parent.folder.training() or TrainingRecord()
    with holding(study.workspace, study.name):
        try:
            weights = read_arrays(parent.folder.weights_path) | head
            kept = TrainingRecord(backbone_magnitude=training.backbone_magnitude)
            folder.write_trained(weights, {}, kept)
            write_arrays(folder.repair_path, {"used": repair.used})
            _write_answers(folder, parent, repair)
            write_record(folder.record_path, record)  # last: readers find a model by it
        finally:
            if not folder.record_path.exists():
                with suppress(OSError):
                    shutil.rmtree(folder.path)
    return folder.id


def circuits_of(study: StudyReader, repaired: Learner) -> ExtendRequest | None:
    """What measures a repaired model as its parent was, if its images and code are at hand."""
    if lacking_factory(repaired.spec.build):
        return None
    with suppress(CasError):
        for domain in {each.images.domain for each in repaired.files}:
            study.image_root(study.catalog_of(repaired, domain))
        return ExtendRequest(study=study.name, learner=(repaired.id,)) if repaired.method else None
    return None


def _write_answers(folder: LearnerFolder, parent: Learner, repair: Repair) -> None:
    """Its features are its parent's, so its predictions need no pass over the images."""
    for what in (each for each in parent.files if each.kind == "features"):
        features, old = parent.features(what.images), parent.predictions(what.images)
        logits = repair.logits(features)[features.ids.searchsorted(old.ids)]
        write_predictions(
            folder, what.replace(kind="predictions"), Predictions(old.ids, old.labels, logits)
        )
        with replacing(folder.measurement_path(what)) as copy:
            shutil.copyfile(features.path, copy)
