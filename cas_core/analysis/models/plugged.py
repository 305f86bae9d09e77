"""A user's score: a function of one model."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from cas_core.analysis.models import ranking
from cas_core.analysis.models.scores import SCORES, Score, Scoring
from cas_core.analysis.models.view import ModelView
from cas_core.errors import CasError, Undefined
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner
from cas_core.study.memo import cached

Function = TypeVar("Function", bound=Callable[[ModelView], float])

_COLUMNS = {*ranking.COLUMNS, "label", "accuracy", "balanced_accuracy"}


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
