"""The batches that a model trains on.

Every draw is a function of the seed and the step alone, so a resumed run needs no sampler state.
Where models can share a frozen prefix, a batch comes from the cached activations of a few seeded
copies of each image. Otherwise it is augmented afresh from pixels.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cas_core.engine.augment import augment, draw_partners, intervene
from cas_core.engine.device import ahead, mixed_precision, sent
from cas_core.engine.feeds import Alteration, Feed, Images, as_images
from cas_core.engine.networks.backbone import Backbone
from cas_core.settings.base import key_of
from cas_core.settings.models import LearnerSpec

Indices = NDArray[np.int64]

# Images are shuffled a window of neighbouring ids at a time. Ids are hashes, so a window is a fair
# sample; it also lies in a few shards, so a data set larger than the cache is read once an epoch.
_WINDOW = 1024


class _Cycle:
    """An endless sequence of `items`, in a new order on each pass."""

    def __init__(self, items: Indices, *seed: int) -> None:
        self._items, self._seed = items, seed
        self._lap, self._order = -1, items

    def __getitem__(self, position: int) -> int:
        lap, offset = divmod(position, len(self._items))
        if lap != self._lap:
            rng = np.random.default_rng([*self._seed, lap])
            windows = np.array_split(self._items, math.ceil(len(self._items) / _WINDOW))
            shuffled = [rng.permutation(windows[w]) for w in rng.permutation(len(windows))]
            self._lap, self._order = lap, np.concatenate(shuffled)
        return int(self._order[offset])


class _Domain:
    """An endless sequence that visits each stratum once a round, and its images in turn."""

    def __init__(self, strata: list[Indices], *seed: int) -> None:
        self._strata = [_Cycle(items, *seed, 1 + n) for n, items in enumerate(strata)]
        self._turns = _Cycle(np.arange(len(strata)), *seed, 0)

    def __getitem__(self, position: int) -> int:
        if len(self._strata) == 1:
            return self._strata[0][position]
        return self._strata[self._turns[position]][position // len(self._strata)]


class Sampler:
    """Draws `batch_size` rows from each domain; with `balance`, evenly over its classes."""

    def __init__(self, rows: pd.DataFrame, batch_size: int, balance: bool, seed: int) -> None:
        self._batch_size = batch_size
        by_id = rows.reset_index(drop=True).sort_values("id", kind="stable")
        self._domains = []
        for number, (_, domain) in enumerate(by_id.groupby("domain")):
            strata = [group for _, group in domain.groupby("y")] if balance else [domain]
            self._domains.append(_Domain([s.index.to_numpy() for s in strata], seed, number))

    def draw(self, step: int) -> Indices:
        """Return a step's positions in the rows, one domain after another."""
        positions = range(step * self._batch_size, (step + 1) * self._batch_size)
        return np.array([domain[position] for domain in self._domains for position in positions])


