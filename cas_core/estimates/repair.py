"""A repair: a new last layer for a model, what it gains, and when it is declined.

1. Fit the head to the judge's probabilities and to the sources (`refit.py`). Users' labels help the
   judge. Labels that came with the images never do, so they can test the result.
2. Check it on the sources' validation images. If it loses there, hold it back more.
3. Cross-fit: answer each fifth of the new images with a head that saw neither those images nor
   their labels. The gain, and the repaired model's accuracy there, are scored on these answers.
4. Decline where the references cannot judge, where there is little to gain, or where labels or the
   sources show harm.

A repaired model is its parent with that head, so making it needs no pass over the images.
"""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from cas_core.data.splits import rows_of
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import ClassReport, class_report, report_on
from cas_core.estimates.evidence import Evidence, evidence_on
from cas_core.estimates.judge import NO_LABEL, Judgement, ReferenceFeatures, judge
from cas_core.estimates.labels import FEWEST_RANDOM, USUAL_SAMPLE
from cas_core.estimates.references import is_judged, judgement_of
from cas_core.estimates.refit import Head, Restraint, refit, tempered
from cas_core.metrics import Floats, Integers, Mask, PairedMistakes, Share, accuracy, confusion
from cas_core.settings.base import key_of
from cas_core.settings.measurements import ImageSet
from cas_core.study.files import checksum, read_arrays, replacing, write_arrays, write_record
from cas_core.study.folders import LearnerFolder
from cas_core.study.labels import label_paths
from cas_core.study.learner import Learner
from cas_core.study.measurements import Predictions, write_predictions
from cas_core.study.memo import cached
from cas_core.study.progress import holding
from cas_core.study.reader import StudyReader
from cas_core.study.records import Repaired, RepairMethod, TrainingRecord

# Up to this many training images, a repair uses them. Beyond, half the validation images suffice.
MOST_SOURCE_IMAGES = 2500
_FOLDS = 5
# The next is tried if one loses on the sources.
_RESTRAINTS = Restraint(0.5, 0.02), Restraint(2, 0.02), Restraint(8, 0.2), Restraint(32, 2)
_MOST_SOURCE_LOSS = 0.03  # in accuracy
_LEAST_GAIN = 0.02  # of an estimated gain, which flatters a repair


class _SourceImages(NamedTuple):
    ids: Integers
    features: Floats
    labels: Integers


