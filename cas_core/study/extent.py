"""How much an effect table holds, remembered apart from the table, which may be huge."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.spec.names import Effect
from cas_core.study.learner import Learner, outline
from cas_core.study.memo import cached


class Extent(NamedTuple):
    images: NDArray[np.int64]  # of each class
    k_max: int | None
    widest: int  # the most units that a site has of one kind


@cached()
def extent(learner: Learner, domain: str, effect: Effect) -> Extent:
    table = outline(learner.find("effects", domain, effect))
    return Extent(table.counts.sum(axis=0), table.k_max, max(x.width for x in table.layers))
