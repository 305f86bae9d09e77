"""Reasons not to take a model's numbers at face value."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from cas_core.analysis.classes.rates import confusion_in, rates
from cas_core.errors import Undefined
from cas_core.metrics.accuracy import accuracy
from cas_core.store.files import DamagedFile, read_arrays
from cas_core.study import memo
from cas_core.study.learner import Learner
from cas_core.study.memo import cached

# A circuit is sufficient if, alone, it keeps this share of recall minus false positives.
SUFFICIENT_SHARE = 0.8
_NEAR_CHANCE = 0.15  # of the way from chance to perfect
_REORDERING_GAIN = 0.25  # in accuracy
_MOST_CLASSES_LISTED = 12


def cautions(learner: Learner) -> list[str]:
    found = []
    for check in _CHECKS:
        with suppress(Undefined):
            found.append(check(learner))
    return [caution for caution in found if caution]


def _no_better_than_the_largest_class(learner: Learner) -> str | None:
    source = rates(learner, *learner.fold.sources)
    if source.accuracy > source.majority:
        return None
    return (
        f"It is no better than always naming the largest class ({source.accuracy:.0%} against "
        f"{source.majority:.0%} on the sources)."
    )


def may_have_seen_validation(learner: Learner) -> str | None:
    doubt = "Its source accuracy may include training images, so no recommendation rests on it."
    if added := learner.record.added:
        return None if added.validated else f"{doubt} Name its validation images with --validation."
    return doubt if _trained_on_other_copy(learner) else None


@cached()
def _trained_on_other_copy(learner: Learner) -> bool:
    with suppress(DamagedFile):
        return bool((training := learner.folder.training()) and training.on_other_copy)
    return False


def _class_order_looks_wrong(learner: Learner) -> str | None:
    if learner.record.added is None:
        return None
    from scipy.optimize import linear_sum_assignment

    counts, classes = confusion_in(learner, *learner.fold.sources), learner.classes
    found, chance = accuracy(counts), 1 / len(classes)
    _, answers = linear_sum_assignment(counts, maximize=True)
    best = counts[range(len(classes)), answers].sum() / counts.sum()
    if best > found.accuracy + _REORDERING_GAIN:
        places = np.array(learner.record.added.outputs)[answers]
        order = ",".join(classes[k] for k in np.argsort(places))
        short = len(classes) <= _MOST_CLASSES_LISTED
        return (
            f"Its class order looks wrong: it is {found.accuracy:.0%} accurate on the sources, and "
            f"would be {best:.0%} with {f'the order {order}' if short else 'another'}. "
            "See --class-order."
        )
    if found.balanced > chance + _NEAR_CHANCE * (1 - chance):
        return None
    return (
        f"Its accuracy on the sources is near chance ({found.balanced:.0%} against {chance:.0%}). "
        "Check its class order, input size and normalisation."
    )


def _circuits_do_not_suffice(learner: Learner) -> str | None:
    checks = [memo.read(learner.find("sufficiency", s), read_arrays) for s in learner.fold.sources]
    circuit, full = (
        np.nanmean([c[f"{part}.recall"] - c[f"{part}.false_positive_rate"] for c in checks])
        for part in ("circuit", "full")
    )
    if full <= 0 or circuit >= SUFFICIENT_SHARE * full:
        return None
    return (
        f"Its circuits are not sufficient: at K = {checks[0]['k']}, with one class's circuit on, "
        f"recall minus false positives falls from {full:.2f} to {circuit:.2f}."
    )


_CHECKS: tuple[Callable[[Learner], str | None], ...] = (
    _class_order_looks_wrong,
    may_have_seen_validation,
    _no_better_than_the_largest_class,
    _circuits_do_not_suffice,
)
