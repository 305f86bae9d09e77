"""Training batches, from cached activations where the prefix can be shared, else from pixels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cas_core.feeds.augment import augment
from cas_core.feeds.feed import Feed, as_images
from cas_core.feeds.flow import ahead
from cas_core.feeds.fourier import draw_partners, intervene
from cas_core.feeds.images import Alteration, Images
from cas_core.models.backbone import Backbone
from cas_core.models.device import sent
from cas_core.spec.base import key_of
from cas_core.spec.learner import LearnerSpec
from cas_core.training.precision import mixed_precision
from cas_core.training.sampling import Indices, Sampler, shuffle_labels


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A fold's source images. Nothing else reaches a training."""

    images: Images
    training: pd.DataFrame
    validation: pd.DataFrame

    @property
    def key(self) -> str:
        columns = ["id", "domain", "y"]
        return key_of([r[columns].to_dict("list") for r in (self.training, self.validation)])

    def with_shuffled_labels(self, seed: int) -> "TrainingData":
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
    def __init__(self, spec: LearnerSpec, backbone: Backbone, data: TrainingData) -> None:
        self._spec, self._backbone, self._images = spec, backbone, data.images
        self._rows, recipe = data.training[data.training["y"] >= 0], spec.recipe
        self._sampler = Sampler(self._rows, recipe.batch_size, recipe.balance_classes, spec.seed)
        self._domain_of, names = pd.factorize(self._rows["domain"], sort=True)
        self.row_count, self.domains = len(self._rows), len(names)
        shared = spec.ratio is not None and recipe.sites == "late" and recipe.augment != "fresh"
        self._inputs = self._from_copies if shared else self._from_pixels

    def at(self, steps: range) -> Iterator[Batch]:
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
        """Seeded by the copy and the images, not by the model, so that a pool shares it."""
        recipe = self._spec.recipe
        if recipe.augment == "none":
            return Alteration()
        greyscale = [recipe.greyscale] if recipe.greyscale else []
        return Alteration(
            key_of("augmented", copy, recipe.smallest_crop, recipe.flip, recipe.jitter, *greyscale),
            lambda images, rows: augment(images, recipe, _rng_for(rows, copy, 0)),
        )

    def _intervened(self, copy: int) -> Alteration:
        """The same augmented copy, mixed with partners from among the fold's training images."""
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
