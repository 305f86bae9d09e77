"""A linear head, fitted to a new domain without forgetting the old ones. Ours.

The new head is the old one plus a change, which a penalty keeps small. It is fitted to three sets
of features at once:

1. the sources', with their labels;
2. the new images', with the judge's probabilities;
3. for each class that the new images lack, the sources' again, moved to where the new images lie.
   Without these the head would forget such a class in the new domain.

The penalty is heaviest in the directions in which images of one class differ, as in a linear
discriminant: a few dozen new images would otherwise be told apart by chance along those.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from cas_core.metrics import Floats, Integers, Matrix, calibrating_scale

_LONGEST_LEAD = 5  # of the old head's first logit on the sources. A bolder head could not be moved
_SURENESS_POWER = 2  # an image counts by this power of its highest probability
_ITERATIONS = 40
_LEAST_SPREAD = 0.01  # of the new images' variance. Classes that differ by less give no slope
# Of the variation within classes, so many directions are damped, down to twice the mean variance.
_DAMPED_DIRECTIONS, _DAMPED_TO = 64, 2


class Head(NamedTuple):
    """A linear classifier."""

    weight: Floats  # [c, d]
    bias: Floats

    def logits(self, features: Floats) -> Floats:
        """Return the logits [n, c] of features [n, d]."""
        return features @ self.weight.T + self.bias

    def answers(self, features: Floats) -> Integers:
        """Return the class that it gives each row of features."""
        return self.logits(features).argmax(axis=1)


class Restraint(NamedTuple):
    """How far a refit is held back."""

    source_weight: float  # of all the sources together, against the new images
    penalty: float  # on the change, for features of unit length


def tempered(head: Head, features: Floats, labels: Integers) -> Head:
    """Return a head with the same answers, and logits that are calibrated on these images."""
    logits = head.logits(features)
    lead = np.diff(np.sort(logits, axis=1)[:, -2:]).mean()
    scale = min(calibrating_scale([(logits, labels)]), _LONGEST_LEAD / max(float(lead), 1e-9))
    return Head(scale * head.weight, scale * head.bias)


def refit(
    head: Head,
    sources: Floats,
    source_labels: Integers,
    images: Floats,
    probabilities: Matrix,
    restraint: Restraint,
) -> Head:
    """Return `head`, fitted to new `images` [n, d] with these class `probabilities` [n, c]."""
    members = np.eye(len(head.bias))[source_labels]
    source_means = _class_means(sources, members)
    whiten = _whitening(
        sources - source_means[source_labels],
        images - probabilities @ _class_means(images, probabilities),
    )
    moved = _moved(sources, images, probabilities @ source_means, whiten)
    new_sizes = probabilities.sum(axis=0)
    lacking = (new_sizes.max() - new_sizes) / np.maximum(members.sum(axis=0), 1)
    weights = [
        np.full(len(sources), restraint.source_weight * len(images) / len(sources)),
        probabilities.max(axis=1) ** _SURENESS_POWER,
        lacking[source_labels],
    ]
    features = np.concatenate([sources, images, moved]).astype(np.float32)
    change = _fit_change(
        old_logits=head.logits(features),
        features=whiten(features),
        targets=np.concatenate([members, probabilities, members]).astype(np.float32),
        weights=np.concatenate(weights).astype(np.float32),
        penalty=restraint.penalty,
    )
    weight, bias = head.weight + whiten(change.weight), head.bias + change.bias
    return Head(weight.astype(np.float32), bias.astype(np.float32))


def _class_means(features: Floats, shares: Matrix) -> Matrix:
    return shares.T @ features / np.maximum(shares.sum(axis=0), 1e-9)[:, None]


def _whitening(*residuals: Matrix) -> Callable[[np.ndarray], np.ndarray]:
    """Return the symmetric map (1 + C / v)^(−1/2) of rows, for the `residuals`' mean covariance C.

    v is `_DAMPED_TO` times C's mean eigenvalue.
    """
    from sklearn.utils.extmath import randomized_svd

    rows = np.concatenate([each / np.sqrt(len(each)) for each in residuals], dtype=np.float32)
    _, lengths, directions = randomized_svd(rows, _DAMPED_DIRECTIONS, n_iter=2, random_state=0)
    level = max(_DAMPED_TO * float(np.square(rows).sum()) / rows.shape[1], 1e-12)
    removed = 1 - 1 / np.sqrt(1 + lengths**2 / level)
    return lambda features: features - (features @ directions.T * removed) @ directions


def _moved(
    sources: Floats, images: Floats, expected: Matrix, whiten: Callable[[np.ndarray], np.ndarray]
) -> Matrix:
    """Return the sources as they would lie in the new domain: shifted, and closer together.

    `expected` has each new image's class mean on the sources. The slope of the images on these says
    how much of the classes' distance from each other is left. Left as far apart as they were, the
    moved classes would lie beyond all new images, and guard none of the space that those fill.
    """
    centre, new_centre = expected.mean(axis=0), images.mean(axis=0)
    before, after = whiten(expected - centre), whiten(images - new_centre)
    spread = np.square(before).sum()
    is_one_class = spread < _LEAST_SPREAD * np.square(after).sum()
    slope = 1 if is_one_class else np.clip((before * after).sum() / max(spread, 1e-12), 0, 1)
    return new_centre + slope * (sources - centre)


def _fit_change(
    old_logits: Floats, features: Floats, targets: Floats, weights: Floats, penalty: float
) -> Head:
    """Minimise Σ_i w_i · cross-entropy(t_i, softmax(z_i + V x̃_i)) + penalty · ‖V‖² / 2.

    x̃ is x, centred and scaled to a mean length of 1, with a 1 appended for the bias. V is returned
    as a head on x.
    """
    from scipy.optimize import minimize

    centre = np.average(features, axis=0, weights=weights)
    scale = max(float(np.sqrt(np.square(features - centre).sum(axis=1).mean())), 1e-9)
    inputs = np.hstack([(features - centre) / scale, np.ones((len(features), 1), np.float32)])
    shape = old_logits.shape[1], inputs.shape[1]

    def loss_and_gradient(flat: Matrix) -> tuple[float, Matrix]:
        change = flat.reshape(shape).astype(np.float32)
        logs = scipy.special.log_softmax(old_logits + inputs @ change.T, axis=1)
        loss = -weights @ (targets * logs).sum(axis=1) + penalty / 2 * np.square(change).sum()
        gradient = ((np.exp(logs) - targets) * weights[:, None]).T @ inputs + penalty * change
        return float(loss), gradient.ravel().astype(np.float64)

    start, options = np.zeros(np.prod(shape)), {"maxiter": _ITERATIONS}
    fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    change = fitted.x.reshape(shape)
    weight = change[:, :-1] / scale
    return Head(weight, change[:, -1] - weight @ centre)
