"""Maps of images × columns, what can be said of them, and their layout as a grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from cas_core.analysis.attention.gallery import Picture
from cas_core.analysis.attention.map_columns import Column
from cas_core.data.shifts import Pixels
from cas_core.figures.map_grid import Block, Heading, Tile
from cas_core.metrics.attention import Attention, Values, overlap

_TILES_ACROSS = 10
_MOST_BLOCKS = 4


class Cell(NamedTuple):
    """One learner's answer for one image."""

    pixels: Pixels
    map: Values
    probabilities: Values
    explained: int


def cells_of(pixels: Pixels, attention: Attention) -> list[Cell]:
    return [Cell(*parts) for parts in zip(pixels, *attention, strict=True)]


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
        hint=hint if peak else f"{hint} No part of the image speaks for it.",
    )


@dataclass(frozen=True, eq=False)
class Sheet:
    pictures: Sequence[Picture]
    columns: Sequence[Column]
    cells: Sequence[Sequence[Cell]]  # by column, then by picture

    def overlaps(self, first: int, second: int) -> Values:
        """For each picture, the attention that two columns share."""
        pairs = zip(self.cells[first], self.cells[second], strict=True)
        return np.array([overlap(ours.map, theirs.map) for ours, theirs in pairs])

    def moved_from(self, before: "Sheet") -> Values:
        """The share of attention [columns, pictures] that lies elsewhere than it did `before`."""
        pairs = zip(chain(*before.cells), chain(*self.cells), strict=True)
        moved = [1 - overlap(old.map, new.map) for old, new in pairs]
        return np.reshape(moved, (len(self.columns), -1))

    def effects(self, column: int) -> Values:
        """For each picture, the first-order effect of a column's units on the explained logit."""
        return np.array([cell.map.sum() for cell in self.cells[column]])

    def blocks(self) -> list[Block]:
        """A block for each domain. One domain's pictures are split into as many as fit across."""
        originals = [
            _plain_tile(picture, cell.pixels, self.columns[0].learner.classes)
            for picture, cell in zip(self.pictures, self.cells[0], strict=True)
        ]
        rows = list(zip(originals, *map(self.tiles, range(len(self.columns))), strict=True))
        headings = [column.heading for column in self.columns]
        return [
            Block([self._corner(numbers[0]), *headings], [rows[number] for number in numbers])
            for numbers in self._parts()
        ]

    def _corner(self, row: int) -> Heading:
        picture = self.pictures[row]
        if picture.uploaded:
            return Heading("Your images", "")
        seen = picture.domain in self.columns[0].learner.fold.sources
        return Heading(picture.domain, "source" if seen else "held out")

    def _parts(self) -> list[list[int]]:
        rows = range(len(self.pictures))
        parts = [list(part) for _, part in groupby(rows, lambda row: self.pictures[row].domain)]
        fitting = min(_TILES_ACROSS // (len(self.columns) + 1), _MOST_BLOCKS, len(rows))
        if len(parts) == 1 < fitting:
            return [part.tolist() for part in np.array_split(rows, fitting)]
        return parts

    def tiles(self, number: int) -> list[Tile]:
        column, cells = self.columns[number], self.cells[number]
        tiles = [
            _map_tile(cell, picture, column.learner.classes)
            for cell, picture in zip(cells, self.pictures, strict=True)
        ]
        if column.unit is None:
            return tiles
        # One scale for the column, or a unit that is all but silent would look as busy as any.
        peak = max(np.abs(cell.map).max() for cell in cells) or 1
        return [
            tile._replace(
                heat=cell.map / peak, caption="effect", value=f"{effect:+.2g}", wrong=False
            )
            for tile, cell, effect in zip(tiles, cells, self.effects(number), strict=True)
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
        title = plain.columns[number].heading.title
        headings += [
            Heading(title, "on the image"),
            Heading(title, f"on the mix: {moved:.0%} moved"),
        ]
        tiles += [_map_tile(sheet.cells[number][row], picture, classes) for sheet in (plain, mixed)]
    return Block(headings, [tiles])


def _plain_tile(picture: Picture, pixels: Pixels, classes: Sequence[str]) -> Tile:
    caption = picture.name if picture.label is None else classes[picture.label]
    return Tile(pixels, caption, hint=picture.name)
