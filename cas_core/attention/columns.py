"""The columns of a grid of attention maps: which models, in which order, and maps of what.

CIRL beside its ERM twin in a ranking: their columns, and a few images to show them on.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cas_core.attention.cirl import twins_of
from cas_core.circuits.similarity import circuits_of
from cas_core.data.splits import image_set, rows_of
from cas_core.ranking.table import ranking
from cas_core.settings.measurements import Setting
from cas_core.settings.plugins import lacking_factory
from cas_core.settings.tasks import UnitWeights
from cas_core.study.effects import Unit, parse_unit, unit_id
from cas_core.study.learner import Learner
from cas_core.study.pictures import Picture, pictures_in
from cas_core.study.pools import FoldResults, learner_labels
from cas_core.study.reader import StudyReader

GRAD_CAM, LAYER_CAM = METHODS = "Grad-CAM", "LayerCAM"  # for a map of the whole network
_USUAL_COLUMNS = 4
USUAL_METHOD = LAYER_CAM


class Standing(NamedTuple):
    """A model's place in its pool's order by CAS. Without a CAS it has only a `reason`."""

    pool: str
    rank: int | None
    of: int
    cas: float
    reason: str | None


class Column(NamedTuple):
    """The whole network by `method`, or a `circuit` at that setting, or one `unit` of it."""

    learner: Learner
    title: str = ""
    circuit: Setting | None = None
    unit: str | None = None
    standing: Standing | None = None
    method: str = USUAL_METHOD

    def units(self, domain: str) -> UnitWeights | None:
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
    """The ids of `learner`, of CIRL and its ERM twin, and of the best that would not part those."""
    twins = {each.id for each in twins_of(fold, learner) if each}
    shown = dict.fromkeys([learner.id, *twins])
    order = list(_standings(fold, shown, setting).index)
    places = [order.index(each) for each in twins]
    between = order[min(places) : max(places)] if places else []
    runnable = (each for each in fold.learners if not lacking_factory(each.spec.build))
    usable = {each.id for each in runnable if each.folder.has_weights()}
    spare = [each for each in order if each in usable and each not in (*shown, *between)]
    shown |= dict.fromkeys(spare[: _USUAL_COLUMNS - len(shown)])
    return sorted(shown, key=order.index)


def ranked_columns(fold: FoldResults, ids: Collection[str], setting: Setting) -> list[Column]:
    """A column for each model, in ranking order pool by pool, with its rank and CAS."""
    table = _standings(fold, ids, setting)
    sizes = table.groupby("pool")["rank"].count()
    learners = {each.id: each for each in fold.with_repairs if each.id in ids}
    labels = learner_labels(list(learners.values()))
    columns = []
    for key, row in table[table.index.isin(ids)].iterrows():
        rank = None if pd.isna(row["cas"]) else row["rank"]
        standing = Standing(row["pool"], rank, sizes[row["pool"]], row["cas"], row["reason"])
        ranked = not learners[key].record.repaired
        columns.append(Column(learners[key], labels[key], standing=standing if ranked else None))
    return columns


def unit_columns(learner: Learner, unit: str, name: str, setting: Setting) -> list[Column]:
    """One model from coarse to fine: its Grad-CAM, its circuit, and one unit."""
    return [
        Column(learner, GRAD_CAM, method=GRAD_CAM),
        Column(learner, "Circuit", setting),
        Column(learner, name, setting, unit),
    ]


def circuit_units(learner: Learner, domain: str, cls: int, setting: Setting) -> list[str]:
    """The ids of the units in a class's circuit, by falling |Δ|."""
    circuits = circuits_of(learner, domain, setting)
    sizes = {
        unit_id(circuits.layers, Unit(layer, number)): abs(effect)
        for layer, (units, effects) in enumerate(zip(circuits.units, circuits.effects, strict=True))
        for number, effect in zip(units[cls], effects[cls], strict=True)
        if effect
    }
    return sorted(sizes, key=sizes.__getitem__, reverse=True)


def spans_pools(fold: FoldResults, columns: Sequence[Column]) -> bool:
    shown = {column.learner.id for column in columns if not column.learner.record.repaired}
    return not any(shown <= {each.id for each in pool.learners} for pool in fold.pools)


def _standings(fold: FoldResults, ids: Collection[str], setting: Setting) -> pd.DataFrame:
    """The rankings of the pools that hold these models, by id. Repairs come last."""
    every = fold.pools + fold.repairs
    pools = [pool for pool in every if any(each.id in ids for each in pool.learners)]
    return ranking(pools, setting).drop_duplicates("learner").set_index("learner")


def twin_columns(fold: FoldResults, learner: Learner, setting: Setting) -> list[Column]:
    """In ranking order. Empty unless both lie in `learner`'s pool and have their weights."""
    twins = {x.id for x in twins_of(fold, learner) if x and x.folder.has_weights()}
    pools = ({each.id for each in pool.learners} for pool in fold.pools)
    if len(twins) < 2 or not any({learner.id, *twins} <= pool for pool in pools):
        return []
    return ranked_columns(fold, twins, setting)


def varied_pictures(study: StudyReader, learner: Learner, domain: str, count: int) -> list[Picture]:
    """Images that it did not train on, from each class in turn. Ids are hashes: a fair draw."""
    catalog = study.catalog(study.catalog_of(learner, domain))
    rows = rows_of(catalog, learner.fold, image_set(learner.fold, domain))
    rows = rows.drop_duplicates("id").sort_values("id")
    turns = rows.groupby("y").cumcount().sort_values(kind="stable")
    return pictures_in(study, learner, rows.loc[turns.index[:count]])
