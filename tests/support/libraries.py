"""Classifiers as their own libraries build them, and our reading of their files beside them."""

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from cas_core.engine.extraction.effects import extract
from cas_core.engine.extraction.knockout import logits_without
from cas_core.engine.extraction.maps import grad_cam, layer_cam
from cas_core.engine.networks.backbone import Normalisation
from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.questions import keep_checkpoint
from cas_core.engine.training.state import build_network
from cas_core.settings.added import KEPT_HEAD, CheckpointFacts, CheckpointOptions
from cas_core.settings.measurements import Extraction
from cas_core.settings.models import LearnerSpec
from cas_core.settings.tasks import KeepCheckpoint
from cas_core.study.effects import Unit
from cas_core.study.files import read_header
from tests.support.networks import images


@torch.no_grad()
def varied(model, size=64, colours=3):
    """Initial weights leave branches and whole classifiers at zero."""
    for key, weight in model.named_parameters():
        if weight.ndim == 1 or "layer_scale" in key:
            nn.init.uniform_(weight, *((-0.2, 0.2) if key.endswith("bias") else (0.5, 1.0)))
        elif not weight.any():
            nn.init.normal_(weight, std=0.1)
    norms = [norm for norm in model.modules() if isinstance(norm, nn.modules.batchnorm._BatchNorm)]
    model.eval()
    for norm in norms:
        norm.momentum, norm.training = 1.0, True
    if norms:
        model(pictures(4, size, seed=1)[:, :colours] * 4 - 2)
    return model.eval()


def pictures(count, size, seed=0):
    """Noise alone looks the same to every network, so each has its own colours and contrast."""
    coarse = nn.functional.interpolate(images(count, 3, seed), size, mode="bilinear")
    return 0.8 * coarse + 0.2 * images(count, size, seed)


def added(checkpoint, scheme="late", **asked):
    """The network that a study makes of a checkpoint, and what was found in it."""
    kept = checkpoint.with_name("kept")
    keep_checkpoint(
        KeepCheckpoint(checkpoint, kept, CheckpointOptions(scheme=scheme, **asked), True)
    )
    found, state = CheckpointFacts(**read_header(kept)), load_file(kept)
    colours = Normalisation(found.mean, found.std)
    backbone = load_backbone(found.backbone, scheme, found.image_size, kept, colours, found.build)
    network = build_network(LearnerSpec(ratio=None), backbone, found.outputs)
    network.head.load_state_dict({name: state[KEPT_HEAD + name] for name in ("weight", "bias")})
    return network.eval(), found


@torch.no_grad()
def assert_same_probabilities(network, theirs, normalisation, size):
    """Compared as centred logits, in which no confident answer can hide a difference."""
    shown, (mean, std) = pictures(2, size), torch.tensor(normalisation).view(2, 3, 1, 1)
    ours, expected = (
        (logits - logits.mean(1, keepdim=True)).numpy()
        for logits in (network(network.backbone.prefix(shown)), theirs((shown - mean) / std))
    )
    between_images = np.abs(expected[0] - expected[1]).max()
    assert between_images > 0
    np.testing.assert_allclose(ours, expected, atol=0.01 * between_images, rtol=0)


def assert_can_be_measured(network, size):
    """An effect in a circuit is the fall that knocking its unit out gives, and a map has cells."""
    with torch.no_grad():
        prefixed = network.backbone.prefix(pictures(1, size))
    table, _ = extract(network, lambda k: prefixed, 1, Extraction(mode="linear", k_max=1, groups=1))
    assert all(np.abs(nodes).max() > 0 for nodes in table.nodes)
    strongest = Unit(0, int(table.kept[0][0, 0]))
    whole, without = (logits_without(network, prefixed, off) for off in ([], [strongest]))
    assert whole[0, 0] != without[0, 0]
    fine = layer_cam(network, pictures(1, size)).maps
    _, rows, columns = grad_cam(network, prefixed).maps.shape
    assert fine.shape[1] >= min(14, 4 * rows) and (fine >= 0).all()
    assert rows == columns > 1
