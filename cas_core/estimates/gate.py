"""A release gate: whether a model's intervals on a domain lie above the user's limits."""

from enum import IntEnum
from typing import NamedTuple

from cas_core.estimates.class_report import FEWEST_OF_A_CLASS, ClassReport
from cas_core.estimates.labels import USUAL_SAMPLE


class GateStatus(IntEnum):
    """The exit status of `cas assess`. The status 2 is for bad input, as in every command."""

    PASSED = 0
    FAILED = 1
    UNDECIDED = 3


class Gate(NamedTuple):
    """A gate's decision, and one line that says why."""

    status: GateStatus
    reason: str


def gate(report: ClassReport, min_accuracy: float | None, min_recall: float | None) -> Gate:
    """Fail if an interval lies below its limit, and pass if all lie above. Else it cannot tell.

    An absent class has no interval. A class that may or may not be present leaves it undecided.
    """
    if report.reason:
        return Gate(GateStatus.UNDECIDED, report.reason)
    intervals = []
    if min_accuracy is not None:
        intervals.append(("the accuracy", report.share.low, report.share.high, min_accuracy))
    unseen = []
    if min_recall is not None:
        classes = report.classes[report.classes["verdict"] != "absent"].sort_values("recall_high")
        for row in classes.to_dict("records"):
            if row["images"] >= FEWEST_OF_A_CLASS and row["recall"] >= 0:
                what = f"the recall of {row['class']!r}"
                intervals.append((what, row["recall_low"], row["recall_high"], min_recall))
            else:
                unseen.append(row["class"])

    for what, low, high, limit in intervals:
        if high < limit:
            why = f"{what} is {low:.1%} to {high:.1%}, below the limit of {limit:.1%}"
            return Gate(GateStatus.FAILED, f"Failed: {why}.")
    more = f"More images, or {USUAL_SAMPLE} more labels, would narrow it."
    for what, low, high, limit in intervals:
        if low < limit:
            why = f"{what} is {low:.1%} to {high:.1%}, on both sides of the limit of {limit:.1%}"
            return Gate(GateStatus.UNDECIDED, f"Cannot tell: {why}. {more}")
    if unseen:
        why = f"too few images are known to be of {unseen[0]!r} to give its recall"
        return Gate(GateStatus.UNDECIDED, f"Cannot tell: {why}.")
    what, low, _, limit = min(intervals, key=lambda each: each[1] - each[3])
    why = f"{what} is at least {low:.1%}, against a limit of {limit:.1%}"
    return Gate(GateStatus.PASSED, f"Passed: {why}, and nothing lies closer to its limit.")
