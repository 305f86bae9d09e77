"""A model's linear head, fitted again to a new domain's images, and when not to do that.

A model's head, fitted again to a domain, and what that gains on images that it did not use.

Which answers a repair changes, and whether for the better.

Makes a repaired model: a copy of another with a new head. Only its circuits need a worker.
"""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import ClassReport, Ids, class_report, truth, with_answers
from cas_core.estimates.labels import PLENTY, kept_for_checking
from cas_core.estimates.mistakes import labels_stamp
from cas_core.estimates.second_opinion import (
    MOST_FITTED,
    Axes,
    ModelFeatures,
    SecondOpinion,
    Trust,
    Witness,
    discriminant,
    fewest_images,
    objection_to_estimate,
    witnesses,
)
from cas_core.metrics import Discord, Floats
from cas_core.settings.base import key_of
from cas_core.settings.plugins import lacking_factory
from cas_core.settings.requests import ExtendRequest
from cas_core.study.files import checksum, read_arrays, replacing, write_arrays, write_record
from cas_core.study.folders import LearnerFolder
from cas_core.study.learner import Learner
from cas_core.study.measurements import Features, Predictions, write_predictions
from cas_core.study.memo import Stamp, cached
from cas_core.study.progress import holding
from cas_core.study.reader import StudyReader
from cas_core.study.records import Repaired, RepairMethod, TrainingRecord

# The constants of this file were chosen on PACS with sketch and art held out.
_MOST_AXES, _SHRINKAGE = 256, 0.3
_NEW, _OLD = 0.5, 0.3
# An opinion flatters the head that was fitted to it, and the more so under another class mix.
_LEAST_GAIN, _LEAST_GAIN_IN_ANOTHER_MIX = 0.02, 0.04


Head = tuple[Floats, Floats]  # weight [c, d] and bias [c]


class Declined(Undefined):
    """A repair would probably do harm, or no good."""


def repaired_head(
    view: ModelFeatures, panel: Sequence[ModelFeatures], labels: NDArray[np.int64]
) -> Head:
    """`view`'s head, fitted to the `panel`'s opinion of the same images and to their `labels` [n].

    A label of -1 is none.
    """
    classes = len(view.bias)
    if len(labels) < (fewest := fewest_images(classes)):
        raise Declined(
            f"A repair needs {fewest} images besides those kept for checking it, "
            f"and there are only {len(labels)}."
        )
    second, known = SecondOpinion(panel, labels), labels >= 0
    if known.mean() < 0.5 and (objection := _objection(second.trust)):
        raise Declined(objection)
    if not known.any() and (alien := objection_to_estimate(len(labels), classes, second.trust)):
        raise Declined(alien)
    shares = second.probabilities([each.target for each in panel])
    shares[known] = np.eye(classes)[labels[known]]
    # The old head keeps its say unless the labels are better served without it.
    weight, bias = max(
        (refit(view, shares, old) for old in (_OLD, 0)[: 1 + known.any()]),
        key=lambda head: np.sum((view.target @ head[0].T + head[1]).argmax(axis=1) == labels),
    )
    before, after = (
        shares[np.arange(len(shares)), logits.argmax(axis=1)].mean()
        for logits in (view.logits(view.target), view.target @ weight.T + bias)
    )
    risky = second.trust.same_mix < 0.5 and not known.any()
    least = 0 if known.any() else _LEAST_GAIN_IN_ANOTHER_MIX if risky else _LEAST_GAIN
    if after - before <= least:
        mix = "The classes come in other proportions than in the sources, which misleads a repair. "
        raise Declined(
            f"{mix * risky}It would change the accuracy by an estimated "
            f"{100 * (after - before):+.1f} points, which is too little to rule out harm."
        )
    return weight, bias


