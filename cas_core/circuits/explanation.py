"""Why a class's recall falls on a new domain: one story, told by five of the head's units.

With s and t a unit's means on the class's source images and on its new ones, W the head's weights,
and p_r the share of the class's mistakes that go to the rival r, the unit's part in the fall is

    (s − t) · (W[class] − Σ_r p_r W[r])

Over channels, the parts add up to the fall in the class's mean margin over its rivals. Concepts
leave a remainder, which is reported as unexplained. The story is the five largest parts. Its test
takes those units out of each source image, by that image's own values, and sees how much of the
fall in recall follows. All of this is ours.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.circuits.head_units import LEAST_FALL, HeadKind, HeadUnits, UnitValues, head_units
from cas_core.circuits.naming import concept_names, shortcuts
from cas_core.circuits.restoring import RANDOM_DRAWS, restore_test
from cas_core.circuits.units import is_signed, own_names
from cas_core.display.text import Markup, counted, joined, markup
from cas_core.errors import Undefined
from cas_core.estimates.class_report import FEWEST_OF_A_CLASS
from cas_core.metrics import Matrix
from cas_core.study.concepts import Concepts, concepts_of
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

STORY_UNITS = 5  # that a reader can keep in mind
_RESTORED_SHARE = 0.05  # of the units, in the restore test's headline figures
_RESTORE_POINTS = 16


@dataclass(frozen=True, eq=False)
class Fall:
    """The arithmetic of one class's fall, which needs no study."""

    head: HeadUnits
    cls: int

    @property
    def source_recall(self) -> float:
        """The class's recall on the sources' validation images."""
        return float(self.head.source.recall[self.cls])

    @property
    def recall(self) -> float:
        """Its recall on the new images."""
        return float(self.head.new.recall[self.cls])

    @cached_property
    def rivals(self) -> Matrix:
        """p: the share of its mistakes that goes to each class."""
        return self.head.new.rivals(self.cls)

    @cached_property
    def parts(self) -> Matrix:
        """Each unit's part in the fall of the margin."""
        lost = self.head.source.class_means[self.cls] - self.head.new.class_means[self.cls]
        return lost * (self.margin @ self.head.weight)

    @cached_property
    def shares(self) -> Matrix:
        """The parts as shares of the whole fall in margin, or NaN if the margin does not fall."""
        source, new = self.head.source, self.head.new
        lost = source.mean_by_class(source.logits) - new.mean_by_class(new.logits)
        whole = lost[self.cls] @ self.margin
        return self.parts / (whole if whole > 0 else np.nan)

    @property
    def unexplained(self) -> float:
        """The share of the fall in margin that no unit carries."""
        return float(1 - self.shares.sum())

    @cached_property
    def ranked(self) -> NDArray[np.intp]:
        """The units that have a part in the fall, the largest first."""
        return np.argsort(-self.parts, kind="stable")[: (self.parts > 0).sum()]

    @property
    def story(self) -> NDArray[np.intp]:
        """The units that tell the story."""
        return self.ranked[:STORY_UNITS]

    def recalls_without(self, images: UnitValues, units: NDArray[np.intp]) -> Matrix:
        """Return each class's recall on these images once the units are taken out of each."""
        logits = images.logits - images.values[:, units] @ self.head.weight[:, units].T
        is_right = logits.argmax(axis=1)[:, None] == np.arange(logits.shape[1])
        return images.mean_by_class(is_right).diagonal()

    @cached_property
    def knock_out(self) -> tuple[float, float]:
        """The class's source recall without the story's units, and without as many random ones."""
        own = self.head.source.select(self.head.source.membership[:, self.cls] > 0)
        random, width = np.random.default_rng(0), len(self.parts)
        draws = [random.permutation(width)[: len(self.story)] for _ in range(RANDOM_DRAWS)]
        story, *by_chance = (self.recalls_without(own, x)[self.cls] for x in [self.story, *draws])
        return float(story), float(np.mean(by_chance))

    @property
    def margin(self) -> Matrix:
        """The weights that turn logits into the class's margin over its rivals."""
        return np.eye(len(self.rivals))[self.cls] - self.rivals


