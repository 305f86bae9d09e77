"""Scores that users add: `register_score`, and what such a score may see of one model."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.circuits.similarity import circuits_of, similarity_matrix
from cas_core.errors import CasError, Undefined
from cas_core.ranking.scores import SCORES, Score, Scoring
from cas_core.ranking.table import COLUMNS
from cas_core.settings.measurements import Setting
from cas_core.settings.names import choose
from cas_core.study.learner import Learner
from cas_core.study.memo import cached

if TYPE_CHECKING:
    import networkx as nx

_COLUMNS = {*COLUMNS, "accuracy", "balanced_accuracy"}


class ModelView:
    """One model as a user's score sees it. Everything that it returns is a copy.

    Rows are in the order of the images' hashes, which says nothing of their classes.
    """

    def __init__(self, learner: Learner, setting: Setting, target: str | None) -> None:
        self._learner, self._setting, self._target = learner, setting, target
        self.id, self.classes, self.sources = learner.id, learner.classes, learner.fold.sources

    @property
    def target(self) -> str:
        """The held-out domain, for a score that was registered with `needs_target`."""
        if self._target is None:
            raise CasError("to see the held-out domain, register it with needs_target=True")
        return self._target

    def logits(self, domain: str) -> NDArray[np.float32]:
        """Return the model's logits [n, c] on a domain."""
        return self._learner.predictions(self._seen(domain)).logits[self._rows(domain)]

    def features(self, domain: str) -> NDArray[np.float32]:
        """Return what its last layer reads [n, d] of a domain's images."""
        ids = self._learner.predictions(self._seen(domain)).ids[self._rows(domain)]
        return self._learner.features(domain).of(ids)

    def labels(self, source: str) -> NDArray[np.int64]:
        """Return the labels [n] of a source's validation images."""
        return self._learner.predictions(self._source(source)).labels[self._rows(source)]

    def matrix(self, first: str, second: str) -> pd.DataFrame:
        """Return S between two sources."""
        matrix = similarity_matrix(
            self._learner, self._source(first), self._source(second), self._setting
        )
        return pd.DataFrame(matrix, list(self.classes), list(self.classes), copy=True)

    def circuit(self, source: str, class_name: str) -> "nx.DiGraph":
        """Return one class's circuit in a source."""
        from cas_core.circuits.graph import circuit_graph

        index = self.classes.index(choose("class", class_name, self.classes))
        return circuit_graph(circuits_of(self._learner, self._source(source), self._setting), index)

    def _rows(self, domain: str) -> NDArray[np.intp]:
        """Return the order of a domain's images, without a source's unlabelled ones."""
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


Function = TypeVar("Function", bound=Callable[[ModelView], float])


def register_score(
    name: str, *, label: str | None = None, needs_target: bool = False
) -> Callable[[Function], Function]:
    """Add a score, for `cas rank --by NAME` and the back-test. Decorate a function with it.

    The function takes one model and returns a number, higher for a better model, or NaN where it
    has none. The model has `id`, `classes` and `sources`, and these methods:

    - `logits(domain)` [n, c], `features(domain)` [n, d] and `labels(source)` [n]: NumPy arrays
      over a source's validation images. Labels are positions in `classes`;
    - `matrix(source, source)`: S as a `pandas.DataFrame`, at the chosen K, ε and kernel;
    - `circuit(source, class_name)`: a `networkx.DiGraph`, as `Study.circuit` gives it.

    Parameters
    ----------
    name : str
        Lower-case letters, digits and underscores.
    label : str, optional
        What pages call it. By default, the name.
    needs_target : bool, default False
        Lets it read the logits and features of the held-out domain, `model.target`, and marks it so
        in every table. No score sees that domain's labels.

    Examples
    --------
    >>> @register_score("top_logit", label="Top logit")
    ... def top_logit(model):
    ...     return np.mean([model.logits(source).max(axis=1).mean() for source in model.sources])
    >>> open_study("demo").ranking(by="top_logit")
    """
    SCORES.check_name(name)
    if name in _COLUMNS:
        raise CasError(f"{name!r} is a column beside the scores. Give the score another name.")

    def register(function: Function) -> Function:
        SCORES.register(name, Score(label or name, partial(_measure, name), needs_target), function)
        return function

    return register


def _measure(name: str, learner: Learner, scoring: Scoring) -> float:
    target = scoring.target if SCORES[name].needs_target else None
    return _value(name, learner, scoring.setting, target)


@cached()
def _value(name: str, learner: Learner, setting: Setting, target: str | None) -> float:
    learner.find("predictions", learner.fold.sources[0])  # an untrained model is no fault of its
    plugin = SCORES.plugins[name]
    with plugin.blamed():
        value = float(plugin.code(ModelView(learner, setting, target)))
    if not math.isfinite(value):
        raise Undefined(f"{plugin.title} gave {value}.")
    return value
