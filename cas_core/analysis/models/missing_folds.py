"""The folds that advice from the sources alone needs, and the requests that train them."""

from cas_core.analysis.models.briefing import Briefing
from cas_core.spec.requests.training import ExtendRequest
from cas_core.study.pools import NO_TARGET


def never_held_out(briefing: Briefing) -> list[str]:
    targets = {fold.target for fold in briefing.held_out_folds}
    return [name for name in briefing.fold.catalog.domains if name not in targets]


def complete_run(briefing: Briefing) -> ExtendRequest | None:
    """What trains the models' twins on every domain, where that is missing and possible."""
    is_a_domain = NO_TARGET in briefing.fold.catalog.domains
    return _twins(briefing, [NO_TARGET]) if briefing.unseen and not is_a_domain else None


def evidence_run(briefing: Briefing) -> ExtendRequest | None:
    """What holds out the domains that never were."""
    missing = never_held_out(briefing)
    return _twins(briefing, missing) if missing else None


def _twins(briefing: Briefing, targets: list[str]) -> ExtendRequest | None:
    study, fold = briefing.study, briefing.fold
    ours = [each for each in fold.learners if not each.record.added]
    records = (each.record for each in study.learners)
    everyone = all(not x.added and x.catalog == fold.catalog.key for x in records)
    named = () if everyone else tuple(each.id for each in ours)
    return ExtendRequest(study=study.name, learner=named, target=tuple(targets)) if ours else None
