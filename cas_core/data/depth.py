"""From images of more than eight bits to the eight that a model takes.

A window gives the values of black and white. `AUTO` takes each image's own smallest and largest,
so that no image depends on another, and none in training on a held-out one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from cas_core.spec.dataset import AUTO, FULL

_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


@dataclass(frozen=True, eq=False)
class Deep:
    values: NDArray[np.floating]  # [h, w] or [h, w, 3]; NaN where there is no value
    full: Image.Image | None = None  # under `FULL`, where the type has a range
    inverted: bool = False  # the least value is white
    clear: Image.Image | None = None  # how opaque each pixel is

    def in_eight_bits(self, window: str) -> Image.Image:
        finite = self.values[np.isfinite(self.values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        if window not in (AUTO, FULL):
            low, high = map(float, window.split(","))
        elif self.full and (window == FULL or low == high):
            return self.full
        shares = ((self.values - low) / (high - low or 1)).clip(0, 1)
        shares = np.nan_to_num(1 - shares if self.inverted else shares)
        image = Image.fromarray((255 * shares).round().astype(np.uint8))
        if self.clear:
            image.putalpha(self.clear)
        return image


def deep_grey(image: Image.Image) -> Deep:
    """Of Pillow's modes I and F, which its own conversion would clip to white."""
    stored = np.asarray(image)
    values = np.nan_to_num(stored)
    white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
    with np.errstate(over="ignore"):
        grey = (values.astype(np.float32) * (255 / white)).clip(0, 255).round().astype(np.uint8)
    clear = None
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
        clear = Image.fromarray(values != image.info["transparency"]).convert("L")
    return Deep(stored.astype(np.float64), Image.fromarray(grey), clear=clear)


def has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Ask before its pixels are loaded."""
    modes = {_raw_mode(tile.args) for tile in image.tile}
    return len(modes) == 1 and modes.pop()[:-1] in ("RGB;16", "RGBA;16", "RGBX;16")


def deep_colour(
    image: ImageFile.ImageFile, again: ImageFile.ImageFile, load: Callable[[Image.Image], object]
) -> Deep:
    """Pillow keeps only each colour's high byte. Told the other byte order, it keeps the low."""
    mode = _raw_mode(again.tile[0].args)
    swapped = mode[:-1] + _OTHER_BYTE[mode[-1]]
    again.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in again.tile
    ]
    load(image)
    load(again)
    high, low = (np.asarray(each, np.float32)[..., :3] for each in (image, again))
    return Deep(256 * high + low, image, clear=image.getchannel("A") if "A" in image.mode else None)


def window_note(count: int, window: str) -> str:
    rule = {
        AUTO: "Each is stretched from its own smallest value to its largest",
        FULL: "Each is scaled over the whole range of its type, so one of twelve bits is dark",
    }.get(window, "In each, {} is black and {} is white".format(*window.partition(",")[::2]))
    other = (
        "LOW,HIGH sets one scale for all" if window == AUTO else f"{AUTO} stretches each instead"
    )
    images = "1 image has" if count == 1 else f"{count:,} images have"
    return f"{images} more than 8 bits. {rule}; --window {other}."


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
