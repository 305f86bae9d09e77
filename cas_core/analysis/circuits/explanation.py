"""Why a class falls between the sources and a new domain: the units that carry it, and a test."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.analysis.circuits.firing import feature_id, is_signed
from cas_core.analysis.classes.failures import FEWEST_OF_A_CLASS
from cas_core.analysis.classes.opinion import opinion
from cas_core.analysis.classes.outlook import Outlook, outlook
from cas_core.errors import Undefined
from cas_core.metrics.restoring import Floats, Images, parts, restore_test, rival_shares
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader

Verdict = Literal["carried", "spread thin", "no fall"]

RESTORED_SHARE = 0.05  # of the units
_LEAST_FALL = 0.05
_THIN = 0.5  # of the fall
_COSTLY = 0.1
_MOST_IMAGES = 4096  # of the class, and as many of the others
_POINTS = 16


@dataclass(frozen=True, eq=False)
class Explanation:
    learner: Learner
    domain: str
    cls: int
    estimated: bool
    images: float  # of the class. An estimate's count is a fraction
    rival: int  # the class that it is most often taken for
    source_recall: float
    width: int  # the head's inputs
    count: int  # how many of them the headline figures restore
    # At most `count` rows, by falling `share`: `unit`, `change` (lost or gained), the class that it
    # `speaks_for`, `source_mean`, `mean`, and the `sign` of the end at which it fires.
    units: pd.DataFrame
    # By the number of units, from 0: `recall`, `random_recall` and `false_positive_rate`.
    curve: pd.DataFrame

    @property
    def name(self) -> str:
        return self.learner.classes[self.cls]

    @property
    def before(self) -> pd.Series:
        return self.curve.loc[0]

    @property
    def after(self) -> pd.Series:
        return self.curve.loc[self.count]

    @property
    def fall(self) -> float:
        return float(self.source_recall - self.before["recall"])

    def brought_back(self, column: str = "recall") -> float:
        """The share of the fall. It passes 1 where the recall passes that of the sources."""
        gain = self.after[column] - self.before["recall"]
        return float(gain / self.fall) if self.fall >= _LEAST_FALL else np.nan

    @property
    def is_costly(self) -> bool:
        """Whether restoring makes so many false positives that its recall must not stand alone."""
        return bool((self.after - self.before)["false_positive_rate"] >= _COSTLY)

    def that_were(self, change: Literal["lost", "gained"]) -> pd.DataFrame:
        return self.units[self.units["change"] == change]

    def leading(self, count: int) -> pd.DataFrame:
        """The largest lost units, then the largest gained: as many of each as there can be."""
        place = self.units.groupby("change").cumcount().sort_values(kind="stable")
        shown = self.units.loc[place.index[:count]]
        return shown.sort_values(["change", "share"], ascending=False)

    @property
    def verdict(self) -> Verdict:
        if self.fall < _LEAST_FALL:
            return "no fall"
        return "carried" if self.brought_back() >= _THIN else "spread thin"


def worst_class(study: StudyReader, learner: Learner, domain: str) -> int:
    """The one whose recall falls most."""
    after, before = _outlook(study, learner, domain).classes, outlook(study, learner, None).classes
    falls = (before["recall"] - after["recall"])[after["images"] >= FEWEST_OF_A_CLASS].dropna()
    if falls.empty:
        raise Undefined(f"No class has enough images both in the sources and in {domain!r}.")
    return int(falls.idxmax())


def explanation(study: StudyReader, learner: Learner, domain: str, cls: int) -> Explanation:
    """By the domain's labels or, without them, by the second opinion."""
    return explanation_by(study, _outlook(study, learner, domain), cls)


def explanation_by(study: StudyReader, found: Outlook, cls: int) -> Explanation:
    learner, domain, estimated = found.learner.scored, str(found.domain), found.basis != "measured"
    if estimated:
        shares = opinion(study, learner, domain).on(found.ids)
        member = shares[:, cls] / shares.sum(axis=1, dtype=np.float64)
    else:
        member = (found.labels == cls).astype(np.float64)
    rows = np.flatnonzero(found.counted)
    recall = float(outlook(study, learner, None).classes["recall"][cls])
    return _explained(learner, domain, cls, rows, member[rows], estimated, recall)


