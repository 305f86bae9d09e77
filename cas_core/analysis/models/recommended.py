"""The score that we would choose a model by. It sees only the sources."""

from cas_core.analysis.models.cautions import may_have_seen_validation
from cas_core.errors import Undefined
from cas_core.study.learner import Learner
from cas_core.study.statistics import sturdiness_of


def recommended(learner: Learner) -> float:
    if repaired := learner.record.repaired:
        raise Undefined(f"It has seen {repaired.domain!r}, so no source-only score is its own.")
    if doubt := may_have_seen_validation(learner):
        raise Undefined(doubt)
    return sturdiness_of(learner).score
