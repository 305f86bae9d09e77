"""Twins: models that are trained alike in all but one respect."""

from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults


def by_ratio(fold: FoldResults, learner: Learner) -> dict[int, Learner]:
    """This model and those that differ from it in r alone."""
    return {
        each.spec.ratio: each
        for each in fold.learners
        if each.spec.ratio
        and each.spec.model_copy(update={"ratio": learner.spec.ratio}) == learner.spec
    }
