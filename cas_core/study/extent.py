"""How much an effect table holds, remembered apart from the table, which may be huge."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.spec.names import Effect
from cas_core.study import memo
from cas_core.study.learner import Learner


class Extent(NamedTuple):
    images: NDArray[np.int64]  # of each class
    k_max: int | None
    widest: int  # the most units that a site has of one kind


def extent(learner: Learner, domain: str, effect: Effect) -> Extent:
    def read() -> Extent:
        table = learner.table(domain, effect)
        return Extent(table.counts.sum(axis=0), table.k_max, max(x.width for x in table.layers))

    return memo.remember(("extent", learner.find("effects", domain, effect)), read)
