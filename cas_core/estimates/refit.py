"""A linear head, fitted to a new domain without forgetting the old ones. Ours.

The new head is the old one plus a change, which a penalty keeps small. It is fitted to three sets
of features at once:

1. the sources', with their labels;
2. the new images', with the judge's probabilities;
3. for each class that the new images lack, the sources' again, moved by the domain's mean shift.
   Without these the head would forget such a class in the new domain.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from cas_core.metrics import Floats, Integers, Matrix, calibrating_scale

_PENALTY = 0.1  # on the change, for features of unit length
_LONGEST_LEAD = 5  # of the old head's first logit on the sources. A bolder head could not be moved
_SURENESS_POWER = 4  # an image counts by this power of its highest probability
_ITERATIONS = 40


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
    source_weight: float,
) -> Head:
    """Return `head`, fitted to new `images` [n, d] whose classes have these `probabilities` [n, c].

    Together the `sources` [m, d] count `source_weight` times as much as the new images.
    """
    members = np.eye(len(head.bias))[source_labels]
    sizes = np.maximum(members.sum(axis=0), 1)
    shift = (images - probabilities @ (members.T @ sources / sizes[:, None])).mean(axis=0)
    new_sizes = probabilities.sum(axis=0)
    lacking = (new_sizes.max() - new_sizes) / sizes
    weights = [
        np.full(len(sources), source_weight * len(images) / len(sources)),
        probabilities.max(axis=1) ** _SURENESS_POWER,
        lacking[source_labels],
    ]
    return _fit_change(
        head,
        features=np.concatenate([sources, images, sources + shift]).astype(np.float32),
        targets=np.concatenate([members, probabilities, members]).astype(np.float32),
        weights=np.concatenate(weights).astype(np.float32),
    )


def _fit_change(head: Head, features: Floats, targets: Floats, weights: Floats) -> Head:
    """Minimise Σ_i w_i · cross-entropy(t_i, softmax(head(x_i) + V x̃_i)) + penalty · ‖V‖² / 2.

    x̃ is x, centred and scaled to a mean length of 1, with a 1 appended for the bias.
    """
    from scipy.optimize import minimize

    centre = np.average(features, axis=0, weights=weights)
    scale = max(float(np.sqrt(np.square(features - centre).sum(axis=1).mean())), 1e-9)
    inputs = np.hstack([(features - centre) / scale, np.ones((len(features), 1), np.float32)])
    old_logits, shape = head.logits(features), (len(head.bias), inputs.shape[1])

    def loss_and_gradient(flat: Matrix) -> tuple[float, Matrix]:
        change = flat.reshape(shape).astype(np.float32)
        logs = log_softmax(old_logits + inputs @ change.T, axis=1)
        loss = -weights @ (targets * logs).sum(axis=1) + _PENALTY / 2 * np.square(change).sum()
        gradient = ((np.exp(logs) - targets) * weights[:, None]).T @ inputs + _PENALTY * change
        return float(loss), gradient.ravel().astype(np.float64)

    start, options = np.zeros(np.prod(shape)), {"maxiter": _ITERATIONS}
    fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    change = fitted.x.reshape(shape)
    weight = change[:, :-1] / scale
    bias = change[:, -1] - weight @ centre
    return Head((head.weight + weight).astype(np.float32), (head.bias + bias).astype(np.float32))
