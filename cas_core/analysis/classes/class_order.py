"""Which classes a similarity map shows, and in which order."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from cas_core.analysis.classes.drift import Drift, drift_views
from cas_core.errors import Undefined
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner, Matrix


def _both_ways(drift: Drift) -> Matrix:
    """The higher of each pair's two cells, and 0 for a class with itself or with no images."""
    alike = np.nan_to_num(np.fmax(drift.matrix, drift.matrix.T))
    np.fill_diagonal(alike, 0)
    return alike


def _by_clustering(drift: Drift) -> list[int]:
    from scipy.cluster.hierarchy import leaves_list, linkage

    alike = _both_ways(drift)
    distances = (1 - alike[np.triu_indices(len(alike), 1)]).clip(0)
    return leaves_list(linkage(distances, "average")).tolist()


ORDERS: dict[str, Callable[[Drift], list[int]]] = {
    "By name": lambda drift: list(range(len(drift.matrix))),
    "By drift": lambda drift: drift.order.tolist(),
    "Clustered": _by_clustering,
}


def notable(drift: Drift, count: int, always: Sequence[int] = ()) -> set[int]:
    """`count` classes: the most drifting, and up to half from the most entangled pairs."""
    pairs = drift.class_pairs.query("entangled").head(count // 4)
    wanted = [*always, *pairs[["row", "column"]].to_numpy().ravel().tolist(), *drift.order.tolist()]
    return set(list(dict.fromkeys(wanted))[:count])


def featured(learner: Learner, setting: Setting, first: Sequence[int], count: int) -> list[int]:
    """Up to `count` classes: these `first`, then those that drift most, and never none."""
    classes = list(first)
    with suppress(Undefined):
        classes += drift_views(learner, setting)[0].order.tolist()
    return list(dict.fromkeys(classes))[:count] or [0]


def matching(drift: Drift, text: str, count: int) -> set[int]:
    """The classes whose names hold `text`, filled up to `count` with those most like them."""
    names = drift.learner.classes
    found = [i for i, name in enumerate(names) if text.strip().casefold() in name.casefold()]
    if not found:
        return set()
    nearest = np.argsort(-_both_ways(drift)[found].max(axis=0), kind="stable").tolist()
    return set(list(dict.fromkeys(found + nearest))[: max(count, len(found))])
