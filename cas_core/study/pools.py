"""Which models may be held against each other, and what to call them.

A fold is all that was trained on one set of source images. A pool is those of a fold's models whose
CAS may be compared. Twins are models that were trained alike in all but some respects.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cas_core.settings.base import key_of
from cas_core.settings.models import LearnerSpec
from cas_core.settings.objectives import objective_label, own_settings
from cas_core.study.learner import Learner
from cas_core.study.records import CatalogRecord

NO_TARGET = "none"


Respect = Literal["ratio", "seed", "objective", "fold"]


_USUAL_RATIO = LearnerSpec().ratio


@dataclass(frozen=True, eq=False)
class Pool:
    """The models whose CAS may be compared: one fold, origin, r, method, and recipe or sweep."""

    name: str
    learners: tuple[Learner, ...]

    @property
    def target(self) -> str | None:
        """The held-out domain, if there is one."""
        return self.learners[0].target

    @property
    def ratio(self) -> int | None:
        """The adapter reduction r, or None for models without adapters."""
        return self.learners[0].spec.ratio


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
        """The held-out domain, if there is one."""
        return self.pools[0].target

    @property
    def sources(self) -> tuple[str, ...]:
        """The domains that its models were trained on."""
        return self.learners[0].fold.sources

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes' names."""
        return self.learners[0].classes

    @property
    def learners(self) -> list[Learner]:
        """Each model once, although it may be measured in several pools."""
        return _each_once(self.pools)

    @property
    def with_repairs(self) -> list[Learner]:
        """Its models, and then their repairs."""
        return _each_once(self.pools + self.repairs)

    @property
    def has_ranking(self) -> bool:
        """Whether CAS can rank its models, which takes two models and two sources."""
        return len(self.learners) > 1 and len(self.sources) > 1

    def pool_of(self, learner: Learner) -> Pool:
        """Return a model's pool."""
        return next(pool for pool in self.pools + self.repairs if learner in pool.learners)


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
    """Return the groups of pools that differ only in their fold, the largest first."""
    series: dict[str, list[Pool]] = {}
    for pool in pools:
        first = pool.learners[0]
        series.setdefault(key_of(first.record.catalog, _manner(first)), []).append(pool)
    return sorted(series.values(), key=lambda like: -sum(len(pool.learners) for pool in like))


def spread(learners: Sequence[Learner], most: int) -> list[Learner]:
    """Return up to `most` models with circuits, evenly spaced, so that all backbones are there."""
    measured = [learner for learner in learners if learner.effects]
    places = np.linspace(0, len(measured) - 1, min(most, len(measured))).round()
    return [measured[int(place)] for place in places]


def _each_once(pools: Iterable[Pool]) -> list[Learner]:
    unique: dict[str, Learner] = {}
    for learner in (learner for pool in pools for learner in pool.learners):
        unique.setdefault(learner.id, learner)
    return list(unique.values())


def _manner(learner: Learner) -> tuple[object, ...]:
    record = learner.record
    return record.origin, learner.spec.ratio, record.pool_recipe, learner.method


def _pool_name(learner: Learner) -> str:
    spec, origin = learner.spec, learner.record.origin
    if learner.record.repaired:
        return f"{learner.target or NO_TARGET}-{origin}-{key_of(learner.id, learner.method)[:6]}"
    key = key_of(learner.fold, *_manner(learner))
    return f"{learner.target or NO_TARGET}-{f'r{spec.ratio}' if spec.ratio else origin}-{key[:6]}"


# The fields of a `LearnerSpec` that go with each. A fold may train a backbone of its own.
_FIELDS: dict[Respect, set[str]] = {
    "ratio": {"ratio"},
    "seed": {"seed"},
    "objective": {"objective", "objective_settings", "cirl", "plugin"},
    "fold": {"weights"},
}


