"""Which of a linear head's inputs carry a class's fall, and the test that restores them.

Unit j's part in the fall of class k is (s_j − t_j)(W[k, j] − Σ_r p_r W[r, j]). s and t are its
means on the class's source images and on its new ones, and p_r is the share of the class's mistakes
that go to class r. The parts add up to the fall of the mean margin over those rivals.

The restore test ranks the units on one half of the new images and adds s − t to the first few on
the other half, but no more than brings that half's mean to s. Then the halves change places.

Why a class falls between the sources and a new domain: the units that carry it, and a test.

Why a class falls, in sentences.

The restore test, as curves over the number of restored units.
"""

from dataclasses import dataclass
from math import isnan
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray

from cas_core.circuits.units import feature_ids, is_signed
from cas_core.display.text import Markup, counted, joined, markup
from cas_core.display.theme import BLUE, GREY, VERMILION, themed
from cas_core.errors import Undefined
from cas_core.estimates.class_report import FEWEST_OF_A_CLASS, ClassReport, class_report
from cas_core.estimates.second_opinion import opinion
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader

Floats = NDArray[np.floating]

_RANDOM_DRAWS = 20


Verdict = Literal["carried", "spread thin", "no fall"]

RESTORED_SHARE = 0.05  # of the units
_LEAST_FALL = 0.05
_THIN = 0.5  # of the fall
_COSTLY = 0.1
_MOST_IMAGES = 4096  # of the class, and as many of the others
_POINTS = 16


_LINES = {
    "recall": ("Recall: these units", {"color": BLUE, "width": 3}),
    "random_recall": ("Recall: random units", {"color": GREY, "width": 2}),
    "false_positive_rate": ("False positives", {"color": VERMILION, "width": 2, "dash": "dot"}),
}


class Images(NamedTuple):
    ids: NDArray[np.int64]  # copies of an image share theirs
    features: Floats  # [n, d]
    logits: Floats  # [n, c]
    member: Floats  # [n]: 1 for an image of the class and 0 for another, or the chance of it

    def part(self, rows: NDArray) -> "Images":
        return Images(*(each[rows] for each in self))

    @property
    def mean(self) -> Floats:
        return self.member @ self.features / self.member.sum()


class Curves(NamedTuple):
    """An entry for each number of restored units."""

    recall: Floats
    random_recall: Floats  # the mean over draws of as many random units
    false_positive_rate: Floats  # the share of the other classes' images that are then taken for k


def rival_shares(images: Images, k: int) -> Floats:
    """p [c]. With no mistake, the classes that came second stand in."""
    answers = images.logits.argmax(axis=1)
    if not images.member[answers != k].any():
        others = np.arange(images.logits.shape[1]) != k
        answers = np.where(others, images.logits, -np.inf).argmax(axis=1)
    counts = np.bincount(answers, images.member * (answers != k), images.logits.shape[1])
    return counts / counts.sum()


def parts(source_mean: Floats, images: Images, weight: Floats, k: int) -> Floats:
    """Each unit's part in the fall, [d]."""
    return (source_mean - images.mean) * (weight[k] - rival_shares(images, k) @ weight)


def restore_test(
    source_mean: Floats, images: Images, weight: Floats, k: int, counts: NDArray[np.int64]
) -> Curves:
    """A unit that has no part in the fall is never among the chosen, however large the count."""
    halves = _halves(images)
    random, width = np.random.default_rng(0), len(source_mean)
    found, by_chance, false = np.zeros((3, len(counts)))
    for choosing, tested in (halves, halves[::-1]):
        room = source_mean - tested.mean
        lost = np.clip(source_mean - choosing.mean, np.minimum(room, 0), np.maximum(room, 0))
        steps = lost[:, None] * weight.T  # what each unit adds to the logits
        part = parts(source_mean, choosing, weight, k)
        named = _named(tested.logits, steps, np.argsort(-part)[: (part > 0).sum()], counts, k)
        found += named @ tested.member
        false += named @ (1 - tested.member)
        own = tested.part(tested.member > 0)
        for _ in range(_RANDOM_DRAWS):
            named = _named(own.logits, steps, random.permutation(width), counts, k)
            by_chance += named @ own.member / _RANDOM_DRAWS
    members, others = images.member.sum(), (1 - images.member).sum()
    return Curves(found / members, by_chance / members, false / (others or np.nan))


def _halves(images: Images) -> tuple[Images, Images]:
    """Each has as much of the class as the other, and copies stay together."""
    ids, first = np.unique(images.ids, return_index=True)
    in_first = np.isin(images.ids, ids[np.argsort(-images.member[first], kind="stable")[::2]])
    return images.part(in_first), images.part(~in_first)


def _named(
    logits: Floats, steps: Floats, order: NDArray[np.int64], counts: NDArray[np.int64], k: int
) -> NDArray[np.bool_]:
    """Whether each image is taken for k once the first units in `order` are back: [counts, n]."""
    shifts = np.concatenate([np.zeros_like(steps[:1]), steps[order].cumsum(axis=0)])
    return np.array([(logits + x).argmax(axis=1) == k for x in shifts[counts.clip(0, len(order))]])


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
    after, before = (
        _class_report(study, learner, domain).classes,
        class_report(study, learner, None).classes,
    )
    falls = (before["recall"] - after["recall"])[after["images"] >= FEWEST_OF_A_CLASS].dropna()
    if falls.empty:
        raise Undefined(f"No class has enough images both in the sources and in {domain!r}.")
    return int(falls.idxmax())


def explanation(study: StudyReader, learner: Learner, domain: str, cls: int) -> Explanation:
    """By the domain's labels or, without them, by the second opinion."""
    return explanation_by(study, _class_report(study, learner, domain), cls)


