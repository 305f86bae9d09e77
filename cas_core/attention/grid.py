"""Images under their attention maps, as a grid in HTML that needs no other file.

A grid is a row of blocks. A block has a heading over each column, and rows of tiles.
"""

from collections.abc import Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageOps

from cas_core.attention.columns import Column
from cas_core.attention.maps import Cell, MapSheet, resampled
from cas_core.data.shifts import Pixels
from cas_core.display.text import Markup, markup, render
from cas_core.display.theme import jpeg_url
from cas_core.settings.tasks import Values
from cas_core.study.pictures import SHOWN_SIDE, Picture, jpeg, resized, shown_pixels

GRID_STYLE = Path(__file__).with_name("map_grid.css").read_text(encoding="utf-8")
OPACITY = 0.6  # of a map, unless the user sets another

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
# What fits across a page of 1280 px.
_TILES_ACROSS = 10
_MOST_BLOCKS = 4


class Heading(NamedTuple):
    """The words over a column."""

    title: str
    detail: str
    hint: str = ""


class Tile(NamedTuple):
    """A picture with the words under it, and perhaps a map on it."""

    pixels: Pixels
    caption: str
    value: str = ""
    heat: Values | None = None  # from −1, against the class, to 1
    wrong: bool = False
    hint: str = ""


class Block(NamedTuple):
    """Rows of tiles under one row of headings."""

    headings: Sequence[Heading]
    rows: Sequence[Sequence[Tile]]


def painted(pixels: Pixels, heat: Values | None, opacity: float) -> Image.Image:
    """Return a picture under its map.

    The picture loses its own colours as the map gains, so that neither is taken for the other.
    """
    image = resized(pixels, SHOWN_SIDE)
    if heat is None:
        return image
    levels = 127 * (resampled(heat, SHOWN_SIDE) + 1)
    colours = Image.fromarray(levels.round().astype(np.uint8))
    colours.putpalette(_palette())
    grey = ImageOps.autocontrast(image.convert("L"), 1).convert("RGB")
    faded = Image.blend(image, grey, min(2 * opacity, 1))
    return Image.blend(faded, colours.convert("RGB"), opacity)


@cache
def _palette() -> bytes:
    stops = np.array([ImageColor.getrgb(colour) for colour in _RAMP.values()])
    channels = [np.interp(np.linspace(-1, 1, 255), list(_RAMP), channel) for channel in stops.T]
    return np.transpose(channels).astype(np.uint8).tobytes()


def picture_url(pixels: Pixels, heat: Values | None = None, opacity: float = 0) -> str:
    """Return a `painted` picture as a URL that holds it."""
    return jpeg_url(jpeg(painted(pixels, heat, opacity)))


def grid_html(blocks: Sequence[Block], opacity: float) -> Markup:
    """Return the blocks as HTML, which needs `GRID_STYLE`."""
    rows = [len(block.rows) for block in blocks]
    fit_across = sum(len(block.headings) for block in blocks) <= _TILES_ACROSS
    return render(
        "map_grid.html",
        blocks=blocks,
        height=max(rows) if fit_across else sum(rows),
        url_of=lambda tile: picture_url(tile.pixels, tile.heat, opacity),
    )


def legend_html(signed: bool) -> Markup:
    """Return the colour ramp as HTML, which needs `GRID_STYLE`. Only units' maps are `signed`."""
    low = -1 if signed else 0
    stops = (f"{colour} {(at - low) / (1 - low):.0%}" for at, colour in _RAMP.items() if at >= low)
    weak, strong = ("against", "in favour") if signed else ("none", "strong")
    return markup(
        '<span class="cas-ramp">{}<i style="background:linear-gradient(90deg,{})"></i>{}</span>',
        weak,
        ",".join(stops),
        strong,
    )


def sheet_blocks(sheet: MapSheet) -> list[Block]:
    """Return a block for each domain. A single domain is split into as many as fit across."""
    learner = sheet.columns[0].learner
    shown = shown_pixels(sheet.pictures, learner)
    originals = [
        _plain_tile(picture, pixels, learner.classes)
        for picture, pixels in zip(sheet.pictures, shown, strict=True)
    ]
    maps = [column_tiles(sheet, number) for number in range(len(sheet.columns))]
    rows = list(zip(originals, *maps, strict=True))
    headings = [_column_heading(column) for column in sheet.columns]
    return [
        Block([_domain_heading(sheet, numbers[0]), *headings], [rows[each] for each in numbers])
        for numbers in _rows_by_block(sheet)
    ]


