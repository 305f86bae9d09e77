"""Fits the models that a request wants to those that its study has.

Changing one objective's setting neither trains the others again nor splits their pool. A model
that the study holds under the very id that is wanted always stands for itself, so a repeated run
trains nothing.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from cas_core.jobs.planning.wanted import Wanted
from cas_core.spec.learner import Recipe
from cas_core.spec.objectives import essence, shared_recipe
from cas_core.store.files import DamagedFile
from cas_core.store.records import LearnerRecord
from cas_core.store.study_folder import StudyFolder


def joined(study: StudyFolder, wanted: Iterable[Wanted]) -> list[Wanted]:
    held: dict[str, LearnerRecord] = {}
    damaged = set()
    for folder in study.learners() if study.exists() else ():
        with suppress(FileNotFoundError):
            try:
                held[folder.id] = folder.record()
            except DamagedFile:
                damaged.add(folder.id)
    return [each if each.id in damaged else _joined(each, held) for each in wanted]


def _joined(wanted: Wanted, held: dict[str, LearnerRecord]) -> Wanted:
    record = wanted.record
    if record.origin not in ("trained", "finetuned"):
        return wanted
    kin = {name: each for name, each in held.items() if each.origin == record.origin}
    fold = {n: x for n, x in kin.items() if (x.fold, x.target) == (record.fold, record.target)}
    pool = _pool(record.pool_recipe, fold) or _pool(record.pool_recipe, kin) or record.pool_recipe

    name = wanted.id
    if name not in held:
        plain = essence(record.spec)
        equal = [other for other, each in fold.items() if essence(each.spec) == plain]
        name = min(equal, key=lambda other: fold[other].pool_recipe != pool, default=name)
    spec = held.get(name, record).spec
    if name in held and record.pooled_as is None:  # only a sweep moves a model to another pool
        pool = held[name].pool_recipe
    changes = {"spec": spec, "pooled_as": None if pool == spec.recipe else pool}
    return replace(wanted, id=name, record=record.model_copy(update=changes))


def _pool(recipe: Recipe, records: dict[str, LearnerRecord]) -> Recipe | None:
    """Of these models' pools, the one with this recipe, or else with all of it that is shared."""
    pools = dict.fromkeys(record.pool_recipe for record in records.values())
    alike = (pool for pool in pools if shared_recipe(pool) == shared_recipe(recipe))
    return recipe if recipe in pools else next(alike, None)
