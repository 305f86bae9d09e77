"""Folds and pools: which models may be held against each other."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cas_core.spec.base import key_of
from cas_core.spec.learner import Recipe
from cas_core.store.records import CatalogRecord
from cas_core.study.learner import Learner

NO_TARGET = "none"


@dataclass(frozen=True, eq=False)
class Pool:
    """The models whose CAS may be compared: one fold, origin, r, method, and recipe or sweep."""

    name: str
    learners: tuple[Learner, ...]

    @property
    def target(self) -> str | None:
        return self.learners[0].target

    @property
    def ratio(self) -> int | None:
        return self.learners[0].spec.ratio

    @property
    def names(self) -> set[str]:
        """Its name, and those of the pools that a sweep took its models from."""
        return {self.name, *(_pool_name(each, each.spec.recipe) for each in self.learners)}


@dataclass(frozen=True, eq=False)
class FoldResults:
    """All that was trained on one set of source images."""

    name: str  # the held-out domain, or `none`; a fold on earlier data has its key added
    catalog: CatalogRecord
    pools: tuple[Pool, ...]  # the largest first
    # Repaired models have seen a new domain. They stand apart, out of every ranking and back-test.
    repairs: tuple[Pool, ...] = ()

    @property
    def target(self) -> str | None:
        return self.pools[0].target

    @property
    def sources(self) -> tuple[str, ...]:
        return self.learners[0].fold.sources

    @property
    def classes(self) -> tuple[str, ...]:
        return self.learners[0].classes

    @property
    def learners(self) -> list[Learner]:
        """Each model once, although it may be measured in several pools."""
        return _each_once(self.pools)

    @property
    def with_repairs(self) -> list[Learner]:
        return _each_once(self.pools + self.repairs)

    def pool_of(self, learner: Learner) -> Pool:
        return next(pool for pool in self.pools + self.repairs if learner.scored in pool.learners)


def group(learners: Iterable[Learner], catalogs: list[CatalogRecord]) -> list[FoldResults]:
    """Sort models into folds, those on the latest data first. `catalogs` ends with the latest."""
    age = {record.key: index for index, record in enumerate(reversed(catalogs))}
    members: dict[str, dict[str, list[Learner]]] = {}
    for learner in sorted(learners, key=lambda x: (age[x.record.catalog], x.target or "", x.id)):
        pools = members.setdefault(key_of(learner.fold, learner.target), {})
        pools.setdefault(_pool_name(learner), []).append(learner)

    folds: dict[str, FoldResults] = {}
    for key, pools in members.items():
        by_size = sorted(pools.items(), key=lambda pool: (-len(pool[1]), pool[0]))
        latest = next(iter(pools.values()))[0]
        name = latest.target or NO_TARGET
        name = f"{name}@{key[:6]}" if name in folds else name
        every = [Pool(pool, tuple(learners)) for pool, learners in by_size]
        repairs = tuple(pool for pool in every if pool.learners[0].record.repaired)
        if plain := tuple(pool for pool in every if pool not in repairs):
            catalog = catalogs[-1 - age[latest.record.catalog]]
            folds[name] = FoldResults(name, catalog, plain, repairs)
    return list(folds.values())


def series_of(pools: Iterable[Pool]) -> list[list[Pool]]:
    """Pools that differ only in their fold, and so are evidence for each other. Largest first."""
    series: dict[str, list[Pool]] = {}
    for pool in pools:
        first = pool.learners[0]
        series.setdefault(key_of(first.record.catalog, _manner(first)), []).append(pool)
    return sorted(series.values(), key=lambda like: -sum(len(pool.learners) for pool in like))


def spread(learners: Sequence[Learner], most: int) -> list[Learner]:
    """Up to `most` of those with circuits, evenly spaced, so that every backbone is among them."""
    measured = [learner for learner in learners if learner.effects]
    places = np.linspace(0, len(measured) - 1, min(most, len(measured))).round()
    return [measured[int(place)] for place in places]


def _each_once(pools: Iterable[Pool]) -> list[Learner]:
    unique: dict[str, Learner] = {}
    for learner in (learner for pool in pools for learner in pool.learners):
        unique.setdefault(learner.id, learner)
    return list(unique.values())


def _manner(learner: Learner, recipe: Recipe | None = None) -> tuple[object, ...]:
    record = learner.record
    return record.origin, learner.spec.ratio, recipe or record.pool_recipe, learner.method


def _pool_name(learner: Learner, recipe: Recipe | None = None) -> str:
    spec, origin = learner.spec, learner.record.origin
    if learner.record.repaired:
        return f"{learner.target or NO_TARGET}-{origin}-{key_of(learner.id, learner.method)[:6]}"
    key = key_of(learner.fold, *_manner(learner, recipe))
    return f"{learner.target or NO_TARGET}-{f'r{spec.ratio}' if spec.ratio else origin}-{key[:6]}"
