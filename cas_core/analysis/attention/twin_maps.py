"""CIRL beside its ERM twin in a ranking: their columns, and a few images to show them on."""

from cas_core.analysis.attention.cirl import twins_of
from cas_core.analysis.attention.gallery import Picture, pictures_in
from cas_core.analysis.attention.map_columns import Column, ranked_columns
from cas_core.data.folds import image_set, rows_of
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader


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
