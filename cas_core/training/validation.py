"""How a network in training does on its sources' validation images."""

import pandas as pd
from torch import Tensor

from cas_core.models.network import Network
from cas_core.spec.learner import LearnerSpec
from cas_core.training.batches import TrainingData
from cas_core.training.correlation import correlation, mean_squared_off_diagonal
from cas_core.training.precision import mixed_precision

_MOST_PER_DOMAIN = 2048


class Validation:
    def __init__(self, spec: LearnerSpec, network: Network, data: TrainingData) -> None:
        self._network, self._batch_size = network, data.images.batch_size
        self._recipe = spec.recipe
        self._strata = ["domain", "y"] if spec.recipe.balance_classes else ["domain"]
        rows = data.validation.reset_index(drop=True)
        self._feed = data.images.feed(rows, network.backbone)
        # The lowest ids are a fair sample, and lie in the first shards.
        by_id = rows[rows["y"] >= 0].sort_values("id", kind="stable")
        self._rows = by_id.groupby("domain").head(_MOST_PER_DOMAIN).sort_index()

    def __len__(self) -> int:
        return len(self._rows)

    def measure(self) -> dict[str, float]:
        """Accuracy as a mean over domains, and over classes too where training balances them."""
        network, rows = self._network.eval(), self._rows
        features = self._feed.apply(self._features, self._batch_size, rows.index)
        predicted = network.head(features).argmax(1).cpu().numpy()
        correct = pd.Series(predicted == rows["y"], rows.index)
        by_stratum = correct.groupby([rows[column] for column in self._strata]).mean()
        return {
            "validation_accuracy": float(by_stratum.groupby("domain").mean().mean()),
            "feature_dependence": float(mean_squared_off_diagonal(correlation(features, features))),
        }

    def _features(self, inputs: Tensor) -> Tensor:
        with mixed_precision(inputs.device, self._recipe):
            return self._network.features(inputs).float()
