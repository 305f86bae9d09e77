"""What a user's score may see of one model."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.errors import CasError
from cas_core.spec.measure import Setting
from cas_core.spec.names import choose
from cas_core.study.learner import Learner

if TYPE_CHECKING:
    import networkx as nx


class ModelView:
    """All of it is public, and `register_score` describes it. Everything returned is a copy.

    Rows are in the order of the images' hashes, which says nothing of their classes.
    """

    def __init__(self, learner: Learner, setting: Setting, target: str | None) -> None:
        self._learner, self._setting, self._target = learner, setting, target
        self.id, self.classes, self.sources = learner.id, learner.classes, learner.fold.sources

    @property
    def target(self) -> str:
        if self._target is None:
            raise CasError("to see the held-out domain, register it with needs_target=True")
        return self._target

    def logits(self, domain: str) -> NDArray[np.float32]:
        return self._learner.predictions(self._seen(domain)).logits[self._rows(domain)]

    def features(self, domain: str) -> NDArray[np.float32]:
        ids = self._learner.predictions(self._seen(domain)).ids[self._rows(domain)]
        return self._learner.features(domain).of(ids)

    def labels(self, source: str) -> NDArray[np.int64]:
        return self._learner.predictions(self._source(source)).labels[self._rows(source)]

    def matrix(self, first: str, second: str) -> pd.DataFrame:
        matrix = self._learner.matrix(self._source(first), self._source(second), self._setting)
        return pd.DataFrame(matrix, list(self.classes), list(self.classes), copy=True)

    def circuit(self, source: str, class_name: str) -> "nx.DiGraph":
        from cas_core.circuits.graph import circuit_graph

        index = self.classes.index(choose("class", class_name, self.classes))
        return circuit_graph(self._learner.circuits(self._source(source), self._setting), index)

    def _rows(self, domain: str) -> NDArray[np.intp]:
        """A source's images without a label are left out."""
        found = self._learner.predictions(domain)
        order = np.argsort(found.ids, kind="stable")
        return order[found.labels[order] >= 0] if domain in self.sources else order

    def _source(self, domain: str) -> str:
        if domain not in self.sources:
            raise CasError(f"{domain!r} is no source, so its labels and circuits are hidden")
        return domain

    def _seen(self, domain: str) -> str:
        if domain not in self.sources and domain != self.target:
            raise CasError(f"{domain!r} is neither a source nor the held-out domain")
        return domain
