"""Twins: models that are trained alike in all but some named respects."""

from collections.abc import Iterable
from typing import Literal

from cas_core.spec.base import key_of
from cas_core.spec.objectives import essence, shared_recipe
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults

Respect = Literal["ratio", "seed", "objective", "fold"]

# The fields of a `LearnerSpec` that go with each. A fold may train a backbone of its own.
_FIELDS: dict[Respect, set[str]] = {
    "ratio": {"ratio"},
    "seed": {"seed"},
    "objective": {"objective", "cirl", "plugin"},
    "fold": {"weights"},
}


def twin_key(learner: Learner, *respects: Respect) -> str:
    """What twins have in common. An added or repaired model has none: no recipe made it."""
    if learner.record.added or learner.record.repaired:
        return learner.id
    ignored = {field for respect in respects for field in _FIELDS[respect]}
    spec = essence(learner.spec)
    if "objective" in respects:
        spec = spec.model_copy(update={"recipe": shared_recipe(spec.recipe)})
    return key_of(spec.model_dump(mode="json", exclude=ignored))


def twins(among: Iterable[Learner], learner: Learner, *respects: Respect) -> list[Learner]:
    """Those that differ from `learner` in these respects at most; itself too, if among them."""
    key = twin_key(learner, *respects)
    return [each for each in among if twin_key(each, *respects) == key]


def by_ratio(fold: FoldResults, learner: Learner) -> dict[int, Learner]:
    alike = twins(fold.with_repairs, learner, "ratio")
    return {x.spec.ratio: x for x in alike if x.spec.ratio}
