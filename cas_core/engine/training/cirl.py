"""Causality inspired representation learning (Lv et al., arXiv 2203.14237).

1. Intervention: a batch holds each image, and the same with its Fourier amplitude mixed.
2. Factorization: the cross-correlation of the two views' features is pushed to the identity.
3. Adversarial mask: the head sees the features that a masker keeps, a second classifier the rest.
   Both train the encoder; the masker trains to help the first and to starve the second.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from cas_core.engine.training.batches import Batch
from cas_core.engine.training.objectives import Context, Erm, Terms
from cas_core.settings.models import Cirl

_OFF_DIAGONAL_WEIGHT = 0.005  # this and the temperature are the authors'
_TEMPERATURE = 0.5
_MASKER_WIDTH = 512
_MOST_FEATURES_SHOWN = 128  # in the correlation matrix that is kept for the dashboard


def correlation(first: Tensor, second: Tensor) -> Tensor:
    """Return Pearson's r [d, d] between the columns of two [n, d] arrays; 0 for a constant one."""
    return _z_score(first).T @ _z_score(second) / len(first)


def mean_squared_off_diagonal(matrix: Tensor) -> Tensor:
    """Return the mean square of a square matrix's entries off its diagonal."""
    d = len(matrix)
    return (matrix.square().sum() - matrix.diagonal().square().sum()) / max(d * (d - 1), 1)


def _z_score(columns: Tensor) -> Tensor:
    centred = columns - columns.mean(0)
    return centred / (centred.square().mean(0) + 1e-8).sqrt()


def factorization_loss(originals: Tensor, intervened: Tensor) -> Tensor:
    """Return how far the cross-correlation of two views [n, d] is from the identity."""
    matrix = correlation(originals, intervened)
    diagonal_error = (matrix.diagonal() - 1).square().mean()
    return diagonal_error + _OFF_DIAGONAL_WEIGHT * mean_squared_off_diagonal(matrix)


def k_hot(scores: Tensor, k: int) -> Tensor:
    """Return a relaxed draw, without replacement, of k of each row's N log-weights; 0 < k < N.

    Each Gumbel-perturbed score meets the cut below the k-th largest in a two-way softmax.
    """
    perturbed = scores + _gumbel(scores, *scores.shape)
    cut = perturbed.detach().topk(k + 1).values[:, -2:].mean(1, keepdim=True)
    return torch.sigmoid((perturbed - cut) / _TEMPERATURE)


def soft_mask(scores: Tensor, k: int) -> Tensor:
    """Return the maximum of k Gumbel-softmax draws, of which only the first follows the scores.

    So behaves the authors' published mask, which feeds each draw's probabilities to the next as its
    log-weights. It is close to random dropout.
    """
    first = ((scores + _gumbel(scores, *scores.shape)) / _TEMPERATURE).softmax(1)
    if k == 1:
        return first
    blind = (_gumbel(scores, k - 1, *scores.shape) / _TEMPERATURE).softmax(2)
    return torch.maximum(first, blind.amax(0))


def _gumbel(like: Tensor, *shape: int) -> Tensor:
    return -like.new_empty(shape).exponential_().clamp_min(1e-20).log()


class CirlObjective(Erm):
    """CIRL's objective. In its warm-up the mask is off, and the factorization's weight rises."""

    rate_factor = None

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.settings = Cirl(**context.settings)
        self.warmup = int(context.steps * self.settings.warmup)
        self._draw = soft_mask if self.settings.mask_kind == "soft" else k_hot
        width = context.head.in_features
        self.k = max(1, math.floor(self.settings.kappa * width))
        self.inferior = nn.Linear(width, context.head.out_features)
        self.masker = nn.Sequential(
            nn.Linear(width, _MASKER_WIDTH),
            nn.LayerNorm(_MASKER_WIDTH),
            nn.ReLU(),
            nn.Linear(_MASKER_WIDTH, _MASKER_WIDTH),
            nn.LayerNorm(_MASKER_WIDTH),
            nn.ReLU(),
            nn.Linear(_MASKER_WIDTH, width),
            nn.LayerNorm(width, elementwise_affine=False),
        )

    def forward(self, batch: Batch, step: int) -> tuple[Tensor, Terms]:
        """Return the sum of the modules' losses, and its terms."""
        features = self.context.encode(batch.inputs)
        if self.settings.mask:
            terms = self._mask_terms(features, batch.labels, step)
            total = (terms["loss"] + terms["inferior_loss"]) / 2 + terms["masker_loss"]
        else:
            total = self.risk(features, batch)
            terms = {"loss": total}
        if self.settings.factorization:
            terms["factorization"] = factorization_loss(*self._views(features))
            remaining = max(0.0, 1 - step / max(self.warmup, 1))
            ramp = math.exp(-5 * remaining**2)  # Laine and Aila's ramp-up, from about 0 to 1
            total = total + self.settings.tau * ramp * terms["factorization"]
        return total, terms

    def diagnose(self, batches: Iterable[Batch]) -> dict[str, Tensor]:
        """Return the two views' correlation matrix, and each feature's mean mask."""
        views = [self._views(self.context.encode(batch.inputs)) for batch in batches]
        originals, intervened = (torch.cat(view) for view in zip(*views, strict=True))
        shown = slice(_MOST_FEATURES_SHOWN)
        arrays = {"correlation": correlation(originals[:, shown], intervened[:, shown])}
        if self.settings.mask:
            arrays["mask_scores"] = self._draw(self.masker(originals), self.k).mean(0)
        return arrays

    def _views(self, features: Tensor) -> tuple[Tensor, ...]:
        return features.chunk(2) if self.settings.intervention else (features, features)

    def _mask_terms(self, features: Tensor, labels: Tensor, step: int) -> Terms:
        """Return the three losses. Each side sees the other's part detached, so one pass serves."""
        classifiers = (self.context.head, self.inferior)
        if step < self.warmup:
            superior, inferior = (cross_entropy(c(features), labels) for c in classifiers)
            return {
                "loss": superior,
                "inferior_loss": inferior,
                "masker_loss": 0 * superior.detach(),
            }
        fixed = features.detach()
        mask, strength = self._draw(self.masker(fixed), self.k), self.settings.mask_strength
        seen = (1 - strength + strength * side for side in (mask, 1 - mask))
        sides = list(zip(classifiers, seen, strict=True))
        superior, inferior = (cross_entropy(c(features * m.detach()), labels) for c, m in sides)
        kept, dropped = (
            cross_entropy(linear(fixed * m, c.weight.detach(), c.bias.detach()), labels)
            for c, m in sides
        )
        return {"loss": superior, "inferior_loss": inferior, "masker_loss": (kept - dropped) / 2}
