"""The `recommended` score: how sure a model stays of the right class when images are restyled.

1. Fit one temperature to the sources' validation images, so that boldness alone earns nothing.
2. Take each image's probability of its true class: a fifth as it is, four fifths restyled.
3. Average so that domains count alike, and classes within one. Whatever ignores the image then
   scores 1 / c, however uneven the classes are.

Reasons not to take a model's numbers at face value.

The score that we would choose a model by. It sees only the sources.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.noise import stored_statistic
from cas_core.data.splits import image_set
from cas_core.errors import Undefined
from cas_core.estimates.rates import confusion_in, rates
from cas_core.metrics import accuracy, calibrating_scale, log_probabilities
from cas_core.settings.measurements import RESTYLED
from cas_core.study import memo
from cas_core.study.files import DamagedFile, read_arrays
from cas_core.study.learner import Learner
from cas_core.study.memo import cached

_BLEND = np.array([0.2, 0.8])  # an image gets one of four styles, and stands for all of them


# A circuit is sufficient if, alone, it keeps this share of recall minus false positives.
SUFFICIENT_SHARE = 0.8
_NEAR_CHANCE = 0.15  # of the way from chance to perfect
_REORDERING_GAIN = 0.25  # in accuracy
_MOST_CLASSES_LISTED = 12


class Answers(NamedTuple):
    """A model's logits [n, c] on one domain's validation images."""

    labels: NDArray[np.int64]
    plain: NDArray[np.float32]
    restyled: NDArray[np.float32]


class Robustness(NamedTuple):
    score: float
    # Each image's share of the score if only right answers counted. Ties are judged on these: one
    # mistake moves the temperature, and so every probability, which would pass for much evidence.
    hits: NDArray[np.float64]


def robustness(domains: Sequence[Answers]) -> Robustness:
    """The mean over domains, classes and images of 0.2 · p(y | z) + 0.8 · p(y | z′). Ours.

    z and z′ [n, c] are the logits of an image as it is and restyled, y [n] is its class, and
    p(· | z) = softmax(z / T), with T fitted by temperature scaling (Guo et al., 2017).
    """
    if not all(len(each.labels) for each in domains):
        raise Undefined("No labelled image is left to measure accuracy on.")
    scale = calibrating_scale([(each.plain, each.labels) for each in domains])
    score, hits = 0.0, []
    for labels, *logits in domains:
        counts = np.bincount(labels)
        weights = 1 / (len(domains) * np.count_nonzero(counts) * counts[labels])
        score += weights @ (_BLEND @ np.exp([log_probabilities(scale * x, labels) for x in logits]))
        hits.append(weights * (_BLEND @ [each.argmax(axis=1) == labels for each in logits]))
    return Robustness(float(score), np.concatenate(hits))


def lead_p_value(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """2 Φ(−Σ d / ‖d‖) for the first model's lead d [n] in `hits`, or 1 if it has none.

    If the two are equally good, each image's difference is as likely to have either sign. This is
    Fisher's sign-flip test, two-sided, with the sum under such flips taken as normal.
    """
    from scipy.special import ndtr  # every command would pay for its import

    gaps = first - second
    return float(2 * ndtr(-gaps.sum() / np.linalg.norm(gaps))) if gaps.sum() > 0 else 1.0


@cached()
def robustness_of(learner: Learner) -> Robustness:
    score, hits = (stored_statistic(learner, f"recommended.{part}") for part in Robustness._fields)
    if score is not None and hits is not None:
        return Robustness(float(score), hits)
    domains = []
    for source in learner.fold.sources:
        images = image_set(learner.fold, source)
        plain, shifted = map(learner.predictions, (images, images.replace(shift=RESTYLED)))
        known = plain.labels >= 0
        domains.append(Answers(plain.labels[known], plain.logits[known], shifted.logits[known]))
    return robustness(domains)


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


def recommended(learner: Learner) -> float:
    if repaired := learner.record.repaired:
        raise Undefined(f"It has seen {repaired.domain!r}, so no source-only score is its own.")
    if doubt := may_have_seen_validation(learner):
        raise Undefined(doubt)
    return robustness_of(learner).score
