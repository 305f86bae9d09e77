"""Built-in changes of style, at a strength from 0 (none) to 1.

An image's change depends on its id alone: never on its batch, and on the strength only in degree.
"""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cas_core.settings.measurements import Shift

Pixels = NDArray[np.uint8]
GreyLevels = NDArray[np.floating]

_MOST_BLUR = 0.04  # the Gaussian's deviation, as a share of the image's side
_MOST_NOISE = 80  # the deviation, in grey levels
# Under `mixed` an image's id picks one of these, at this share of the strength.
_MIXED = (("edges", 1.0), ("amplitude", 0.75), ("blur", 0.5), ("noise", 0.5))


def apply_shift(pixels: Pixels, ids: Iterable[int], shift: Shift) -> Pixels:
    """Return shifted copies of images, which are given as [image, height, width, 3]."""
    shifted = pixels.copy()
    if shift.strength == 0:
        return shifted
    for image, image_id in zip(shifted, ids, strict=True):
        random = np.random.default_rng(int(image_id))
        kind, share = _MIXED[image_id % len(_MIXED)] if shift.kind == "mixed" else (shift.kind, 1)
        image[:] = _SHIFTS[kind](image, share * shift.strength, random).round().clip(0, 255)
    return shifted


def _amplitude(image: Pixels, strength: float, random: Generator) -> GreyLevels:
    """Keep the Fourier phase, and mix the amplitude with that of a random 1/f texture."""
    height, width, _ = image.shape
    spectrum = np.fft.rfft2(image, axes=(0, 1))
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequency[0, 0] = np.inf
    falloff = frequency ** -random.uniform(0.8, 1.4)
    grain = np.fft.rfft2(random.normal(size=(height, width))) * falloff
    grain /= np.fft.irfft2(grain, (height, width)).std()
    contrast = random.uniform(30, 70) * random.uniform(0.85, 1.15, 3)
    brightness = random.uniform(80, 175) + random.uniform(-25, 25, 3)
    texture = np.abs(grain)[..., None] * contrast
    texture[0, 0] = brightness * height * width
    amplitude = (1 - strength) * np.abs(spectrum) + strength * texture
    return np.fft.irfft2(amplitude * np.exp(1j * np.angle(spectrum)), (height, width), axes=(0, 1))


def _blur(image: Pixels, strength: float, random: Generator) -> GreyLevels:
    blur = ImageFilter.GaussianBlur(strength * _MOST_BLUR * min(image.shape[:2]))
    return np.asarray(Image.fromarray(image).filter(blur), np.float32)


def _noise(image: Pixels, strength: float, random: Generator) -> GreyLevels:
    return image + strength * _MOST_NOISE * random.normal(size=image.shape)


def _edges(image: Pixels, strength: float, random: Generator) -> GreyLevels:
    """Fade into a sketch: dark lines on white, where the colour changes most."""
    slope = np.hypot(*np.gradient(image.astype(np.float32), axis=(0, 1))).max(axis=2, keepdims=True)
    # The floor keeps the grain of a plain image from becoming lines.
    lines = (slope / max(np.quantile(slope, 0.98), 16)).clip(max=1)
    return (1 - strength) * image + strength * 255 * (1 - lines)


_SHIFTS: dict[str, Callable[[Pixels, float, Generator], GreyLevels]] = {
    "amplitude": _amplitude,
    "blur": _blur,
    "noise": _noise,
    "edges": _edges,
}
