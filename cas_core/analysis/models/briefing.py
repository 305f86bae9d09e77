"""What a study advises, and how that advice fared. `advice` and `cards` put it into words."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

from cas_core.analysis.classes.risks import class_trouble, worst
from cas_core.analysis.models.choice import Choice, choice_in
from cas_core.analysis.models.trials import Trial, trial_of
from cas_core.errors import Undefined
from cas_core.spec.requests.training import ExtendRequest
from cas_core.store.files import DamagedFile
from cas_core.study.labels import learner_labels
from cas_core.study.learner import Learner
from cas_core.study.pools import NO_TARGET, FoldResults, Pool, series_of
from cas_core.study.reader import StudyReader


@dataclass(frozen=True, eq=False)
class Briefing:
    """The model comes from `fold`. No slider moves the advice: it uses the default setting."""

    study: StudyReader
    fold: FoldResults

    @cached_property
    def choice(self) -> Choice:
        return choice_in(self.fold)

    @cached_property
    def learner(self) -> Learner:
        """Whose risks are named: the model to take or, if none can be, the first with results."""
        with suppress(Undefined):
            return self.choice.learner
        return max(self.fold.learners, key=lambda each: bool(each.files))

    @cached_property
    def labels(self) -> dict[str, str]:
        return {k: v for fold in self.study.folds for k, v in learner_labels(fold.learners).items()}

    @property
    def unseen(self) -> list[str]:
        """The labelled domains that the model was not trained on."""
        return [name for name in self.fold.catalog.domains if name not in self.fold.sources]

    @cached_property
    def held_out_folds(self) -> list[FoldResults]:
        same_data = self.fold.catalog.fingerprints
        return [f for f in self.study.folds if f.target and f.catalog.fingerprints == same_data]

    @property
    def never_held_out(self) -> list[str]:
        targets = {fold.target for fold in self.held_out_folds}
        return [name for name in self.fold.catalog.domains if name not in targets]

    @cached_property
    def evidence(self) -> list[Pool]:
        """The largest series of like pools with a held-out domain."""
        return next(iter(series_of(p for fold in self.held_out_folds for p in fold.pools)), [])

    @cached_property
    def at_risk(self) -> list[int]:
        return worst(class_trouble(self.learner, *self.fold.sources))

    @cached_property
    def trials(self) -> list[Trial]:
        done = []
        for fold in self.held_out_folds:
            with suppress(Undefined, DamagedFile):
                done.append(trial_of(fold))
        return done

    @property
    def complete_run(self) -> ExtendRequest | None:
        """What trains the learners' twins on every domain, where that is missing and possible."""
        is_a_domain = NO_TARGET in self.fold.catalog.domains
        return self._twins([NO_TARGET]) if self.unseen and not is_a_domain else None

    @property
    def evidence_run(self) -> ExtendRequest | None:
        """What holds out the domains that never were."""
        return self._twins(self.never_held_out) if self.never_held_out else None

    def _twins(self, targets: list[str]) -> ExtendRequest | None:
        ours = [each for each in self.fold.learners if not each.record.added]
        records = (each.record for each in self.study.learners)
        everyone = all(not x.added and x.catalog == self.fold.catalog.key for x in records)
        named = () if everyone else tuple(each.id for each in ours)
        request = ExtendRequest(study=self.study.name, learner=named, target=tuple(targets))
        return request if ours else None


# A reader is one state of a study, so a briefing stays true for as long as its reader is in use.
briefing_of = lru_cache(maxsize=8)(Briefing)