def shuffle_labels(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return the same images and class counts in each domain, with no link between the two."""
    rng = np.random.default_rng(seed)
    return rows.assign(y=rows.groupby("domain")["y"].transform(rng.permutation))


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A fold's source images. Nothing else reaches a training."""

    images: Images
    training: pd.DataFrame
    validation: pd.DataFrame

    @property
    def key(self) -> str:
        """A hash of the images, their domains and their labels."""
        columns = ["id", "domain", "y"]
        return key_of([r[columns].to_dict("list") for r in (self.training, self.validation)])

    def with_shuffled_labels(self, seed: int) -> "TrainingData":
        """Return the data of a control that has nothing to learn."""
        # The validation labels too, or the choice of checkpoint would learn from the true ones.
        training, validation = (shuffle_labels(r, seed) for r in (self.training, self.validation))
        return replace(self, training=training, validation=validation)


@dataclass(frozen=True)
class Batch:
    """Equally many images from each of `domains`, one domain after another.

    Under CIRL's intervention the same images follow once more, intervened.
    """

    inputs: Tensor  # prefix activations
    labels: Tensor
    domains: int


class Batches:
    """The batches of one model's training."""

    def __init__(self, spec: LearnerSpec, backbone: Backbone, data: TrainingData) -> None:
        self._spec, self._backbone, self._images = spec, backbone, data.images
        self._rows, recipe = data.training[data.training["y"] >= 0], spec.recipe
        self._sampler = Sampler(self._rows, recipe.batch_size, recipe.balance_classes, spec.seed)
        self._domain_of, names = pd.factorize(self._rows["domain"], sort=True)
        self.row_count, self.domains = len(self._rows), len(names)
        shared = spec.ratio is not None and recipe.sites == "late" and recipe.augment != "fresh"
        self._inputs = self._from_copies if shared else self._from_pixels

    def at(self, steps: range) -> Iterator[Batch]:
        """Yield the batch of each of these steps."""
        labels = self._rows["y"].to_numpy()
        for indices, inputs in self._inputs(steps):
            targets = np.tile(labels[indices], len(inputs) // len(indices))
            yield Batch(inputs, sent(targets, inputs.device), self.domains)

    def _from_pixels(self, steps: range) -> Iterator[tuple[Indices, Tensor]]:
        spec, pixels = self._spec, self._images.pixels(self._rows)

        def load(step: int) -> tuple[Indices, Tensor]:
            indices = self._sampler.draw(step)
            return indices, pixels.gather(indices)

        for step, (indices, loaded) in zip(steps, ahead(load, steps), strict=True):
            rng, images = np.random.default_rng([spec.seed, step]), as_images(loaded)
            if spec.recipe.augment != "none":
                images = augment(images, spec.recipe, rng)
            if spec.intervenes:
                domains = self._domain_of[indices]
                chosen = draw_partners(domains, domains, spec.cirl.partners, rng)
                partners = images[sent(chosen, images.device)]
                images = torch.cat([images, intervene(images, partners, spec.cirl, rng)])
            with mixed_precision(images.device, spec.recipe):
                inputs = self._backbone.prefix(images)
            yield indices, inputs

    def _from_copies(self, steps: range) -> Iterator[tuple[Indices, Tensor]]:
        copies = range(self._spec.recipe.copies)
        views = [[self._feed(self._augmented(copy)) for copy in copies]]
        if self._spec.intervenes:
            views.append([self._feed(self._intervened(copy)) for copy in copies])
        for step in steps:
            indices = self._sampler.draw(step)
            rng = np.random.default_rng([self._spec.seed, step])
            chosen = rng.integers(len(copies), size=len(indices))
            yield indices, torch.cat([_take_copies(feeds, indices, chosen) for feeds in views])

    def _feed(self, alteration: Alteration) -> Feed:
        return self._images.altered_feed(self._rows, self._backbone, alteration)

    def _augmented(self, copy: int) -> Alteration:
        """Return an augmentation that is seeded by the copy and the images, so a pool shares it."""
        recipe = self._spec.recipe
        if recipe.augment == "none":
            return Alteration()
        settings = recipe.smallest_crop, recipe.flip, recipe.jitter, recipe.greyscale
        return Alteration(
            key_of("augmented", copy, *settings),
            lambda images, rows: augment(images, recipe, _rng_for(rows, copy, 0)),
        )

    def _intervened(self, copy: int) -> Alteration:
        """Return the same augmentation, mixed with partners from the fold's training images."""
        cirl, augmented, candidates = self._spec.cirl, self._augmented(copy), self._rows

        def apply(images: Tensor, rows: pd.DataFrame) -> Tensor:
            rng = _rng_for(rows, copy, 1)
            domains = rows["domain"].to_numpy(), candidates["domain"].to_numpy()
            chosen = candidates.iloc[draw_partners(*domains, cirl.partners, rng)]
            partners = self._images.to_images(self._images.decode(chosen))
            return intervene(augmented.apply(images, rows), partners, cirl, rng)

        pool = candidates["id"].tolist(), self._domain_of.tolist()
        return Alteration(key_of(augmented.key, copy, cirl.eta, cirl.partners, pool), apply)


def _rng_for(rows: pd.DataFrame, *purpose: int) -> np.random.Generator:
    return np.random.default_rng([int(rows["id"].iloc[0]), *purpose])


def _take_copies(feeds: list[Feed], indices: Indices, chosen: Indices) -> Tensor:
    pieces = [feeds[copy].take(indices[chosen == copy]) for copy in np.unique(chosen)]
    return torch.cat(pieces)[sent(np.argsort(np.argsort(chosen, kind="stable")), pieces[0].device)]
