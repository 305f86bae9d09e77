"""Images under their attention maps, as a grid in HTML that needs no other file, or as a file."""

import base64
import io
from collections.abc import Sequence
from functools import cache
from html import escape
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageOps

from cas_core.data.shifts import Pixels
from cas_core.figures.theme import VERMILION
from cas_core.metrics.attention import Values, resampled

STYLE = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")

OPACITY = 0.6  # of a map, unless the user sets another
_SIDE = 192
# Lightness rises with the evidence either way, so a map reads on any image and to any eye.
_RAMP = {
    -1.0: "#9be3ff",
    -0.5: "#2a7fd4",
    0.0: "#0b0d1c",
    0.3: "#5d1a6e",
    0.55: "#c43c4e",
    0.8: "#f98e1b",
    1.0: "#fdf08a",
}


class Heading(NamedTuple):
    title: str
    detail: str
    hint: str = ""


class Tile(NamedTuple):
    pixels: Pixels
    caption: str
    value: str = ""
    heat: Values | None = None  # from −1, against the class, to 1
    wrong: bool = False
    hint: str = ""


class Block(NamedTuple):
    headings: Sequence[Heading]
    rows: Sequence[Sequence[Tile]]


def painted(tile: Tile, opacity: float) -> Image.Image:
    """The image loses its own colours as the map gains, so that neither is taken for the other."""
    image = Image.fromarray(tile.pixels).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    if tile.heat is None:
        return image
    heat = Image.fromarray((127 * (resampled(tile.heat, _SIDE) + 1)).round().astype(np.uint8))
    heat.putpalette(_palette())
    faded = Image.blend(
        image, ImageOps.autocontrast(image.convert("L"), 1).convert("RGB"), min(2 * opacity, 1)
    )
    return Image.blend(faded, heat.convert("RGB"), opacity)


def picture_url(pixels: Pixels, heat: Values | None = None, opacity: float = 0) -> str:
    content = io.BytesIO()
    painted(Tile(pixels, "", heat=heat), opacity).save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def grid_html(blocks: Sequence[Block], opacity: float) -> str:
    """Needs `STYLE`. All text is escaped."""
    parts = []
    for headings, rows in blocks:
        cells = [*map(_heading, headings), *(_tile(tile, opacity) for row in rows for tile in row)]
        parts.append(f'<div style="--columns:{len(headings)}">{"".join(cells)}</div>')
    height = max(len(block.rows) for block in blocks)
    return f'<div class="cas-maps" style="--rows:{height}">{"".join(parts)}</div>'


def legend_html(signed: bool) -> str:
    """Needs `STYLE`. A whole network's map has no negative side."""
    low = -1 if signed else 0
    stops = (f"{colour} {(at - low) / (1 - low):.0%}" for at, colour in _RAMP.items() if at >= low)
    ramp = f'<i style="background:linear-gradient(90deg,{",".join(stops)})"></i>'
    ends = ("against", "in favour") if signed else ("none", "strong")
    return f'<span class="cas-ramp">{ramp.join(ends)}</span>'


def grid_file(blocks: Sequence[Block], opacity: float, form: str) -> bytes:
    from matplotlib.figure import Figure

    height = max(len(block.rows) for block in blocks)
    figure = Figure((1.5 * sum(len(block.headings) for block in blocks), 1.7 * height + 0.5))
    figure.set_layout_engine("constrained")
    text = {"parse_math": False, "fontsize": 9}
    for part, block in zip(
        figure.subfigures(1, len(blocks), squeeze=False)[0], blocks, strict=True
    ):
        axes = part.subplots(height, len(block.headings), squeeze=False)
        for axis, heading in zip(axes[0], block.headings, strict=True):
            axis.set_title(f"{heading.title.replace(' · ', chr(10))}\n{heading.detail}", **text)
        for axis in axes.flat:
            axis.set(xticks=[], yticks=[], frame_on=False)
        for axis, tile in zip(axes.flat, (t for row in block.rows for t in row), strict=False):
            axis.imshow(painted(tile, opacity))
            caption = f"{'× ' * tile.wrong}{tile.caption} {tile.value}"
            axis.set_xlabel(caption, color=VERMILION if tile.wrong else "black", **text)
    content = io.BytesIO()
    figure.savefig(content, format=form, dpi=140)
    return content.getvalue()


@cache
def _palette() -> bytes:
    stops = np.array([ImageColor.getrgb(colour) for colour in _RAMP.values()])
    channels = [np.interp(np.linspace(-1, 1, 255), list(_RAMP), channel) for channel in stops.T]
    return np.transpose(channels).astype(np.uint8).tobytes()


def _heading(heading: Heading) -> str:
    title, detail, hint = map(escape, heading)
    return f'<header title="{hint}"><b>{title}</b><span>{detail}</span></header>'


def _tile(tile: Tile, opacity: float) -> str:
    source = picture_url(tile.pixels, tile.heat, opacity)
    hint = escape(f"{tile.caption} {tile.value}{', wrong' * tile.wrong}. {tile.hint}".strip())
    return (
        f'<figure class="{"wrong" * tile.wrong}"><img src="{source}" alt="{hint}" tabindex="0">'
        f'<figcaption title="{hint}"><span>{escape(tile.caption)}</span>{escape(tile.value)}'
        "</figcaption></figure>"
    )