def refit(view: ModelFeatures, shares: Floats, old: float) -> Head:
    """A head for the view's new images, whose classes have the probabilities `shares` [n, c].

    logits = 0.5 · a discriminant fitted to them + `old` · the old calibrated logits + log mix
    """
    axes = Axes.of(view.target, min(_MOST_AXES, len(shares) // 4))
    weight, bias = discriminant((view.target - axes.mean) @ axes.directions, shares, _SHRINKAGE)
    weight = weight @ axes.directions.T
    old_weight, old_bias = view.scale * view.weight, view.scale * (view.bias + view.recentring / 2)
    bias = _NEW * (bias - weight @ axes.mean) + old * old_bias + np.log(shares.mean(axis=0) + 1e-3)
    return (_NEW * weight + old * old_weight).astype(np.float32), bias.astype(np.float32)


def _objection(trust: Trust) -> str | None:
    if trust.shift < 0.5:
        return "These images look like the sources' own, so there is no shift to adapt to."
    if trust.clustering < 0.5:
        return (
            "Even on the sources, images that look alike to the model are often of different "
            "classes, so adapting to these would probably do harm."
        )
    return None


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
    """Two class reports on the same images. Measured ones leave out all that the repair used."""

    before: ClassReport
    after: ClassReport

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
    before = class_report(study, parent, domain, lambda ids: ~np.isin(ids, used))
    return Comparison(before, with_answers(study, before, logits.argmax(axis=1)))


@dataclass(frozen=True, eq=False)
class RepairEffect:
    comparison: Comparison
    # One row for each counted image whose answer changes, by id, which is a fair draw: its class
    # `before` and `after`, and whether that is `mended`, `wrong` or even `broken`, by its label.
    changed: pd.DataFrame
    discord: Discord | None  # the answers mended and broken, if it is measured

    def examples(self, most: int) -> pd.DataFrame:
        """Rows of `changed`, with the mended and the broken ones in their true proportions."""
        rows = self.changed.sort_values(
            ["broken", "mended"], ascending=[True, False], kind="stable"
        )
        count = min(most, len(rows))
        return rows.iloc[(2 * np.arange(count) + 1) * len(rows) // (2 * count or 1)]


def repair_effect(study: StudyReader, learner: Learner, domain: str) -> RepairEffect:
    """Of the repair that made `learner`, or else of the one that would be made from it."""
    return _effect(study, learner, domain, labels_stamp(study, domain))


def has_newer_labels(study: StudyReader, repaired: Learner) -> bool:
    made = repaired.record.repaired
    labels = made and labels_stamp(study, made.domain)
    return bool(made and labels and labels.modified / 1e9 > made.made.timestamp())


@cached()
def _effect(study: StudyReader, learner: Learner, domain: str, _: Stamp | None) -> RepairEffect:
    if learner.record.repaired:
        found = before_and_after(study, learner)
    else:
        found = preview_repair(study, learner, domain)
    old, new, names = found.before, found.after, np.array(learner.classes, object)
    answers = {
        "before": names[old.predicted],
        "after": names[new.predicted],
        "mended": new.predicted == old.labels,
        "wrong": (old.labels >= 0) & (new.predicted != old.labels),
        "broken": old.predicted == old.labels,
    }
    changed = pd.DataFrame(answers, old.ids)[old.counted & (old.predicted != new.predicted)]
    return RepairEffect(found, changed.sort_index(), found.discord)


def lacking(study: StudyReader, learners: list[Learner], domain: str) -> ExtendRequest | None:
    """What measures the features that estimates and repairs need, for the models that can run."""
    short = tuple(
        each.id
        for each in learners
        if each.folder.has_weights()
        and not lacking_factory(each.spec.build)
        and not all(each.has("features", name) for name in (*each.fold.sources, domain))
    )
    assessed = (domain,) if domain in study.assessed else ()
    request = ExtendRequest(study=study.name, learner=short, domain=assessed, no_circuits=True)
    return request if short else None


def make_repair(study: StudyReader, parent: Learner, domain: str) -> str:
    """Gives the new model's id, or raises `Declined`. The same repair again is the same model."""
    if not parent.folder.has_weights():
        raise CasError(f"The study holds no weights for {parent.id}, so it cannot be repaired.")
    repair = fit_repair(study, parent, domain)
    head = {"head.weight": repair.weight, "head.bias": repair.bias}
    name = parent.id.rpartition("-")[0]
    # It does not start as its parent's does, so a start of that id still names only the parent.
    folder = study.folder.learner(
        f"repaired-{name}-{key_of(parent.id, domain, checksum(head))[:8]}"
    )
    made = Repaired(parent=parent.id, domain=domain, method=repair.method, labels=repair.labels)
    record = parent.record.model_copy(update={"origin": "repaired", "repaired": made})
    training = parent.folder.training() or TrainingRecord()
    with holding(study.workspace, study.name):
        try:
            weights = read_arrays(parent.folder.weights_path) | head
            kept = TrainingRecord(backbone_magnitude=training.backbone_magnitude)
            folder.write_trained(weights, {}, kept)
            write_arrays(folder.repair_path, {"used": repair.used})
            _write_answers(folder, parent, repair)
            write_record(folder.record_path, record)  # last: readers find a model by it
        finally:
            if not folder.record_path.exists():
                with suppress(OSError):
                    shutil.rmtree(folder.path)
    return folder.id


def circuits_request(study: StudyReader, repaired: Learner) -> ExtendRequest | None:
    """What measures a repaired model as its parent was, if its images and code are at hand."""
    if lacking_factory(repaired.spec.build):
        return None
    with suppress(CasError):
        for domain in {each.images.domain for each in repaired.files}:
            study.image_root(study.catalog_of(repaired, domain))
        return ExtendRequest(study=study.name, learner=(repaired.id,)) if repaired.method else None
    return None


def _write_answers(folder: LearnerFolder, parent: Learner, repair: Repair) -> None:
    """Its features are its parent's, so its predictions need no pass over the images."""
    for what in (each for each in parent.files if each.kind == "features"):
        features, old = parent.features(what.images), parent.predictions(what.images)
        logits = repair.logits(features)[features.ids.searchsorted(old.ids)]
        write_predictions(
            folder, what.replace(kind="predictions"), Predictions(old.ids, old.labels, logits)
        )
        with replacing(folder.measurement_path(what)) as copy:
            shutil.copyfile(features.path, copy)
