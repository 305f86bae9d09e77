from collections.abc import Callable
from pathlib import Path
from typing import Any

from cas_core.errors import CasError, Undefined
from cas_core.estimates.labels import keep_label_file
from cas_core.estimates.repair import (
    Declined,
    before_and_after,
    check_repairable,
    circuits_request,
    lacking,
    make_repair,
)
from cas_core.ranking.choice import candidates, choice_for
from cas_core.settings.names import choose
from cas_core.settings.requests import Request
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
    if not no_circuits and (request := circuits_request(study, repaired)):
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
