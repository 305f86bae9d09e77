"""Attention maps of images × models, and the numbers that compare them.

A worker computes the maps (see `engine/extraction/maps.py`), and the derived cache keeps them. Two
maps are compared by `overlap`. To see how far a change of style moves a model's attention:

1. Draw Grad-CAM of each image.
2. Give each image a share λ of another image's Fourier amplitude, as CIRL does in training.
3. Draw Grad-CAM of the mix for the same class. The attention that moved is 1 − their overlap.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from PIL import Image

from cas_core.attention.columns import LAYER_CAM, Column
from cas_core.data.shifts import Pixels
from cas_core.settings.tasks import Attention, GradCam, LayerCam, MapConcept, MixAmplitudes, Values
from cas_core.study.learner import Learner
from cas_core.study.pictures import Picture, partners, pixels_of
from cas_core.study.reader import StudyReader
from cas_core.workers import address_of, ask_about, ask_once

_COMMON_SIDE = 56  # a multiple of the usual maps' sides: 4, 7, 14 and 28

_MapRequest = GradCam | LayerCam | MapConcept


class Cell(NamedTuple):
    """One model's answer for one image."""

    pixels: Pixels  # what the model saw
    map: Values
    probabilities: Values
    explained: int  # the class that the map is of


@dataclass(frozen=True, eq=False)
class MapSheet:
    """A map for each column and picture."""

    pictures: Sequence[Picture]
    columns: Sequence[Column]
    cells: Sequence[Sequence[Cell]]  # by column, then by picture

    @property
    def predicted(self) -> list[list[str]]:
        """Return the class that each column takes each picture for."""
        classes = self.columns[0].learner.classes
        return [[classes[cell.probabilities.argmax()] for cell in cells] for cells in self.cells]

    @property
    def agreements(self) -> int:
        """Return the number of pictures that every column takes for the same class."""
        return sum(len(set(names)) == 1 for names in zip(*self.predicted, strict=True))

    def moved_from(self, before: "MapSheet") -> Values:
        """Return the share of attention [columns, pictures] that lies elsewhere than `before`."""
        pairs = zip(chain(*before.cells), chain(*self.cells), strict=True)
        moved = [1 - overlap(old.map, new.map) for old, new in pairs]
        return np.reshape(moved, (len(self.columns), -1))

    def effects(self, column: int) -> Values:
        """Return the first-order effect of a column's units on each picture's explained logit."""
        return np.array([cell.map.sum() for cell in self.cells[column]])


def map_sheet(
    study: StudyReader, columns: Iterable[Column], pictures: Sequence[Picture], cls: int | None
) -> MapSheet:
    """Return each column's maps of the class `cls`, or with None of each predicted class.

    `columns` is read once, so it may advance a progress bar.
    """
    done, cells = [], []
    for column in columns:
        done.append(column)
        cells.append(_column_cells(study, column, pictures, cls))
    return MapSheet(pictures, done, cells)


def _column_cells(
    study: StudyReader, column: Column, pictures: Sequence[Picture], cls: int | None
) -> list[Cell]:
    """Return a column's cells. It asks domain by domain, since each has circuits of its own."""
    model, cells = address_of(study, column.learner), []
    for domain, group in groupby(pictures, lambda picture: picture.domain):
        pixels = pixels_of(list(group), column.learner)
        request: _MapRequest
        if column.concept:
            concepts, unit, margin = column.concept
            request = MapConcept(model, concepts.fitted, unit, pixels, margin)
        elif column.circuit:
            request = GradCam(model, pixels, cls, column.units(domain), kind=column.circuit.units)
        elif column.method == LAYER_CAM:
            request = LayerCam(model, pixels, cls, rival=column.rival)
        else:
            request = GradCam(model, pixels, cls, rival=column.rival)
        cells += _answered(column.learner, request)
    return cells


def _answered(learner: Learner, request: _MapRequest) -> list[Cell]:
    found = Attention(**ask_about(learner, request))
    return list(map(Cell, request.pixels, found.maps, found.probabilities, found.explained))


