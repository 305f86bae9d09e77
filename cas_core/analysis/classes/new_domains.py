"""The domains that a briefing can be about: those that some model was never trained on."""

from cas_core.analysis.models.scores import measured
from cas_core.spec.names import choose
from cas_core.study.learner import Learner
from cas_core.study.pools import NO_TARGET, FoldResults
from cas_core.study.reader import StudyReader


def new_domains(study: StudyReader) -> list[str]:
    """The held-out domains, then the assessed ones."""
    return list(dict.fromkeys([*filter(None, (f.target for f in study.folds)), *study.assessed]))


def named_domain(study: StudyReader, name: str) -> str | None:
    """The new domain that a user means. `none` asks for the sources alone."""
    names = new_domains(study)
    name = choose("held-out or assessed domain", name, dict.fromkeys([*names, NO_TARGET]))
    return name if name in names else None


def own_domain(study: StudyReader, fold: FoldResults) -> str | None:
    """The latest assessed domain, or else the one that the fold holds out."""
    assessed = (name for name in reversed(study.assessed) if name not in fold.sources)
    return next(assessed, fold.target)


def default_domain(study: StudyReader, fold: FoldResults) -> str | None:
    """The fold's own, or else the held-out domain on which the models do worst."""
    if domain := own_domain(study, fold):
        return domain
    means = {f: measured(f.learners, Learner.target_accuracy)["value"].mean() for f in study.folds}
    tested = [each for each, mean in means.items() if mean >= 0]
    return min(tested, key=means.__getitem__).target if tested else None
