"""Two models' mistakes on one domain, by the same evidence and on the same images."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.analysis.classes.mistakes import Mask, Mistakes, mistakes_of
from cas_core.errors import Undefined
from cas_core.metrics.accuracy import accuracy, confusion
from cas_core.metrics.paired import Discord
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader


class Rivals(NamedTuple):
    first: Mistakes
    second: Mistakes

    @property
    def shared(self) -> Mask:
        """The images that count for both. A measurement counts none that a repair used."""
        return (self.first.true >= 0) & (self.second.true >= 0)

    @property
    def images(self) -> int:
        return int(self.shared.sum())

    def wrong_by(self, first: bool, second: bool) -> Mask:
        return self.shared & (self.first.wrong == first) & (self.second.wrong == second)

    @property
    def accuracies(self) -> list[float]:
        return [float(np.trace(each) / each.sum()) for each in self._confusions()]

    @property
    def classes(self) -> pd.DataFrame:
        """One row a class, with the recall of the `first` and the `second`."""
        first, second = self._confusions()
        table = {"class": self.first.outlook.learner.classes, "images": first.sum(axis=1)}
        recalls = {"first": accuracy(first).recall, "second": accuracy(second).recall}
        return pd.DataFrame(table | recalls).query("images >= 0.5")

    @property
    def discord(self) -> Discord:
        return Discord(*(int(self.wrong_by(first, not first).sum()) for first in (True, False)))

    def _confusions(self) -> list[NDArray]:
        if self.first.is_estimated:
            return [each.outlook.confusion for each in self]
        true, classes = np.where(self.shared, self.first.true, -1), len(self.first.counts)
        return [confusion(true, each.outlook.predicted, classes) for each in self]


def rivals(study: StudyReader, first: Mistakes, second: Learner) -> Rivals:
    """Both are estimated unless some labelled images count for both."""
    learner, domain = first.outlook.learner, first.outlook.domain
    both = Rivals(first, mistakes_of(study, second, domain, first.is_estimated))
    if not np.array_equal(first.outlook.ids, both.second.outlook.ids):
        raise Undefined("The two models have not answered on the same images.")
    if both.second.is_estimated != first.is_estimated or not both.shared.any():
        both = Rivals(*(mistakes_of(study, x, domain, True) for x in (learner, second)))
    if reason := both.first.outlook.reason or both.second.outlook.reason:
        raise Undefined(reason)
    return both


def possible_rivals(fold: FoldResults, learner: Learner, domain: str | None) -> list[Learner]:
    """A repair's parent, or a model's repairs, come first."""

    def is_kin(other: Learner) -> bool:
        pairs = (learner, other), (other, learner)
        return any(a.record.repaired and a.record.repaired.parent == b.id for a, b in pairs)

    domain = domain or fold.sources[0]
    able = [x for x in fold.with_repairs if x.id != learner.id and x.has("predictions", domain)]
    if not able:
        raise Undefined("No other model of this fold has answered on these images.")
    return sorted(able, key=is_kin, reverse=True)
