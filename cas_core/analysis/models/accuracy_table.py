"""A paper's main table: the accuracy of each way of training, on each held-out domain."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from cas_core.errors import Undefined
from cas_core.study.labels import learner_labels
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader
from cas_core.study.twins import twin_key


class Cell(NamedTuple):
    mean: float  # NaN with no seed
    deviation: float  # the sample's; NaN with fewer than two
    seeds: int


class Row(NamedTuple):
    model: str
    cells: list[Cell]  # one a domain
    average: Cell  # of each seed's mean over the domains, for the seeds that have them all


class AccuracyTable(NamedTuple):
    domains: list[str]
    rows: list[Row]


def accuracy_table(study: StudyReader) -> AccuracyTable:
    """Of the latest data with such results. No model is picked by them, and none is a repair."""
    results = list(_results(study))
    if not results:
        raise Undefined("The accuracy table needs results on a held-out domain. There are none.")
    latest = study.catalog_of(results[0][0]).fingerprints
    ways: dict[Hashable, dict[Learner, float]] = defaultdict(dict)
    for learner, accuracy in results:
        if study.catalog_of(learner).fingerprints == latest:
            data = frozenset([*learner.fold.sources, learner.held_out]), learner.classes
            ways[twin_key(learner, "seed"), data][learner] = accuracy

    domains = sorted({learner.held_out for way in ways.values() for learner in way})
    labels = learner_labels([_without_seed(next(iter(way))) for way in ways.values()])
    rows = []
    for label, way in zip(labels.values(), ways.values(), strict=True):
        runs = pd.Series({(x.spec.seed, x.held_out): accuracy for x, accuracy in way.items()})
        by_seed = runs.unstack().reindex(columns=domains)
        cells = [_over_seeds(by_seed[domain]) for domain in domains]
        rows.append(Row(label, cells, _over_seeds(by_seed.mean(axis=1, skipna=False))))
    return AccuracyTable(domains, rows)


def has_held_out_results(study: StudyReader) -> bool:
    return any(_results(study))


def _results(study: StudyReader) -> Iterator[tuple[Learner, float]]:
    for learner in (learner for fold in study.folds for learner in fold.learners):
        with suppress(Undefined):
            yield learner, learner.target_accuracy()


def _over_seeds(accuracies: pd.Series) -> Cell:
    return Cell(float(accuracies.mean()), float(accuracies.std()), int(accuracies.count()))


def _without_seed(learner: Learner) -> Learner:
    """So that its label, which stands for all seeds, names none."""
    spec = learner.spec.model_copy(update={"seed": 0})
    record = learner.record.model_copy(update={"spec": spec})
    return replace(learner, record=record)
