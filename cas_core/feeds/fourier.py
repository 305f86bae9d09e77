"""CIRL's causal intervention: an image keeps its phase, and borrows amplitude from a partner."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cas_core.errors import CasError
from cas_core.models.device import sent
from cas_core.spec.learner import Cirl, Partners


def mix_amplitude(images: Tensor, partners: Tensor, share: Tensor | float) -> Tensor:
    """F⁻¹(((1 − λ)·|F(x)| + λ·|F(x′)|) · exp(i·arg F(x))), which may leave the range 0..1.

    `images` x and `partners` x′ are [..., h, w]; `share` λ broadcasts against them.
    """
    spectrum = torch.fft.rfft2(images)
    amplitude = (1 - share) * spectrum.abs() + share * torch.fft.rfft2(partners).abs()
    return torch.fft.irfft2(torch.polar(amplitude, spectrum.angle()), s=images.shape[-2:])


def intervene(images: Tensor, partners: Tensor, cirl: Cirl, rng: np.random.Generator) -> Tensor:
    """Each of `images` [n, 3, h, w] mixed with its partner at its own λ ~ U(0, η)."""
    share = sent(rng.uniform(0, cirl.eta, (len(images), 1, 1, 1)), images.device, images.dtype)
    return mix_amplitude(images, partners, share).clamp(0, 1)


def draw_partners(
    domains: NDArray, candidates: NDArray, rule: Partners, rng: np.random.Generator
) -> NDArray[np.int64]:
    """For each image of the given `domains`, an index into the domains of the `candidates`."""
    partners = np.empty(len(domains), np.int64)
    for domain in np.unique(domains):
        same = candidates == domain
        allowed = {"any": np.ones_like(same), "same_domain": same, "other_domain": ~same}[rule]
        if not allowed.any():
            raise CasError("CIRL's partners cannot come from another domain: there is one source.")
        wanting = domains == domain
        partners[wanting] = rng.choice(np.flatnonzero(allowed), wanting.sum())
    return partners
