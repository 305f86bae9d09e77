"""Scores that see the target's images but none of its labels: ATC, ALine-D, the nuclear norm."""

import numpy as np
from numpy.typing import ArrayLike

from cas_core.errors import Undefined
from cas_core.kernels.pairs import Matrix

# Beyond these agreements the probit magnifies sampling error, and ALine-D leaves the pair out.
_LOWEST_AGREEMENT, _HIGHEST_AGREEMENT = 0.05, 0.98


def atc(source_logits: ArrayLike, source_labels: ArrayLike, target_logits: ArrayLike) -> float:
    """P_target(confidence > t), where t is such that P_source(confidence > t) = source accuracy.

    Logits are [n, c] and [m, c], labels [n], and confidence is the highest probability. Source:
    "average thresholded confidence" (Garg et al., 2022).
    """
    source = _checked(source_logits)
    mistakes = np.count_nonzero(source.argmax(axis=1) != np.asarray(source_labels))
    confidences = np.r_[-np.inf, np.sort(_confidence(source)), np.inf]
    threshold = confidences[mistakes : mistakes + 2].mean()
    return float(np.mean(_confidence(_checked(target_logits)) > threshold))


def nuclear_norm(target_logits: ArrayLike) -> float:
    """Σ σ_i(P) / √(n · min(n, c)), over the singular values of P = softmax(logits) [n, c].

    It is 1 when predictions are certain and spread evenly over the classes (Deng et al., 2023).
    """
    logits = _checked(target_logits)
    probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    images, classes = probabilities.shape
    return float(np.linalg.norm(probabilities, "nuc") / np.sqrt(images * min(images, classes)))


def aline_d(
    source_predicted: ArrayLike, source_labels: ArrayLike, target_predicted: ArrayLike
) -> Matrix:
    """[models]: each one's estimated target accuracy Φ(w_i), from how pairs of models agree.

    With g = Φ⁻¹, source accuracies a, and agreements s on the source and t on the target, w solves

        (w_i + w_j) / 2 = g(t_ij) + slope · ((g(a_i) + g(a_j)) / 2 − g(s_ij))

    by least squares, where the slope is that of g(t) on g(s) (Baek et al., 2022). Predicted classes
    are [models, images], on the same images for all. An undetermined estimate is NaN.
    """
    from scipy.special import ndtr, ndtri  # every command would pay for its import

    source, target = np.asarray(source_predicted), np.asarray(target_predicted)
    if len(source) < 3:
        raise Undefined(f"ALine-D needs at least three models, and has {len(source)}.")
    if not (source.size and target.size):
        raise Undefined("ALine-D needs predictions on source and on target images.")
    i, j = np.triu_indices(len(source), 1)
    agreement = np.array(
        [[np.mean(x[a] == x[b]) for a, b in zip(i, j, strict=True)] for x in (source, target)]
    )
    usable = ((agreement >= _LOWEST_AGREEMENT) & (agreement <= _HIGHEST_AGREEMENT)).all(axis=0)
    i, j, (on_source, on_target) = i[usable], j[usable], ndtri(agreement[:, usable])
    if len(i) < 3 or np.ptp(on_source) == 0:
        raise Undefined(
            "ALine-D needs three pairs of models that agree on 5 to 98 % of the images, "
            "and not all equally often."
        )
    slope = np.polyfit(on_source, on_target, 1)[0]
    half_an_image = 0.5 / source.shape[1]  # keeps the probit of a perfect accuracy finite
    accuracy = np.mean(source == np.asarray(source_labels), axis=1)
    probit = ndtri(accuracy.clip(half_an_image, 1 - half_an_image))
    design = (np.eye(len(source))[i] + np.eye(len(source))[j]) / 2
    inverse = np.linalg.pinv(design, rtol=1e-9)
    estimates = ndtr(inverse @ (on_target + slope * (design @ probit - on_source)))
    return np.where(np.isclose((inverse @ design).diagonal(), 1), estimates, np.nan)


def _checked(logits: ArrayLike) -> Matrix:
    values = np.asarray(logits, np.float64)
    if not values.size or not np.isfinite(values).all():
        raise Undefined("This score needs finite predictions on at least one image.")
    return values


def _confidence(logits: Matrix) -> Matrix:
    """The log-odds of the highest probability, which keep their order where it rounds to 1."""
    ordered = np.sort(logits, axis=1)
    return ordered[:, -1] - np.logaddexp.reduce(ordered[:, :-1], axis=1)
