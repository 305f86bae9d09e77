"""Holding a score against held-out accuracy: its regret, and a line from one to the other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cas_core.errors import Undefined
from cas_core.kernels.pairs import Matrix


class Outcomes(NamedTuple):
    """One fold's models: a score, higher for better, and held-out accuracy. NaN is unknown."""

    scores: ArrayLike
    accuracies: ArrayLike


class Calibration(NamedTuple):
    slope: float
    intercept: float

    def estimate(self, scores: ArrayLike) -> Matrix:
        return np.clip(self.slope * np.asarray(scores, np.float64) + self.intercept, 0, 1)


def regret(scores: ArrayLike, accuracies: ArrayLike) -> float:
    """max_i a_i − a_j, where j is the score's first choice; tied choices count evenly.

    `scores` and the held-out accuracies a are [n]. One model is no choice, and has no regret.
    Ours: the papers report only ρ.
    """
    scored, accuracy = _known(Outcomes(scores, accuracies))
    if not len(scored):
        raise Undefined("Regret needs a model with both this score and a held-out accuracy.")
    rivals = np.asarray(accuracies, np.float64)
    if np.count_nonzero(~np.isnan(rivals)) < 2:
        raise Undefined("There is only one model, and so no choice to judge.")
    best = np.nanmax(rivals)
    return float(np.mean(best - accuracy[scored == scored.max()]))


def calibrate(folds: Sequence[Outcomes]) -> Calibration:
    """The line that minimises Σ (slope · s + intercept − a)² over the folds' scores and accuracies.

    Leave out the fold that it is used on. Ours: the CAS paper names no method.
    """
    scores, accuracies = np.concatenate([np.empty((2, 0)), *map(_known, folds)], axis=1)
    if len(np.unique(scores)) < 2:
        raise Undefined(
            "An accuracy estimate needs other folds with held-out accuracies and differing scores."
        )
    return Calibration(*np.polyfit(scores, accuracies, 1).tolist())


def calibration_errors(folds: Sequence[Outcomes]) -> Matrix:
    """[folds]: each one's mean absolute error under the others' line; NaN without an outcome."""
    errors = np.full(len(folds), np.nan)
    for index, (scores, accuracies) in enumerate(map(_known, folds)):
        if len(scores):
            line = calibrate([*folds[:index], *folds[index + 1 :]])
            errors[index] = np.abs(line.estimate(scores) - accuracies).mean()
    return errors


def _known(outcomes: Outcomes) -> Matrix:
    both = np.array(outcomes, np.float64)
    return both[:, ~np.isnan(both).any(axis=0)]
