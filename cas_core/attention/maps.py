"""Attention maps as numbers: how much two agree, and how faithful one is.

Maps of images × columns, and what can be said of them.

Attention maps without torch: from the derived cache, or else from the warm worker.

What maps amount to: how far a style moves them, how faithful they are, what a unit adds.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from cas_core.attention.columns import LAYER_CAM, Column
from cas_core.data.shifts import Pixels
from cas_core.settings.tasks import (
    Attention,
    DeleteByMap,
    Deletion,
    GradCam,
    LayerCam,
    MixAmplitudes,
    Values,
)
from cas_core.study.learner import Learner
from cas_core.study.pictures import Picture, partners, pixels_of
from cas_core.study.reader import StudyReader
from cas_core.workers import address_of, ask_about, ask_once

_COMMON_SIDE = 56


class Gap(NamedTuple):
    """A mean of paired differences, and the half-width of its 95% t interval."""

    mean: float
    margin: float

    @property
    def clear(self) -> bool:
        return abs(self.mean) > self.margin


def resampled(cells: Values, side: int) -> Values:
    grid = Image.fromarray(np.asarray(cells, np.float32))
    return np.asarray(grid.resize((side, side), Image.Resampling.BILINEAR))


def overlap(first: Values, second: Values) -> float:
    """Σ min(p, q): the share of attention that two maps [rows, columns] put in the same places.

    p and q are their positive parts on a common grid, each summing to 1. This is histogram
    intersection (Swain and Ballard, 1991). Two empty maps agree; one alone does not.
    """
    p, q = (resampled(cells, _COMMON_SIDE).clip(min=0) for cells in (first, second))
    if not (p.any() and q.any()):
        return float(p.any() == q.any())
    return min(float(np.minimum(p / p.sum(), q / q.sum()).sum()), 1.0)


def gap(differences: Sequence[float] | Values) -> Gap:
    """Student's interval for n paired differences d: mean d ± t(0.975, n − 1) · sd(d) / √n."""
    from scipy.special import stdtrit

    count = len(differences)
    if count < 2:
        return Gap(float(np.mean(differences)), np.inf)
    error = np.std(differences, ddof=1) / np.sqrt(count)
    return Gap(float(np.mean(differences)), float(stdtrit(count - 1, 0.975) * error))


class Cell(NamedTuple):
    """One model's answer for one image."""

    pixels: Pixels
    map: Values
    probabilities: Values
    explained: int


def cells_of(pixels: Pixels, attention: Attention) -> list[Cell]:
    return [Cell(*parts) for parts in zip(pixels, *attention, strict=True)]


@dataclass(frozen=True, eq=False)
class MapSheet:
    pictures: Sequence[Picture]
    columns: Sequence[Column]
    cells: Sequence[Sequence[Cell]]  # by column, then by picture

    @property
    def predicted(self) -> list[list[str]]:
        """The class that each column takes each picture for."""
        classes = self.columns[0].learner.classes
        return [[classes[cell.probabilities.argmax()] for cell in cells] for cells in self.cells]

    def overlaps(self, first: int, second: int) -> Values:
        """For each picture, the attention that two columns share."""
        pairs = zip(self.cells[first], self.cells[second], strict=True)
        return np.array([overlap(ours.map, theirs.map) for ours, theirs in pairs])

    def moved_from(self, before: "MapSheet") -> Values:
        """The share of attention [columns, pictures] that lies elsewhere than it did `before`."""
        pairs = zip(chain(*before.cells), chain(*self.cells), strict=True)
        moved = [1 - overlap(old.map, new.map) for old, new in pairs]
        return np.reshape(moved, (len(self.columns), -1))

    def effects(self, column: int) -> Values:
        """For each picture, the first-order effect of a column's units on the explained logit."""
        return np.array([cell.map.sum() for cell in self.cells[column]])


def map_sheet(
    study: StudyReader, columns: Iterable[Column], pictures: Sequence[Picture], cls: int | None
) -> MapSheet:
    """Each column's maps of class `cls`, or of the predicted class. `columns` is read once."""
    done, cells = [], []
    for column in columns:
        done.append(column)
        answers = _by_domain(study, column, pictures, cls)
        cells.append([cell for answer in answers for cell in cells_of(*answer)])
    return MapSheet(pictures, done, cells)


def deletion_curves(
    study: StudyReader, column: Column, pictures: Sequence[Picture], cls: int | None
) -> Deletion:
    model = address_of(study, column.learner)
    parts = [
        Deletion(**ask_about(column.learner, DeleteByMap(model, pixels, attention)))
        for pixels, attention in _by_domain(study, column, pictures, cls)
    ]
    return Deletion(*np.concatenate(parts, axis=1))


