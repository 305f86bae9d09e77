"""A model's concepts as a study keeps them: one file for each new domain.

A concept is a direction in a layer's activations, with a value of at least 0 at each position. The
file holds the dictionaries that give those values, each concept's mean value and its peak on each
image, and embeddings of a pool of crops. It holds no pixels. Concepts are learned on a new domain
too, so they only ever explain, and enter no score.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.errors import Undefined
from cas_core.metrics import Floats
from cas_core.settings.base import key_of
from cas_core.study import memo
from cas_core.study.effects import Layer, Unit, unit_id
from cas_core.study.files import Arrays, read_arrays, read_header, write_arrays
from cas_core.study.learner import Learner
from cas_core.study.memo import Stamp
from cas_core.study.reader import StudyReader

CROP_SIDE = 0.5  # of the image's. A smaller crop shows less than a late unit sees
_EDGE_SIDE = 1 / 3  # of a crop at the edge, which would otherwise show mostly the object beside it
_SWEEPS = 15  # of coordinate descent. More change a concept's mean value by under a percent


class Place(NamedTuple):
    """Where a square crop lies, in shares of the image's side."""

    top: float
    left: float
    side: float = CROP_SIDE


def _grid(side: float, count: int) -> list[Place]:
    starts = np.linspace(0, 1 - side, count).tolist()
    return [Place(top, left, side) for top in starts for left in starts]


# A stored place is an index into these: first a grid of crops, and then a ring of smaller ones.
PLACES = _grid(CROP_SIDE, 5) + [
    place for place in _grid(_EDGE_SIDE, 5) if {place.top, place.left} & {0, 1 - _EDGE_SIDE}
]


class Dictionary(NamedTuple):
    """The m concepts of one layer, whose activations x have d channels.

    x ≈ centre + values @ directions. The values are the non-negative least-squares fit of `basis`
    to `lifted(x)`.
    """

    centre: Floats  # [d]
    evidence: Floats  # [d, c]: the head's weights, scaled; [d, 0] below the head's layer
    basis: Floats  # [m, 2(d + c)], with rows of unit length
    directions: Floats  # [m, d]

    def lifted(self, activations: Floats) -> Floats:
        """Return activations [n, d] with their class evidence, split by sign: [n, 2(d + c)]."""
        centred = activations - self.centre
        signed = np.hstack([centred, centred @ self.evidence])
        return np.hstack([signed.clip(min=0), (-signed).clip(min=0)])

    def values(self, activations: Floats) -> Floats:
        """Return the concepts' values […, m] for activations […, d]."""
        targets = self.basis @ self.lifted(activations.reshape(-1, len(self.centre))).T
        overlaps, values = self.basis @ self.basis.T, np.zeros_like(targets)
        for _ in range(_SWEEPS):
            for concept, overlap in enumerate(overlaps):
                values[concept] += targets[concept] - overlap @ values
                values[concept].clip(min=0, out=values[concept])
        return values.T.reshape(*activations.shape[:-1], -1)


def dictionaries_in(arrays: Arrays) -> list[Dictionary]:
    """Return the dictionaries among named arrays, from the input onwards."""
    layers = range(sum(name.startswith("basis.") for name in arrays))
    return [Dictionary(*(arrays[f"{x}.{layer}"] for x in Dictionary._fields)) for layer in layers]


@dataclass(frozen=True, eq=False)
class Concepts:
    """M concepts in all layers, on n images of the sources and of one new domain.

    A concept's index counts through the layers, whose last is the one that the head reads.
    """

    sites: Sequence[str]
    domains: Sequence[str]  # the sources, and then the new domain
    fitted: Arrays  # what a worker needs: the dictionaries, and the head's `weight` [c, m] on them
    # `ids` and `domain` [n]; `values` and `peaks` [n, M]; whether each concept is `on_border` [M].
    # Names come from a pool of `crops` [P, 2], each a row and a place. `strengths` [P, M] are the
    # concepts' values there, as shares of their largest. Once named, it has `embeddings` [P, e].
    measured: Arrays

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """The layers of concepts, from the input onwards."""
        widths = (len(each.basis) for each in dictionaries_in(self.fitted))
        return tuple(
            Layer(x, "concept", width) for x, width in zip(self.sites, widths, strict=True)
        )

    @cached_property
    def ids(self) -> list[str]:
        """Each concept's id, such as `layer4.1/concept/7`."""
        return [
            unit_id(self.layers, Unit(depth, number))
            for depth, layer in enumerate(self.layers)
            for number in range(layer.width)
        ]

    @property
    def head(self) -> slice:
        """The indices of the concepts that the head reads."""
        return slice(len(self.ids) - self.layers[-1].width, None)

    @property
    def is_named(self) -> bool:
        """Whether the crops have been embedded."""
        return "embeddings" in self.measured

    def rows_of(self, domain: str, ids: NDArray[np.int64]) -> NDArray[np.intp]:
        """Return the row of each of a domain's images, or −1 for one that was not measured."""
        rows = np.flatnonzero(self.measured["domain"] == self.domains.index(domain))
        row_of = dict(zip(self.measured["ids"][rows].tolist(), rows.tolist(), strict=True))
        return np.array([row_of.get(image, -1) for image in ids.tolist()], np.intp)


def concepts_path(study: StudyReader, learner: Learner, domain: str) -> Path:
    """Return the file of a model's concepts. Other weights or other images give another file."""
    training = learner.folder.training()
    images = learner.fold.fingerprints, study.catalog_of(learner, domain).fingerprints[domain]
    key = key_of(training.checksum if training else None, domain, images, len(PLACES))
    return learner.folder.path / "concepts" / f"{key}.safetensors"


def concepts_file(study: StudyReader, learner: Learner, domain: str) -> Stamp | None:
    """Return the file of a model's concepts for a new domain, if they have been learned."""
    path = concepts_path(study, learner, domain)
    return Stamp.of(path) if path.exists() else None


def concepts_of(study: StudyReader, learner: Learner, domain: str) -> Concepts:
    """Return a model's concepts for a new domain. Raise `Undefined` if there are none."""
    file = concepts_file(study, learner, domain)
    if file is None:
        raise Undefined(f"The concepts of {learner.id} on {domain!r} have not been learned.")
    return memo.read(file, read_concepts)


def read_concepts(path: Path) -> Concepts:
    """Return the concepts in a file, or raise `DamagedFile`."""
    arrays, header = read_arrays(path), read_header(path)
    fitted = {name: arrays.pop(name) for name in header["fitted"]}
    return Concepts(header["sites"], header["domains"], fitted, arrays)


def write_concepts(path: Path, concepts: Concepts) -> None:
    """Store concepts."""
    header = {"sites": concepts.sites, "domains": concepts.domains, "fitted": [*concepts.fitted]}
    write_arrays(path, concepts.fitted | concepts.measured, header)
