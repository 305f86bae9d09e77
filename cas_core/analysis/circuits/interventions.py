"""Knock-outs and sufficiency: which units to switch off, and what the answers mean.

The network itself runs in a worker, which the caller reaches through `switch_off`.
"""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.analysis.circuits.comparison import Side, units_of
from cas_core.circuits.layers import Unit
from cas_core.metrics.accuracy import Accuracy, accuracy, confusion
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner

IMAGES_A_CLASS = 100

Cases = tuple[tuple[Unit, ...], ...]


class Outcome(NamedTuple):
    labels: NDArray[np.int64]  # [n]
    logits: NDArray[np.float32]  # [cases, n, c]

    def rates(self) -> list[Accuracy]:
        classes = self.logits.shape[2]
        return [accuracy(confusion(self.labels, x.argmax(axis=1), classes)) for x in self.logits]


class Toll(NamedTuple):
    images: int
    before: float  # accuracy over all of them
    after: float
    studied: pd.DataFrame  # the rows of the classes whose circuits are compared
    worst_other: pd.Series | None  # the row of the other class that falls most, if any falls


# From a domain, and a set of units for each case, to the logits without them.
SwitchOff = Callable[[str, Cases], Outcome]


def knock_out(
    learner: Learner, domains: Iterable[str], units: Iterable[Unit], switch_off: SwitchOff
) -> pd.DataFrame:
    """One row a domain and class: its recall before and after, and the change in its own logit."""
    cases, tables = ((), tuple(sorted(units))), []
    for domain in domains:
        outcome = switch_off(domain, cases)
        labels, (before, after) = outcome.labels, outcome.rates()
        change = (outcome.logits[1] - outcome.logits[0])[np.arange(len(labels)), labels]
        images = np.bincount(labels, minlength=len(learner.classes))
        table = {
            "domain": domain,
            "class": learner.classes,
            "images": images,
            "before": before.recall,
            "after": after.recall,
            "change": after.recall - before.recall,
            "logit_change": np.bincount(labels, change, len(images)) / np.maximum(images, 1),
        }
        tables.append(pd.DataFrame(table)[images > 0])
    return pd.concat(tables, ignore_index=True)


def toll(knocked_out: pd.DataFrame, studied: Collection[str]) -> Toll:
    """What a `knock_out` costs. Of classes that fall alike, the one whose logit falls most."""
    before, after = np.average(knocked_out[["before", "after"]], 0, knocked_out["images"])
    is_studied = knocked_out["class"].isin(studied)
    # Equal falls from different recalls differ in their last digits.
    others = knocked_out[~is_studied].round({"change": 9}).query("change < 0")
    worst = others.sort_values(["change", "logit_change"]).iloc[0] if len(others) else None
    images = int(knocked_out["images"].sum())
    return Toll(images, float(before), float(after), knocked_out[is_studied], worst)


def sufficiency(
    learner: Learner, sides: Iterable[Side], setting: Setting, switch_off: SwitchOff
) -> pd.DataFrame:
    """For each circuit, its class's rates with the full model, the circuit alone, and no unit."""
    rows = []
    for domain, label in sides:
        circuits, index = learner.circuits(domain, setting), learner.classes.index(label)
        every = {
            Unit(depth, number)
            for depth, layer in enumerate(circuits.layers)
            for number in range(layer.width)
        }
        off = {"all units": set(), "circuit only": every - units_of(circuits, index)}
        off["no unit"] = every
        outcome = switch_off(domain, tuple(tuple(sorted(units)) for units in off.values()))
        images = int(np.sum(outcome.labels == index))
        rows += [
            (domain, label, case, images, rates.recall[index], rates.false_positive_rate[index])
            for case, rates in zip(off, outcome.rates(), strict=True)
        ]
    columns = ["domain", "class", "on", "images", "recall", "false_positive_rate"]
    return pd.DataFrame(rows, columns=columns)