def mixed_sheet(
    study: StudyReader,
    columns: Sequence[Column],
    pictures: Sequence[Picture],
    cls: int | None,
    share: float,
) -> MapSheet:
    """Grad-CAM after each picture has taken `share` of its partner's Fourier amplitude.

    Without `cls`, all maps of a picture explain the class that the first column takes it for when
    it is unmixed: maps of two classes would differ even if no style moved them.
    The columns' models must see images alike, as twins do.
    """
    first = columns[0].learner
    pixels = pixels_of(pictures, first)
    classes = [cls] * len(pictures)
    if cls is None:
        unmixed = ask_about(first, GradCam(address_of(study, first), pixels, None))
        classes = unmixed["explained"].tolist()
    if share:
        request = MixAmplitudes(pixels, pixels_of(partners(study, first, pictures), first), share)
        pixels = ask_once(first.cache, request)["pixels"]
    return MapSheet(pictures, columns, [_cells(study, x.learner, pixels, classes) for x in columns])


def _cells(
    study: StudyReader, learner: Learner, pixels: Pixels, classes: Sequence[int | None]
) -> list[Cell]:
    """Grad-CAM of each image for its own class."""
    cells: list[Cell] = []
    for cls, alike in groupby(classes):
        some = pixels[len(cells) :][: len(list(alike))]
        answer = ask_about(learner, GradCam(address_of(study, learner), some, cls))
        cells += cells_of(some, Attention(**answer))
    return cells


def _by_domain(
    study: StudyReader, column: Column, pictures: Sequence[Picture], cls: int | None
) -> Iterator[tuple[Pixels, Attention]]:
    model = address_of(study, column.learner)
    for domain, group in groupby(pictures, lambda picture: picture.domain):
        pixels = pixels_of(list(group), column.learner)
        if column.circuit is None and column.method == LAYER_CAM:
            answer = ask_about(column.learner, LayerCam(model, pixels, cls))
        else:
            units = column.units(domain)
            answer = ask_about(column.learner, GradCam(model, pixels, cls, units))
        yield pixels, Attention(**answer)


class Movement(NamedTuple):
    shares: list[float]  # for each column, the mean share of its attention that moved
    differs: bool  # whether the gap between the first two columns stands clear of chance


class UnitEffect(NamedTuple):
    helps: bool  # on average
    images: int  # on which its effect has that sign; 0 if it has none anywhere
    by_domain: dict[str, float]  # its mean effect


def movement(plain: MapSheet, mixed: MapSheet) -> Movement:
    moved = mixed.moved_from(plain)
    return Movement(moved.mean(axis=1).tolist(), len(moved) > 1 and gap(moved[0] - moved[1]).clear)


def movement_curves(sheets: Mapping[float, MapSheet]) -> pd.DataFrame:
    """From the sheets at each share of a mix, 0 among them: a row a share, and a column a model."""
    plain = sheets[0]
    rows = [movement(plain, sheet).shares for sheet in sheets.values()]
    return pd.DataFrame(rows, list(sheets), [column.title for column in plain.columns])


def faithfulness(columns: Sequence[Column], curves: Sequence[Deletion]) -> pd.DataFrame:
    """One row a column: the areas under its deletion curves, and their gap with its interval."""
    rows = []
    for column, each in zip(columns, curves, strict=True):
        by_map, by_chance = each.areas
        lead = gap(by_chance - by_map)
        rows.append((column.title, by_map.mean(), by_chance.mean(), *lead, lead.mean > lead.margin))
    return pd.DataFrame(rows, columns=["maps", "area", "random_area", "gap", "margin", "faithful"])


def unit_effect(sheet: MapSheet) -> UnitEffect:
    """Of the unit in the sheet's last column."""
    effects = sheet.effects(-1)
    helps = bool(effects.mean() > 0)
    means = pd.Series(effects).groupby([x.domain for x in sheet.pictures], sort=False).mean()
    return UnitEffect(helps, int((effects > 0 if helps else effects < 0).sum()), means.to_dict())


def shared_attention(sheet: MapSheet, first: int, second: int) -> float:
    return float(sheet.overlaps(first, second).mean())


def agreed_pictures(sheet: MapSheet) -> int:
    """The number of pictures that every column takes for the same class."""
    return sum(len(set(names)) == 1 for names in zip(*sheet.predicted, strict=True))
