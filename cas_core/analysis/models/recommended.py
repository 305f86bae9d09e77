"""The score that we would choose a learner by. It sees only the sources."""

from cas_core.analysis.models.cautions import may_have_seen_validation
from cas_core.data.folds import image_set
from cas_core.errors import Undefined
from cas_core.metrics.sturdiness import Answers, Sturdiness, sturdiness
from cas_core.spec.measure import RESTYLED
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.summary import kept


def recommended(learner: Learner) -> float:
    if repaired := learner.record.repaired:
        raise Undefined(f"It has seen {repaired.domain!r}, so no source-only score is its own.")
    if doubt := may_have_seen_validation(learner):
        raise Undefined(doubt)
    return sturdiness_of(learner).score


@cached()
def sturdiness_of(learner: Learner) -> Sturdiness:
    score, hits = (kept(learner, f"recommended.{part}") for part in Sturdiness._fields)
    if score is not None and hits is not None:
        return Sturdiness(float(score), hits)
    domains = []
    for source in learner.fold.sources:
        images = image_set(learner.fold, source)
        plain, restyled = map(learner.predictions, (images, images.replace(shift=RESTYLED)))
        known = plain.labels >= 0
        domains.append(Answers(plain.labels[known], plain.logits[known], restyled.logits[known]))
    return sturdiness(domains)
