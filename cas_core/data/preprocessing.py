"""From a decoded picture to the square of pixels that a model sees.

timm, torchvision and transformers all evaluate in the same two steps:

1. Resize the picture so that its shorter side, or each side, is `size / crop_share` pixels.
2. Cut out the central square of `size` pixels.

Each rounds to whole pixels in its own way. A shift by one pixel changes some answers, so an added
model gets its own library's rounding. A model that was trained here needs none.
"""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cas_core.settings.models import Preprocessing

# A thinner strip would fill the memory if all of it were enlarged before the crop.
_WIDEST_ASPECT = 32


def preprocess(image: Image.Image, preprocessing: Preprocessing) -> NDArray[np.uint8]:
    """Return the square that a model sees, as [size, size, 3]."""
    size, method = preprocessing.size, Image.Resampling[preprocessing.filter.upper()]
    if preprocessing.rounding == "none" or max(image.size) > _WIDEST_ASPECT * min(image.size):
        return np.array(image.resize((size, size), method, box=_view(image, preprocessing)))
    width, height = (_resized(side, min(image.size), preprocessing) for side in image.size)
    if preprocessing.rounding in ("timm", "torchvision"):
        left, top = round((width - size) / 2), round((height - size) / 2)
    else:
        left, top = (width - size) // 2, (height - size) // 2
    resized = image.resize((width, height), method)
    return np.array(resized.crop((left, top, left + size, top + size)))


def resized_side(preprocessing: Preprocessing) -> int:
    """Return the length that a library gives the picture's shorter side before it crops."""
    exact = preprocessing.size / preprocessing.crop_share
    return math.floor(exact) if preprocessing.rounding == "timm" else round(exact)


def _resized(side: int, shortest: int, preprocessing: Preprocessing) -> int:
    target = resized_side(preprocessing)
    if not preprocessing.crop:
        return target
    if preprocessing.rounding == "paddle":
        return round(side * (target / shortest))
    return int(target * side / shortest)


def _view(image: Image.Image, preprocessing: Preprocessing) -> tuple[float, float, float, float]:
    """Return the box of the picture that the model sees, in fractions of pixels."""
    width, height = image.size
    seen = (min(image.size),) * 2 if preprocessing.crop else image.size
    left = (width - seen[0] * preprocessing.crop_share) / 2
    top = (height - seen[1] * preprocessing.crop_share) / 2
    return left, top, width - left, height - top