def column_tiles(sheet: MapSheet, number: int) -> list[Tile]:
    """Return a tile for each picture in one column of a sheet."""
    column, cells = sheet.columns[number], sheet.cells[number]
    shown = shown_pixels(sheet.pictures, column.learner)
    tiles = [
        _map_tile(cell, picture, pixels, column.learner.classes)
        for cell, picture, pixels in zip(cells, sheet.pictures, shown, strict=True)
    ]
    if column.unit is None:
        return tiles
    # One scale for the column, or a unit that is all but silent would look as busy as any.
    peak = max(np.abs(cell.map).max() for cell in cells) or 1
    return [
        tile._replace(heat=cell.map / peak, caption="effect", value=f"{effect:+.2g}", wrong=False)
        for tile, cell, effect in zip(tiles, cells, sheet.effects(number), strict=True)
    ]


def mix_block(plain: MapSheet, mixed: MapSheet, row: int, partner: Picture, share: float) -> Block:
    """Return one picture, its partner and their mix, and each column's map of it and of the mix."""
    picture, learner = plain.pictures[row], plain.columns[0].learner
    original, style = shown_pixels([picture, partner], learner)
    mix = mixed.cells[0][row].pixels
    headings = [
        Heading("Image", "yours" if picture.uploaded else picture.domain),
        Heading("Partner", partner.domain),
        Heading("Mix", f"λ = {share:g}"),
    ]
    tiles = [
        _plain_tile(picture, original, learner.classes),
        _plain_tile(partner, style, learner.classes),
        _plain_tile(picture, mix, learner.classes),
    ]
    for number, moved in enumerate(mixed.moved_from(plain)[:, row]):
        title = plain.columns[number].title
        headings += [
            Heading(title, "on the image"),
            Heading(title, f"on the mix: {moved:.0%} moved"),
        ]
        tiles += [
            _map_tile(plain.cells[number][row], picture, original, learner.classes),
            _map_tile(mixed.cells[number][row], picture, mix, learner.classes),
        ]
    return Block(headings, [tiles])


def _plain_tile(picture: Picture, pixels: Pixels, classes: Sequence[str]) -> Tile:
    caption = picture.name if picture.label is None else classes[picture.label]
    return Tile(pixels, caption, hint=picture.name)


def _map_tile(cell: Cell, picture: Picture, pixels: Pixels, classes: Sequence[str]) -> Tile:
    """Return the map at its own scale, over the prediction and its confidence."""
    predicted = int(cell.probabilities.argmax())
    peak = np.abs(cell.map).max()
    hint = f"Map of {classes[cell.explained]}, at {cell.probabilities[cell.explained]:.0%}."
    return Tile(
        pixels,
        caption=classes[predicted],
        value=f"{cell.probabilities[predicted]:.0%}",
        heat=cell.map / (peak or 1),
        wrong=picture.label not in (None, predicted),
        hint=hint if peak else f"{hint} No part of the image supports it.",
    )


def _column_heading(column: Column) -> Heading:
    if column.place:
        place = column.place
        hint = f"{column.learner.id}: rank {place.rank} of {place.of} in its pool"
        return Heading(column.title, f"#{place.rank} · CAS {place.cas:.3f}", hint)
    if column.unit:
        return Heading(column.title, "this unit alone", column.unit)
    detail = f"{column.circuit.k} units per layer" if column.circuit else "the whole network"
    return Heading(column.title, detail)


def _domain_heading(sheet: MapSheet, row: int) -> Heading:
    picture = sheet.pictures[row]
    if picture.uploaded:
        return Heading("Your images", "")
    is_source = picture.domain in sheet.columns[0].learner.fold.sources
    return Heading(picture.domain, "source" if is_source else "new domain")


def _rows_by_block(sheet: MapSheet) -> list[list[int]]:
    rows = range(len(sheet.pictures))
    by_domain = [list(part) for _, part in groupby(rows, lambda row: sheet.pictures[row].domain)]
    if len(by_domain) > 1:
        return by_domain
    fitting = min(_TILES_ACROSS // (len(sheet.columns) + 1), _MOST_BLOCKS, len(rows))
    return [part.tolist() for part in np.array_split(rows, max(fitting, 1))]
