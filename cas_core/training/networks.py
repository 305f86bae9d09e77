"""From a model's settings to its untrained network."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from cas_core.models.backbone import Backbone
from cas_core.models.live import UncutNetwork
from cas_core.models.network import Network
from cas_core.spec.learner import LearnerSpec

_DROPOUT = 0.3
_CPU = torch.device("cpu")


@contextmanager
def seeded(*seed: int, device: torch.device = _CPU) -> Iterator[None]:
    """Within, torch's random numbers depend on `seed` alone."""
    state = int(np.random.SeedSequence(seed).generate_state(1)[0])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(state)
        if device.type in ("cuda", "mps"):
            torch.manual_seed(state)
        yield


def build_network(spec: LearnerSpec, backbone: Backbone, classes: int) -> Network:
    """Adapter models share `backbone`; a model that trains every weight gets a copy."""
    with seeded(spec.seed):
        if not backbone.sites:
            return UncutNetwork(copy.deepcopy(backbone), classes)
        return Network(
            backbone if spec.ratio is not None else copy.deepcopy(backbone),
            classes,
            spec.ratio,
            dropout=_DROPOUT if spec.regularizer == "dropout" else 0.0,
            feature_width=spec.cirl.features if spec.objective == "cirl" else None,
            frozen_norms=spec.recipe.batch_norm == "frozen",
        )