def mixed_sheet(
    study: StudyReader,
    columns: Sequence[Column],
    pictures: Sequence[Picture],
    cls: int | None,
    share: float,
) -> MapSheet:
    """Return Grad-CAM after each picture has taken `share` of its partner's Fourier amplitude.

    Without `cls`, all maps of a picture explain the class that the first column takes it for when
    it is unmixed: maps of two classes would differ even if no style moved them. The columns'
    models must see images alike, as twins do.
    """
    first = columns[0].learner
    pixels = pixels_of(pictures, first)
    classes = [cls] * len(pictures)
    if cls is None:
        unmixed = ask_about(first, GradCam(address_of(study, first), pixels, None))
        classes = unmixed["explained"].tolist()
    if share:
        styles = pixels_of(partners(study, first, pictures), first)
        pixels = ask_once(first.cache, MixAmplitudes(pixels, styles, share))["pixels"]
    cells = [_grad_cams(study, column.learner, pixels, classes) for column in columns]
    return MapSheet(pictures, columns, cells)


def _grad_cams(
    study: StudyReader, learner: Learner, pixels: Pixels, classes: Sequence[int | None]
) -> list[Cell]:
    """Return Grad-CAM of each image for its own class, asking once for each run of one class."""
    cells: list[Cell] = []
    for cls, rows in groupby(range(len(pixels)), classes.__getitem__):
        cells += _answered(learner, GradCam(address_of(study, learner), pixels[list(rows)], cls))
    return cells


def resampled(cells: Values, side: int) -> Values:
    """Return a map on a square grid of another size."""
    grid = Image.fromarray(np.asarray(cells, np.float32))
    return np.asarray(grid.resize((side, side), Image.Resampling.BILINEAR))


def overlap(first: Values, second: Values) -> float:
    """Return Σ min(p, q), the share of attention that two maps put in the same places.

    p and q are their positive parts on a common grid, each summing to 1. This is histogram
    intersection (Swain and Ballard, 1991). Two empty maps agree; one alone does not.
    """
    p, q = (resampled(cells, _COMMON_SIDE).clip(min=0) for cells in (first, second))
    if not (p.any() and q.any()):
        return float(p.any() == q.any())
    return min(float(np.minimum(p / p.sum(), q / q.sum()).sum()), 1.0)


def shared_attention(sheet: MapSheet, first: int, second: int) -> float:
    """Return the mean `overlap` of two columns over the sheet's pictures."""
    pairs = zip(sheet.cells[first], sheet.cells[second], strict=True)
    return float(np.mean([overlap(ours.map, theirs.map) for ours, theirs in pairs]))


class Gap(NamedTuple):
    """A mean of paired differences, and the half-width of its 95 % t interval."""

    mean: float
    margin: float

    @property
    def clear(self) -> bool:
        """Return whether the interval leaves out 0."""
        return abs(self.mean) > self.margin


def gap(differences: Sequence[float] | Values) -> Gap:
    """Return Student's interval for n differences d: mean d ± t(0.975, n − 1) · sd(d) / √n."""
    count = len(differences)
    if count < 2:
        return Gap(float(np.mean(differences)), np.inf)
    error = np.std(differences, ddof=1) / np.sqrt(count)
    return Gap(float(np.mean(differences)), float(scipy.special.stdtrit(count - 1, 0.975) * error))


class Movement(NamedTuple):
    """How far a mix moves each model's attention."""

    shares: list[float]  # for each column, the mean share of its attention that moved
    differs: bool  # whether the gap between the first two columns stands clear of chance


def movement(plain: MapSheet, mixed: MapSheet) -> Movement:
    """Return how far attention moves from a sheet of images to the sheet of their mixes."""
    moved = mixed.moved_from(plain)
    differs = len(moved) > 1 and gap(moved[0] - moved[1]).clear
    return Movement(moved.mean(axis=1).tolist(), differs)


def movement_curves(sheets: Mapping[float, MapSheet]) -> dict[str, pd.Series]:
    """Return each column's movement by λ, from the sheets at several λ, 0 among them."""
    plain = sheets[0]
    rows = [movement(plain, sheet).shares for sheet in sheets.values()]
    table = pd.DataFrame(rows, list(sheets), [column.title for column in plain.columns])
    return dict(table.items())


class UnitEffect(NamedTuple):
    """What one unit does for the explained class on a sheet's pictures."""

    helps: bool  # on average
    images: int  # on which its effect has that sign; 0 if it has none anywhere
    by_domain: dict[str, float]  # its mean effect


def unit_effect(sheet: MapSheet) -> UnitEffect:
    """Return the effect of the unit in the sheet's last column."""
    effects = sheet.effects(-1)
    helps = bool(effects.mean() > 0)
    agreeing = effects > 0 if helps else effects < 0
    domains = np.array([picture.domain for picture in sheet.pictures])
    means = pd.Series(effects).groupby(domains, sort=False).mean()
    return UnitEffect(helps, int(agreeing.sum()), means.to_dict())
