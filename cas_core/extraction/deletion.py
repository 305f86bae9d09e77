"""Deletion curves (Petsiuk et al., arXiv 1806.07421): is the class lost where its map says?

Pixels take their image's mean colour, the highest on the map first. The control is the same map
with its cells shuffled. Random pixels would be no fair control: their grain upsets a network more
than any lost region does.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from cas_core.extraction.attention import enlarged
from cas_core.metrics.attention import DELETED, Attention, Deletion, Values

_SHUFFLES = 2


@torch.no_grad()
def deletion(
    classify: Callable[[Tensor], Tensor], images: Tensor, attention: Attention
) -> Deletion:
    """`classify` gives the logits of `images` [n, 3, h, w]."""
    explained = torch.tensor(attention.explained)[:, None]
    blank = images.mean((2, 3), keepdim=True).expand_as(images)
    rng = np.random.default_rng(0)

    def probability(shown: Tensor) -> Tensor:
        return classify(shown).softmax(1).cpu().gather(1, explained)

    whole, none = probability(images), probability(blank)

    def curve(cells: Values) -> Values:
        turns = _turns(cells.reshape(attention.maps.shape), images.shape[2:], rng).to(images.device)
        between = [probability(torch.where(turns < s, blank, images)) for s in DELETED[1:-1]]
        return torch.cat([whole, *between, none], 1).numpy()

    cells = attention.maps.reshape(len(images), -1)
    by_chance = [curve(rng.permuted(cells, axis=1)) for _ in range(_SHUFFLES)]
    return Deletion(curve(cells), np.mean(by_chance, axis=0))


def _turns(maps: Values, size: Sequence[int], rng: np.random.Generator) -> Tensor:
    """For each pixel [n, 1, h, w], the share of its image that is deleted before it."""
    # Where a map is flat, whole cells go in a random order, rather than rows from the top.
    ties = enlarged(torch.tensor(rng.random(maps.shape)), size).flatten(1).numpy()
    heights = enlarged(torch.tensor(maps), size).flatten(1).numpy()
    turns = np.lexsort((ties, -heights)).argsort(1) / heights.shape[1]
    return torch.tensor(turns, dtype=torch.float32).view(-1, 1, *size)
