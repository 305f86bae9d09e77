"""The study's second opinion on a domain: which models give it, and how far it can be trusted.

No label of the domain reaches it.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.errors import Undefined
from cas_core.metrics.estimates import objection_to_estimate
from cas_core.metrics.neighbours import Floats
from cas_core.metrics.second_opinion import SecondOpinion, Trust
from cas_core.metrics.views import View
from cas_core.store.derived import DerivedCache
from cas_core.store.features import read_features
from cas_core.store.files import Arrays
from cas_core.store.measurements import read_predictions
from cas_core.study import memo
from cas_core.study.learner import Learner
from cas_core.study.memo import Stamp, cached
from cas_core.study.reader import StudyReader

MOST_FITTED = 4096  # images of the new domain. The rest are only judged
_MOST_SOURCE_IMAGES = 4096
_MOST_WITNESSES = 3
_MOST_OFFERED = 500  # for labelling


class Witness(NamedTuple):
    """The files that one model's view of a domain is read from."""

    sources: tuple[tuple[Stamp, Stamp], ...]  # features and predictions
    target: Stamp

    @classmethod
    def of(cls, learner: Learner, domain: str) -> "Witness":
        sources = tuple(
            (learner.find("features", source), learner.find("predictions", source))
            for source in learner.fold.sources
        )
        return cls(sources, learner.find("features", domain))

    def view(self, ids: NDArray[np.int64]) -> View:
        features, labels = [], []
        for stored, predictions in self.sources:
            known = memo.read(predictions, read_predictions)
            draw = np.argsort(known.ids, kind="stable")[: _MOST_SOURCE_IMAGES // len(self.sources)]
            draw = draw[known.labels[draw] >= 0]
            features.append(memo.read(stored, read_features).of(known.ids[draw]))
            labels.append(known.labels[draw])
        target = memo.read(self.target, read_features)
        source = np.concatenate(features), np.concatenate(labels)
        return View(*source, target.of(ids), target.weight, target.bias)


class Opinion(NamedTuple):
    ids: NDArray[np.int64]  # distinct, rising
    probabilities: NDArray[np.float16]  # [n, c]
    witnesses: list[Learner]
    trust: Trust
    worth_labelling: NDArray[np.int64]  # some of the ids, the most useful first

    @property
    def objection(self) -> str | None:
        return objection_to_estimate(len(self.ids), self.probabilities.shape[1], self.trust)

    def on(self, ids: NDArray[np.int64]) -> Floats:
        return self.probabilities[np.searchsorted(self.ids, ids)].astype(np.float32)


def opinion(study: StudyReader, learner: Learner, domain: str) -> Opinion:
    """It is the same for all models with these classes, so it can compare them."""
    ids = np.unique(learner.predictions(domain).ids)
    if not len(ids):
        raise Undefined(f"{domain!r} has no image of a class that the model knows.")
    panel = witnesses(study, learner, domain)
    found = _opinion(learner.cache, tuple(Witness.of(each, domain) for each in panel))
    trust = Trust(*found["trust"].tolist())
    return Opinion(ids, found["probabilities"], panel, trust, ids[found["worth_labelling"]])


def witnesses(study: StudyReader, learner: Learner, domain: str) -> list[Learner]:
    """Of each backbone, the model that is best on its sources and never saw the domain.

    Models on one backbone make the same mistakes, so a second one would add nothing.
    """
    ids, able = np.unique(learner.predictions(domain).ids), {}
    for each in study.learners:
        if each.classes == learner.classes and not (each.has_seen(domain) or each.record.repaired):
            with suppress(Undefined):
                Witness.of(each, domain)
                if np.array_equal(each.features(domain).ids, ids):
                    able[each] = len(each.fold.sources), each.source_accuracy()
    if not able:
        raise Undefined(f"An estimate needs features of {domain!r}, which are not measured yet.")
    best: dict[object, Learner] = {}
    for each in sorted(able, key=able.__getitem__, reverse=True):
        best.setdefault((each.spec.backbone, each.spec.weights), each)
    return list(best.values())[:_MOST_WITNESSES]


@cached(disk=True)
def _opinion(cache: DerivedCache, panel: tuple[Witness, ...]) -> Arrays:
    targets = [memo.read(witness.target, read_features) for witness in panel]
    fitted = SecondOpinion([witness.view(targets[0].ids[:MOST_FITTED]) for witness in panel])
    chunks = zip(*(target.chunks() for target in targets), strict=True)
    parts = [fitted.probabilities(chunk).astype(np.float16) for chunk in chunks]
    return {
        "probabilities": np.concatenate(parts),
        "trust": np.array(fitted.trust),
        "worth_labelling": fitted.worth_labelling(_MOST_OFFERED),
    }
