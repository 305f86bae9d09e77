"""Images under their attention maps, as a grid in HTML that needs no other file, or as a file.

A sheet of attention maps, laid out as the tiles and headings of a grid.

Images with their true and predicted class, their doubt and perhaps their attention map.
"""

import base64
import io
from collections.abc import Sequence
from functools import cache
from html import escape
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup
from PIL import Image, ImageColor, ImageOps

from cas_core.attention.columns import Column
from cas_core.attention.maps import Cell, MapSheet, resampled
from cas_core.data.shifts import Pixels
from cas_core.display.theme import VERMILION
from cas_core.settings.tasks import Values
from cas_core.study.pictures import Picture

GRID_STYLE = Path(__file__).with_name("map_grid.css").read_text(encoding="utf-8")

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


_TILES_ACROSS = 10
_MOST_BLOCKS = 4


IMAGE_CARD_STYLE = Path(__file__).with_name("image_cards.css").read_text(encoding="utf-8")

_IMAGE = Markup('<img src="{}" alt="{}" tabindex="0">')
_CARD = Markup(
    '<figure title="{hint}"><div>{images}</div><figcaption><p class="answer">{true}'
    '<span><small>→</small><b class="{mood}">{predicted}</b></span></p>'
    '{remark}<p class="doubt">doubt<i style="--doubt:{doubt:.0%}"></i>'
    "{doubt:.0%}</p></figcaption></figure>"
)
_CHANGE = Markup(
    '<figure title="{before} → {after}"><div>{image}</div><figcaption><p><s>{before}</s></p>'
    '<p><b class="{mood}">{sign}{after}</b></p></figcaption></figure>'
)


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


def column_heading(column: Column) -> Heading:
    if column.standing:
        pool, rank, of, cas, reason = column.standing
        if rank is None:
            return Heading(column.title, "no CAS", reason or "")
        hint = f"{column.learner.id}: rank {rank} of {of} in the pool {pool}"
        return Heading(column.title, f"#{rank} · CAS {cas:.3f}", hint)
    if column.unit:
        return Heading(column.title, "this unit alone", column.unit)
    detail = f"{column.circuit.k} units per layer" if column.circuit else "the whole network"
    return Heading(column.title, detail)


def sheet_blocks(sheet: MapSheet) -> list[Block]:
    """A block for each domain. One domain's pictures are split into as many as fit across."""
    originals = [
        _plain_tile(picture, cell.pixels, sheet.columns[0].learner.classes)
        for picture, cell in zip(sheet.pictures, sheet.cells[0], strict=True)
    ]
    maps = (column_tiles(sheet, number) for number in range(len(sheet.columns)))
    rows = list(zip(originals, *maps, strict=True))
    headings = list(map(column_heading, sheet.columns))
    return [
        Block([_corner(sheet, numbers[0]), *headings], [rows[number] for number in numbers])
        for numbers in _parts(sheet)
    ]


def column_tiles(sheet: MapSheet, number: int) -> list[Tile]:
    column, cells = sheet.columns[number], sheet.cells[number]
    tiles = [
        _map_tile(cell, picture, column.learner.classes)
        for cell, picture in zip(cells, sheet.pictures, strict=True)
    ]
    if column.unit is None:
        return tiles
    # One scale for the column, or a unit that is all but silent would look as busy as any.
    peak = max(np.abs(cell.map).max() for cell in cells) or 1
    return [
        tile._replace(heat=cell.map / peak, caption="effect", value=f"{effect:+.2g}", wrong=False)
        for tile, cell, effect in zip(tiles, cells, sheet.effects(number), strict=True)
    ]


def mix_block(
    plain: MapSheet, mixed: MapSheet, row: int, partner: tuple[Picture, Pixels], share: float
) -> Block:
    """One picture, its partner and their mix, and then each column's map of it and of the mix."""
    picture, classes = plain.pictures[row], plain.columns[0].learner.classes
    headings = [
        Heading("Image", "yours" if picture.uploaded else picture.domain),
        Heading("Partner", partner[0].domain),
        Heading("Mix", f"λ = {share:g}"),
    ]
    tiles = [
        _plain_tile(picture, plain.cells[0][row].pixels, classes),
        _plain_tile(*partner, classes),
        _plain_tile(picture, mixed.cells[0][row].pixels, classes),
    ]
    for number, moved in enumerate(mixed.moved_from(plain)[:, row]):
        title = plain.columns[number].title
        headings += [
            Heading(title, "on the image"),
            Heading(title, f"on the mix: {moved:.0%} moved"),
        ]
        tiles += [_map_tile(sheet.cells[number][row], picture, classes) for sheet in (plain, mixed)]
    return Block(headings, [tiles])