def _outlook(study: StudyReader, learner: Learner, domain: str) -> Outlook:
    if made := learner.record.repaired:  # its stored head is its parent's
        raise Undefined(f"{learner.id} is a repair. Explain its parent, {made.parent}.")
    if domain in learner.fold.sources:
        raise Undefined(f"{learner.id} was trained on {domain!r}, so nothing falls there.")
    if (found := outlook(study, learner.scored, domain)).reason:
        raise Undefined(found.reason)
    return found


@cached()
def _explained(
    learner: Learner,
    domain: str,
    cls: int,
    rows: NDArray[np.int64],
    member: Floats,
    estimated: bool,
    source_recall: float,
) -> Explanation:
    stored, found = learner.features(domain), learner.predictions(domain)
    drawn = _drawn(found.ids[rows], np.zeros(len(rows), bool) if estimated else member > 0)
    ids = found.ids[rows[drawn]]
    images = Images(ids, stored.of(ids), found.logits[rows[drawn]], member[drawn])
    if (own := images.member[np.unique(ids, return_index=True)[1]].sum()) < FEWEST_OF_A_CLASS:
        raise Undefined(
            f"The restore test needs {FEWEST_OF_A_CLASS} images of {learner.classes[cls]!r}, and "
            f"{domain!r} {'seems to have' if estimated else 'has'} {int(own)}."
        )
    usual, source_mean = _sources(learner, cls)

    part, width = parts(source_mean, images, stored.weight, cls).clip(min=0), len(source_mean)
    count = max(1, min(int(RESTORED_SHARE * width), int((part > 0).sum())))
    counts = np.unique([0, count, *np.geomspace(1, width, _POINTS).round()]).astype(np.int64)
    curves = restore_test(source_mean, images, stored.weight, cls, counts)

    top = np.argsort(-part, kind="stable")[:count]
    top, rivals = top[part[top] > 0], rival_shares(images, cls)
    before, after = source_mean[top], images.mean[top]
    # A signed unit fires at either end, so it counts as silent at its usual value.
    rest = usual[:, top].mean(axis=0) if is_signed(usual) else np.minimum(before, after)
    lost = np.abs(before - rest) > np.abs(after - rest)
    # Of the rivals, the one that the unit's change helps most.
    helped = rivals[:, None] * (stored.weight - stored.weight[cls])[:, top] * (after - before)
    units = {
        "unit": [feature_id(learner, number) for number in top],
        "share": part[top] / part.sum(),
        "change": np.where(lost, "lost", "gained"),
        "speaks_for": np.array(learner.classes, object)[np.where(lost, cls, helped.argmax(axis=0))],
        "source_mean": before.astype(float),
        "mean": after.astype(float),
        "sign": np.where(np.where(lost, before, after) < rest, -1, 1),
    }
    return Explanation(
        learner=learner,
        domain=domain,
        cls=cls,
        estimated=estimated,
        images=float(images.member.sum()),
        rival=int(rivals.argmax()),
        source_recall=source_recall,
        width=width,
        count=count,
        units=pd.DataFrame(units),
        curve=pd.DataFrame(curves._asdict(), pd.Index(counts, name="units")),
    )


def _sources(learner: Learner, cls: int) -> tuple[Floats, Floats]:
    """The features of some source validation images, and their mean over the class's."""
    features, own = [], []
    for source in learner.fold.sources:
        found = learner.predictions(source)
        drawn = _drawn(found.ids, found.labels == cls)
        features.append(learner.features(source).of(found.ids[drawn]))
        own.append(features[-1][found.labels[drawn] == cls])
    if not sum(map(len, own)):
        raise Undefined(f"The sources have no validation image of {learner.classes[cls]!r}.")
    return np.concatenate(features), np.concatenate(own).mean(axis=0)


def _drawn(ids: NDArray[np.int64], own: NDArray[np.bool_]) -> NDArray[np.int64]:
    """A fair draw of the rows of the class, and one of the others. Ids are hashes."""
    order = np.argsort(ids, kind="stable")
    return np.concatenate([order[side][:_MOST_IMAGES] for side in (own[order], ~own[order])])
