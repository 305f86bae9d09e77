"""Which answers a repair changes, and whether for the better."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cas_core.analysis.classes.mistakes import labels_stamp
from cas_core.analysis.classes.repair import Comparison, before_and_after, preview_repair
from cas_core.metrics.paired import Discord
from cas_core.study.learner import Learner
from cas_core.study.memo import Stamp, cached
from cas_core.study.reader import StudyReader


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