@dataclass(frozen=True, eq=False)
class Explanation(Fall):
    """A fall of one of a study's models, with the names of its units."""

    study: StudyReader
    learner: Learner
    domain: str

    @property
    def name(self) -> str:
        """The class's name."""
        return self.learner.classes[self.cls]

    @property
    def rival(self) -> int:
        """The class that it is most often taken for."""
        return int(self.rivals.argmax())

    @property
    def falls(self) -> bool:
        """Whether there is a fall to explain."""
        return self.source_recall - self.recall >= LEAST_FALL and len(self.story) > 0

    @cached_property
    def concepts(self) -> Concepts | None:
        """The model's concepts, if those are the units."""
        if self.head.kind != "concepts":
            return None
        return concepts_of(self.study, self.learner, self.domain)

    @cached_property
    def own_names(self) -> dict[str, str]:
        """The names that the user has given to units."""
        return own_names(self.study, self.learner, self.domain)

    @cached_property
    def captions(self) -> dict[str, str]:
        """The names of the units that have one: the user's, or else one that passed the check."""
        automatic = concept_names(self.study, self.learner, self.domain) if self.concepts else {}
        return automatic | self.own_names

    def title(self, unit: str) -> str:
        """Return a unit's name or, where it has none, its kind and number."""
        return self.captions.get(unit) or " ".join(unit.split("/")[-2:])

    @cached_property
    def units(self) -> pd.DataFrame:
        """The story's units, as `table` gives them."""
        return self.table(self.story)

    @cached_property
    def telling(self) -> NDArray[np.intp]:
        """The story's units, those that tell most first.

        A unit with a name tells more than one without, unless that carries twice as much.
        """
        weights = self.parts[self.story] * np.where(self.units["caption"].isna(), 0.5, 1)
        return self.story[np.argsort(-weights, kind="stable")]

    @cached_property
    def told(self) -> NDArray[np.intp]:
        """The one or two units that the sentence tells of: a lost one, and then a gained one."""
        rows = self.units.loc[self.telling].drop_duplicates("change")
        if self.captions and pd.isna(rows["caption"].iloc[-1]):
            rows = rows.head(1)  # a number would add nothing to a sentence in words
        return rows.sort_values("change", ascending=False).index.to_numpy()

    def table(self, units: NDArray[np.intp]) -> pd.DataFrame:
        """Return a row for each of these units, indexed by its number.

        A unit is `lost` if it was the class's own, and `gained` if it speaks for a rival. Its
        `sign` is the end at which it fires, since a ViT's channels fire at both.
        """
        head, cls, classes = self.head, self.cls, np.array(self.learner.classes, object)
        before, after = head.source.class_means[cls, units], head.new.class_means[cls, units]
        rest = head.usual[units] if is_signed(head.source.values) else np.minimum(before, after)
        is_lost = np.abs(before - rest) > np.abs(after - rest)
        advantage = (head.weight - head.weight[cls])[:, units] * (after - before)
        most_helped = (self.rivals[:, None] * advantage).argmax(axis=0)
        ids = [head.ids[number] for number in units]
        columns = {
            "unit": ids,
            "share": self.shares[units],
            "change": np.where(is_lost, "lost", "gained"),
            "speaks_for": classes[np.where(is_lost, cls, most_helped)],
            "source_mean": before,
            "mean": after,
            "caption": pd.Series([self.captions.get(unit) for unit in ids], units, object),
            "automatic": [unit not in self.own_names for unit in ids],
            "shortcut": shortcuts(self.concepts, head)[units] if self.concepts else False,
            "sign": np.where(np.where(is_lost, before, after) < rest, -1, 1),
        }
        return pd.DataFrame(columns, units)


def explanation(
    study: StudyReader,
    learner: Learner,
    domain: str,
    cls: int | None = None,
    kind: HeadKind | None = None,
) -> Explanation:
    """Explain a class's fall on a new domain, by default that of the class that falls most.

    The units are the model's concepts where those have been learned, and else its channels.
    """
    if domain in learner.fold.sources:
        raise Undefined(f"{learner.id} was trained on {domain!r}, so nothing falls there.")
    head = head_units(study, learner, domain, kind=kind)
    if cls is None:
        cls = int(np.nan_to_num(head.falls, nan=-np.inf).argmax())
    name, images = learner.classes[cls], head.new.counts[cls]
    if images < FEWEST_OF_A_CLASS:
        raise Undefined(
            f"An explanation needs {FEWEST_OF_A_CLASS} images of {name!r}, and {domain!r} "
            f"{'seems to have' if head.estimated else 'has'} {int(images)}."
        )
    if not head.source.counts[cls]:
        raise Undefined(f"The sources have no validation image of {name!r}.")
    return Explanation(head, cls, study, learner, domain)


