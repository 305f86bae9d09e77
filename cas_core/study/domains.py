"""The domains that a summary can be about: those that some model was never trained on."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from cas_core.errors import Undefined
from cas_core.settings.names import choose
from cas_core.study.learner import Learner
from cas_core.study.pools import NO_TARGET, FoldResults
from cas_core.study.reader import StudyReader


def measured(learners: Sequence[Learner], measure: Callable[[Learner], float]) -> pd.DataFrame:
    rows: list[tuple[float, str | None]] = []
    for learner in learners:
        try:
            rows.append((measure(learner), None))
        except Undefined as missing:
            rows.append((np.nan, str(missing)))
    return pd.DataFrame(rows, [learner.id for learner in learners], ["value", "reason"])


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
