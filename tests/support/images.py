"""A tiny, learnable data set: a shape for each class, and a style for each domain."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image

# Masks over coordinates from -1 to 1. Later classes repeat them in a finer and finer grid.
SHAPES = (
    lambda x, y: (abs(x) < 0.8) & (abs(y) < 0.18),
    lambda x, y: np.hypot(x, y) < 0.38,
    lambda x, y: abs(np.hypot(x, y) - 0.68) < 0.13,
    lambda x, y: (abs(x) < 0.18) & (abs(y) < 0.8),
    lambda x, y: (abs(abs(x) - abs(y)) < 0.2) & (abs(x) < 0.75),
    lambda x, y: (y < 0.6) & (y > 2 * abs(x) - 0.8),
    lambda x, y: np.hypot(abs(x) - 0.55, abs(y) - 0.55) < 0.22,
)


def write_shapes(
    folder, domains=("a", "b", "c"), classes=("bar", "dot", "ring"), per_class=12, size=32, seed=0
):
    """Write `folder/domain/class/000.png` and so on, all different, and return the folder."""
    for style, domain in enumerate(domains):
        for shape, name in enumerate(classes):
            target = Path(folder, domain, name)
            target.mkdir(parents=True, exist_ok=True)
            for number in range(per_class):
                random = np.random.default_rng([seed, style, shape, number])
                pixels = _paint(_mask(shape, size, random), style, random)
                Image.fromarray(pixels).save(target / f"{number:03}.png", compress_level=0)
    return Path(folder)


def _mask(shape, size, random):
    grid = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    y, x = grid * random.uniform(0.9, 1.15) + random.uniform(-0.12, 0.12, (2, 1, 1))
    repeats, kind = divmod(shape, len(SHAPES))
    x, y = (((axis + 1) * (repeats + 1)) % 2 - 1 for axis in (x, y))
    return SHAPES[kind](x, y)


def _paint(mask, style, random):
    hue = style * 0.38 % 1
    ink, paper = colorsys.hsv_to_rgb(hue, 0.35, 0.95), colorsys.hsv_to_rgb(1 - hue, 0.6, 0.3)
    picture = np.where(mask[..., None], ink, paper)
    picture += random.normal(0, 0.02 + 0.02 * (style % 3), picture.shape)
    return (picture.clip(0, 1) * 255).astype(np.uint8)


def write_with_copies(folder):
    """Shapes, and a picture that lies in `a` and, resized, in `c`; `b` repeats a file of `c`."""
    write_shapes(folder, per_class=6, size=16)
    blots = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
    picture = Image.fromarray(blots).resize((160, 160), Image.Resampling.BICUBIC)
    picture.save(folder / "a/bar/original.png")
    picture.resize((90, 70)).save(folder / "c/bar/small.jpg")
    (folder / "b/dot/again.png").write_bytes((folder / "c/dot/000.png").read_bytes())
    return folder
