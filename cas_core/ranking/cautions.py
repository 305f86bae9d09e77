"""Reasons not to take a model's numbers at face value."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from cas_core.errors import Undefined
from cas_core.metrics import accuracy
from cas_core.study import memo
from cas_core.study.files import DamagedFile, read_arrays
from cas_core.study.learner import Learner
from cas_core.study.memo import cached

# A circuit is sufficient if, alone, it keeps this share of recall minus false positives.
SUFFICIENT_SHARE = 0.8
_NEAR_CHANCE = 0.15  # of the way from chance to perfect
_REORDERING_GAIN = 0.25  # in accuracy: far more than matching classes gains by luck
_MOST_CLASSES_LISTED = 12


def cautions(learner: Learner) -> list[str]:
    """Return a sentence for each doubt about a model's accuracy or its CAS."""
    return accuracy_cautions(learner) + _failed(learner, _circuits_do_not_suffice)


def accuracy_cautions(learner: Learner) -> list[str]:
    """Return a sentence for each doubt about a model's accuracy."""
    checks = _class_order_looks_wrong, may_have_seen_validation, _no_better_than_the_largest_class
    return _failed(learner, *checks)


def _failed(learner: Learner, *checks: Callable[[Learner], str | None]) -> list[str]:
    found = []
    for check in checks:
        with suppress(Undefined):
            found.append(check(learner))
    return [caution for caution in found if caution]


@cached()
def may_have_seen_validation(learner: Learner) -> str | None:
    """Return a warning if the model may have trained on the images that measure its sources."""
    doubt = "Its source figures may include training images."
    if added := learner.record.added:
        return None if added.validated else f"{doubt} Name its validation images with --validation."
    with suppress(DamagedFile):
        training = learner.folder.training()
        if training and training.on_other_copy:
            return doubt
    return None


def _no_better_than_the_largest_class(learner: Learner) -> str | None:
    source = accuracy(learner.confusion(*learner.fold.sources))
    if source.accuracy > source.majority:
        return None
    return (
        f"It is no better than always naming the largest class ({source.accuracy:.0%} against "
        f"{source.majority:.0%} on the sources)."
    )


def _class_order_looks_wrong(learner: Learner) -> str | None:
    if learner.record.added is None:
        return None
    from scipy.optimize import linear_sum_assignment

    counts, classes = learner.confusion(*learner.fold.sources), learner.classes
    found, chance = accuracy(counts), 1 / len(classes)
    _, answers = linear_sum_assignment(counts, maximize=True)
    best = counts[range(len(classes)), answers].sum() / counts.sum()
    if best > found.accuracy + _REORDERING_GAIN:
        places = np.array(learner.record.added.outputs)[answers]
        order = "another"
        if len(classes) <= _MOST_CLASSES_LISTED:
            order = "the order " + ",".join(classes[k] for k in np.argsort(places))
        return (
            f"Its class order looks wrong: it is {found.accuracy:.0%} accurate on the sources, and "
            f"would be {best:.0%} with {order}. See --class-order."
        )
    if found.balanced > chance + _NEAR_CHANCE * (1 - chance):
        return None
    return (
        f"Its accuracy on the sources is near chance ({found.balanced:.0%} against {chance:.0%}). "
        "Check its class order, input size and normalisation."
    )


def _circuits_do_not_suffice(learner: Learner) -> str | None:
    files = [learner.find("sufficiency", source) for source in learner.fold.sources]
    checks = [memo.read(file, read_arrays) for file in files]

    def separation(part: str) -> float:
        gaps = [x[f"{part}.recall"] - x[f"{part}.false_positive_rate"] for x in checks]
        return float(np.nanmean(gaps))

    circuit, full = separation("circuit"), separation("full")
    if full <= 0 or circuit >= SUFFICIENT_SHARE * full:
        return None
    return (
        f"Its circuits are not sufficient: at K = {checks[0]['k']}, with one class's circuit on, "
        f"recall minus false positives falls from {full:.2f} to {circuit:.2f}."
    )