def twin_key(learner: Learner, *respects: Respect) -> str:
    """Return what twins have in common. An added or repaired model has no twin."""
    if learner.record.added or learner.record.repaired:
        return learner.id
    ignored = {field for respect in respects for field in _FIELDS[respect]}
    return key_of(learner.spec.model_dump(mode="json", exclude=ignored))


def twins(among: Iterable[Learner], learner: Learner, *respects: Respect) -> list[Learner]:
    """Return the models that differ from `learner` in these respects at most, and itself."""
    key = twin_key(learner, *respects)
    return [each for each in among if twin_key(each, *respects) == key]


def by_ratio(fold: FoldResults, learner: Learner) -> dict[int, Learner]:
    """Return a model and its twins, by their r."""
    alike = twins(fold.with_repairs, learner, "ratio")
    return {x.spec.ratio: x for x in alike if x.spec.ratio}


def _modules(learner: Learner) -> str:
    cirl = learner.spec.cirl
    off = cirl.switched_off
    return f"no {', '.join(off)}" if off else ""


_DETAILS: tuple[Callable[[Learner], str], ...] = (
    lambda x: x.spec.backbone,
    lambda x: "" if x.spec.regularizer == "none" else x.spec.regularizer.replace("_", " "),
    lambda x: {None: "fine-tuned", _USUAL_RATIO: ""}.get(x.spec.ratio, f"r = {x.spec.ratio}"),
    lambda x: f"seed {x.spec.seed}",
    _modules,
    lambda x: "shuffled labels" if x.spec.shuffle_labels else "",
)


def learner_labels(learners: Sequence[Learner]) -> dict[str, str]:
    """Return a distinct label for each model's id, such as `IRM · resnet50 · seed 1`.

    A label names only what tells the models apart.
    """
    ours = [each for each in learners if not each.record.added]
    varying = [detail for detail in _DETAILS if len(set(map(detail, ours))) > 1]
    plain = {
        each.id: (objective_label(each.spec.objective), *(part(each) for part in varying))
        for each in ours
    }
    swept = _swept(ours, plain)
    labels = {
        each.id: each.record.added.name
        if each.record.added
        else " · ".join(filter(None, [*plain[each.id], *_values(each.spec, swept)]))
        for each in learners
    }
    for each in learners:
        if made := each.record.repaired:
            labels[each.id] += f", repaired on {made.domain}"
            if made.labels:
                labels[each.id] += f" with {made.labels} {'labels' if made.labels > 1 else 'label'}"
    uses = Counter(labels.values())
    return {
        key: label if uses[label] == 1 else f"{label} · {key.rpartition('-')[2]}"
        for key, label in labels.items()
    }


def _swept(learners: Sequence[Learner], plain: dict[str, tuple[str, ...]]) -> set[str]:
    """Return the settings in which models differ that are otherwise alike."""
    alike: dict[tuple[str, ...], set[LearnerSpec]] = defaultdict(set)
    for each in learners:
        alike[plain[each.id]].add(each.spec)
    swept: set[str] = set()
    for specs in (specs for specs in alike.values() if len(specs) > 1):
        first, *others = map(_settings, specs)
        swept.update(key for x in others for key in first | x if first.get(key) != x.get(key))
    return swept


def _values(spec: LearnerSpec, keys: set[str]) -> list[str]:
    return [
        f"{key} = {value:g}" if isinstance(value, float) else f"{key} = {value}"
        for key, value in (_settings(spec).items() if keys else ())
        if key in keys
    ]


def _settings(spec: LearnerSpec) -> dict[str, Any]:
    """Return the settings that bear on a model's training."""
    recipe, preprocessing = spec.recipe, spec.recipe.preprocessing
    unused = {"preprocessing", "epochs" if recipe.steps else "steps"}
    return {
        **own_settings(spec),
        **({"code": spec.plugin[:6]} if spec.plugin else {}),
        **{key: value for key, value in recipe if key not in unused},
        "image_size": preprocessing.size,
        "crop": preprocessing.crop,
    }