def _plain_tile(picture: Picture, pixels: Pixels, classes: Sequence[str]) -> Tile:
    caption = picture.name if picture.label is None else classes[picture.label]
    return Tile(pixels, caption, hint=picture.name)


def _map_tile(cell: Cell, picture: Picture, classes: Sequence[str]) -> Tile:
    """The map at its own scale, over the prediction and its confidence."""
    named, explained = int(cell.probabilities.argmax()), classes[cell.explained]
    peak = np.abs(cell.map).max()
    hint = f"Map of {explained}, at {cell.probabilities[cell.explained]:.0%}."
    return Tile(
        cell.pixels,
        classes[named],
        f"{cell.probabilities[named]:.0%}",
        heat=cell.map / (peak or 1),
        wrong=picture.label not in (None, named),
        hint=hint if peak else f"{hint} No part of the image supports it.",
    )


def _corner(sheet: MapSheet, row: int) -> Heading:
    picture = sheet.pictures[row]
    if picture.uploaded:
        return Heading("Your images", "")
    seen = picture.domain in sheet.columns[0].learner.fold.sources
    return Heading(picture.domain, "source" if seen else "held out")


def _parts(sheet: MapSheet) -> list[list[int]]:
    rows = range(len(sheet.pictures))
    parts = [list(part) for _, part in groupby(rows, lambda row: sheet.pictures[row].domain)]
    fitting = min(_TILES_ACROSS // (len(sheet.columns) + 1), _MOST_BLOCKS, len(rows))
    if len(parts) == 1 < fitting:
        return [part.tolist() for part in np.array_split(rows, fitting)]
    return parts


class Card(NamedTuple):
    pixels: Pixels
    path: str
    label: str | None
    likely: str | None  # the second opinion's class, where there is no label
    predicted: str
    doubt: float
    other_model: str = ""  # its answer
    heat: Values | None = None


def cards_html(cards: Sequence[Card], with_maps: bool) -> Markup:
    """Needs `STYLE`. `with_maps` keeps room for the maps that have not come yet."""
    grid = Markup('<div class="cas-cards{}">{}</div>')
    return grid.format(" mapped" * with_maps, Markup().join(map(_card, cards)))


def _card(card: Card) -> Markup:
    true = card.label or card.likely
    said = f"Labelled {true}. " if card.label else f"Likely {true}. " if true else ""
    remark = card.other_model and f"other: {card.other_model}"
    hint = f"{card.path}\n{said}Predicted {card.predicted}. {remark}".strip()
    images = _IMAGE.format(picture_url(card.pixels), card.path)
    if card.heat is not None:
        heat = picture_url(card.pixels, card.heat / (abs(card.heat).max() or 1), OPACITY)
        images += _IMAGE.format(heat, f"Attention for {card.predicted}")
    return _CARD.format(
        hint=hint,
        images=images,
        true=Markup("<span>{}{}</span>").format(true, "?" * (not card.label)) if true else "",
        mood="wrong" if true not in (None, card.predicted) else "",
        predicted=card.predicted,
        remark=Markup("<p><span>{}</span></p>").format(remark) if remark else "",
        doubt=card.doubt,
    )


def changes_html(pixels: Pixels, changed: pd.DataFrame) -> Markup:
    """Needs `STYLE`. Images with the answers before and after a repair, as in `RepairEffect`."""
    cards = (
        _CHANGE.format(
            image=_IMAGE.format(picture_url(each), f"Now predicted {row.after}"),
            before=row.before,
            after=row.after,
            mood="right" if row.mended else "wrong" if row.broken else "",
            sign="✓ " if row.mended else "× " if row.wrong else "",
        )
        for each, row in zip(pixels, changed.itertuples(), strict=True)
    )
    return Markup('<div class="cas-cards few">{}</div>').format(Markup().join(cards))


def asked_html(pixels: Pixels, name: str) -> Markup:
    """Needs `STYLE`. The first image is large, and the others wait beside it."""
    first, *others = map(picture_url, pixels)
    waiting = Markup().join(Markup('<img src="{}" alt="">').format(each) for each in others)
    return Markup('<div class="cas-asked"><img src="{}" alt="{}"><div>{}</div></div>').format(
        first, name, Markup("<small>Next</small>") + waiting if others else ""
    )
