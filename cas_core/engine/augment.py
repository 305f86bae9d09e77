"""Random changes to training images, drawn for each image and applied on its device.

There are the usual crop, flip, colour jitter and greyscale, and CIRL's intervention, in which an
image keeps its Fourier phase and borrows amplitude from a partner. torchvision's transforms would
not do: they draw once for a whole batch, and from the global generator.
"""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional

from cas_core.engine.device import sent
from cas_core.engine.networks.backbone import LUMA
from cas_core.errors import CasError
from cas_core.settings.models import Cirl, Partners, Recipe

_WIDEST_ASPECT = 4 / 3  # of a crop, as in torchvision's RandomResizedCrop


def augment(images: Tensor, recipe: Recipe, rng: np.random.Generator) -> Tensor:
    """Return a random variant of each of the images [n, 3, h, w] in 0..1."""
    varied = _jitter(_crop_and_flip(images, recipe, rng), recipe.jitter, rng)
    if not recipe.greyscale:
        return varied
    greyed = rng.random((len(images), 1, 1, 1)) < recipe.greyscale
    return torch.lerp(varied, _grey(varied), _beside(greyed, images))


def _crop_and_flip(images: Tensor, recipe: Recipe, rng: np.random.Generator) -> Tensor:
    n = len(images)
    area = rng.uniform(recipe.smallest_crop, 1, n)
    widest = np.minimum(_WIDEST_ASPECT, 1 / area)  # any wider would not fit
    aspect = widest ** rng.uniform(-1, 1, n)
    sides = np.sqrt(np.stack([area * aspect, area / aspect], axis=1))
    affine = np.zeros((n, 2, 3), np.float32)
    affine[:, [0, 1], [0, 1]] = sides
    affine[:, :, 2] = (1 - sides) * rng.uniform(-1, 1, (n, 2))
    if recipe.flip:
        affine[:, 0, 0] *= rng.choice([-1, 1], n)
    grid = functional.affine_grid(_beside(affine, images), list(images.shape), False)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _jitter(images: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    draws = _beside(rng.uniform(-strength, strength, (4, len(images), 1, 1, 1)), images)
    brightness, contrast, saturation = 1 + draws[:3]
    images = (images * brightness).clamp(0, 1)
    images = torch.lerp(_grey(images).mean((2, 3), keepdim=True), images, contrast).clamp(0, 1)
    images = torch.lerp(_grey(images), images, saturation).clamp(0, 1)
    # Hue turns colours about the grey axis, by Rodrigues' formula.
    angle, axis = 2 * math.pi * draws[3], images.mean(1, keepdim=True)
    across = (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)
    return (axis + (images - axis) * angle.cos() + across * angle.sin()).clamp(0, 1)


def _grey(images: Tensor) -> Tensor:
    return (images * _beside(LUMA, images).view(3, 1, 1)).sum(1, keepdim=True)


def _beside(values: ArrayLike, images: Tensor) -> Tensor:
    return sent(values, images.device, images.dtype)


def mix_amplitude(images: Tensor, partners: Tensor, share: Tensor | float) -> Tensor:
    """Return F⁻¹(((1 − λ)·|F(x)| + λ·|F(x′)|) · exp(i·arg F(x))), which may leave 0..1.

    `images` x and `partners` x′ are [..., h, w]; `share` λ broadcasts against them.
    """
    spectrum = torch.fft.rfft2(images)
    amplitude = (1 - share) * spectrum.abs() + share * torch.fft.rfft2(partners).abs()
    return torch.fft.irfft2(torch.polar(amplitude, spectrum.angle()), s=images.shape[-2:])


def intervene(images: Tensor, partners: Tensor, cirl: Cirl, rng: np.random.Generator) -> Tensor:
    """Return each of the images [n, 3, h, w] mixed with its partner at its own λ ~ U(0, η)."""
    share = _beside(rng.uniform(0, cirl.eta, (len(images), 1, 1, 1)), images)
    return mix_amplitude(images, partners, share).clamp(0, 1)


def draw_partners(
    domains: NDArray, candidates: NDArray, rule: Partners, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return a partner for each image of the given `domains`, as an index into `candidates`."""
    partners = np.empty(len(domains), np.int64)
    for domain in np.unique(domains):
        same = candidates == domain
        allowed = {"any": np.ones_like(same), "same_domain": same, "other_domain": ~same}[rule]
        if not allowed.any():
            raise CasError("CIRL's partners cannot come from another domain: there is one source.")
        wanting = domains == domain
        partners[wanting] = rng.choice(np.flatnonzero(allowed), wanting.sum())
    return partners
