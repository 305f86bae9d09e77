"""The measurements that a request wants of one model."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from cas_core.data.folds import image_set
from cas_core.spec.measure import FAIR_EFFECT, RESTYLED, Measurement, Setting, Shift
from cas_core.spec.requests.assessing import AssessRequest
from cas_core.spec.requests.base import MeasuringRequest
from cas_core.spec.requests.training import ExtendRequest
from cas_core.store.records import LearnerRecord

_SHIFT_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
# Checking every class's circuit takes c² passes. With more classes, the dashboard checks on demand.
_MOST_CLASSES_CHECKED = 20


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
