"""A model's linear head, fitted again to a new domain's images."""

import numpy as np
from numpy.typing import NDArray

from cas_core.metrics.second_opinion import Floats, View


def refit(view: View, opinion: Floats, labels: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """Weight [c, d] and bias [c]. `labels` [n] is -1 where an image has none."""
    return view.weight, view.bias + view.weight @ (view.source.mean(0) - view.target.mean(0))