def explanation_by(study: StudyReader, found: ClassReport, cls: int) -> Explanation:
    learner, domain, estimated = found.learner, str(found.domain), found.basis != "measured"
    if estimated:
        shares = opinion(study, learner, domain).on(found.ids)
        member = shares[:, cls] / shares.sum(axis=1, dtype=np.float64)
    else:
        member = (found.labels == cls).astype(np.float64)
    rows = np.flatnonzero(found.counted)
    recall = float(class_report(study, learner, None).classes["recall"][cls])
    return _explained(learner, domain, cls, rows, member[rows], estimated, recall)


def _class_report(study: StudyReader, learner: Learner, domain: str) -> ClassReport:
    if made := learner.record.repaired:  # its stored head is its parent's
        raise Undefined(f"{learner.id} is a repair. Explain its parent, {made.parent}.")
    if domain in learner.fold.sources:
        raise Undefined(f"{learner.id} was trained on {domain!r}, so nothing falls there.")
    if (found := class_report(study, learner, domain)).reason:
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
        "unit": [feature_ids(learner)[number] for number in top],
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


def fall_sentence(found: Explanation) -> Markup:
    about = "an estimated " * found.estimated
    figures = found.domain, found.name, found.source_recall, about, found.before["recall"]
    if found.verdict == "no fall":
        held = "On <b>{0}</b>, <b>{1}</b> holds up: {3}{4:.0%} recall, and {2:.0%} on the sources."
        return markup(held, *figures)
    fall = markup("On <b>{}</b>, <b>{}</b> falls from {:.0%} to {}{:.0%} recall", *figures)
    units, back = f"{found.count:,} of {found.width:,} units", found.brought_back()
    if found.verdict == "spread thin":
        little = f"only {back:.0%} of it" if back >= 0.005 else "none of it"
        thin = "{}. The fall is <b>spread thin</b>: restoring {} brings back {}."
        return markup(thin, fall, units, little)
    share = "all" if back >= 0.995 else f"{back:.0%}"
    false = found.after["false_positive_rate"]
    cost = f", with {false:.0%} false positives" if found.is_costly else ""
    return markup("{}. Restoring <b>{}</b> brings back {} of the fall{}.", fall, units, share, cost)


def restored_in_short(found: Explanation) -> Markup:
    """For a class that falls."""
    false = found.after["false_positive_rate"]
    return markup(
        "[[restore test|Restoring]] {} undoes {}<b>{:.0%}</b>{}.",
        counted(found.count, "unit"),
        "about " * found.estimated,
        min(max(0.0, found.brought_back()), 1),
        f", with {false:.0%} false positives" if found.is_costly else "",
    )


def changes(found: Explanation) -> Markup:
    lost, gained = found.that_were("lost"), found.that_were("gained")
    verbs = {
        "has <b>lost</b> {}": lost,
        "has <b>gained</b> {} for rivals": gained,
    }
    parts = [
        markup(verb + ", with a [[share]] of {:.0%}", counted(len(x), "unit"), x["share"].sum())
        for verb, x in verbs.items()
        if len(x)
    ]
    rival = markup("It is most often taken for <b>{}</b>.", found.learner.classes[found.rival])
    return joined([markup("It {}.", Markup(", and ").join(parts)) if parts else "", rival])


def restoring(found: Explanation) -> Markup:
    before, after = found.before, found.after
    result = markup(
        "Chosen on one half of its {:,.0f} images and [[restore test|restored]] on the other, {} "
        "recall to {:.0%}; as many random ones, to {:.0%}.",
        found.images,
        counted(found.count, "unit takes", "units take"),
        after["recall"],
        after["random_recall"],
    )
    false = markup(
        "False positives then go from {:.0%} to {:.0%} of the other classes' images.",
        before["false_positive_rate"],
        after["false_positive_rate"],
    )
    return joined([result, "" if isnan(after["false_positive_rate"]) else false])


def caveat(found: Explanation) -> Markup:
    diagnosis = markup(
        "This is a <b>diagnosis</b>, not a repair: it needs each image's class, and only shifts "
        "the logits."
    )
    estimate = markup(
        "It is <b>[[estimated]]</b>: a second opinion stands in for the labels of {}.", found.domain
    )
    return joined([diagnosis, estimate if found.estimated else ""])


def restore_curves(found: Explanation) -> go.Figure:
    """The axis is logarithmic, and has room for no unit at all."""
    counts = found.curve.index.to_numpy()
    traces = [
        {
            "type": "scatter",
            "mode": "lines+markers",
            "name": name,
            "x": np.log1p(counts),
            "y": found.curve[column],
            "line": line,
            "marker": {"size": np.where(counts == found.count, 9, 0), "opacity": 1},
            "customdata": counts,
            "hovertemplate": "%{customdata} units: %{y:.0%}<extra></extra>",
        }
        for column, (name, line) in _LINES.items()
    ]
    usual = [n for n in (0, 1, 10, 100, 1000) if n <= found.width]
    apart = [n for n in usual if abs(np.log1p(n) - np.log1p(found.count)) > 0.5]
    ticks = sorted([*apart, found.count])
    figure = themed(
        traces,
        height=250,
        legend={"font": {"size": 11}},
        xaxis={
            "tickvals": np.log1p(ticks),
            "ticktext": [f"<b>{n}</b>" if n == found.count else f"{n:,}" for n in ticks],
            "title": {"text": "Units restored", "standoff": 4},
            "fixedrange": True,
        },
        yaxis={"range": [-0.03, 1.1], "tickformat": ".0%", "dtick": 0.25, "fixedrange": True},
    )
    return figure.add_hline(
        found.source_recall,
        line={"color": GREY, "width": 1, "dash": "dash"},
        annotation={"text": "Recall on the sources", "font": {"size": 11}},
        annotation_position="top left",
    )
