"""When an effect table's groups of images can stand in for fresh images."""

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.table import BeyondTable, EffectTable
from cas_core.errors import Undefined

FEWEST_IMAGES = 8


def require_groups(table: EffectTable, k: int) -> None:
    """Raise `Undefined` unless each subset of the images is free to choose its own top K."""
    if len(table.counts) < 2:
        raise Undefined("Noise cannot be measured: the images were measured as a single group.")
    if table.k_max is not None and 2 * k > table.k_max:
        raise BeyondTable(
            f"Noise can be measured up to K = {table.k_max // 2}, half of the {table.k_max} units "
            "a site that were stored."
        )


def enough_images(table: EffectTable) -> NDArray[np.bool_]:
    return table.counts.sum(axis=0) >= FEWEST_IMAGES