def story_sentence(found: Explanation) -> Markup:
    """Return the story in one sentence: what the class loses and gains, and to which rival."""
    if not found.falls:
        template = "In <b>{}</b>, <b>{}</b> holds up: {} [[recall]], and {:.0%} on the sources."
        return markup(template, found.domain, found.name, recall_words(found), found.source_recall)
    told, clauses = found.units.loc[found.told].to_dict("records"), []
    for unit in told:
        title = markup("“{}”", unit["caption"]) if unit["caption"] else found.title(unit["unit"])
        verb = "loses" if unit["change"] == "lost" else "gains"
        clauses.append(markup("{} <b>{}</b>", verb, title))
    if told[-1]["change"] == "gained":
        ending = markup("in favour of <b>{}</b>", told[-1]["speaks_for"])
    else:
        rival = found.learner.classes[found.rival]
        ending = markup("and is most often mistaken for <b>{}</b>", rival)
    story = Markup(" and ").join(clauses)
    return markup("In <b>{}</b>, <b>{}</b> {}, {}.", found.domain, found.name, story, ending)


def fall_sentences(found: Explanation) -> Markup:
    """Return how far the class falls, and how much of that the story's units carry."""
    fall = markup(
        "Its [[recall]] falls from {:.0%} to {}, and its main rival is <b>{}</b>.",
        found.source_recall,
        recall_words(found),
        found.learner.classes[found.rival],
    )
    carried = found.shares[found.story].sum()
    if np.isnan(carried):
        return joined([fall, "Its mean margin does not fall, so no share can be given."])
    shares = markup(
        "The {} below [[share|carry]] {} of the fall in its margin",
        counted(len(found.story), found.head.noun),
        "all" if carried >= 1 else f"{carried:.0%}",
    )
    if found.concepts and found.unexplained > 0:
        shares += markup("; all concepts leave {:.0%} unexplained", found.unexplained)
    return markup("{} {}.", fall, shares)


def knock_out_sentence(found: Explanation) -> Markup:
    """Return what the test of the story finds."""
    without, by_chance = found.knock_out
    return markup(
        "Taking these out of each source image of {} takes its recall from {:.0%} to "
        "<b>{:.0%}</b>; as many random {}s, to {:.0%}.",
        found.name,
        found.source_recall,
        without,
        found.head.noun,
        by_chance,
    )


def unit_sentence(found: Explanation, source: Matrix, new: Matrix) -> Markup:
    """Return what knocking out one unit does to the class, from each side's recalls without it."""
    return markup(
        "Without it, the [[recall]] of {} goes from {:.0%} to {:.0%} in the sources, and from {} "
        "to {:.0%} in {}.",
        found.name,
        found.source_recall,
        source[found.cls],
        recall_words(found),
        new[found.cls],
        found.domain,
    )


def recall_words(found: Explanation) -> Markup:
    """Return the class's recall in the new domain, marked if it is estimated."""
    estimate = "an [[estimated]] " if found.head.estimated else ""
    return markup(estimate + "{:.0%}", found.recall)


def explanation_record(found: Explanation) -> dict[str, Any]:
    """Return the keys of `cas explain --json`, with `units` and `curve` as tables."""
    width = len(found.parts)
    restored = min(max(STORY_UNITS, int(_RESTORED_SHARE * width)), len(found.ranked))
    counts = np.unique([0, restored, *np.geomspace(1, width, _RESTORE_POINTS).round()])
    curve = restore_test(found.head, found.cls, counts.astype(np.int64))
    before, after = curve.loc[0], curve.loc[restored]
    is_carried = after["recall"] >= (found.recall + found.source_recall) / 2
    verdict = "carried" if is_carried else "spread thin"
    without, by_chance = found.knock_out
    return {
        "learner": found.learner.id,
        "class": found.name,
        "domain": found.domain,
        "summary": story_sentence(found).striptags(),
        "basis": "estimated" if found.head.estimated else "measured",
        "kind": found.head.kind,
        "verdict": verdict if found.falls else "no fall",
        "rival": found.learner.classes[found.rival],
        "source_recall": found.source_recall,
        "recall": found.recall,
        "unexplained": found.unexplained,
        "knocked_out_recall": without,
        "random_knocked_out_recall": by_chance,
        "restored_recall": float(after["recall"]),
        "random_recall": float(after["random_recall"]),
        "false_positive_rate": float(after["false_positive_rate"]),
        "false_positive_rate_before": float(before["false_positive_rate"]),
        "restored_units": restored,
        "all_units": width,
        "units": found.table(found.ranked[:restored]).drop(columns="sign").reset_index(drop=True),
        "curve": curve.reset_index(),
    }
