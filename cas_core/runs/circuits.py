"""Finds the circuits that were put off until something needs them, and plans their run.

An answer needs no circuit, and circuits cost ten times as much. So `cas assess`, `cas repair` and
`cas add-model` leave them out. Whatever reads circuits first asks `circuits_request` for the run
that measures those that it lacks: commands and Python through `runner.with_circuits`, and pages
through `pages/parts/put_off.py`.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress

import numpy as np

from cas_core.data.splits import image_set
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import class_weights
from cas_core.runs.backbone_units import of_backbone
from cas_core.runs.plans import Report, Wanted, circuit_measurements
from cas_core.settings.measurements import Measurement
from cas_core.settings.names import Units, choose
from cas_core.settings.plugins import lacking_factory
from cas_core.settings.requests import CircuitsRequest
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace

# Gives the domains in which a model's circuits are needed.
Domains = Callable[[Learner], Collection[str]]


def sources(learner: Learner) -> Collection[str]:
    """Return the domains whose circuits a model's CAS needs: none, if it has only one source."""
    return learner.fold.sources if learner.source_pairs else ()


def everywhere(learner: Learner) -> Collection[str]:
    """Return all of a model's domains."""
    return learner.domains


def circuits_request(
    study: StudyReader, learners: Iterable[Learner], domains: Domains, units: Units = "adapter"
) -> CircuitsRequest | None:
    """Return the run that measures these models' put-off circuits, if there are any that it can."""
    lacking = [
        (learner.id, what.images.domain)
        for learner in learners
        for what in _lacking(study, learner, domains(learner), units)
    ]
    if not lacking:
        return None
    models, names = (tuple(dict.fromkeys(column)) for column in zip(*lacking, strict=True))
    return CircuitsRequest(study=study.name, learner=models, domain=names, units=units)


def plan_circuits(workspace: Workspace, request: CircuitsRequest, report: Report) -> list[Wanted]:
    """Plan `cas circuits`."""
    study = read_study(workspace, request.study)
    named = {study.learner(name).id for name in request.learner}
    known = dict.fromkeys(name for learner in study.learners for name in learner.domains)
    domains = [choose("domain", name, known) for name in request.domain] or known
    wanted = []
    for view in (each for each in study.views if each.id in named or not named):
        if lacking := _lacking(study, view, domains, request.units):
            wanted.append(Wanted(view.id, view.record, lacking))
        elif view.id in named and (reason := lacking_factory(view.spec.build)):
            raise CasError(reason)
    return wanted


def can_run(study: StudyReader, learner: Learner, domains: Iterable[str | None]) -> bool:
    """Return whether a model's weights and code, and the images of these domains, are at hand.

    None stands for the model's own data.
    """
    is_live = learner.record.is_live
    if is_live or lacking_factory(learner.spec.build) or not has_network(study, learner):
        return False
    with suppress(CasError):
        for domain in domains:
            study.image_root(study.catalog_of(learner, domain))
        return True
    return False


def has_network(study: StudyReader, learner: Learner) -> bool:
    """Return whether a study holds a model's weights, and any backbone that is not downloaded."""
    key = learner.record.backbone_key
    return learner.folder.has_weights() and (not key or study.folder.weights_path(key).exists())


def drawn_classes(study: StudyReader, learner: Learner, domain: str) -> list[int] | None:
    """Return a class or −1 for each image of a domain, or None if there is no estimate.

    An image falls to a class with its estimated probability, so a circuit's mean over the images
    drawn for it is weighted by the estimate.
    """
    try:
        _, weights = class_weights(study, learner, domain)
    except Undefined:
        return None
    below = np.random.default_rng(0).random((len(weights), 1)) < weights.cumsum(axis=1)
    return np.where(below[:, -1], below.argmax(axis=1), -1).tolist() if below.any() else None


def _lacking(
    study: StudyReader, learner: Learner, domains: Collection[str], units: Units
) -> tuple[Measurement, ...]:
    """Return all the circuit measurements of each of these domains in which some are put off."""
    own, lacking = study.catalog_of(learner).domains, list[Measurement]()
    for domain in (each for each in learner.sources_first if each in domains):
        is_put_off = learner.puts_off_circuits or domain not in own or learner.lacks_labels(domain)
        due = _planned(study, learner, domain) if is_put_off else []
        if not learner.is_scored_on(units):
            due += of_backbone(_planned(study, learner, domain))
        if due and not _is_stored(learner, due) and can_run(study, learner, [domain]):
            has_classes = not learner.lacks_labels(domain) or drawn_classes(study, learner, domain)
            lacking += due if has_classes else []
    return tuple(lacking)


def _planned(study: StudyReader, learner: Learner, domain: str) -> list[Measurement]:
    """Return what a whole run would measure of a model's circuits in a domain."""
    if learner.failure or not learner.has("predictions", domain):
        return []
    predictions = Measurement(
        kind="predictions",
        images=image_set(learner.fold, domain),
        fingerprint=study.catalog_of(learner, domain).fingerprints[domain],
    )
    extractions = [each for each in learner.record.extractions if each.method == learner.method]
    return circuit_measurements(learner.record, extractions, [predictions])


def _is_stored(learner: Learner, due: Sequence[Measurement]) -> bool:
    """A table of any size will do, since a larger K is measured only on request."""
    has_activations = learner.has("activations", due[0].images.domain)
    return has_activations and set(map(_role, due)) <= set(map(_role, learner.files))


def _role(what: Measurement) -> tuple[object, ...]:
    """Return what a measurement is for, whatever its size."""
    method = what.extraction
    return what.kind, what.images, method and (method.effect, method.units)
