"""How far a study's models have come."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from cas_core.study.learner import Learner

# A model can be ranked once its sources are measured, which is before its other domains are.
Stage = Literal["waiting", "ranked", "finished", "failed"]


def stage_of(learner: Learner) -> Stage:
    if learner.failure:
        return "failed"
    kind = "effects" if learner.method else "predictions"
    measured = {each.images.domain for each in learner.files if each.kind == kind}
    if not measured >= set(learner.fold.sources):
        return "waiting"
    return "finished" if learner.target in {None, *measured} else "ranked"


def stages(learners: Iterable[Learner]) -> Counter[Stage]:
    return Counter(map(stage_of, learners))
