"""Whether a new domain holds its classes in the sources' proportions, and the use of knowing it."""

import numpy as np

from cas_core.metrics.calibration import softmax
from cas_core.metrics.neighbours import Floats

_TOLERATED = 0.05  # nats. Classes skewed 3 : 1 are about this far from even ones
_STRONGEST_PULL = 0.9
_ROUNDS = 8
_TINY = 1e-6


def mix_likeness(mix: Floats, source_mix: Floats) -> float:
    """exp(−(KL(mix ‖ source_mix) / 0.05)²), for two sets of shares [c]: 1 if they are the same."""
    divergence = (mix * np.log((mix + _TINY) / (source_mix + _TINY))).sum()
    return float(np.exp(-((divergence / _TOLERATED) ** 2)))


def balancing_bias(logits: Floats, source_mix: Floats) -> Floats:
    """What to add [c] to `logits` [n, c] so that their mix moves towards the sources'.

    A small departure is likelier the model's mistake than the domain's, so it is undone. A large
    one is left as it is. The bias is found by Sinkhorn's iteration.
    """
    mix = softmax(logits).mean(axis=0)
    goal = mix + _STRONGEST_PULL * mix_likeness(mix, source_mix) * (source_mix - mix)
    bias = np.zeros_like(mix)
    for _ in range(_ROUNDS):
        bias += np.log((goal + _TINY) / (softmax(logits + bias).mean(axis=0) + _TINY))
    return bias
