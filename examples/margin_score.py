"""Two scores: how clearly a model decides, on its worst source and on the held-out domain.

cas rank demo --plugin examples/margin_score.py --by worst_margin
cas backtest demo --plugin examples/margin_score.py
"""

from typing import Any

import numpy as np

from cas_core import register_score


def probabilities(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


@register_score("worst_margin", label="Worst source margin")
def worst_margin(model: Any) -> float:
    """The true class's lead in probability over its best rival, on the worst source domain."""
    margins = []
    for source in model.sources:
        given = probabilities(model.logits(source))
        is_true = np.eye(len(model.classes), dtype=bool)[model.labels(source)]
        rival = np.where(is_true, 0, given).max(axis=1)
        margins.append(np.mean(given[is_true] - rival))
    return min(margins)


@register_score("target_margin", label="Target margin", needs_target=True)
def target_margin(model: Any) -> float:
    """The first answer's lead over the second. It sees held-out images, but no label of theirs."""
    ordered = np.sort(probabilities(model.logits(model.target)), axis=1)
    return np.mean(ordered[:, -1] - ordered[:, -2])
