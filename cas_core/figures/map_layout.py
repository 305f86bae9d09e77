"""A sheet of attention maps, laid out as the tiles and headings of a grid."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from cas_core.analysis.attention.gallery import Picture
from cas_core.analysis.attention.map_columns import Column
from cas_core.analysis.attention.map_sheet import Cell, Sheet
from cas_core.data.shifts import Pixels
from cas_core.figures.map_grid import Block, Heading, Tile

_TILES_ACROSS = 10
_MOST_BLOCKS = 4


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


def sheet_blocks(sheet: Sheet) -> list[Block]:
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


def column_tiles(sheet: Sheet, number: int) -> list[Tile]:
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
    plain: Sheet, mixed: Sheet, row: int, partner: tuple[Picture, Pixels], share: float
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


def _corner(sheet: Sheet, row: int) -> Heading:
    picture = sheet.pictures[row]
    if picture.uploaded:
        return Heading("Your images", "")
    seen = picture.domain in sheet.columns[0].learner.fold.sources
    return Heading(picture.domain, "source" if seen else "held out")


def _parts(sheet: Sheet) -> list[list[int]]:
    rows = range(len(sheet.pictures))
    parts = [list(part) for _, part in groupby(rows, lambda row: sheet.pictures[row].domain)]
    fitting = min(_TILES_ACROSS // (len(sheet.columns) + 1), _MOST_BLOCKS, len(rows))
    if len(parts) == 1 < fitting:
        return [part.tolist() for part in np.array_split(rows, fitting)]
    return parts
