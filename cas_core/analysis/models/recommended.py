"""The score that we would choose a learner by. It sees only the sources."""

from cas_core.analysis.models.cautions import may_have_seen_validation
from cas_core.data.folds import image_set
from cas_core.errors import Undefined
from cas_core.metrics.sturdiness import Answers, Sturdiness, sturdiness
from cas_core.spec.measure import RESTYLED
from cas_core.study import memo
from cas_core.study.learner import Learner
from cas_core.study.summary import kept


def recommended(learner: Learner) -> float:
    if doubt := may_have_seen_validation(learner):
        raise Undefined(doubt)
    return sturdiness_of(learner).score


def sturdiness_of(learner: Learner) -> Sturdiness:
    score, hits = (kept(learner, f"recommended.{part}") for part in Sturdiness._fields)
    if score is not None and hits is not None:
        return Sturdiness(float(score), hits)
    plain = [image_set(learner.fold, source) for source in learner.fold.sources]
    pairs = [(images, images.replace(shift=RESTYLED)) for images in plain]
    stamps = [learner.find("predictions", images) for pair in pairs for images in pair]

    def measure() -> Sturdiness:
        domains = []
        for as_it_is, restyled in (map(learner.predictions, pair) for pair in pairs):
            known = as_it_is.labels >= 0
            domains.append(
                Answers(as_it_is.labels[known], as_it_is.logits[known], restyled.logits[known])
            )
        return sturdiness(domains)

    return memo.remember(("sturdiness", *stamps), measure)
