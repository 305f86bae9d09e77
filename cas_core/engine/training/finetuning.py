"""Two guards against a fine-tuning that spoils pretrained features.

- LP-FT (Kumar et al., arXiv 2202.10054) fits the head on the frozen features first. A random head
  would send large, meaningless gradients into the backbone.
- WiSE-FT (Wortsman et al., arXiv 2109.01903) ends on a blend of the starting and the tuned weights.
"""

import numpy as np
import torch
from torch import Tensor

from cas_core.engine.extraction.passes import measuring
from cas_core.engine.networks.network import Network
from cas_core.engine.networks.readout import classifier
from cas_core.engine.training.batches import TrainingData

_MOST_FITTED = 2048  # images of one domain; the fine-tuning that follows sees the rest


def fit_head(network: Network, data: TrainingData, balance: bool) -> None:
    """Set the head to the logistic regression of the training labels on the frozen features."""
    from sklearn.linear_model import LogisticRegression  # a second, which few workers need to pay

    rows = data.training.reset_index(drop=True)
    by_id = rows[rows["y"] >= 0].sort_values("id", kind="stable")
    sample = by_id.groupby("domain").head(_MOST_FITTED).sort_index()
    if sample["y"].nunique() < 2:
        return
    with measuring(network):
        feed = data.images.feed(rows, network.backbone)
        features = feed.apply(network.features, data.images.batch_size, sample.index).cpu().numpy()
        regression = LogisticRegression(max_iter=1000, class_weight="balanced" if balance else None)
        regression.fit(features.astype(np.float64), sample["y"])
        fitted = classifier(torch.tensor(regression.coef_), torch.tensor(regression.intercept_))
        present = regression.classes_.tolist()  # a class without images keeps its random row
        network.head.weight[present] = fitted.weight.to(network.head.weight)
        network.head.bias[present] = fitted.bias.to(network.head.bias)


def blend(start: dict[str, Tensor], tuned: dict[str, Tensor], share: float) -> dict[str, Tensor]:
    """Return the tuned weights, moved back towards the start by `share` of the way."""
    return {
        name: torch.lerp(weight, start[name], share) if weight.is_floating_point() else weight
        for name, weight in tuned.items()
    }
