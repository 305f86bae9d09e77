"""From a decoded picture to the square of pixels that a model sees."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cas_core.settings.models import Preprocessing


def preprocess(image: Image.Image, preprocessing: Preprocessing) -> NDArray[np.uint8]:
    """Return the square that a model sees, as [size, size, 3]."""
    square = (preprocessing.size, preprocessing.size)
    resize = ImageOps.fit if preprocessing.crop else Image.Image.resize
    return np.array(resize(image, square, Image.Resampling.BILINEAR))
