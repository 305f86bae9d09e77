"""The columns of a grid of attention maps: which models, in which order, and maps of what."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cas_core.attention.cirl import twins_of
from cas_core.circuits.explanation import Explanation
from cas_core.circuits.similarity import circuits_of
from cas_core.errors import Undefined
from cas_core.estimates.class_report import class_report
from cas_core.metrics import Matrix
from cas_core.ranking.table import ranking
from cas_core.settings.measurements import Setting
from cas_core.settings.plugins import lacking_factory
from cas_core.settings.tasks import UnitWeights
from cas_core.study.concepts import Concepts
from cas_core.study.effects import Unit, parse_unit, unit_id
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults, learner_labels
from cas_core.study.reader import StudyReader

GRAD_CAM, LAYER_CAM = METHODS = "Grad-CAM", "LayerCAM"  # for a map of the whole network
USUAL_METHOD = LAYER_CAM  # it is finer, and does as well on the deletion test
_USUAL_COLUMNS = 4  # two blocks of an image and four maps fit across a page


class CasRank(NamedTuple):
    """A model's place in its pool's order by CAS."""

    cas: float
    rank: int
    of: int


class ConceptMap(NamedTuple):
    """One of a model's concepts, for a class against its rivals."""

    concepts: Concepts
    unit: Unit
    margin: Matrix  # as `Fall.margin`


class Column(NamedTuple):
    """The maps of one model: of the whole network by `method`, of a `circuit`, or of one `unit`."""

    learner: Learner
    title: str = ""
    circuit: Setting | None = None
    unit: str | None = None
    place: CasRank | None = None
    method: str = USUAL_METHOD
    rival: int | None = None  # the whole network's map shows what tells the class from this one
    concept: ConceptMap | None = None

    def units(self, domain: str) -> UnitWeights | None:
        """Return the units to map for each class in a domain, or None for the whole network."""
        if self.circuit is None:
            return None
        circuits = circuits_of(self.learner, domain, self.circuit)
        marks = tuple(np.zeros((len(circuits), layer.width), bool) for layer in circuits.layers)
        if self.unit:
            layer, number = parse_unit(circuits.layers, self.unit)
            marks[layer][:, number] = True
            return marks
        for mark, units, effects in zip(marks, circuits.units, circuits.effects, strict=True):
            np.put_along_axis(mark, units, effects != 0, axis=1)
        return marks


def usual_learners(fold: FoldResults, learner: Learner, setting: Setting) -> list[str]:
    """Return the ids of `learner`, of CIRL and its ERM twin, and of the best others that fit.

    A model that ranks between the twins is passed over, so that their maps stand side by side.
    """
    twins = twins_of(fold, learner).ids
    shown = {learner.id, *twins}
    order = list(_ranking_of(fold, shown, setting).index)
    places = [order.index(each) for each in twins]
    between = order[min(places) : max(places)] if places else []
    usable = {each.id for each in fold.learners if can_draw(each)}
    others = [each for each in order if each in usable - shown and each not in between]
    return sorted([*shown, *others[: _USUAL_COLUMNS - len(shown)]], key=order.index)


def rival_of(study: StudyReader, learner: Learner, domain: str, cls: int) -> int | None:
    """Return the class that a model most often takes this one for in a domain, if there is any."""
    try:
        name = class_report(study, learner, domain).classes["confused_with"].iloc[cls]
    except Undefined:
        return None
    return None if pd.isna(name) else learner.classes.index(name)


def can_draw(learner: Learner) -> bool:
    """Return whether a worker can build the model: its weights and its code are both here."""
    return learner.folder.has_weights() and not lacking_factory(learner.spec.build)


def ranked_columns(fold: FoldResults, ids: Collection[str], setting: Setting) -> list[Column]:
    """Return a column for each model, pool by pool in CAS order, with its place if it has one."""
    table = _ranking_of(fold, ids, setting)
    sizes = table.groupby("pool")["cas"].count()
    learners = {each.id: each for each in fold.with_repairs if each.id in ids}
    labels = learner_labels(list(learners.values()))
    columns = []
    for key, row in table[table.index.isin(ids)].iterrows():
        is_ranked = len(fold.learners) > 1 and not learners[key].record.repaired
        has_place = is_ranked and pd.notna(row["cas"])
        place = CasRank(row["cas"], row["rank"], sizes[row["pool"]]) if has_place else None
        columns.append(Column(learners[key], labels[key], place=place))
    return columns


def twin_columns(fold: FoldResults, learner: Learner, setting: Setting) -> list[Column]:
    """Return columns for the CIRL model most like `learner` and its ERM twin, if there are both."""
    twins = twins_of(fold, learner).ids
    return ranked_columns(fold, twins, setting) if len(twins) == 2 else []


def unit_columns(learner: Learner, unit: str, name: str, setting: Setting) -> list[Column]:
    """Return one model's columns from coarse to fine: its Grad-CAM, its circuit, and one unit."""
    return [
        Column(learner, GRAD_CAM, method=GRAD_CAM),
        Column(learner, "Circuit", circuit=setting),
        Column(learner, name, circuit=setting, unit=unit),
    ]


def story_columns(found: Explanation, concept: str | None = None) -> list[Column]:
    """Return a column for each concept of a story, or for one `concept` of any site."""
    concepts = found.concepts
    if concepts is None or not found.falls:
        raise Undefined("There is no fall to explain in concepts here.")
    return [
        Column(
            found.learner,
            found.title(unit),
            unit=unit,
            concept=ConceptMap(concepts, parse_unit(concepts.layers, unit), found.margin),
        )
        for unit in ([concept] if concept else found.units["unit"])
    ]


def spans_pools(fold: FoldResults, columns: Sequence[Column]) -> bool:
    """Return whether the columns show CAS values of several pools, which do not compare."""
    return not _share_a_pool(fold, {column.learner.id for column in columns if column.place})


def circuit_units(learner: Learner, domain: str, cls: int, setting: Setting) -> list[str]:
    """Return the ids of the units in a class's circuit, the largest effect first."""
    circuits = circuits_of(learner, domain, setting)
    sizes = {}
    for layer, (units, effects) in enumerate(zip(circuits.units, circuits.effects, strict=True)):
        for number, effect in zip(units[cls], effects[cls], strict=True):
            if effect:
                sizes[unit_id(circuits.layers, Unit(layer, number))] = abs(effect)
    return sorted(sizes, key=sizes.__getitem__, reverse=True)


def _share_a_pool(fold: FoldResults, ids: set[str]) -> bool:
    return any(ids <= {each.id for each in pool.learners} for pool in fold.pools)


def _ranking_of(fold: FoldResults, ids: Collection[str], setting: Setting) -> pd.DataFrame:
    """Return the rankings of the pools that hold these models, by id, with repairs last."""
    every = fold.pools + fold.repairs
    pools = [pool for pool in every if any(each.id in ids for each in pool.learners)]
    return ranking(pools, setting).drop_duplicates("learner").set_index("learner")