@dataclass(frozen=True, eq=False)
class Repair:
    """A new head, and what is known of it. `after` is scored on cross-fitted answers."""

    before: ClassReport
    after: ClassReport
    source_before: Integers  # the confusion on validation images that the head was not fitted to
    source_after: Integers
    labels: int  # that taught it

    @cached_property
    def gain(self) -> Share:
        """The gain in accuracy on the new domain, with its interval."""
        assert self.after.evidence is not None
        return self.after.evidence.gain(self.before.answers, self.after.answers)

    @property
    def source_accuracies(self) -> tuple[float, float]:
        """The accuracy on the sources before and after."""
        return accuracy(self.source_before).accuracy, accuracy(self.source_after).accuracy

    @property
    def classes(self) -> pd.DataFrame:
        """A row for each class, with its recall before and after, here and on the sources."""
        before, after = self.before.classes, self.after.classes
        return before[["class", "images"]].assign(
            before=before["recall"],
            after=after["recall"],
            source_before=accuracy(self.source_before).recall,
            source_after=accuracy(self.source_after).recall,
        )

    @cached_property
    def changed(self) -> pd.DataFrame:
        """A row for each image whose answer changes, by id, with what its label says of that."""
        old, new, labels = self.before.answers, self.after.answers, self.after.labels
        names = np.array(self.before.learner.classes, object)
        columns = {
            "before": names[old],
            "after": names[new],
            "mended": new == labels,
            "wrong": (labels != NO_LABEL) & (new != labels),
            "broken": old == labels,
        }
        rows = pd.DataFrame(columns, self.after.ids)[(old != new) & ~self.after.unknown]
        return rows[~rows.index.duplicated()].sort_index()

    def examples(self, most: int) -> pd.DataFrame:
        """Return rows of `changed`, with the mended and the broken in their true proportions."""
        rows = self.changed.sort_values(
            ["broken", "mended"], ascending=[True, False], kind="stable"
        )
        parts = np.array_split(np.arange(len(rows)), most)
        return rows.iloc[[part[len(part) // 2] for part in parts if len(part)]]


@dataclass(frozen=True, eq=False)
class Proposal:
    """A repair that could be made."""

    repair: Repair
    head: Head
    fitted_sources: Integers  # the ids of the validation images that it was fitted to
    objection: str | None  # why it should not be made


def repairs_of(study: StudyReader, learner: Learner, domain: str | None = None) -> list[Learner]:
    """Return a model's repairs, for one domain or for any, the latest first."""
    made = {
        each: record.made
        for each in study.learners
        if (record := each.record.repaired)
        and record.parent == learner.id
        and domain in (None, record.domain)
    }
    return sorted(made, key=made.__getitem__, reverse=True)


def original_of(study: StudyReader, learner: Learner) -> Learner:
    """Return the model that a repair was made from, or the model itself if it is no repair."""
    for each in study.learners:
        if each.id == learner.original_id:
            return each
    raise Undefined(f"The model that it was made from, {learner.original_id}, has been deleted.")


def check_repairable(learner: Learner, domain: str) -> None:
    """Raise a `CasError` if this model cannot be repaired for this domain at all."""
    if made := learner.record.repaired:
        raise CasError(f"{learner.id} is itself a repair. Repair {made.parent} instead.")
    if domain in learner.fold.sources:
        raise CasError(f"{learner.id} was trained on {domain!r}. Repair it for a new domain.")


def has_newer_labels(study: StudyReader, repaired: Learner) -> bool:
    """Return whether a domain's labels have changed since this repair was made for it."""
    made = repaired.record.repaired
    assert made is not None
    paths = label_paths(study.folder, made.domain)
    return any(path.stat().st_mtime > made.made.timestamp() for path in paths)


@cached()
def propose_repair(study: StudyReader, learner: Learner, domain: str) -> Proposal:
    """Fit and check a repair, without making it. Raises `Undefined` for what is not measured."""
    check_repairable(learner, domain)
    evidence, features = evidence_on(study, learner, domain), learner.features(domain)
    rows = evidence.judged
    images, given = features.of(evidence.ids[rows]), evidence.given[rows]
    fitting, checking = _source_images(study, learner)
    old = tempered(Head(features.weight, features.bias), checking.features, checking.labels)

    def judged_with(labels: Integers) -> Judgement:
        """Without references the model's own features stand in, once labels can test the result."""
        helping = labels if (labels != NO_LABEL).any() else None
        if is_judged(study, learner, domain) or np.sum(given != NO_LABEL) < FEWEST_RANDOM:
            return judgement_of(study, learner, domain, helping)
        own = ReferenceFeatures(fitting.features, images)
        return judge([own], fitting.labels, len(learner.classes), helping)

    def fit(judged: Judgement, among: Mask, restraint: Restraint) -> Head:
        usable = among & ~judged.unknown
        if not usable.any():
            return old
        new = images[usable], judged.probabilities[usable]
        return refit(old, fitting.features, fitting.labels, *new, restraint)

    def on_sources(head: Head) -> Integers:
        return confusion(checking.labels, head.answers(checking.features), len(learner.classes))

    judgement, source_before = judged_with(given), on_sources(old)
    for restraint in _RESTRAINTS:
        head = fit(judgement, np.ones(len(rows), bool), restraint)
        if not _harms_sources(source_before, on_sources(head)):
            break

    answers = np.concatenate([head.answers(chunk) for chunk in features.chunks()])
    for held_back in _folds(given):
        judged = judged_with(np.where(held_back, NO_LABEL, given))
        crossed = fit(judged, ~held_back, restraint).answers(images[held_back])
        answers[np.flatnonzero(held_back)] = crossed

    repair = Repair(
        before=class_report(study, learner, domain),
        after=report_on(evidence, answers[features.ids.searchsorted(evidence.ids)]),
        source_before=source_before,
        source_after=on_sources(head),
        labels=int(np.sum(given != NO_LABEL)),
    )
    validation = np.concatenate([learner.predictions(x).ids for x in learner.fold.sources])
    fitted_sources = np.intersect1d(fitting.ids, validation)
    return Proposal(repair, head, fitted_sources, _objection(repair, evidence))


@cached()
def made_repair(study: StudyReader, repaired: Learner) -> Repair:
    """Return what is known of the repair that made this model, by today's evidence."""
    made, parent = repaired.record.repaired, original_of(study, repaired)
    assert made is not None
    after = class_report(study, repaired, made.domain)
    assert after.evidence is not None
    sources = [(parent.predictions(x), repaired.predictions(x)) for x in parent.fold.sources]
    labels = np.concatenate([new.labels for _, new in sources])
    old_answers = np.concatenate([old.logits.argmax(axis=1) for old, _ in sources])
    return Repair(
        before=report_on(after.evidence, parent.fair_answers(made.domain)),
        after=after,
        source_before=confusion(labels, old_answers, len(parent.classes)),
        source_after=repaired.confusion(*parent.fold.sources),
        labels=made.labels,
    )


def make_repair(study: StudyReader, parent: Learner, domain: str) -> str:
    """Store the proposed repair as a new model, whatever speaks against it, and return its id.

    The same repair again is the same model.
    """
    if not parent.folder.has_weights():
        raise CasError(f"The study holds no weights for {parent.id}, so it cannot be repaired.")
    proposal = propose_repair(study, parent, domain)
    after, labels = proposal.repair.after, proposal.repair.labels
    head = {"head.weight": proposal.head.weight, "head.bias": proposal.head.bias}
    # Its id does not start as its parent's does, so a start of that id still names the parent.
    key = key_of(parent.id, domain, checksum(head))[:8]
    folder = study.folder.learner(f"repaired-{parent.id.rpartition('-')[0]}-{key}")
    method: RepairMethod = "few_labels" if labels else "unlabelled"
    made = Repaired(parent=parent.id, domain=domain, method=method, labels=labels)
    record = parent.record.model_copy(update={"origin": "repaired", "repaired": made})
    training = parent.folder.training() or TrainingRecord()
    assert after.evidence is not None
    rows = after.evidence.judged
    fit = {
        "used": proposal.fitted_sources,
        "crossed": after.ids[rows],
        "answers": after.answers[rows],
    }
    with holding(study.workspace, study.name):
        study.folder.create()
        try:
            weights = read_arrays(parent.folder.weights_path) | head
            kept = TrainingRecord(backbone_magnitude=training.backbone_magnitude)
            folder.write_trained(weights, {}, kept)
            write_arrays(folder.repair_path, fit)
            _write_answers(folder, parent, proposal.head)
            write_record(folder.record_path, record)  # last: readers find a model by it
        finally:
            if not folder.record_path.exists():
                shutil.rmtree(folder.path, ignore_errors=True)
    return folder.id


def _source_images(study: StudyReader, learner: Learner) -> tuple[_SourceImages, _SourceImages]:
    """Return the source images that a repair is fitted to, and others to check it on."""
    catalog = study.catalog(study.catalog_of(learner))

    def of_split(split: str) -> _SourceImages:
        ids, features, labels = [], [], []
        for source in learner.fold.sources:
            images = ImageSet.parse(domain=source, split=split)
            stored, rows = learner.features(images), rows_of(catalog, learner.fold, images)
            rows = rows[(rows["y"] >= 0) & rows["id"].isin(stored.ids[: 2 * MOST_SOURCE_IMAGES])]
            ids.append(rows["id"].to_numpy())
            features.append(stored.of(ids[-1]))
            labels.append(rows["y"].to_numpy())
        return _SourceImages(np.concatenate(ids), np.concatenate(features), np.concatenate(labels))

    validation = of_split("val")
    with suppress(Undefined):
        return of_split("train"), validation
    fitted = validation.ids % 2 == 0  # ids are hashes, so all copies of an image fall on one side
    if fitted.all() or not fitted.any():
        raise Undefined("A repair needs more validation images of the sources.")
    fitting, checking = ([part[half] for part in validation] for half in (fitted, ~fitted))
    return _SourceImages(*fitting), _SourceImages(*checking)


def _folds(labels: Integers) -> list[Mask]:
    """Return the images of each fold, among which the labelled ones are dealt out evenly."""
    fold = np.argsort(labels, kind="stable").argsort() % _FOLDS
    return [fold == each for each in np.unique(fold)]


def _harms_sources(before: Integers, after: Integers) -> bool:
    return np.trace(before) - np.trace(after) > _MOST_SOURCE_LOSS * before.sum()


def _objection(repair: Repair, evidence: Evidence) -> str | None:
    is_shown_by_labels = evidence.basis == "measured" and repair.gain.low > 0
    if evidence.objection and repair.labels < FEWEST_RANDOM and not is_shown_by_labels:
        return (
            f"{evidence.objection} Label {USUAL_SAMPLE} images, and a repair can learn from those."
        )
    before, after = repair.before, repair.after
    labelled = evidence.labels != NO_LABEL
    wrong_before, wrong_after = ((x.answers != evidence.labels)[labelled] for x in (before, after))
    mended, broken = PairedMistakes.between(wrong_before, wrong_after)
    if broken > mended or (after.reason and broken == mended):
        return f"Of the labelled images it would mend {mended:,} and break {broken:,}."
    if _harms_sources(repair.source_before, repair.source_after):
        old, new = repair.source_accuracies
        return f"It would take the model from {old:.0%} to {new:.0%} on its own sources."
    if repair.gain.value < _LEAST_GAIN:
        return "There is too little to gain to rule out harm."
    return None


def _write_answers(folder: LearnerFolder, parent: Learner, head: Head) -> None:
    """Its features are its parent's, so its predictions need no pass over the images."""
    for what in parent.measurements("features"):
        if what.images.split == "train":
            continue
        features, old = parent.features(what.images), parent.predictions(what.images)
        logits = np.zeros((0, len(head.bias)), np.float32)
        logits = np.concatenate([logits, *map(head.logits, features.chunks())])
        predictions = Predictions(old.ids, old.labels, logits[features.ids.searchsorted(old.ids)])
        write_predictions(folder, what.replace(kind="predictions"), predictions)
        with replacing(folder.measurement_path(what)) as copy:
            shutil.copyfile(features.path, copy)
