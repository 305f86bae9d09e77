"""A model's head, fitted again to a domain, and what that gains on images that it did not use."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cas_core.analysis.classes.labelling import PLENTY, kept_for_checking
from cas_core.analysis.classes.opinion import MOST_FITTED, Witness, witnesses
from cas_core.analysis.classes.outlook import Ids, Outlook, outlook, with_answers
from cas_core.analysis.classes.truth import truth
from cas_core.errors import CasError, Undefined
from cas_core.metrics.neighbours import Floats
from cas_core.metrics.paired import Discord
from cas_core.metrics.refitting import repaired_head
from cas_core.store.features import Features
from cas_core.store.records import RepairMethod
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader


@dataclass(frozen=True, eq=False)
class Repair:
    method: RepairMethod
    weight: Floats
    bias: Floats
    used: Ids  # the images that it was fitted to
    labels: int  # how many of them had a label

    def logits(self, features: Features) -> Floats:
        parts = [chunk @ self.weight.T + self.bias for chunk in features.chunks()]
        return np.concatenate([np.zeros((0, len(self.bias)), np.float32), *parts])


def check_repairable(learner: Learner, domain: str) -> None:
    if made := learner.record.repaired:
        raise CasError(f"{learner.id} is itself a repair. Repair {made.parent} instead.")
    if domain in learner.fold.sources:
        raise CasError(f"{learner.id} was trained on {domain!r}. Repair it for a new domain.")


def fit_repair(study: StudyReader, learner: Learner, domain: str) -> Repair:
    """It learns from labels that users gave, and never from those that came with the images."""
    check_repairable(learner, domain)
    ids, known = learner.predictions(domain).ids, truth(study, learner, domain)
    # A small random sample is all kept for the check, and of many labels a third.
    few = known.counted.sum() < min(PLENTY, len(ids))
    kept_back = kept_for_checking(ids, known)
    checking = known.counted & (kept_back | few) & (known.random | ~known.given)
    teaching = known.given & ~checking
    usable = np.unique(ids[~(checking | kept_back)])
    used = np.union1d(usable[:MOST_FITTED], ids[teaching])
    labels = np.full(len(used), -1)
    labels[np.searchsorted(used, ids[teaching])] = known.labels[teaching]
    panel = witnesses(study, learner, domain)
    views = {each.id: Witness.of(each, domain).view(used) for each in {learner, *panel}}
    head = repaired_head(views[learner.id], [views[each.id] for each in panel], labels)
    count = int((labels >= 0).sum())
    return Repair("few_labels" if count else "unlabelled", *head, used, count)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two outlooks on the same images. Measured ones leave out all that the repair used."""

    before: Outlook
    after: Outlook

    @property
    def gain(self) -> float:
        return self.after.accuracy - self.before.accuracy

    @property
    def discord(self) -> Discord | None:
        """How many images it mends and breaks, where that is measured."""
        after, before = ((x.predicted == x.labels)[x.counted] for x in (self.after, self.before))
        counts = int((after & ~before).sum()), int((before & ~after).sum())
        return Discord(*counts) if self.after.basis == "measured" else None

    @property
    def is_clear_gain(self) -> bool:
        return self.gain > 0 and bool(self.discord and not self.discord.may_be_chance)

    @property
    def classes(self) -> pd.DataFrame:
        """One row a class, with its recall `before` and `after`."""
        before, after = self.before.classes, self.after.classes
        return before[["class", "images"]].assign(before=before["recall"], after=after["recall"])


def preview_repair(study: StudyReader, learner: Learner, domain: str) -> Comparison:
    """What `before_and_after` would say, without making the model."""
    repair, features = fit_repair(study, learner, domain), learner.features(domain)
    rows = features.ids.searchsorted(learner.predictions(domain).ids)
    return _compare(study, learner, domain, repair.logits(features)[rows], repair.used)


def before_and_after(study: StudyReader, repaired: Learner) -> Comparison:
    made = repaired.record.repaired
    assert made is not None
    parent = next((x for x in study.learners if x.id == made.parent), None)
    if parent is None:
        raise Undefined(f"The model that it was made from, {made.parent}, has been deleted.")
    logits = repaired.predictions(made.domain).logits
    return _compare(study, parent, made.domain, logits, repaired.adapted_to)


def repairs_of(study: StudyReader, learner: Learner, domain: str) -> list[Learner]:
    """The latest first."""
    made = {
        each: record.made
        for each in study.learners
        if (record := each.record.repaired)
        and (record.parent, record.domain) == (learner.id, domain)
    }
    return sorted(made, key=made.__getitem__, reverse=True)


def _compare(
    study: StudyReader, parent: Learner, domain: str, logits: Floats, used: Ids
) -> Comparison:
    before = outlook(study, parent, domain, lambda ids: ~np.isin(ids, used))
    return Comparison(before, with_answers(study, before, logits.argmax(axis=1)))
